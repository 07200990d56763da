"""Timeouts, cancellation and closing, under the mock clock."""

import pytest
import trio
import trio.testing

from tests.client.scripted import ERAS, HANDSHAKE, STATELESS, scripted, text, unopened
from trio_mcp import ConnectionLost, RequestTimeout, open_mcp_session
from trio_mcp.types import ElicitResult

QUESTION = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}


@pytest.mark.parametrize(("per_call", "expected"), [(None, 20), (5, 5), (50, 50)])
async def test_silence_times_out_and_cancels_the_request(per_call, expected, autojump_clock):
    async with scripted(name="shop", timeout=20) as (session, script):
        job, request = await script.call(session.call_tool, "slow", timeout=per_call)
        with pytest.raises(RequestTimeout, match=f"shop: no answer to tools/call 'slow' in {expected} s"):
            await job.result()
        assert trio.current_time() == expected
        assert (await script.next())["params"] == {"requestId": request["id"]}
        await script.reply(request, text("late"))
        script.answers["tools/call"] = text("next")
        assert (await session.call_tool("quick")).text == "next"


@pytest.mark.parametrize("watched", [True, False])
async def test_progress_keeps_a_call_alive(watched, autojump_clock):
    seen = []

    async def on_progress(update):
        await trio.sleep(25)
        seen.append(update.progress)

    async with scripted(timeout=10) as (session, script):
        job, request = await script.call(session.call_tool, "t", on_progress=on_progress if watched else None)
        for step in range(5):
            await trio.sleep(9)
            await script.progress(request, step)
        await script.reply(request, text("done"))
        assert (await job.result()).text == "done"
    assert seen == ([0, 1, 2, 3, 4] if watched else [])


async def test_pings_do_not_keep_a_call_alive(autojump_clock):
    async with scripted(HANDSHAKE, timeout=10) as (session, script):
        job, _ = await script.call(session.call_tool, "t")
        await trio.sleep(9)
        await script.send(id=1, method="ping")
        with pytest.raises(RequestTimeout):
            await job.result()
        assert trio.current_time() == 10


@pytest.mark.parametrize("version", ERAS)
async def test_the_users_time_does_not_count(version, autojump_clock):
    async def on_elicit(question):
        await trio.sleep(100)
        return ElicitResult("decline")

    async with scripted(version, timeout=10, on_elicit=on_elicit) as (session, script):
        job, request = await script.call(session.call_tool, "t")
        ask = {"method": "elicitation/create", "params": QUESTION}
        if version == STATELESS:
            await script.reply(request, {"resultType": "input_required", "inputRequests": {"q": ask}})
        else:
            await script.send(id="q", **ask)
        with pytest.raises(RequestTimeout):
            await job.result()
        assert trio.current_time() == 110


async def test_a_failing_progress_callback_fails_and_cancels_its_call(autojump_clock):
    async def call():
        with pytest.raises(ZeroDivisionError):
            await session.call_tool("t", on_progress=lambda update: 1 / update.progress)

    async with scripted() as (session, script):
        job, request = await script.call(call)
        await script.progress(request, 0)
        await job.result()
        assert (await script.next())["method"] == "notifications/cancelled"


async def test_a_cancelled_caller_sends_nothing(autojump_clock):
    async with scripted() as (session, script):
        with trio.CancelScope() as scope:
            scope.cancel()
            await session.call_tool("t")
        await trio.testing.wait_all_tasks_blocked()
        assert scope.cancelled_caught and not script.sent("tools/call")


async def test_closing_fails_and_cancels_the_calls_of_other_tasks(caplog, autojump_clock):
    async with unopened() as (script, stream):
        script.speak(STATELESS)
        async with open_mcp_session(stream, name="shop") as session:
            job, request = await script.call(session.call_tool, "t")
        with pytest.raises(ConnectionLost, match=r"shop: .*closed"):
            await job.result()
        assert (await script.next())["params"] == {"requestId": request["id"]}
        with pytest.raises(ConnectionLost, match="shop: the session is closed"):
            await session.list_tools()
        await session.notify("too/late")
        assert not session.is_connected and not caplog.messages and not script.sent("too/late")


