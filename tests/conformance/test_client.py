"""Every official client scenario outside `auth/`, with no revision pinned in the client."""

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
SKIPPED = {}


@pytest.mark.parametrize(("revision", "scenario"), CASES)
async def test_scenario(revision, scenario):
    outcome = await run_client(CLIENT, scenario, revision)
    outcome.assert_passed(skipped=SKIPPED.get((revision, scenario), ()))


@pytest.mark.parametrize("revision", REVISIONS[1:])
def test_the_required_scenarios_are_among_them(revision):
    wanted = {(revision, name) for name in required("client", revision) if not name.startswith("auth/")}
    assert wanted
    assert wanted <= set(CASES)
