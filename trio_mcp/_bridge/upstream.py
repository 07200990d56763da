"""One connection to the bridged server: forwarding calls, and finding whom its messages are for."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

import trio
from msgspec import Raw

from .._client.connect import open_mcp_session
from .._client.session import Session
from .._errors import ConnectionLost, McpError, ProtocolError, RemoteError
from .._protocol.base import JsonObject
from .._protocol.events import Progress
from .._protocol.inputs import InputRequiredResult, ListRootsResult, Root
from .._protocol.lenient import read
from .._protocol.names import CHANGE_METHODS, HEADER_MISMATCH
from .._protocol.revisions import REVISIONS
from .._rpc.interfaces import BARE, Envelope, Peer, Transport
from .._rpc.tasks import backoff
from .._server.inputs import ELICIT, ROOTS, SAMPLE
from .._text import excerpt
from .._transports.tap import Tap
from .._wire.codec import PLAIN
from .._wire.jsonrpc import INTERNAL_ERROR, Notification, Request, Response
from .downstream import PROGRESS, Call, Client

logger = logging.getLogger("trio_mcp")

_MAX_UNSENT = 1000
_MAX_ROUNDS = 1000
# Nothing says when a cancelled call has stopped, so for this long it may still be the one that speaks.
_LINGERS = 30.0
# The connection's reader passes on what belongs to no exchange, and other callers wait for it.
_SLOW_READER_TIMEOUT = 1.0

_forwarded: ContextVar[Call | None] = ContextVar("trio_mcp.bridge.call", default=None)


class _InputRequired(Exception):
    """Carries the questions past the session, whose callbacks would drop their unknown fields."""

    def __init__(self, result: InputRequiredResult) -> None:
        self.result = result


class Upstream(Tap):
    """A session that `run` holds open. It is the `owner`'s alone; with none, callers share it.

    Attributes:
        introduction: The result of `initialize` or `server/discover`, as it came.
        idle_since: When it was last used; infinite while it is.
    """

    def __init__(self, transport: Transport, owner: Client | None, options: dict[str, Any]) -> None:
        super().__init__(transport)
        self.owner = owner
        self.introduction: JsonObject = {}
        self.idle_since = trio.current_time()
        self._options = options
        self._session: Session | None = None
        self._error: McpError = ConnectionLost("the bridge has closed its connection")
        self._settled = trio.Event()
        self._scope = trio.CancelScope()
        self._users = 0
        self._linger = math.inf
        self._calls: dict[Call, None] = {}
        self._cancelled: dict[object, float] = {}
        self._has_called = False
        self._chatty_until = -math.inf
        self._unsent, self._to_send = trio.open_memory_channel[tuple[str, JsonObject]](_MAX_UNSENT)

    async def run(self) -> None:
        try:
            with self._scope, self._unsent, self._to_send:
                async with open_mcp_session(self, **self._options, **self._callbacks()) as self._session:
                    self._settled.set()
                    async for method, params in self._to_send:
                        is_stateless = REVISIONS[self._session.protocol_version].stateless
                        if not (is_stateless and method == "notifications/roots/list_changed"):
                            await self._session.notify(method, params)
        except McpError as error:
            self._error = error
        finally:
            self._settled.set()

    def _callbacks(self) -> dict[str, Any]:
        """Only a task's questions reach these. With `on_log`, logs are asked for; the tap takes them."""

        async def ask(method: str, question: object) -> JsonObject:
            call = _forwarded.get()
            assert call is not None
            return await call.ask(method, PLAIN.decode(PLAIN.encode(question)))

        async def list_roots() -> list[Root]:
            return read(PLAIN.encode(await ask(ROOTS, {})), ListRootsResult, "list of roots").roots

        able = self._options["capabilities"]
        return {
            "on_log": lambda _: None,
            "on_elicit": partial(ask, ELICIT) if "elicitation" in able else None,
            "on_sample": partial(ask, SAMPLE) if "sampling" in able else None,
            "roots": list_roots if "roots" in able else None,
        }

    def close_when_idle(self, seconds: float) -> None:
        self._linger = seconds
        self._scope.deadline = self.idle_since + seconds

    @contextmanager
    def held(self) -> Iterator[None]:
        self._users += 1
        self._scope.deadline = self.idle_since = math.inf
        try:
            yield
        finally:
            self._users -= 1
            if not self._users:
                self.idle_since = trio.current_time()
                self.close_when_idle(self._linger)

    @property
    def is_closing(self) -> bool:
        return self._scope.cancel_called or (self._settled.is_set() and self._session is None)

    async def session(self) -> Session:
        if not self._settled.is_set():
            await self._settled.wait()
        if self._session is None:
            raise self._error
        return self._session

    def notify_soon(self, method: str, params: JsonObject) -> None:
        try:
            self._unsent.send_nowait((method, params))
        except (trio.WouldBlock, trio.ClosedResourceError):
            logger.warning("Dropped %s: the bridged server does not take it", excerpt(method))

    async def forward(self, call: Call, method: str, params: JsonObject) -> JsonObject:
        session = await self.session()
        self._calls[call] = None
        try:
            retry: JsonObject = {}
            for round in range(_MAX_ROUNDS):
                try:
                    return await self._request(session, call, method, params | retry)
                except _InputRequired as required:
                    asked = required.result
                retry = {} if asked.request_state is None else {"requestState": asked.request_state}
                if asked.input_requests:
                    retry["inputResponses"] = {
                        key: await call.ask(question.method, read(question.params, JsonObject, "question"))
                        for key, question in asked.input_requests.items()
                    }
                else:
                    await trio.sleep(backoff(round, first=0.05, longest=1))
            raise ProtocolError(f"{excerpt(method)} still asked for input after {_MAX_ROUNDS} rounds")
        except trio.Cancelled:
            if call.may_ask:
                # Two are as ambiguous as any number.
                self._cancelled.pop(call.caller, None)
                until = trio.current_time() + _LINGERS
                self._cancelled = dict([*list(self._cancelled.items())[-1:], (call.caller, until)])
            raise
        finally:
            call.ended = True
            self._has_called |= call.may_ask
            del self._calls[call]

    async def _request(self, session: Session, call: Call, method: str, params: JsonObject) -> JsonObject:
        async def on_stray_progress(progress: Progress) -> None:
            await call.ctx.progress(progress.progress, progress.total, progress.message)

        def mirrored() -> dict[str, str]:
            name = params.get("name")
            is_tool = method == "tools/call" and isinstance(name, str)
            return session._tools.headers_for(str(name), params.get("arguments") or {}) if is_tool else {}

        on_progress = on_stray_progress if "progressToken" in call.meta else None
        headers = mirrored()
        while True:
            token = _forwarded.set(call)
            try:
                # The client keeps the time, and its cancellation is carried through.
                result: JsonObject = await session.request(
                    method, params, on_progress=on_progress, timeout=math.inf, headers=headers
                )
                return result
            except RemoteError as error:
                if error.code != HEADER_MISMATCH or method != "tools/call":
                    raise
                refusal = error
            finally:
                _forwarded.reset(token)
            # Refused unrun: the tool mirrors arguments in headers, and its schema says which.
            await session.list_tools()
            if headers == (headers := mirrored()):
                raise refusal

    def addressee(self, *, asking: bool) -> Call | Client | None:
        """Who gets a message that names no call. None, unless it can be for one client only."""
        calls = [call for call in self._calls if call.may_ask or not asking]
        if self.owner is not None:
            return calls[-1] if calls else self.owner
        now = trio.current_time()
        if not asking and self._has_called and (not calls or self._chatty_until > now):
            # A call has left work behind that still speaks, so the next may not be the running call's.
            self._chatty_until = self._chatty_until if calls else now + _LINGERS
            return None
        callers = {call.caller for call in calls} | {
            caller for caller, until in self._cancelled.items() if until > now
        }
        return calls[-1] if calls and len(callers) == 1 else None

    def outgoing(self, server: Peer) -> Peer:
        return _ToServer(self, server)

    def incoming(self, handler: Peer) -> Peer:
        return _FromServer(self, handler, None)