async def test_a_cancelled_block_still_tells_the_server(autojump_clock):
    async with unopened() as (script, stream):
        script.speak(HANDSHAKE)
        with trio.move_on_after(5):
            async with open_mcp_session(stream) as session:
                await session.call_tool("t")
        assert [(await script.next())["method"] for _ in "12"] == ["tools/call", "notifications/cancelled"]
        assert trio.current_time() == 5


async def test_a_server_that_stops_reading_holds_up_nothing_for_long(caplog, autojump_clock):
    async with unopened() as (script, stream):
        script.speak(STATELESS)
        async with open_mcp_session(stream, name="shop", timeout=10) as session:
            stream.send_stream.send_all_hook = trio.sleep_forever
            with pytest.raises(RequestTimeout):
                await session.call_tool("t", {"a": "x" * 5_000_000})
            await session.notify("note")
        assert trio.current_time() == 21
    assert caplog.messages == ["Could not send note: shop: no answer to note in 10 s"]


@pytest.mark.parametrize(
    "error", [ValueError("mine"), KeyboardInterrupt(), ExceptionGroup("mine", [OSError()])]
)
async def test_an_exception_leaves_the_block_as_it_was_raised(error, autojump_clock):
    async with unopened() as (script, stream):
        script.speak(STATELESS)
        with pytest.raises(type(error)) as caught:
            async with open_mcp_session(stream):
                raise error
    assert repr(caught.value) == repr(error) and caught.value.__context__ is None


async def test_a_lost_connection_never_cancels_the_block(autojump_clock):
    errors = []
    async with scripted(on_error=errors.append) as (session, script):
        await script.stream.aclose()
        await trio.sleep(100)
        assert not session.is_connected
    assert trio.current_time() == 100 and [type(error) for error in errors] == [ConnectionLost]


async def test_a_question_on_a_pipe_stops_the_other_calls_timers_but_not_pings(autojump_clock):
    async def on_elicit(question):
        await trio.sleep(100)
        return ElicitResult("decline")

    async with scripted(HANDSHAKE, timeout=10, on_elicit=on_elicit) as (session, script):
        ping, _ = await script.call(session.ping)
        first, _ = await script.call(session.call_tool, "t")
        await script.send(id="a", method="elicitation/create", params=QUESTION)
        await trio.sleep(5)
        second, _ = await script.call(session.call_tool, "t")
        await script.send(id="b", method="elicitation/create", params=QUESTION)
        for job, when in (ping, 10), (first, 115), (second, 115):
            with pytest.raises(RequestTimeout):
                await job.result()
            assert trio.current_time() == when


async def test_closing_fails_a_call_that_waits_for_the_user(autojump_clock):
    asking = {"q": {"method": "elicitation/create", "params": QUESTION}}
    async with unopened() as (script, stream):
        script.speak(STATELESS)
        script.answers["tools/call"] = {"resultType": "input_required", "inputRequests": asking}
        async with open_mcp_session(stream, on_elicit=lambda _: trio.Event().wait()) as session:
            job = script.start(session.call_tool, "t")
            await trio.testing.wait_all_tasks_blocked()
        with pytest.raises(ConnectionLost, match="closed"):
            await job.result()


async def test_each_round_is_a_sign_of_life(autojump_clock):
    async with scripted(timeout=10) as (session, script):
        job, request = await script.call(session.call_tool, "t")
        for _ in range(3):
            await trio.sleep(8)
            await script.reply(request, {"resultType": "input_required", "requestState": "s"})
            request = await script.next()
        await script.reply(request, text("done"))
        assert (await job.result()).text == "done"
