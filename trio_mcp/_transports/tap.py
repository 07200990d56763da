"""A transport around another, for code that must see the messages as they are on the wire."""

from abc import abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from .._errors import ConnectionLost
from .._protocol.revisions import Revision
from .._rpc.interfaces import BARE, Connection, Envelope, Peer, Report, Transport
from .._rpc.limits import Limits
from .._wire.jsonrpc import Notification, Request, Response


class Tap(Transport):
    """Puts a peer of its own in front of the server, and another in front of the client's handler."""

    def __init__(self, inner: Transport) -> None:
        self._inner = inner
        self.reconnects = inner.reconnects

    @abstractmethod
    def outgoing(self, server: Peer) -> Peer: ...

    @abstractmethod
    def incoming(self, handler: Peer) -> Peer: ...

    @asynccontextmanager
    async def connect(self, handler: Peer, limits: Limits, report: Report) -> AsyncIterator[Connection]:
        async with self._inner.connect(self.incoming(handler), limits, report) as connection:
            yield _Tapped(connection, self.outgoing(connection))


class _Tapped(Connection):
    def __init__(self, inner: Connection, peer: Peer) -> None:
        self._inner = inner
        self._peer = peer

    # These can change: an HTTP connection may find that its server speaks HTTP+SSE.
    lost = property(lambda self: self._inner.lost)
    mirrors_headers = property(lambda self: self._inner.mirrors_headers)
    predates_discovery = property(lambda self: self._inner.predates_discovery)

    async def request(self, request: Request, back: Peer, envelope: Envelope = BARE, /) -> Response:
        return await self._peer.request(request, back, envelope)

    async def notify(self, notification: Notification, envelope: Envelope = BARE, /) -> None:
        await self._peer.notify(notification, envelope)

    def lose(self, error: ConnectionLost) -> None:
        self._inner.lose(error)

    async def wait_lost(self) -> ConnectionLost:
        return await self._inner.wait_lost()

    def agree(self, revision: Revision) -> None:
        self._inner.agree(revision)

    async def wait_listening(self) -> None:
        await self._inner.wait_listening()
