"""Start a server as a child process, list its tools and call one."""

import sys
from pathlib import Path

import trio

from trio_mcp import open_mcp_session

SERVER = Path(__file__).with_name("shop_server.py")


async def main() -> None:
    async with open_mcp_session([sys.executable, SERVER], name="shop") as session:
        print(f"Connected, speaking MCP {session.protocol_version}")
        for tool in await session.list_tools():
            print(f"  {tool.name}: {tool.description}")
        result = await session.call_tool("quote", {"item": "tea", "quantity": 2})
        print(f"Two teas: {result.structured_content}")


trio.run(main)
