"""A server to bridge. As a program it serves stdio."""

import os

import trio

from trio_mcp import Context, RemoteError, Server
from trio_mcp.types import UnknownContent

HOLOGRAM = {"type": "hologram", "depth": 3}


def make_server():
    server = Server("origin", version="7", title="The origin", instructions="Be kind.")
    server.events = {name: trio.Event() for name in ("waiting", "cancelled", "released")}

    @server.tool
    async def work(name: str, ctx: Context) -> str:
        await ctx.progress(1, 2, name)
        await ctx.log("debug", f"chatter from {name}")
        await ctx.log("warning", f"log for {name}")
        return f"{name} said {await ctx.elicit(f'for {name}', str)}"

    @server.tool(task="required")
    async def slow_work(ctx: Context) -> str:
        return await ctx.elicit("for a task", str)

    @server.tool
    async def ask_around(ctx: Context) -> str:
        return f"{(await ctx.sample('Hi')).text} {(await ctx.list_roots())[0].uri}"

    @server.tool
    async def wait(ctx: Context) -> str:
        server.events["waiting"].set()
        try:
            await server.events["released"].wait()
        except trio.Cancelled:
            server.events["cancelled"].set()
            raise
        return "released"

    @server.tool
    async def change() -> None:
        server.list_changed("tools")
        server.resource_updated("notes://today")

    @server.tool
    async def hologram():
        return UnknownContent(HOLOGRAM)

    @server.tool
    async def pid() -> int:
        return os.getpid()

    @server.tool
    async def die() -> None:
        os.write(2, b"my password is hunter2\n")
        os._exit(3)

    region = {"type": "string", "x-mcp-header": "Region"}

    @server.tool(input_schema={"type": "object", "properties": {"region": region}})
    async def routed(region):
        return region

    @server.method("acme/echo")
    async def echo(value: int, ctx: Context) -> dict:
        return {"value": value, "who": ctx.client_info.name, "_meta": {"acme/tag": ctx.meta["acme/tag"]}}

    @server.method("acme/refuse")
    async def refuse() -> None:
        raise RemoteError(4711, "No.", {"why": "because"})

    @server.method("notifications/acme/release")
    async def release() -> None:
        server.events["released"].set()

    return server


if __name__ == "__main__":
    make_server().run()
