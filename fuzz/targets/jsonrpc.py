"""Any bytes are a message or a refusal, read as `json` reads them, and never given another's id."""

import json
from contextlib import suppress

from fuzz.draw import strict_json
from trio_mcp import ProtocolError, types
from trio_mcp._protocol import lenient
from trio_mcp._wire.jsonrpc import BadMessage, Request, Response, decode_message, encode_message, salvage

SEEDS = [
    b'{"result":{"rows":[{"a":1,"id":2}]},"jsonrpc":"2.0","id":1}',
    b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","arguments":{"id":2}}}',
    b'{"result":{"content":[{"type":"image","data":"YQ","mimeType":"a/b"},{"type":"x"}]},"id":"7"}',
    b'{"jsonrpc":"2.0","id":3,"result":{"tools":[{"name":"\\ud83d","inputSchema":{}}],"ttlMs":1.0}}',
    b'{"id":4,"result":{"contents":[{"uri":"a","blob":"YQ=="},{"uri":"b","text":null}]}}',
    b'[{"jsonrpc":"2.0","method":"a"},{"jsonrpc":"2.0","id":null,"error":{"code":1,"message":"m","data":2}}]',
]
WORDS = [
    *(
        b'"%b":' % key
        for key in b"jsonrpc id method params result error code message data type _meta".split()
    ),
    *b'"2.0" null true 1e999 1.5 \\ud800 \\udc00 \\\\ \\" \xef\xbb\xbf 18446744073709551616 "text"'.split(),
]
RESULTS = [types.CallToolResult, types.ListToolsResult, types.ReadResourceResult]


def check(data):
    decoded = decode_message(data)
    for message in decoded if isinstance(decoded, list) else [decoded]:
        check_written(message)
    try:
        judged = strict_json(data)
    except ValueError:
        return
    if isinstance(judged, dict) and data.count(b"[") + data.count(b"{") < 200:
        check_read(decoded, judged)
        is_foreign = "jsonrpc" not in judged and judged.keys() - {"id", "method", "params", "result", "error"}
        amid_noise = decode_message(data, True)
        assert amid_noise.kind == "noise" if is_foreign else amid_noise == decoded
        id = judged.get("id")
        for edge in range(1, len(data), 1 + len(data) // 64):
            assert salvage(0, "", data[:edge], data[-edge:]).id in (None, id)


def check_written(message):
    if isinstance(message, BadMessage):
        assert json.loads(encode_message(message.refusal()).decode())["error"]["code"] == message.code
        return
    line = encode_message(message)
    assert b"\n" not in line and b"\r" not in line
    again = decode_message(line)
    assert type(again) is type(message) and getattr(again, "id", 0) == getattr(message, "id", 0)
    if isinstance(message, Response) and message.error is None:
        for kind in RESULTS:
            with suppress(ProtocolError):
                assert isinstance(lenient.read(message.result, kind, "result"), kind)


def check_read(message, judged):
    id, has_id = judged.get("id"), type(judged.get("id")) in (int, str)
    if has_id:
        assert message.id == id and type(message.id) is type(id)
    if judged.get("jsonrpc") != "2.0" or not has_id or "error" in judged:
        return
    if isinstance(judged.get("method"), str):
        assert isinstance(message, Request) and message.method == judged["method"]
        assert json.loads(bytes(message.params)) == ({} if judged.get("params") is None else judged["params"])
    elif "method" not in judged and judged.get("result") is not None:
        assert json.loads(bytes(message.result)) == judged["result"]