class _ToServer:
    def __init__(self, upstream: Upstream, server: Peer) -> None:
        self._upstream = upstream
        self._server = server

    async def request(self, request: Request, back: Peer, envelope: Envelope = BARE, /) -> Response:
        if request.method in ("initialize", "server/discover"):
            response = await self._server.request(request, back, envelope)
            if response.error is None:
                self._upstream.introduction = read(response.result, JsonObject, f"result of {request.method}")
            return response
        # A reconnection inherits the context of the call that caused it.
        if request.method == "logging/setLevel" or (call := _forwarded.get()) is None:
            return await self._server.request(request, back, envelope)
        response = await self._server.request(request, _FromServer(self._upstream, back, call), envelope)
        if response.error is None and b'"input_required"' in bytes(response.result):
            result = read(response.result, InputRequiredResult, "request for input")
            if result.result_type == "input_required":
                raise _InputRequired(result)
        return response

    async def notify(self, notification: Notification, envelope: Envelope = BARE, /) -> None:
        await self._server.notify(notification, envelope)


class _FromServer:
    """Takes the messages related to `call`, or else to none. Pings and changes stay the `session`'s."""

    def __init__(self, upstream: Upstream, session: Peer, call: Call | None) -> None:
        self._upstream = upstream
        self._session = session
        self._call = call

    async def request(self, request: Request, back: Peer, envelope: Envelope = BARE, /) -> Response:
        if request.method == "ping":
            return await self._session.request(request, back, envelope)
        try:
            answer = await self._ask(request.method, read(request.params, JsonObject, "question"))
        except RemoteError as error:
            return Response.failure(request.id, error.code, error.message, error.data)
        except McpError as error:
            return Response.failure(request.id, INTERNAL_ERROR, str(error))
        return Response(request.id, Raw(PLAIN.encode(answer)))

    async def _ask(self, method: str, params: JsonObject) -> JsonObject:
        while addressee := self._call or self._upstream.addressee(asking=True):
            try:
                return await addressee.ask(method, params)
            except RemoteError:
                # Of one client's calls, the question may have gone with one that ended first.
                if self._call or not (
                    self._upstream.owner and isinstance(addressee, Call) and addressee.ended
                ):
                    raise
        raise RemoteError(
            INTERNAL_ERROR,
            f"the bridge cannot tell which of its clients {excerpt(method)} is for: "
            "call again when no other call runs, or connect with protocol version 2025-11-25",
        )

    async def notify(self, notification: Notification, envelope: Envelope = BARE, /) -> None:
        method = notification.method
        if method in CHANGE_METHODS.values() or (method == PROGRESS and self._call is None):
            await self._session.notify(notification, envelope)
            return
        with suppress(ProtocolError):
            params = read(notification.params, JsonObject, "notification")
            if self._call is not None:
                await self._call.tell(method, params)
            elif addressee := self._upstream.addressee(asking=False):
                with trio.move_on_after(math.inf if self._upstream.owner else _SLOW_READER_TIMEOUT):
                    await addressee.tell(method, params)
            else:
                logger.info("Dropped %s: nothing says which client it is for", excerpt(method))
