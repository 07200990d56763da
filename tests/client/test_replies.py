"""Whatever a server answers, the call ends in a result or in an error that names the cause."""

import dataclasses
import json
import pickle
from datetime import date
from pathlib import PurePosixPath

import msgspec
import pytest

from tests.client.scripted import HANDSHAKE, scripted, text, tool
from trio_mcp import ConnectionLost, ProtocolError, RemoteError, ToolError, TransportError
from trio_mcp.types import ImageContent, TextContent, UnknownContent


async def test_an_error_response_names_the_session():
    async with scripted(name="shop") as (session, script):
        job, request = await script.call(session.call_tool, "t")
        await script.refuse(request, -32602, {"why": 1})
        with pytest.raises(RemoteError, match=r"^shop: refused \(error -32602\)") as caught:
            await job.result()
    for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert (error.code, error.message, error.data, error.server) == (
            -32602,
            "refused",
            {"why": 1},
            "shop",
        )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"jsonrpc":"2.0","id":ID}', "needs"),
        (b'{"jsonrpc":"2.0","id":ID,"error":"out of cheese"}', "out of cheese"),
        (b'{"jsonrpc":"2.0","id":ID,"result":{"content":"hi"}}', r"\$\.content"),
        (b'{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text"}]}}', "text"),
        (b'{"jsonrpc":"2.0","id":ID,"result":7}', "object"),
        (b'{"jsonrpc":"2.0","id":ID,"result":{"structuredContent":NaN}}', "malformed"),
        (b'{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"\xe9"}]}}', "UTF-8"),
        (b'{"jsonrpc":"2.0","id":ID,"result":{"resultType":"later"}}', "later"),
        (b'{"jsonrpc":"2.0","id":ID,"result":{"a":' + b"[" * 200_000 + b"]" * 200_000 + b"}}", "too deep"),
        (b'{"jsonrpc":"2.0","id":ID,"result":{"a":"' + b"x" * 600_000, "max_message_size"),
        (b'{"result":{"a":"' + b"x" * 600_000 + b'"},"jsonrpc":"2.0","id":ID}', "max_message_size"),
    ],
    ids=lambda value: value[:60],
)
async def test_a_bad_reply_costs_only_its_own_call(line, cause):
    async with scripted(name="shop", max_message_size=500_000) as (session, script):
        bad, bad_request = await script.call(session.call_tool, "t")
        good, good_request = await script.call(session.call_tool, "t")
        await script.write(line.replace(b"ID", b"%d" % bad_request["id"]) + b"\n")
        await script.reply(good_request, text("fine"))
        with pytest.raises(ProtocolError, match=f"^shop: .*{cause}"):
            await bad.result()
        assert (await good.result()).text == "fine"


async def test_a_huge_reply_is_refused_before_its_end():
    async with scripted(max_message_size=1000) as (session, script):
        job, request = await script.call(session.call_tool, "t")
        await script.write(b'{"jsonrpc":"2.0","id":%d,"result":{"a":"%b' % (request["id"], b"x" * 1000))
        with pytest.raises(ProtocolError, match="1000 bytes"):
            await job.result()


async def test_what_cannot_be_written_is_not_sent():
    loop = []
    loop.append(loop)
    async with scripted(max_message_size=1000) as (session, script):
        with pytest.raises(TransportError, match="max_message_size"):
            await session.call_tool("t", {"a": "x" * 1000})
        with pytest.raises(ValueError, match="float"):
            await session.call_tool("t", {"a": [float("nan")]})
        with pytest.raises(ValueError, match="too deep"):
            await session.call_tool("t", {"a": loop})
        with pytest.raises(TypeError, match="arguments must be a mapping"):
            await session.call_tool("t", '{"a": 1}')
        script.answers["tools/call"] = text("fine")
        await session.call_tool("t")
        assert len(script.sent("tools/call")) == 1


