"""The official clients use our server, over every transport and in each era that they speak."""

import json
import sys
from functools import partial
from pathlib import Path

import pytest
import trio

from tests import peers
from tests.interop.our_server import make_server
from trio_mcp import serve_http

HERE = Path(__file__).parent
VERSIONS = {"auto": "2026-07-28", "legacy": "2025-11-25"}


@pytest.mark.parametrize("kind", ["stdio", "http", "sse"])
@pytest.mark.parametrize(
    ("sdk", "mode"),
    [
        ("mcp1", "legacy"),
        ("mcp2", "legacy"),
        ("mcp2", "auto"),
        ("typescript", "legacy"),
        ("typescript", "auto"),
    ],
)
async def test_an_official_client_uses_our_server(sdk, mode, kind, nursery):
    if kind == "stdio":
        where = [sys.executable, str(HERE / "our_server.py")]
    else:
        address = await nursery.start(partial(serve_http, make_server(), port=0))
        where = [address.url if kind == "http" else address.sse_url]
    if sdk == "typescript":
        client = peers.node(HERE / "official_client.cjs")
    else:
        client = peers.python(sdk, HERE / "official_client.py")
    with trio.fail_after(60):
        seen = json.loads((await trio.run_process([*client, mode, kind, *where], capture_stdout=True)).stdout)

    assert seen["version"] == VERSIONS[mode]
    assert {tool["name"] for tool in seen["tools"]["tools"]} == {"add", "count", "book", "fail"}
    assert seen["add"]["structuredContent"] == {"total": 3}
    assert (seen["progress"], seen["count"]["content"][0]["text"]) == ([1, 2], "counted")
    assert seen["book"]["content"][0]["text"] == "True after 1 run"
    assert (seen["fail"]["isError"], seen["fail"]["content"][0]["text"]) == (True, "sold out")
    assert seen["resource"]["contents"][0]["text"] == "item tea"
    assert seen["prompt"]["messages"][0]["content"]["text"] == "Hello, Ann"
