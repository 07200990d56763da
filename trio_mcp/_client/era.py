"""What a session needs of a connection, whichever era it speaks."""

from abc import ABC, abstractmethod
from typing import Protocol

from msgspec import Raw

from .._protocol.base import JsonObject
from .._protocol.events import Change, SubscriptionFilter
from .._protocol.opening import Implementation, ServerCapabilities
from .._protocol.revisions import Revision
from .line import Call, Line


class Era(ABC):
    """An opened connection. `open` fills in what the server says of itself."""

    capabilities: ServerCapabilities
    server_info: Implementation | None
    instructions: str | None
    ping_method: str
    mirrors_headers = False

    def __init__(self, line: Line, revision: Revision) -> None:
        self.line = line
        self.revision = revision

    @abstractmethod
    async def request(self, call: Call, method: str, params: JsonObject) -> Raw:
        """The final result, after any questions that the server asks on the way."""

    @abstractmethod
    async def notify(self, method: str, params: JsonObject) -> None: ...

    @abstractmethod
    async def follow(self, watch: "Watch") -> None:
        """Deliver changes to `watch` until that stops working."""

    @abstractmethod
    async def log_level_changed(self) -> None: ...

    @abstractmethod
    async def roots_changed(self) -> None: ...


class Watch(Protocol):
    wanted: SubscriptionFilter

    def established(self, granted: SubscriptionFilter) -> None:
        """From now on no change is missed."""

    def deliver(self, change: Change) -> None: ...
