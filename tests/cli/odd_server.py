"""A stdio server whose every text tries to control the terminal."""

import os
import sys
from typing import Literal

import trio
from msgspec import Struct

from trio_mcp import Context, Server, ToolError
from trio_mcp.types import ImageContent, UnknownContent

NASTY = "[bold]x[/oops]\x1b]0;title\x07\x1b[2J\x9b31m\u202e"
PICTURE = b"\x89PNG\x1b[2J\x00\xff"

print("a banner", file=sys.stderr)
server = Server(f"odd {NASTY}", version="2", instructions=NASTY)


class Order(Struct):
    size: Literal["small", "large"]
    count: int = 2


@server.tool(description=NASTY)
async def nasty(ctx: Context, fail: bool = False) -> str:
    print(NASTY, file=sys.stderr)
    await ctx.log("error", NASTY, logger=NASTY)
    await ctx.progress(1, 2, NASTY)
    if fail:
        raise ToolError(f"{NASTY}\nsecond line")
    return NASTY


@server.tool
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool
async def picture():
    return ["A picture:", ImageContent(PICTURE, "image/png"), UnknownContent({"type": "hologram"})]


@server.tool
async def order(ctx: Context) -> str:
    return str(await ctx.elicit("What will it be?", Order))


@server.tool
async def wait(ctx: Context) -> None:
    await ctx.log("error", f"pid {os.getpid()}")
    await trio.sleep_forever()


@server.tool
async def flood() -> str:
    return "a line\n" * 200_000


@server.tool
async def leak(api_key: str) -> None:
    raise ToolError(f"bad credential {os.environ['SHOP_LOGIN']}")


@server.resource("files://picture", mime_type="image/png")
async def picture_file() -> bytes:
    return PICTURE


@server.resource("files://text", description=NASTY)
async def text_file() -> str:
    return f"one\r\n{NASTY}"


@server.prompt
async def review(topic: str) -> str:
    return f"Review {topic}"


if __name__ == "__main__":
    server.run()
