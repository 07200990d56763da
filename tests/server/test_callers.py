"""What depends on who calls: visibility, scopes, state, headers and middleware."""

from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated

import httpx
import pytest
import trio
from msgspec import Meta

from tests.server.shop import make_shop
from tests.server.test_asking import MONDAY, accept
from tests.server.wire import ERAS, LATEST, line, meta, open_wire
from trio_mcp import (
    Context,
    Http,
    Limits,
    Principal,
    Question,
    RemoteError,
    Server,
    ToolError,
    open_mcp_session,
    serve_http,
)
from trio_mcp.types import ElicitResult


class ByHeader:
    """Believes a header, and leaves scopes to the server."""

    def document(self, request):
        return None

    async def authenticate(self, request):
        return Principal(request.headers["user"], scopes=frozenset(request.headers.get("scopes", "").split()))

    def authorize(self, request, principal, scopes):
        pass


@asynccontextmanager
async def hosted(server, **options):
    async with trio.open_nursery() as nursery:
        yield (await nursery.start(partial(serve_http, server, port=0, **options))).url
        nursery.cancel_scope.cancel()


async def post(url, name, arguments, headers, **params):
    mirrored = {"mcp-protocol-version": LATEST, "mcp-method": "tools/call", "mcp-name": name}
    async with httpx.AsyncClient(trust_env=False, verify=False) as client:
        response = await client.post(
            url,
            content=line(1, "tools/call", name=name, arguments=arguments, _meta=meta(), **params),
            headers={"content-type": "application/json", "accept": "application/json"} | mirrored | headers,
        )
    return response.json()


@pytest.mark.parametrize("era", ERAS)
async def test_a_hidden_tool_does_not_exist(era):
    server = Server("test", cache_scope="public")

    @server.tool(visible=lambda ctx: ctx.principal.subject == "ada")
    async def whoami(ctx: Context) -> str:
        return f"{ctx.principal.subject} {ctx.headers['x-trace']} {ctx.meta['n']}"

    async with hosted(server, auth=ByHeader()) as url:
        async with open_mcp_session(Http(url, headers={"user": "ada"}), protocol_version=era) as session:
            listed = await session.list_tools_result()
            assert len(listed.tools) == 1
            assert listed.cache_scope != "public"
            for trace in "12":
                result = await session.call_tool("whoami", headers={"X-Trace": trace}, meta={"n": 5})
                assert result.text == f"ada {trace} 5"
        async with open_mcp_session(Http(url, headers={"user": "bob"}), protocol_version=era) as session:
            assert await session.list_tools() == []
            with pytest.raises(RemoteError, match="Unknown tool: whoami"):
                await session.call_tool("whoami")


class Challenging(ByHeader):
    def authorize(self, request, principal, scopes):
        raise AssertionError(f"challenged for {scopes}")


async def later(ctx):
    return False


@pytest.mark.parametrize(
    "visible", [lambda ctx: False, lambda ctx: ctx.headers["role"], lambda ctx: later(ctx)]
)
async def test_nothing_gives_a_hidden_tool_away(visible):
    server = make_shop()

    async def probe():
        ticket = accept(await post(url, "book", MONDAY, {"user": "bob"}), seats=1)
        async with open_mcp_session(Http(url, headers={"user": "bob"})) as session:
            names = [tool.name for tool in await session.list_tools()]
        return names, [await post(url, "wipe", {}, {"user": "bob"}, **retry) for retry in ({}, ticket)]

    async with hosted(server, auth=Challenging()) as url:
        absent = await probe()
        server.tool(lambda: "done", name="wipe", scopes=["admin"], visible=visible)
        assert await probe() == absent


async def test_a_retry_needs_the_scopes_too():
    server = Server("test")

    @server.tool(scopes=["admin"], visible=lambda ctx: "admin" in ctx.principal.scopes)
    async def wipe(ctx: Context) -> bool:
        return await ctx.elicit("Sure?")

    admin = {"user": "ada", "scopes": "admin"}
    async with hosted(server, auth=ByHeader()) as url:
        answer = accept(await post(url, "wipe", {}, admin))
        assert "error" in await post(url, "wipe", {}, {"user": "ada"}, **answer)
        assert "result" in await post(url, "wipe", {}, admin, **answer)


