"""Uses a server through the official Python SDK, 1.x or 2.x, and prints what it saw as JSON.

Arguments: auto|legacy, then stdio and an argv, or http or sse and a URL.
"""

import asyncio
import json
import sys
from contextlib import asynccontextmanager

import mcp
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client


async def on_elicit(context, params):
    return mcp.types.ElicitResult(action="accept", content={"ok": True})


@asynccontextmanager
async def connect(mode, kind, where, *args):
    if kind == "stdio":
        transport = stdio_client(mcp.StdioServerParameters(command=where, args=list(args)))
    else:
        transport = (sse_client if kind == "sse" else streamable_http_client)(where)
    if hasattr(mcp, "Client"):
        async with mcp.Client(transport, mode=mode, elicitation_callback=on_elicit) as client:
            yield client, client.protocol_version
    else:
        async with (
            transport as streams,
            mcp.ClientSession(*streams[:2], elicitation_callback=on_elicit) as client,
        ):
            yield client, (await client.initialize()).protocolVersion


async def main():
    progress = []

    async def on_progress(step, total, message):
        progress.append(step)

    async with connect(*sys.argv[1:]) as (client, version):
        results = {
            "tools": await client.list_tools(),
            "add": await client.call_tool("add", {"a": 1, "b": 2}),
            "count": await client.call_tool("count", {}, progress_callback=on_progress),
            "book": await client.call_tool("book", {}),
            "fail": await client.call_tool("fail", {}),
            "resource": await client.read_resource("shop://items/tea"),
            "prompt": await client.get_prompt("greet", {"name": "Ann"}),
        }
    seen = {name: result.model_dump(mode="json", by_alias=True) for name, result in results.items()}
    print(json.dumps(seen | {"version": version, "progress": progress}))


asyncio.run(main())
