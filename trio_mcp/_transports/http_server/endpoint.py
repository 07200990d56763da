"""The MCP endpoint, under either host: from an HTTP request to the exchange or session that it is for."""

import logging
import math
import re
import time
from collections.abc import AsyncIterator, Awaitable, Iterable
from contextlib import asynccontextmanager, nullcontext
from functools import lru_cache, partial
from typing import TypedDict
from urllib.parse import parse_qs

import trio

from ..._backplane.forwarding import Desk, without_credentials
from ..._protocol.headers import SESSION_HEADER, VERSION_HEADER
from ..._protocol.names import META_VERSION
from ..._protocol.revisions import REVISIONS, WITHOUT_VERSION_HEADER, Revision
from ..._rpc.interfaces import Envelope, Peer, Principal, Service
from ..._rpc.tasks import open_background
from ..._text import excerpt
from ..._wire.jsonrpc import (
    INTERNAL_ERROR,
    METHOD_NOT_FOUND,
    BadMessage,
    Message,
    Notification,
    Request,
    RequestId,
    decode_message,
)
from . import tunnel
from .event_stream import EventStream
from .exchange import JSON, Exchange, Headers, HttpRequest, Refusal
from .guard import Guard
from .origins import OriginPolicy, foreign_origin, preflight_headers
from .sessions import Reply, Session, Sessions
from .stateless import answer_stateless, read_meta

logger = logging.getLogger("trio_mcp")

Body = Message | BadMessage | list[Message | BadMessage]

_EVENT_ID = re.compile(r"([0-9]{1,18})-([0-9]{1,18})")
_EXPIRY_GRACE = 30.0
_NO_LIMIT = nullcontext()
_UNWANTED = re.compile(r";\s*q=0(\.0*)?\s*(;|$)")


class Options(TypedDict, total=False):
    """What both hosts take. `serve_http` describes each."""

    path: str
    sse_path: str | None
    health_path: str | None
    streaming: bool
    allowed_origins: Iterable[str]
    allowed_hosts: Iterable[str]
    auth: Guard | None


@lru_cache(64)
def _read_accept(header: str) -> tuple[bool, bool]:
    """Whether the client takes JSON, and whether it takes an event stream."""
    items = (header.lower() or "*/*").split(",")
    wanted = {item.partition(";")[0].strip(): not _UNWANTED.search(item) for item in items}
    anything = wanted.get("*/*", False)
    return (
        wanted.get("application/json", wanted.get("application/*", anything)),
        wanted.get("text/event-stream", wanted.get("text/*", anything)),
    )


def _route(path: str | None) -> str | None:
    """A path as it is compared: both slash forms are served."""
    return None if path is None else f"/{path.strip('/')}".rstrip("/")


def _id_of(body: Body) -> RequestId | None:
    return body.id if isinstance(body, Request) else None


def _expiry(principal: Principal | None) -> float:
    """When a stream that `principal` opened must end, on Trio's clock: soon after its token does."""
    exp = principal and principal.claims.get("exp")
    if not isinstance(exp, int | float):
        return math.inf
    return trio.current_time() + max(0, min(exp, 1e18) - time.time()) + _EXPIRY_GRACE


def _until_expiry(principal: Principal | None) -> trio.CancelScope:
    return trio.CancelScope(deadline=_expiry(principal))


