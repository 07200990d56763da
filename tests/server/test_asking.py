"""Waiting tools and signed state."""

import enum
import time
from dataclasses import dataclass
from typing import Literal

import pydantic
import pytest
import trio
import trio.testing

from tests.server.shop import NAME, make_shop
from tests.server.wire import ERAS, meta, open_wire
from trio_mcp import Context, Limits, Question, Server, ToolError, open_mcp_session
from trio_mcp.types import ElicitResult

MONDAY = {"day": "monday"}


def accept(reply, **content):
    """The params that answer every question of `reply`."""
    result = reply["result"]
    answers = {key: {"action": "accept", "content": content} for key in result["inputRequests"]}
    return {"inputResponses": answers, "requestState": result["requestState"]}


def text(reply):
    return reply["result"]["content"][0]["text"]


async def test_a_ticket_works_once_and_only_for_its_request():
    async with open_wire(make_shop()) as wire:
        answer = accept(await wire.call("book", MONDAY), seats=2)
        assert (await wire.call("book", {"day": "friday"}, **answer))["error"]["code"] == -32602
        assert (await wire.call("greet", MONDAY, **answer))["error"]["code"] == -32602
        second = await wire.call("book", MONDAY, **answer)
        assert (await wire.call("book", MONDAY, **answer))["error"]["code"] == -32602
        assert (
            text(await wire.call("book", MONDAY, **accept(second, value=1))) == '{"day":"monday","seats":3}'
        )
        assert text(await wire.call("runs")) == "1"


async def test_a_missing_answer_is_asked_for_again():
    async with open_wire(make_shop()) as wire:
        first = (await wire.call("book", MONDAY))["result"]
        again = await wire.call("book", MONDAY, requestState=first["requestState"], inputResponses={"x": {}})
        assert again["result"]["inputRequests"] == first["inputRequests"]
        assert "does not fit the form" in text(await wire.call("book", MONDAY, **accept(again, seats="many")))


async def test_waiting_is_bounded_in_number_and_time(autojump_clock):
    server = make_shop(limits=Limits(max_waiting_tools=1, input_timeout=60))
    ended = []

    @server.tool
    async def ask(ctx: Context):
        try:
            await ctx.ask(NAME)
        finally:
            ended.append(trio.current_time())

    async with open_wire(server) as wire:
        first = await wire.call("ask")
        second = await wire.call("ask")
        assert (
            "max_waiting_tools" in (await wire.call("ask", **accept(first, value="Ada")))["error"]["message"]
        )
        await trio.sleep(61)
        assert ended == [0, 60]
        assert "expired" in (await wire.call("ask", **accept(second, value="Ada")))["error"]["message"]
        assert "result" in await wire.call("ask")


async def test_a_silent_client_of_the_handshake_era(autojump_clock):
    async with open_wire(make_shop(), "2025-11-25") as wire:
        assert (await wire.call("book", MONDAY))["method"] == "elicitation/create"
        assert (await wire.receive())["method"] == "notifications/cancelled"
        assert "input_timeout" in text(await wire.receive())


async def test_a_tool_that_gives_up_on_its_question_still_has_its_result_fetched(autojump_clock):
    server = Server("test")

    @server.tool
    async def impatient(ctx: Context):
        with trio.move_on_after(5):
            return await ctx.ask(NAME)
        return "nobody"

    async with open_wire(server) as wire:
        first = await wire.call("impatient")
        await trio.sleep(10)
        assert text(await wire.call("impatient", **accept(first, value="Ada"))) == "nobody"


@pytest.mark.parametrize("era", ERAS)
async def test_questions_from_several_tasks(era):
    server = Server("test")

    @server.tool
    async def survey(ctx: Context) -> dict[str, str]:
        answers = {}

        async def ask(message):
            answers[message] = await ctx.elicit(message, str)

        async with trio.open_nursery() as nursery:
            for message in "abc":
                nursery.start_soon(ask, message)
        return answers

    def on_elicit(request):
        return ElicitResult("accept", {"value": request.message.upper()})

    async with open_mcp_session(server, protocol_version=era, on_elicit=on_elicit) as session:
        assert (await session.call_tool("survey")).structured_content == {"a": "A", "b": "B", "c": "C"}


async def test_signed_state(monkeypatch):
    key = b"k" * 32
    async with open_wire(make_shop(state_key=key)) as wire:
        answer = accept(await wire.call("greet"), value="Ada")
    async with open_wire(make_shop()) as wire:
        assert (await wire.call("greet", **answer))["error"]["code"] == -32602
    async with open_wire(make_shop(state_key=key)) as wire:
        assert text(await wire.call("greet", **answer)) == "Hello, Ada 4"
        assert "error" in await wire.call("greet", {"greeting": "Hi"}, **answer)
        state = answer["requestState"]
        for changed in state[:-8] + "AAAAAAAA", state[3:], state + "!", "":
            assert "error" in await wire.call("greet", **answer | {"requestState": changed})
        later = time.time() + 901
        monkeypatch.setattr(time, "time", lambda: later)
        assert "expired" in (await wire.call("greet", **answer))["error"]["message"]


@pytest.mark.parametrize(
    ("name", "declared", "required"),
    [
        ("greet", {}, {"elicitation": {}}),
        ("greet", {"elicitation": {"url": {}}}, {"elicitation": {"form": {}}}),
        ("visit", {"elicitation": {}}, {"elicitation": {"url": {}}}),
        ("consult", {"roots": {}}, {"sampling": {}}),
    ],
)
async def test_a_missing_capability(name, declared, required):
    async with open_wire(make_shop()) as wire:
        error = (await wire.call(name, _meta=meta(declared)))["error"]
        assert (error["code"], error["data"]) == (-32021, {"requiredCapabilities": required})
    async with open_wire(make_shop(), "2025-11-25", declared) as wire:
        reply = await wire.call(name)
        assert reply["result"]["isError"]
        assert next(iter(required)) in text(reply)


@pytest.mark.parametrize("era", ERAS)
async def test_a_thread_stops_waiting_when_its_call_ends(era):
    server = Server("test")
    ended = trio.Event()

    @server.tool
    def ask(ctx: Context):
        with pytest.raises(ToolError):
            trio.from_thread.run(ctx.ask, NAME)
        trio.from_thread.run_sync(ended.set)

    async with open_wire(server, era) as wire:
        await wire.call("ask")
    with trio.fail_after(30):
        await ended.wait()


class Size(enum.Enum):
    SMALL = "small"


@dataclass
class Order:
    size: Size
    extras: list[Literal["ice", "lime"]]
    note: str | None = None


class ModelOrder(pydantic.BaseModel):
    size: Size
    extras: list[Literal["ice", "lime"]]
    note: str | None = None


@pytest.mark.parametrize("form", [Order, ModelOrder])
def test_forms_are_flat(form):
    schema = Question.form("?", form).params["requestedSchema"]
    assert schema["required"] == ["size", "extras"]
    assert [field["type"] for field in schema["properties"].values()] == ["string", "array", "string"]
    assert "$ref" not in str(schema)


def test_what_a_form_cannot_show():
    @dataclass
    class Nested:
        order: Order

    with pytest.raises(TypeError, match="cannot show 'order'"):
        Question.form("?", Nested)
