"""Each test runs under a cap on memory, which the processes that it starts inherit. Linux only."""

import resource
from collections import Counter

import pytest

from tests.soak.support import MIB, memory

_notes = Counter()


def pytest_collection_modifyitems(items):
    for item in items:
        if "soak" in item.path.parts:
            item.add_marker(pytest.mark.timeout(600))


@pytest.fixture(autouse=True)
def capped():
    saved = {kind: resource.getrlimit(kind) for kind in (resource.RLIMIT_DATA, resource.RLIMIT_NOFILE)}
    descriptors = min(20_000, saved[resource.RLIMIT_NOFILE][1])
    for kind, limit in zip(saved, (memory(field="VmData") + 1536 * MIB, descriptors), strict=True):
        resource.setrlimit(kind, (limit, saved[kind][1]))
    yield
    for kind, limits in saved.items():
        resource.setrlimit(kind, limits)


@pytest.fixture
def note():
    """Add to a figure that is shown at the end."""
    return lambda name, value: _notes.update({name: value})


def pytest_terminal_summary(terminalreporter):
    for name, value in _notes.items():
        terminalreporter.write_line(f"{name}: {value:,.6g}" if value % 1 else f"{name}: {value:,.0f}")