async def test_an_id_echoed_as_a_string_is_matched():
    async with scripted() as (session, script):
        job, request = await script.call(session.call_tool, "t")
        await script.send(id=str(request["id"]), result=text("found"))
        assert (await job.result()).text == "found"


async def test_errors_of_no_call_go_to_on_error_or_the_log(caplog):
    errors = []
    for on_error in errors.append, None:
        async with scripted(name="shop", on_error=on_error) as (session, script):
            job, request = await script.call(session.call_tool, "t")
            await script.send(id=None, error={"code": -32700, "message": "Parse error"})
            await script.send(id=999, result={})
            await script.reply(request, text("fine"))
            await job.result()
    assert [str(error) for error in errors] == caplog.messages == ["shop: Parse error (error -32700)"]


async def test_loose_results_are_read():
    blocks = [
        {"type": "text", "text": "hi", "annotations": None, "new": 1},
        {"type": "hologram", "depth": 3},
        {"type": "image", "data": "aG\nk", "mimeType": "image/png"},
        {"type": "resource_link", "uri": "../notes.txt", "name": "notes", "size": 3.0},
    ]
    async with scripted() as (session, script):
        script.answers["tools/call"] = {"content": blocks, "isError": None, "_meta": None, "new": []}
        result = await session.call_tool("t")
    assert result.content[:3] == [
        TextContent("hi"),
        UnknownContent(blocks[1]),
        ImageContent(b"hi", "image/png"),
    ]
    assert [block.type for block in result.content] == ["text", "hologram", "image", "resource_link"]
    assert (result.content[3].uri, result.content[3].size, result.is_error) == ("../notes.txt", 3, False)


async def test_half_a_surrogate_pair_becomes_a_replacement_character():
    async with scripted() as (session, script):
        job, request = await script.call(session.call_tool, "t", {"a": "x\ud83d \U0001f600"})
        await script.reply(request, text("\ude00 \\ud83d \U0001f600 \ud83d"))
        assert (await job.result()).text == "\ufffd \\ud83d \U0001f600 \ufffd"
    assert request["params"]["arguments"] == {"a": "x\ufffd \U0001f600"}


async def test_a_malformed_tool_is_left_out_with_a_warning(caplog):
    async with scripted(name="shop") as (session, script):
        tools = [tool("a", description=None), {"name": "broken", "inputSchema": 3}, None, tool("b")]
        script.answers["tools/list"] = {"tools": tools, "nextCursor": None}
        assert [found.name for found in await session.list_tools()] == ["a", "b"]
    assert 'shop: left "broken" out of tools/list' in caplog.messages[0]


async def test_every_page_is_read():
    pages = {
        None: {"tools": [tool("a")], "nextCursor": "", "ttlMs": 50, "cacheScope": "public"},
        "": {"tools": [], "nextCursor": "last", "ttlMs": 7, "cacheScope": "private"},
        "last": {"tools": [tool("b")]},
    }
    async with scripted() as (session, script):
        script.answers["tools/list"] = lambda request: pages[request["params"].get("cursor")]
        result = await session.list_tools_result()
    assert ([found.name for found in result.tools], result.ttl_ms, result.cache_scope) == (
        ["a", "b"],
        7,
        "private",
    )


@pytest.mark.parametrize("cursor", ["", "again"])
async def test_a_repeated_cursor_ends_the_list(cursor):
    async with scripted() as (session, script):
        script.answers["prompts/list"] = {"prompts": [{"name": "a"}], "nextCursor": cursor}
        assert [prompt.name for prompt in await session.list_prompts()] == ["a"]
        assert len(script.sent("prompts/list")) == 2


async def test_an_endless_list_is_refused():
    async with scripted(name="shop", max_message_size=1000) as (session, script):
        script.answers["resources/list"] = lambda request: {"resources": [], "nextCursor": str(request["id"])}
        with pytest.raises(ProtocolError, match="shop: resources/list goes on past"):
            await session.list_resources()


