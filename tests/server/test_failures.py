"""Whatever a function raises or reports costs nobody else anything."""

import asyncio

import pytest
import trio

from tests.server.wire import ERAS, open_wire
from trio_mcp import Context, Server, open_mcp_session


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize(
    "error",
    [
        SystemExit("secret"),
        BaseExceptionGroup("secret", [SystemExit("secret"), KeyError("secret")]),
        asyncio.CancelledError("secret"),
        trio.TooSlowError("secret"),
    ],
    ids=repr,
)
async def test_no_exception_stops_the_server(era, error, caplog):
    server = Server("test")

    @server.tool
    @server.prompt
    def fail(ctx: Context):
        raise error

    async with open_wire(server, era) as wire:
        called, got = await wire.call("fail"), await wire.request("prompts/get", name="fail")
        assert (called["result"]["isError"], got["error"]["code"]) == (True, -32603)
        assert "secret" not in repr([called, got])
    assert "secret" in caplog.text


@pytest.mark.parametrize("era", ERAS)
async def test_a_failure_during_cancellation(era, autojump_clock, caplog):
    server = Server("test")

    async def child():
        try:
            await trio.sleep_forever()
        finally:
            raise OSError("cannot clean up")

    @server.tool
    async def work():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(child)
            await trio.sleep_forever()

    async with open_mcp_session(server, protocol_version=era) as session:
        with trio.move_on_after(1):
            await session.call_tool("work")
        await trio.sleep(1)
        assert len(await session.list_tools()) == 1
    assert "cannot clean up" in caplog.text


async def test_progress_always_increases():
    server, seen = Server("test"), []

    @server.tool
    async def work(ctx: Context):
        for done in 1, 1, 0, 2:
            await ctx.progress(done)

    async with open_mcp_session(server) as session:
        await session.call_tool("work", on_progress=lambda report: seen.append(report.progress))
    assert seen == sorted(set(seen)) == pytest.approx([1, 1, 1, 2])


async def test_completions_that_are_not_strings():
    server = Server("test")
    server.prompt(lambda a, b: "", name="p", complete={"a": range(9, 12), "b": lambda value: "one"})
    async with open_mcp_session(server) as session:
        assert (await session.complete("a", "1", prompt="p")).values == ["10", "11"]
        assert (await session.complete("b", "", prompt="p")).values == ["one"]


async def test_run_inside_trio_says_what_to_write():
    with pytest.raises(RuntimeError, match="await serve_stdio"):
        Server("test").run()
