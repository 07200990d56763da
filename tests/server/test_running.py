"""The lifespan, threads, failures, and readers that stall."""

import threading
from contextlib import asynccontextmanager

import pytest
import trio
import trio.testing

from tests.server.shop import make_shop
from tests.server.wire import ERAS, LATEST, open_wire
from trio_mcp import Context, Limits, Server, ToolError, open_mcp_session


async def test_one_lifespan_for_holders_that_leave_in_any_order():
    events = []

    @asynccontextmanager
    async def lifespan(server):
        events.append("open")
        yield "value"
        await trio.lowlevel.checkpoint()
        events.append("close")

    async def hold(task_status):
        with trio.CancelScope() as scope:
            async with server.running() as value:
                assert value == "value"
                task_status.started(scope)
                await trio.sleep_forever()
        events.append("left")

    server = Server("test", lifespan=lifespan)
    for _ in range(2):
        events.clear()
        async with trio.open_nursery() as nursery:
            for scope in [await nursery.start(hold), await nursery.start(hold)]:
                scope.cancel()
                await trio.testing.wait_all_tasks_blocked()
        assert events == ["open", "left", "close", "left"]


@pytest.mark.parametrize("when", ["opening", "serving", "closing"])
async def test_a_failed_lifespan_fails_its_holders(when, autojump_clock):
    async def crash():
        await trio.sleep(1)
        raise OSError(when)

    @asynccontextmanager
    async def lifespan(server):
        if when == "opening":
            await crash()
        async with trio.open_nursery() as nursery:
            if when == "serving":
                nursery.start_soon(crash)
            yield
        await crash()

    with pytest.RaisesGroup(OSError, allow_unwrapped=True):
        async with Server("test", lifespan=lifespan).running():
            await trio.sleep(100)
    assert trio.current_time() == (101 if when == "closing" else 1)


@pytest.mark.parametrize(("when", "end"), [("opening", 1), ("closing", 11)])
async def test_a_lifespan_that_hangs_is_cancelled(when, end, autojump_clock):
    @asynccontextmanager
    async def lifespan(server):
        if when == "closing":
            yield
        await trio.sleep_forever()

    with trio.move_on_after(1):
        async with Server("test", lifespan=lifespan).running():
            await trio.sleep_forever()
    assert trio.current_time() == end


async def test_a_sync_tool_blocks_only_its_thread_under_the_limiter():
    limiter, release = trio.CapacityLimiter(1), threading.Event()
    server = make_shop(thread_limiter=limiter)
    server.tool(lambda: release.wait(30), name="wait")
    async with open_mcp_session(server) as session, trio.open_nursery() as nursery:
        for _ in range(2):
            nursery.start_soon(session.call_tool, "wait")
        await trio.testing.wait_all_tasks_blocked()
        assert (limiter.borrowed_tokens, limiter.statistics().tasks_waiting) == (1, 1)
        assert (await session.call_tool("add", {"a": 1})).parse(int) == 2
        release.set()


async def test_failures_are_logged_in_full_and_masked(caplog):
    server = make_shop()

    @server.tool
    async def relay():
        async with open_mcp_session(Server("inner")) as inner:
            await inner.call_tool("hunter2")

    @server.tool
    async def grouped():
        async with trio.open_nursery():
            raise ToolError("Sold out.")

    @server.resource("shop://broken")
    def broken():
        raise KeyError("hunter2")

    async with open_wire(server) as wire:
        replies = [
            await wire.call("fail", {"kind": "bug"}),
            await wire.call("relay"),
            await wire.request("resources/read", uri="shop://broken"),
        ]
        assert (await wire.call("grouped"))["result"]["content"][0]["text"] == "Sold out."
    assert "hunter2" not in str(replies)
    assert replies[2]["error"]["code"] == -32603
    assert ["hunter2" in str(record.exc_info[1]) for record in caplog.records] == [True] * 3


@pytest.mark.parametrize("era", ERAS)
async def test_progress_for_a_caller_who_left_is_harmless(era):
    server = Server("test")
    left, done = trio.Event(), trio.Event()

    @server.tool
    async def stubborn(ctx: Context):
        with trio.CancelScope(shield=True):
            await ctx.progress(0)
            await left.wait()
            await ctx.progress(1)
            await ctx.log("error", "still here")
            done.set()

    async with open_mcp_session(server, protocol_version=era) as session:
        with trio.CancelScope() as scope:
            await session.call_tool("stubborn", on_progress=lambda _: scope.cancel())
        await session.ping()
        left.set()
        await done.wait()
        await session.ping()


@pytest.mark.parametrize("era", ERAS)
async def test_a_stalled_reader_delays_nobody_and_is_told_once(era):
    server = Server("test", limits=Limits(max_queued_output=1000))
    async with (
        open_wire(server, era, pair=trio.testing.lockstep_stream_pair) as stalled,
        open_mcp_session(server) as session,
        session.open_subscription(resources=["a://"]) as changes,
    ):
        if era == LATEST:
            await stalled.request("subscriptions/listen", notifications={"resourceSubscriptions": ["a://"]})
        else:
            await stalled.request("resources/subscribe", uri="a://")
        for _ in range(100):
            server.resource_updated("a://")
            await anext(changes)
        told = 0
        with trio.move_on_after(0.2):
            while await stalled.receive():
                told += 1
        assert 0 < told < 20


async def test_subscriptions_are_bounded_and_can_be_ended():
    server = Server("test", limits=Limits(max_queued_output=1000))
    async with open_wire(server, "2025-11-25") as wire:
        assert "result" in await wire.request("resources/subscribe", uri="a" * 400)
        refused = await wire.request("resources/subscribe", uri="b" * 400)
        assert "max_queued_output" in refused["error"]["message"]
        await wire.request("resources/unsubscribe", uri="a" * 400)
        server.resource_updated("a" * 400)
        assert "result" in await wire.request("resources/subscribe", uri="b" * 400)


async def test_a_subscription_ends_gracefully_with_its_input():
    async with open_wire(Server("test")) as wire:
        tag = (await wire.request("subscriptions/listen", notifications={}))["params"]["_meta"]
        await wire.stream.send_eof()
        assert (await wire.receive())["result"]["_meta"].items() >= tag.items()


async def test_a_cursor_outlasts_changes_to_its_list():
    server = Server("test", page_size=2)
    for name in "abcd":
        server.tool(lambda: None, name=name)
    async with open_wire(server) as wire:
        cursor = (await wire.request("tools/list"))["result"]["nextCursor"]
        server.remove_tool("a")
        server.remove_tool("b")
        rest = (await wire.request("tools/list", cursor=cursor))["result"]
        assert ([tool["name"] for tool in rest["tools"]], rest.get("nextCursor")) == (["c", "d"], None)