COUNT = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}


@pytest.mark.parametrize("listed_first", [True, False])
async def test_a_result_that_breaks_its_output_schema_is_an_error(listed_first):
    async with scripted() as (session, script):
        script.answers["tools/list"] = {"tools": [tool("t", outputSchema=COUNT)]}
        script.answers["tools/call"] = lambda request: request["params"]["arguments"]
        if listed_first:
            await session.list_tools()
        with pytest.raises(ProtocolError, match="/count") as caught:
            await session.call_tool("t", {"structuredContent": {"count": "many"}})
        assert caught.value.result.structured_content == {"count": "many"}
        with pytest.raises(ProtocolError, match="no structured content"):
            await session.call_tool("t", text("3"))
        assert (await session.call_tool("t", {"structuredContent": {}, "isError": True})).is_error
        assert (await session.call_tool("t", {"structuredContent": {"count": 3}})).parse(dict) == {"count": 3}


async def test_an_outdated_output_schema_is_not_held_against_a_result():
    async with scripted() as (session, script):
        script.answers["tools/list"] = {"tools": [tool("t", outputSchema=COUNT)]}
        await session.list_tools()
        script.answers |= {"tools/list": {"tools": [tool("t")]}, "tools/call": text("new")}
        assert (await session.call_tool("t")).text == "new"


async def test_a_result_does_not_depend_on_the_list_being_answered(autojump_clock):
    async with scripted() as (session, script):
        script.answers["tools/call"] = {"structuredContent": {"a": 1}}
        for _ in range(2):
            assert (await session.call_tool("t")).structured_content == {"a": 1}
        assert len(script.sent("tools/list")) == 1


async def test_a_schema_never_makes_us_read_a_file(tmp_path):
    (tmp_path / "any.json").write_text("{}")
    async with scripted() as (session, script):
        schema = {"$ref": (tmp_path / "any.json").as_uri()}
        script.answers |= {"tools/list": {"tools": [tool("t", outputSchema=schema)]}}
        script.answers |= {"tools/call": {"structuredContent": {}}}
        with pytest.raises(ProtocolError, match="schema itself is invalid"):
            await session.call_tool("t")


@dataclasses.dataclass
class Visit:
    day: date | None = None


class Boxed(msgspec.Struct):
    result: Visit | None = None


@pytest.mark.parametrize(
    ("result", "type", "expected"),
    [
        ({"structuredContent": {"day": "2027-01-02"}}, Visit, Visit(date(2027, 1, 2))),
        ({"structuredContent": {"result": 3}}, int, 3),
        ({"structuredContent": {"result": {"day": "2027-01-02"}}}, Visit | None, Visit(date(2027, 1, 2))),
        ({"structuredContent": {"result": {}}}, Boxed, Boxed(Visit())),
        ({"structuredContent": {"result": 3}}, dict, {"result": 3}),
        ({"structuredContent": [1]}, list[int], [1]),
        (text("[1]"), list[int], [1]),
        (text("[1]"), str, "[1]"),
    ],
)
async def test_parse(result, type, expected):
    async with scripted() as (session, script):
        script.answers |= {"tools/list": {"tools": []}, "tools/call": result}
        assert (await session.call_tool("t")).parse(type) == expected


async def test_parse_raises_for_an_error_or_a_misfit():
    async with scripted(name="shop") as (session, script):
        script.answers["tools/call"] = lambda request: text("sold out") | request["params"]["arguments"]
        with pytest.raises(ToolError, match="shop: sold out"):
            (await session.call_tool("t", {"isError": True})).parse(str)
        with pytest.raises(ProtocolError, match=r"shop: .* not a valid int"):
            (await session.call_tool("t")).parse(int)


