"""An echo client on FastMCP, at its fastest documented settings."""

import os

import anyio
import uvloop
from worker import SPEC, expect, serve, tool_calls

os.environ.update(FASTMCP_TELEMETRY_MODE="off", FASTMCP_LOG_LEVEL="ERROR", FASTMCP_CHECK_FOR_UPDATES="off")

from fastmcp import Client
from fastmcp.client.transports import StdioTransport

CALLS = tool_calls()


async def main():
    async def call():
        arguments, wanted = next(CALLS)
        expect((await client.call_tool_mcp("echo", arguments)).content[0].text, wanted)

    async with Client(SPEC.get("url") or StdioTransport(SPEC["command"][0], SPEC["command"][1:])) as client:
        expect(client.session.protocol_version, SPEC["version"])
        await serve(call, anyio.create_task_group)


uvloop.run(main())
