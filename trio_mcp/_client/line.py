"""The exchanges on one connection: ids, timers, and where the server's messages go."""

import itertools
from collections.abc import Callable, Mapping
from contextlib import ExitStack

import trio
from msgspec import Raw

from .._errors import ProtocolError, RemoteError, TransportError
from .._protocol.base import JsonObject, Model
from .._protocol.events import Change, LogMessage, Progress
from .._protocol.lenient import read
from .._protocol.names import CHANGE_METHODS
from .._rpc.interfaces import BARE, Connection, Envelope, Peer
from .._rpc.tasks import call_back
from .._rpc.timer import Timer
from .._rpc.tracing import traced
from .._wire.buffer import too_large
from .._wire.jsonrpc import EMPTY, INTERNAL_ERROR, INVALID_PARAMS, Notification, Request, Response
from .callbacks import Callbacks
from .settings import OnProgress

_CHANGE_KINDS = {method: kind for kind, method in CHANGE_METHODS.items()}
_PROGRESS = "notifications/progress"


class _Updated(Model):
    uri: str


def read_change(notification: Notification) -> Change | None:
    kind = _CHANGE_KINDS.get(notification.method)
    if kind == "resource":
        return Change(kind, read(notification.params, _Updated, notification.method).uri)
    return Change(kind) if kind else None


class Call(Timer):
    """One call by the user, which may take several exchanges. It is their `back`, and their timeout."""

    __slots__ = ("headers", "line", "on_progress", "wants_progress")
    line: "Line"

    def __init__(
        self,
        what: str,
        seconds: float,
        headers: Mapping[str, str] | None = None,
        on_progress: OnProgress | None = None,
    ) -> None:
        super().__init__(what, seconds)
        self.headers = headers
        self.on_progress = on_progress
        self.wants_progress = False

    async def request(self, request: Request, back: Peer, envelope: Envelope = BARE, /) -> Response:
        return await self.line.answer(request, [self])

    async def notify(self, notification: Notification, envelope: Envelope = BARE, /) -> None:
        if notification.method != _PROGRESS:
            await self.line.notify(notification)
        elif self.on_progress is None:
            self.restart()
        else:
            try:
                progress = read(notification.params, Progress, "progress")
            except ProtocolError as error:
                self.line.callbacks.report(error)
                return
            with self.paused():
                await call_back(self.on_progress, progress)


class Line:
    """Makes requests on `connection`, and is the handler of what belongs to none of them."""

    def __init__(self, callbacks: Callbacks, on_change: Callable[[Change], None]) -> None:
        self.callbacks = callbacks
        self.settings = callbacks.settings
        self.watchers = [on_change]
        self._ids = itertools.count(1)
        self._calls: dict[int, Call] = {}
        self._idle = trio.lowlevel.ParkingLot()

    def attach(self, connection: Connection) -> None:
        self.connection = connection
        self._request = traced(connection.request, "CLIENT")

    async def exchange(self, call: Call, method: str, params: JsonObject, envelope: Envelope) -> Raw:
        id = next(self._ids)
        if call.wants_progress:
            params = {**params, "_meta": {**params.get("_meta", {}), "progressToken": id}}
        request = Request(id, method, self.encode(params))
        call.line = self
        self._calls[id] = call
        try:
            return (await self._request(request, call, envelope)).unwrap()
        finally:
            del self._calls[id]
            if self._idle and not self._calls:
                self._idle.unpark_all()

    def encode(self, params: JsonObject) -> Raw:
        data = self.settings.codec.encode(params)
        if len(data) > self.settings.limits.max_message_size:
            raise TransportError(f"not sent: {too_large(self.settings.limits.max_message_size)}")
        return Raw(data) if params else EMPTY

    async def wait_idle(self) -> None:
        while self._calls:
            await self._idle.park()

    async def request(self, request: Request, back: Peer, envelope: Envelope = BARE, /) -> Response:
        # A pipe does not say which call a question is for, so each of them waits for the user.
        return await self.answer(request, list(self._calls.values()))

    async def answer(self, request: Request, waiting: list[Call]) -> Response:
        if request.method == "ping":
            return Response(request.id, EMPTY)
        with ExitStack() as pauses:
            for call in waiting:
                pauses.enter_context(call.paused())
            try:
                return Response(request.id, await self.callbacks.answer(request.method, request.params))
            except RemoteError as error:
                return Response.failure(request.id, error.code, error.message, error.data)
            except Exception as error:
                self.callbacks.report_failure(f"answering {request.method}", error)
                code = INVALID_PARAMS if isinstance(error, ProtocolError) else INTERNAL_ERROR
                return Response.failure(request.id, code, f"The client could not answer {request.method}")

    async def notify(self, notification: Notification, envelope: Envelope = BARE, /) -> None:
        try:
            if notification.method == "notifications/message" and (on_log := self.settings.on_log):
                self.callbacks.queue(on_log, read(notification.params, LogMessage, "log message"))
            elif notification.method == _PROGRESS:
                self._pass_on(read(notification.params, Progress, "progress"))
            elif change := read_change(notification):
                for watcher in self.watchers:
                    watcher(change)
        except ProtocolError as error:
            self.callbacks.report(error)

    def _pass_on(self, progress: Progress) -> None:
        """Progress that came apart from its exchange, as on the GET stream."""
        if isinstance(progress.progress_token, int) and (call := self._calls.get(progress.progress_token)):
            call.restart()
            if call.on_progress:
                self.callbacks.queue(call.on_progress, progress)