async def test_the_users_hooks_encode_and_decode():
    hooks = {"enc_hook": str, "dec_hook": lambda type, value: type(value)}
    path = PurePosixPath("a/b")
    async with scripted(HANDSHAKE, **hooks) as (session, script):
        script.answers["echo"] = lambda request: request["params"]
        script.answers["tools/call"] = lambda request: text(
            json.dumps(request["params"]["arguments"]["path"])
        )
        assert await session.request("echo", {"p": path}, result_type=dict[str, PurePosixPath]) == {"p": path}
        assert await session.request("echo", Visit(date(2027, 1, 2))) == {"day": "2027-01-02"}
        assert (await session.call_tool("t", {"path": path})).parse(PurePosixPath) == path


@pytest.mark.parametrize(
    "noise",
    [
        b"Server started\n",
        b"Server started",
        b"\xff\xfe\r\n",
        b"\xff{ ",
        b'{"level":30,"id":2}\n',
        b'{"a":1}',
        b"7\n",
    ],
)
async def test_noise_is_logged_and_skipped(noise, caplog):
    async with scripted() as (session, script):
        job, request = await script.call(session.call_tool, "t")
        reply = json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": text("fine")})
        await script.write(noise + reply.encode() + b"\r\n\r\n")
        assert (await job.result()).text == "fine"
    assert [message.partition(":")[0] for message in caplog.messages] == ["Skipped output that is not MCP"]


async def test_a_batch_of_replies_is_read():
    async with scripted("2025-03-26") as (session, script):
        calls = [await script.call(session.call_tool, name) for name in "ab"]
        batch = [{"jsonrpc": "2.0", "id": r["id"], "result": text(r["params"]["name"])} for _, r in calls]
        await script.write(
            json.dumps([*batch, {"jsonrpc": "2.0", "id": "p", "method": "ping"}]).encode() + b"\n"
        )
        assert [(await job.result()).text for job, _ in calls] == ["a", "b"]
        assert await script.next() == [{"jsonrpc": "2.0", "id": "p", "result": {}}]


async def test_a_last_reply_without_its_newline_is_read():
    async with scripted(on_error=lambda error: None) as (session, script):
        job, request = await script.call(session.call_tool, "t")
        await script.write(
            json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": text("bye")}).encode()
        )
        await script.stream.aclose()
        assert (await job.result()).text == "bye"
        with pytest.raises(ConnectionLost, match="closed the stream"):
            await session.call_tool("t")
        assert not session.is_connected


def doubling(depth):
    levels = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(depth)}
    return {"$defs": {**levels, str(depth): {"type": "object"}}, "$ref": "#/$defs/0"}


ANCHORED = json.loads(json.dumps(doubling(60)).replace("#/$defs/", "#d"))
for name, level in ANCHORED["$defs"].items():
    level["$anchor"] = f"d{name}"
RECURSIVE = {"allOf": [{"properties": {"a": {"$ref": "#"}}}] * 2}


@pytest.mark.parametrize(
    "schema", [doubling(60), ANCHORED, RECURSIVE, {"properties": {"a": {"pattern": "^[\\w-.]+$"}}}]
)
async def test_a_schema_that_cannot_be_used_is_skipped_with_one_warning(schema, caplog):
    async with scripted() as (session, script):
        script.answers["tools/list"] = {"tools": [tool("t", outputSchema=schema)]}
        script.answers["tools/call"] = {"structuredContent": {"a": "b"}}
        for _ in range(2):
            assert (await session.call_tool("t")).structured_content == {"a": "b"}
    assert len(caplog.messages) == 1 and "not checked" in caplog.text


async def test_an_answer_under_another_name_is_not_an_empty_one():
    async with scripted() as (session, script):
        script.answers |= {"tools/list": {"items": [tool("t")]}, "tools/call": {"toolResult": 3}}
        with pytest.raises(ProtocolError, match="'items', but no 'tools'"):
            await session.list_tools()
        with pytest.raises(ProtocolError, match="'toolResult', but no 'content'"):
            await session.call_tool("t")
