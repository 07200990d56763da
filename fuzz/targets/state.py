"""Signed state comes back as it was given. A changed token, or one for another request, is refused."""

import json
from typing import Any

import trio

from fuzz.draw import Draw
from tests.server.wire import open_wire
from trio_mcp import Context, InputRequired, Server

SEEDS = [bytes(range(64)), b"\x04\x02\x00\x02\x05hello" * 8]
WORDS = [b"s1.", b"w1.", b"=", b"==", b"+/"]
KEYS = ["a", "b", "é", ""]

server = Server("fuzz", state_key=bytes(32))


@server.tool
async def keep(value: Any, ctx: Context):
    return InputRequired({}, state=[value]) if ctx.state is None else json.dumps(ctx.state)


def check(data):
    trio.run(exchange, Draw(data))


async def exchange(draw):
    value, other = draw.json(KEYS), draw.json(KEYS)
    async with open_wire(server) as wire:

        async def retry(value, token):
            """The state that the tool saw, or None for a refusal."""
            reply = await wire.call("keep", {"value": value}, requestState=token)
            if "error" in reply:
                assert reply["error"]["code"] == -32602, reply
                return None
            return json.loads(reply["result"]["content"][0]["text"])

        token = (await wire.call("keep", {"value": value}))["result"]["requestState"]
        assert await retry(value, token) == [value]
        assert other == value or await retry(other, token) is None
        start = draw.below(len(token))
        changed = token[:start] + draw.text() + token[start + draw.below(256) :]
        state = await retry(value, changed or "s")
        # Base64 has spare bits in its last group, and two alphabets.
        assert state is None or (state == [value] and core(changed).startswith(core(token)[:-4]))


def core(token):
    return token.replace("+", "-").replace("/", "_")
