"""A transport around another, for code that must see the messages as they are on the wire."""

from abc import abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, cast

from .._rpc.interfaces import Connection, Peer, Report, Transport
from .._rpc.limits import Limits


class Tap(Transport):
    """Puts a peer of its own in front of the server, and another in front of the client's handler."""

    def __init__(self, inner: Transport) -> None:
        self._inner = inner
        self.reconnects = inner.reconnects
        self.enabled_tools = inner.enabled_tools
        self.disabled_tools = inner.disabled_tools

    def __repr__(self) -> str:
        return repr(self._inner)

    @abstractmethod
    def outgoing(self, server: Peer) -> Peer: ...

    @abstractmethod
    def incoming(self, handler: Peer) -> Peer: ...

    @asynccontextmanager
    async def connect(self, handler: Peer, limits: Limits, report: Report) -> AsyncIterator[Connection]:
        async with self._inner.connect(self.incoming(handler), limits, report) as connection:
            yield cast(Connection, _Tapped(connection, self.outgoing(connection)))


class _Tapped:
    """Sends through `peer`. All else is the inner connection's, where it may change at any time."""

    def __init__(self, inner: Connection, peer: Peer) -> None:
        self._inner = inner
        self.request = peer.request
        self.notify = peer.notify

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)
