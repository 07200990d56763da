"""The server that the tests of tasks and replicas use. As a program: `app.py PORT BACKPLANE FOLDER`."""

import os
import re
import sys
from functools import partial
from pathlib import Path

import trio

from trio_mcp import Context, InputRequired, Principal, Question, RemoteError, Server, ToolError, serve_http
from trio_mcp.types import ElicitResult

STATELESS, HANDSHAKE = ERAS = "2026-07-28", "2025-11-25"
NEWS = "shop://news"


def say_ann(request):
    return ElicitResult("accept", dict.fromkeys(request.requested_schema["properties"], "Ann"))


class Names:
    """A guard for which the token is the caller's name, any "+scope", and a secret."""

    def document(self, request):
        return None

    async def authenticate(self, request):
        name, _, scope = request.headers["authorization"].split()[1].partition(".")[0].partition("+")
        return Principal(name, scopes=frozenset(scope.split()))

    def authorize(self, request, principal, scopes):
        pass


def token(name):
    return {"authorization": f"Bearer {name}.s3cret"}


def make_server(note, name="shop", **options):
    """`note` is told when a tool starts, and when it is cancelled."""
    server = Server(name, **options)

    async def work(ctx: Context, seconds: float = 0, ask: bool = False) -> str:
        note("started")
        try:
            who = await ctx.elicit("Who?", str) if ask else "nobody"
            for step in 1, 2:
                await ctx.progress(step, total=2)
                await trio.sleep(seconds / 2)
        except trio.Cancelled:
            note("cancelled")
            raise
        return f"done for {who}"

    server.tool(work)
    server.tool(work, name="job", task=True)
    server.tool(work, name="brief_job", task=True, task_ttl=60)
    server.tool(work, name="only_job", task="required")
    server.tool(work, name="admin_job", task=True, scopes=["admin"])

    @server.tool(task="deferred")
    async def maybe_job(ctx: Context, slow: bool) -> str:
        who = await ctx.elicit("Who?", str)
        if slow:
            await ctx.start_task()
        return who

    @server.tool(task=True)
    async def fail(how: str) -> object:
        if how == "unencodable":
            raise RemoteError(7, "no", object())
        raise {"tool": ToolError("sold out"), "rpc": RemoteError(7, "broke", [1]), "bug": KeyError("key")}[
            how
        ]

    async def signed(ctx: Context) -> str | InputRequired:
        question = Question.form("Who?", str)
        if ctx.state is None:
            return InputRequired({"who": question}, state=41)
        return f"{ctx.answer('who', question)} {ctx.state + 1}"

    server.tool(signed)
    server.tool(signed, name="signed_job", task=True)

    async def echo(text: str) -> str:
        return text

    server.tool(echo)
    server.tool(echo, name="echo_job", task=True)

    @server.tool
    async def whoami(ctx: Context) -> str:
        return f"{ctx.principal and ctx.principal.subject} {os.getpid()}"

    @server.tool
    async def headers(ctx: Context) -> str:
        return " ".join(name for name in sorted(ctx.headers) if re.match("x-|auth|cookie", name))

    @server.tool
    async def chatter(ctx: Context) -> str:
        await ctx.elicit("Who?", str)
        async with trio.open_nursery() as nursery:
            for step in range(50):
                nursery.start_soon(ctx.progress, step)
            return await ctx.elicit("Who else?", str)

    @server.tool
    async def announce() -> None:
        server.resource_updated(NEWS)

    @server.resource(NEWS)
    async def news() -> str:
        return "none"

    return server


if __name__ == "__main__":
    port, backplane, folder = sys.argv[1:]

    def note(event):
        with Path(folder, "events").open("a") as file:
            print(event, os.getpid(), file=file)

    trio.run(partial(serve_http, make_server(note, backplane=backplane), port=int(port)))
