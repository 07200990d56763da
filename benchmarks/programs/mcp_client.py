"""A client on the official Python SDK, at its fastest documented settings."""

import ssl
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
import httpx2
import uvloop
from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult
from worker import SIZE, SPEC, WORK, count_nodes, expect, serve, tool_calls

CALLS = tool_calls()
# Made once, as a careful user would: loading the default certificates takes longer than a session.
TLS = ssl.create_default_context(cafile=SPEC.get("ca"))
if SPEC["transport"] == "memory":
    from mcp_server import build

    SERVER = build(WORK, SIZE)


async def on_elicit(context, params):
    return ElicitResult(action="accept", content={"word": "yes"})


@asynccontextmanager
async def open_client():
    async with AsyncExitStack() as stack:
        if SPEC["transport"] == "memory":
            target = SERVER
        elif SPEC["transport"] == "stdio":
            target = StdioServerParameters(command=SPEC["command"][0], args=SPEC["command"][1:])
        elif SPEC["transport"] == "sse":
            target = sse_client(SPEC["url"])
        else:
            http = await stack.enter_async_context(httpx2.AsyncClient(verify=TLS, timeout=300))
            target = streamable_http_client(SPEC["url"], http_client=http, max_sse_event_size=None)
        async with Client(
            target,
            mode="legacy" if SPEC["handshake"] else "auto",
            elicitation_callback=on_elicit if WORK == "elicit" else None,
            validate_tool_results=SPEC["job"] == "structured",  # only where there is a schema, as ours does
            cache=None,
        ) as client:
            yield client


async def main():
    async def call():
        arguments, wanted = next(CALLS)
        expect((await client.call_tool(WORK, arguments)).content[0].text, wanted)

    async def structured():
        result = await client.call_tool(WORK, {"size": SIZE})
        expect(count_nodes(result.structured_content["root"]), SIZE)

    async def progress():
        events = []

        async def on_progress(*event):
            events.append(event)

        result = await client.call_tool(WORK, {"size": SIZE}, progress_callback=on_progress)
        expect((result.content[0].text, len(events)), ("done", SIZE))

    async def list_tools():
        expect(len((await client.list_tools()).tools), SIZE)

    async def list_templates():
        expect(len((await client.list_resource_templates()).resource_templates), SIZE)

    async def read():
        expect((await client.read_resource(f"bench://shelf{SIZE - 1}/pear")).contents[0].text, "pear")

    async def reopen():
        async with open_client() as fresh:
            expect((await fresh.call_tool("echo", {"text": "hello"})).content[0].text, "hello")

    jobs = [call, structured, progress, list_tools, list_templates, read, reopen]
    async with open_client() as client:
        expect(client.protocol_version, SPEC["version"])
        await serve({job.__name__: job for job in jobs}[SPEC["job"]], anyio.create_task_group)


uvloop.run(main())