class Endpoint:
    """Streamable HTTP in both eras, and HTTP+SSE. A host calls `handle`, inside `running`."""

    def __init__(
        self,
        service: Service,
        *,
        path: str = "/mcp",
        sse_path: str | None = "/sse",
        health_path: str | None = "/health",
        streaming: bool = True,
        allowed_origins: Iterable[str] = (),
        allowed_hosts: Iterable[str] = (),
        auth: Guard | None = None,
    ) -> None:
        self.path = _route(path) or ""
        self.sse_path = _route(sse_path) if streaming else None
        self._health_path = _route(health_path)
        if self.path in (self.sse_path, self._health_path):
            raise ValueError("path must differ from sse_path and health_path")
        # A wrapper that delegates may get its guard later.
        if not (auth is None or hasattr(type(auth), "__getattr__") or hasattr(auth, "authenticate")):
            raise TypeError(f"auth must be a guard, such as ResourceServer(...), not {type(auth).__name__}")
        self._service = service
        self._streaming = streaming
        self._policy = OriginPolicy(allowed_origins, allowed_hosts)
        self._guard = auth
        self._forwarded_streams: set[trio.CancelScope] = set()
        self.is_running = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Leaving cancels the work that is left, so `drain` comes first."""
        async with self._service.running(), open_background() as nursery:
            self._sessions = Sessions(self._service, nursery)
            self._sessionless = self._service.accept(None)
            nursery.start_soon(self._sessions.expire)
            self.is_running = True
            replica = self._sessions.replica
            desk = Desk(tunnel.KIND, self._sessions.holds, partial(tunnel.answer_forwarded, self._serve))
            try:
                with replica.forwarding.serving(desk) if replica else nullcontext():
                    yield
            finally:
                self._stop()

    async def drain(self) -> None:
        """Refuse new requests, end the subscriptions and sessions, and wait for the calls in flight.

        Tasks are waited for only where other replicas could hand out their results.
        """
        self._stop()
        replica = self._sessions.replica
        # An event would tax every call, to serve the last.
        while self._sessions.in_flight or (replica and (replica.forwarding.answering or replica.tasks)):  # noqa: ASYNC110
            await trio.sleep(0.01)

    def _stop(self) -> None:
        self.is_running = False
        self._sessionless.close()
        self._sessions.close_all()
        for scope in self._forwarded_streams:
            scope.cancel()

    async def handle(self, exchange: Exchange) -> None:
        """Answer one request. If a response that has begun is left unfinished, the host must cut it."""
        request = exchange.request
        path = request.path.rstrip("/")
        try:
            if path == self._health_path and request.method in ("GET", "HEAD"):
                # Open to all, since probes come with any Host and no token.
                self._check_running()
                await exchange.respond(200, JSON, b'{"status":"ok"}')
                return
            exchange.extra_headers = self._policy.check(request)
            if request.method == "OPTIONS" and "origin" in request.headers:
                if not exchange.extra_headers:
                    raise foreign_origin(request.headers["origin"])
                await exchange.respond(204, preflight_headers(request))
                return
            if path != self.path and path != self.sse_path:
                await exchange.respond(200, JSON, self._find_document(request))
                return
            principal = None if self._guard is None else await self._authenticate(self._guard, request)
            if self._sessions.replica is not None:
                # Whether or not it is forwarded, so that a handler sees the same on any replica.
                request.headers = without_credentials(request.headers)
            await self._serve(exchange, principal)
        except Refusal as refusal:
            await exchange.refuse(refusal)
        except Exception:
            logger.exception("Failed to answer %r", request)
            if not exchange.started:
                await exchange.refuse(Refusal(500, "Internal error", code=INTERNAL_ERROR))

    def _serve(self, exchange: Exchange, principal: Principal | None) -> Awaitable[None]:
        """An authenticated request, from the host or from another replica."""
        if exchange.request.path.rstrip("/") == self.sse_path:
            return self._serve_legacy(exchange, principal)
        if exchange.request.method == "POST":
            return self._post(exchange, principal)
        return self._serve_session(exchange, principal)

    async def _forward(
        self, id: str, exchange: Exchange, principal: Principal | None, data: bytes = b""
    ) -> None:
        sessions, is_stream = self._sessions, exchange.request.method == "GET"
        assert sessions.replica is not None
        with trio.CancelScope() as scope:
            if is_stream:
                self._forwarded_streams.add(scope)
            sessions.in_flight += not is_stream
            try:
                await tunnel.forward(sessions.replica.forwarding, id, exchange, principal, data)
            finally:
                sessions.in_flight -= not is_stream
                self._forwarded_streams.discard(scope)

    def _check_running(self) -> None:
        if not self.is_running:
            raise Refusal(503, "the server is shutting down", {"retry-after": "1"})

    def _find_document(self, request: HttpRequest) -> bytes:
        is_read = request.method in ("GET", "HEAD")
        if is_read and self._guard is not None and (document := self._guard.document(request)) is not None:
            return document
        raise Refusal(404, f"nothing is served here: the MCP endpoint is {request.prefix + self.path or '/'}")

    @staticmethod
    async def _authenticate(guard: Guard, request: HttpRequest) -> Principal:
        principal = await guard.authenticate(request)
        if not isinstance(principal, Principal):
            raise TypeError(f"authenticate() must return a Principal, not {type(principal).__name__}")
        return principal

    async def _read(self, exchange: Exchange, principal: Principal | None) -> tuple[bytes, Body]:
        request = exchange.request
        # A page can POST any other type across origins, without asking first.
        if request.headers.get("content-type", "").partition(";")[0].rstrip().lower() != "application/json":
            raise Refusal(415, "the Content-Type must be application/json")
        if request.headers.get("content-encoding", "identity").lower() != "identity":
            raise Refusal(415, "a request cannot have a Content-Encoding", {"accept-encoding": "identity"})
        data = await exchange.read_body()
        body = decode_message(data)
        self._check_running()
        if self._guard is not None and principal is not None:
            for message in body if isinstance(body, list) else (body,):
                if isinstance(message, Request) and (scopes := self._service.required_scopes(message)):
                    self._guard.authorize(request, principal, scopes)
        return data, body

    async def _post(self, exchange: Exchange, principal: Principal | None) -> None:
        headers = exchange.request.headers
        takes_json, takes_events = _read_accept(headers.get("accept", ""))
        if not takes_json and not takes_events:
            raise Refusal(406, "the Accept header must allow application/json or text/event-stream")
        if not self._streaming:
            takes_json, takes_events = True, False
        data, body = await self._read(exchange, principal)
        envelope = Envelope(headers, principal, True)

        if isinstance(body, Request | Notification) and self._is_stateless(body, headers):
            if isinstance(body, Notification):
                self._read_version(headers)
                await self._sessionless.notify(body, envelope)
                await exchange.respond(202)
                return
            if body.method == "subscriptions/listen" and not takes_events:
                if self._streaming:
                    raise Refusal(406, "a subscription needs Accept: text/event-stream", id=body.id)
                raise Refusal(404, "this server does not stream", code=METHOD_NOT_FOUND, id=body.id)
            with _until_expiry(principal) if body.method == "subscriptions/listen" else _NO_LIMIT:
                await answer_stateless(
                    self._sessions, self._sessionless, exchange, body, envelope, takes_json, takes_events
                )
        elif not self._streaming:
            revision = self._read_version(headers, body) or WITHOUT_VERSION_HEADER
            await _check_body(body, revision, None)
            await self._reply(exchange, None, self._sessionless, body, envelope, True, False)
        elif isinstance(body, Request) and body.method == "initialize":
            await self._initialize(exchange, body, envelope, takes_json)
        elif self._sessions.is_elsewhere(headers.get(SESSION_HEADER, "")):
            await self._forward(headers[SESSION_HEADER], exchange, principal, data)
        elif SESSION_HEADER in headers:
            self._read_version(headers, body)
            session = self._sessions.find(headers[SESSION_HEADER], principal)
            self._sessions.hold(session, 0)
            await _check_body(body, session.handler.revision, session)
            await self._reply(exchange, session, session.handler, body, envelope, takes_json, takes_events)
        else:
            await _check_body(body, None, None)
            reason = "the Mcp-Session-Id header is missing: send initialize first, or a stateless request"
            raise Refusal(400, reason, id=_id_of(body))

    def _is_stateless(self, message: Request | Notification, headers: dict[str, str]) -> bool:
        if message.method != "initialize":
            version = headers.get(VERSION_HEADER)
            revision = REVISIONS.get(version or "")
            if revision is not None and revision.stateless:
                return True
            if SESSION_HEADER in headers and self._streaming:
                return False
            # The service refuses an unknown version, with the list of ours. Notifications need no header.
            if revision is None and (version is not None or isinstance(message, Notification)):
                return True
        return META_VERSION in read_meta(message)

    @staticmethod
    def _read_version(headers: dict[str, str], body: Body | None = None) -> Revision | None:
        version = headers.get(VERSION_HEADER)
        if version is None or version in REVISIONS:
            return REVISIONS.get(version or "")
        if isinstance(body, Request) and body.method == "initialize":
            return None
        reason = f"the MCP-Protocol-Version {excerpt(version, 40)!r} is none of {', '.join(REVISIONS)}"
        raise Refusal(400, reason, id=None if body is None else _id_of(body))

    async def _initialize(
        self, exchange: Exchange, request: Request, envelope: Envelope, takes_json: bool
    ) -> None:
        session = Session(self._sessions, envelope.principal)
        try:
            reply = Reply(self._sessions, session, None)
            await reply.dispatch(request, session.handler, envelope)
            await reply.wait_answered()
            self._check_running()
            if session.handler.revision is not None and not reply.failed:
                self._sessions.add(session, request.id)
        finally:
            if not session.id:
                self._sessions.end(session)
        headers = ((SESSION_HEADER, session.id),) if session.id else ()
        await _send_body(exchange, reply.body, takes_json, headers)

    async def _reply(
        self,
        exchange: Exchange,
        session: Session | None,
        handler: Peer,
        body: Body,
        envelope: Envelope,
        takes_json: bool,
        takes_events: bool,
    ) -> None:
        reply = Reply(self._sessions, session, exchange if takes_events else None)
        try:
            await reply.dispatch(body, handler, envelope)
            reply.end_if_answered()
            await reply.stream.wait_used()
            if reply.stream.is_used:
                await reply.stream.send_to(exchange)
            elif reply.body is not None or (reply.had_requests and takes_events):
                await _send_body(exchange, reply.body, takes_json)
            else:
                await exchange.respond(202)
        finally:
            reply.stream.detach(exchange)
            if session is not None:
                session.shelve(reply.stream)

    async def _serve_session(self, exchange: Exchange, principal: Principal | None) -> None:
        """GET and DELETE."""
        method, headers = exchange.request.method, exchange.request.headers
        if not self._streaming or SESSION_HEADER not in headers:
            raise Refusal(405, "without a session, the MCP endpoint takes only POST", {"allow": "POST"})
        if method not in ("GET", "DELETE"):
            raise Refusal(405, "the MCP endpoint takes GET, POST and DELETE", {"allow": "GET, POST, DELETE"})
        self._check_running()
        self._read_version(headers)
        if self._sessions.is_elsewhere(headers[SESSION_HEADER]):
            await self._forward(headers[SESSION_HEADER], exchange, principal)
            return
        session = self._sessions.find(headers[SESSION_HEADER], principal)
        if method == "DELETE":
            self._sessions.end(session)
            await exchange.respond(200)
            return
        _check_takes_events(headers)
        stream = session.stream
        if last_event_id := headers.get("last-event-id"):
            match = _EVENT_ID.fullmatch(last_event_id)
            if match is None or match[1] not in session.streams:
                raise Refusal(410, "the stream that Last-Event-ID names is unknown, or is no longer kept")
            stream = session.streams[match[1]]
            stream.rewind(int(match[2]))
            if stream.is_drained:
                await exchange.respond(204)  # tells an SSE client to stop coming back
                return
        elif session.handler.revision is not None and session.handler.revision.priming_events:
            stream.prime()
        self._sessions.hold(session, 1)
        try:
            with _until_expiry(principal):
                await stream.send_to(exchange)
        finally:
            self._sessions.hold(session, -1)
            session.shelve(stream)

    async def _serve_legacy(self, exchange: Exchange, principal: Principal | None) -> None:
        """HTTP+SSE: a GET opens the session, which ends with it."""
        request = exchange.request
        if request.method == "POST" and (ids := parse_qs(request.query).get("session_id")):
            data, body = await self._read(exchange, principal)
            if self._sessions.is_elsewhere(ids[0]):
                await self._forward(ids[0], exchange, principal, data)
                return
            session = self._sessions.find(ids[0], principal, legacy=True)
            session.authorized.deadline = max(session.authorized.deadline, _expiry(principal))
            await _check_body(body, session.handler.revision, session)
            await session.dispatch(body, session.handler, Envelope(request.headers, principal))
            await exchange.respond(202)
            return
        if request.method != "GET":
            reason = f"this path is for HTTP+SSE; Streamable HTTP is at {request.prefix + self.path or '/'}"
            raise Refusal(405, reason, {"allow": "GET"})
        _check_takes_events(request.headers)
        self._check_running()
        session = Session(self._sessions, principal, legacy=True)
        try:
            self._sessions.hold(session, 1)
            self._sessions.add(session)
            # Only a query, so that it resolves rightly behind any prefix.
            session.stream.add(f"?session_id={session.id}".encode(), "endpoint")
            with _until_expiry(principal) as session.authorized:
                await session.stream.send_to(exchange)
        finally:
            self._sessions.end(session)


def _check_takes_events(headers: dict[str, str]) -> None:
    if not _read_accept(headers.get("accept", ""))[1]:
        raise Refusal(406, "the Accept header must allow text/event-stream")


async def _check_body(body: Body, revision: Revision | None, session: Session | None) -> None:
    if isinstance(body, list) and not (revision is not None and revision.batches):
        raise Refusal(400, f"only a session on {WITHOUT_VERSION_HEADER.version} may send a batch")
    if isinstance(body, BadMessage):
        if body.kind == "reply" and session is not None:
            await session.dispatch(body, session.handler)  # fails the question that it answers
        raise Refusal(400, body.reason, code=body.code, id=body.refusal().id)


async def _send_body(exchange: Exchange, body: bytes | None, takes_json: bool, headers: Headers = ()) -> None:
    """A lone response, as the client takes it. A cancelled call has none, and gets an empty stream."""
    if body is not None and takes_json:
        await exchange.respond(200, JSON + headers, body)
        return
    stream = EventStream(exchange, 0)
    if body is not None:
        stream.add(body)
    stream.end()
    await stream.send_to(exchange, headers)