async def test_the_caller_with_the_most_waiting_calls_makes_room():
    server = Server("test", limits=Limits(max_waiting_tools=3))

    @server.tool
    async def ask(ctx: Context) -> bool:
        return await ctx.elicit("Sure?")

    async with hosted(server, auth=ByHeader()) as url:
        users = [{"user": name} for name in ("ada", "bob", "bob", "bob")]
        answers = [accept(await post(url, "ask", {}, user)) for user in users]
        replies = [
            await post(url, "ask", {}, user, **answer) for user, answer in zip(users, answers, strict=True)
        ]
    assert ["result" in reply for reply in replies] == [True, False, True, True]


async def test_scopes_fail_closed_on_http():
    server = Server("test")
    server.tool(lambda: "done", name="wipe", scopes=["admin"])
    async with hosted(server, auth=ByHeader()) as guarded, hosted(server) as unguarded:
        assert "result" in await post(guarded, "wipe", {}, {"user": "ada", "scopes": "admin"})
        assert "admin" in (await post(guarded, "wipe", {}, {"user": "ada"}))["error"]["message"]
        assert "admin" in (await post(unguarded, "wipe", {}, {}))["error"]["message"]
    async with open_mcp_session(server) as session:
        assert (await session.call_tool("wipe")).text == "done"


@pytest.mark.parametrize(("name", "arguments"), [("book", MONDAY), ("greet", {})])
async def test_state_answers_only_to_its_caller(name, arguments):
    async with hosted(make_shop(), auth=ByHeader()) as url:
        answer = accept(await post(url, name, arguments, {"user": "ada"}), seats=1, value="Ada")
        assert (await post(url, name, arguments, {"user": "bob"}, **answer))["error"]["code"] == -32602
        assert "isError" not in (await post(url, name, arguments, {"user": "ada"}, **answer))["result"]


@pytest.mark.parametrize(
    ("arguments", "header", "matches"),
    [
        ({"shard": 42}, "42", True),
        ({"shard": 42}, "42.0", True),
        ({"shard": None}, None, True),
        ({"shard": 42}, "43", False),
        ({"shard": 42}, None, False),
        ({}, "42", False),
        ('{"shard": 42}', None, False),
        ({"shard": 42}, "=?base64?!?=", False),
    ],
)
async def test_mirrored_arguments(arguments, header, matches):
    server = Server("test")

    @server.tool
    async def query(shard: Annotated[int | None, Meta(extra_json_schema={"x-mcp-header": "Shard"})] = None):
        pass

    async with hosted(server) as url:
        reply = await post(url, "query", arguments, {"mcp-param-shard": header} if header else {})
    assert reply.get("error", {}).get("code") == (None if matches else -32020)


@pytest.mark.parametrize("era", ERAS)
async def test_middleware(era):
    server = make_shop()
    seen = []

    @server.middleware
    async def hook(request, call_next):
        seen.append(request.method)
        match request.params.get("name"):
            case "echo":
                raise ToolError("Not today.")
            case "add":
                request.params["arguments"]["b"] = 10
            case "elsewhere":
                form = {"message": "?", "requestedSchema": {"type": "object", "properties": {}}}
                answer = await request.ctx.ask(Question("elicitation/create", form))
                return {"content": [], "unknown": answer["action"]}
        return await call_next(request)

    async with open_mcp_session(
        server, protocol_version=era, on_elicit=lambda _: ElicitResult("cancel")
    ) as session:
        assert (await session.call_tool("echo")).text == "Not today."
        assert (await session.request("tools/call", {"name": "elsewhere"}))["unknown"] == "cancel"
        assert seen == ["server/discover" if era == LATEST else "initialize", "tools/call", "tools/call"]
        assert (await session.call_tool("add", {"a": 1})).parse(int) == 11


async def test_a_refused_initialize_opens_no_session():
    server = Server("test")

    @server.middleware
    async def refuse(request, call_next):
        if request.method == "initialize":
            raise RemoteError(1, f"Not {request.ctx.client_info.name}.")
        return await call_next(request)

    async with open_wire(server, "2025-11-25") as wire:
        assert "initialize has not been sent" in (await wire.request("tools/list"))["error"]["message"]


@pytest.mark.parametrize("era", ERAS)
async def test_a_custom_notification(era):
    server = Server("test")
    send, receive = trio.open_memory_channel(1)

    @server.method("shop/ring")
    async def ring(times: int):
        await send.send(times)

    async with open_mcp_session(server, protocol_version=era) as session:
        await session.notify("shop/ring", {"times": 2})
        with trio.fail_after(10):
            assert await receive.receive() == 2
