"""The server that the official clients use. As a program, it serves stdio."""

import msgspec

from trio_mcp import Context, Server, ToolError


class Confirm(msgspec.Struct):
    ok: bool


class Total(msgspec.Struct):
    total: int


def make_server():
    server, bookings = Server("interop"), []

    @server.tool
    def add(a: int, b: int) -> Total:
        return Total(a + b)

    @server.tool
    async def count(ctx: Context) -> str:
        for step in 1, 2:
            await ctx.progress(step, total=2)
        # The TypeScript clients drop progress that they read together with the response.
        await ctx.elicit("Seen?", Confirm)
        return "counted"

    @server.tool
    async def book(ctx: Context) -> str:
        bookings.append("started")
        answer = await ctx.elicit("Confirm?", Confirm)
        return f"{answer.ok} after {len(bookings)} run"

    @server.tool
    async def fail() -> str:
        raise ToolError("sold out")

    @server.resource("shop://items/{name}")
    def item(name: str) -> str:
        return f"item {name}"

    @server.prompt
    def greet(name: str) -> str:
        return f"Hello, {name}"

    return server


if __name__ == "__main__":
    make_server().run()
