"""The revisions of MCP as a table, so that no other code compares versions."""

from msgspec import Struct
from msgspec.structs import replace


class Revision(Struct, frozen=True):
    """One revision of the protocol, and what it can carry."""

    version: str
    stateless: bool = False
    batches: bool = False
    audio: bool = False
    resource_links: bool = False
    structured_content: bool = False
    elicitation: bool = False
    url_elicitation: bool = False
    multi_select: bool = False
    sampling_tools: bool = False
    priming_events: bool = False


_2024_11 = Revision("2024-11-05")
_2025_03 = replace(_2024_11, version="2025-03-26", batches=True, audio=True)
_2025_06 = replace(
    _2025_03,
    version="2025-06-18",
    batches=False,
    resource_links=True,
    structured_content=True,
    elicitation=True,
)
_2025_11 = replace(
    _2025_06,
    version="2025-11-25",
    url_elicitation=True,
    multi_select=True,
    sampling_tools=True,
    priming_events=True,
)
_2026_07 = replace(_2025_11, version="2026-07-28", stateless=True, priming_events=False)

REVISIONS = {revision.version: revision for revision in (_2026_07, _2025_11, _2025_06, _2025_03, _2024_11)}
"""By version, newest first."""

LATEST = _2026_07
LATEST_HANDSHAKE = _2025_11
WITHOUT_VERSION_HEADER = _2025_03
"""What an HTTP request is taken to speak when nothing says."""
