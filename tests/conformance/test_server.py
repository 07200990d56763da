"""Every official server scenario outside the tasks extension, scored or not, in both revisions."""

import sys
from pathlib import Path

import pytest

from tests.conformance.runner import required, run_server, scenarios
from tests.peers import free_port, listening

SERVER = Path(__file__).with_name("server.py")
CASES = [
    (revision, name)
    for revision in ("2025-11-25", "2026-07-28")
    for name in dict.fromkeys(scenarios("server", revision) + required("server", revision))
    if not name.startswith("tasks-")
]


@pytest.mark.parametrize(("revision", "scenario"), CASES)
async def test_scenario(revision, scenario):
    port = free_port()
    async with listening([sys.executable, "-W", "error", str(SERVER), "--port", str(port)], port):
        outcome = await run_server(f"http://127.0.0.1:{port}/mcp", scenario, revision)
    outcome.assert_passed()
