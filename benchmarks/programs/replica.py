"""A trio-mcp server on HTTP: `replica.py PORT [BACKPLANE]`."""

import sys
import time
from functools import partial

import trio

from trio_mcp import Server, serve_http

server = Server("bench", backplane=sys.argv[2] if sys.argv[2:] else None)


@server.tool
async def echo(text: str) -> str:
    return text


@server.tool
async def cpu() -> float:
    return time.process_time()


@server.tool
async def announce() -> str:
    server.resource_updated("bench://news")
    return "announced"


trio.run(partial(serve_http, server, port=int(sys.argv[1])))
