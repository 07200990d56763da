"""Every official client scenario outside `auth/`, with no revision pinned in the client."""

import re
from pathlib import Path

import pytest

from tests.conformance.runner import required, run_client, scenarios

CLIENT = Path(__file__).with_name("client.py")
REVISIONS = ["2025-06-18", "2025-11-25", "2026-07-28"]
CASES = [
    (revision, scenario)
    for revision in REVISIONS
    for scenario in scenarios("client", revision)
    if not scenario.startswith("auth/")
]


def skipped_for_no_handshake(check):
    reason = check.get("errorMessage", "")
    return check["status"] == "SKIPPED" and re.search(r"did not send a (notifications/)?initialize", reason)


@pytest.mark.parametrize(("revision", "scenario"), CASES)
async def test_scenario(revision, scenario):
    outcome = await run_client(CLIENT, scenario, revision)
    if revision == "2026-07-28":
        # Two checks wait for a handshake, which this revision does not have.
        outcome.checks = [check for check in outcome.checks if not skipped_for_no_handshake(check)]
    outcome.assert_passed()


@pytest.mark.parametrize("revision", REVISIONS[1:])
def test_the_required_scenarios_are_among_them(revision):
    wanted = {(revision, name) for name in required("client", revision) if not name.startswith("auth/")}
    assert wanted
    assert wanted <= set(CASES)
