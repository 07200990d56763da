"""The official Python client logs in to our server, and steps up."""

import json
from functools import partial
from pathlib import Path

import pytest
import trio

from tests import peers
from tests.auth.issuer import serving
from tests.auth.shop import protected
from trio_mcp.auth import ResourceServer

CLIENT = Path(__file__).with_name("official_auth_client.py")


@pytest.mark.parametrize(
    ("host", "mode", "path"),
    [
        ("built-in", "auto", "/mcp"),
        ("built-in", "legacy", "/mcp"),
        ("built-in", "legacy", "/sse"),
        ("mounted", "auto", "/mcp"),
    ],
)
async def test_the_official_client_logs_in(host, mode, path):
    async with (
        serving() as issuer,
        protected(partial(ResourceServer, issuer=issuer.url, scopes="read"), host) as base,
    ):
        with trio.fail_after(60):
            done = await trio.run_process(
                peers.python("mcp2", CLIENT, mode, base + path), capture_stdout=True
            )
    assert json.loads(done.stdout) == ["ada read", "restocked", "ada read write"]
    assert len(issuer.logins) == 2
