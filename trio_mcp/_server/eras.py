"""The two eras, each as an adapter between its requests and the server's core."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, ClassVar

import trio
from msgspec import Raw, Struct

from .._backplane.forwarding import Gone
from .._errors import McpError, RemoteError, ToolError
from .._protocol.base import JsonObject
from .._protocol.events import Change, LogLevel, SubscriptionFilter, changes_in
from .._protocol.names import META_CAPABILITIES, META_SERVER_INFO, META_SUBSCRIPTION_ID
from .._protocol.opening import ClientCapabilities, Implementation, InitializeRequest
from .._protocol.revisions import LATEST, LATEST_HANDSHAKE, REVISIONS, Revision
from .._protocol.tasks import TASKS
from .._rpc.interfaces import DEAF, Envelope, Peer
from .._wire.codec import PLAIN
from .._wire.jsonrpc import EMPTY, INVALID_PARAMS, INVALID_REQUEST, Request
from .changes import Listener
from .context import Context
from .core import Core, Method
from .forwarded import forward
from .inputs import InputRequired, Question
from .mirroring import check_headers
from .params import Meta, Params, read, read_params, required_text
from .results import downgrade
from .state import WAITING, invalid_state
from .tasks import require_tasks, takes_tasks
from .waiting import WaitingCall, input_required

Again = Callable[[], Awaitable[JsonObject | InputRequired]]

_MAY_ASK = frozenset({"tools/call", "prompts/get", "resources/read"})
_CACHEABLE = frozenset(
    {
        "server/discover",
        "tools/list",
        "prompts/list",
        "resources/list",
        "resources/templates/list",
        "resources/read",
    }
)
_MAX_ROUNDS = 100


class Era(ABC):
    """Attributes: `methods` are those that only this era has."""

    core: Core
    revision: Revision
    methods: ClassVar[Mapping[str, Method]]

    @abstractmethod
    def serve(self, ctx: Context) -> Awaitable[JsonObject]: ...

    @abstractmethod
    def finish(self, method: str, result: JsonObject) -> JsonObject:
        """The result as this revision writes it."""

    @abstractmethod
    def client(self, meta: Meta) -> tuple[Implementation | None, ClientCapabilities]: ...

    @abstractmethod
    def log_level(self, meta: Meta) -> LogLevel | None: ...

    @abstractmethod
    async def ask(self, ctx: Context, question: Question[Any]) -> Raw: ...

    async def follow(self, ctx: Context, required: InputRequired, again: Again) -> JsonObject:
        """Act on a function's `InputRequired`. `again` calls the function once more."""
        for _ in range(_MAX_ROUNDS):
            for question in required.questions.values():
                ctx._require(question)
            ctx._answers = {key: await ctx._ask(question) for key, question in required.questions.items()}
            ctx.state = PLAIN.decode(self.core.types.encode(required.state))
            result = await again()
            if not isinstance(result, InputRequired):
                return result
            required = result
        raise ToolError(f"Input was still required after {_MAX_ROUNDS} rounds.")


def _of_era(method: Callable[[Any, Context, Params], Awaitable[JsonObject]]) -> Method:
    return lambda ctx, params: method(ctx._era, ctx, params)


class _ListenParams(Struct):
    notifications: SubscriptionFilter


class _ListenForTasks(Struct):
    notifications: JsonObject


class _LevelParams(Struct):
    level: LogLevel


class Stateless(Era):
    """Serves one connection's stateless requests. It keeps only their open subscriptions."""

    revision = LATEST

    def __init__(self, core: Core) -> None:
        self.core = core
        self._meta = {META_SERVER_INFO: Raw(PLAIN.encode(core.info))}
        self._listeners: set[Listener] = set()
        self._closed = False

    def serve(self, ctx: Context) -> Awaitable[JsonObject]:
        core, params = self.core, ctx._params
        if (able := params.meta.capabilities) is None:
            raise RemoteError(INVALID_PARAMS, f"_meta lacks {META_CAPABILITIES}")
        if ctx._envelope.mirrored:
            check_headers(ctx)
        if ctx._request.method not in _MAY_ASK:
            return core.dispatch(ctx)

        if params.input_responses is not EMPTY:
            ctx._answers = read(params.input_responses, dict[str, Raw] | None, "inputResponses") or {}  # type: ignore[arg-type]
        if params.request_state is not None:
            state = required_text(params.request_state, "requestState")
            if state.startswith(WAITING):
                return self._resume(ctx, state)
            ctx.state = core.tokens.verify(ctx, state)
        tool = core.tools.entries.get(params.name) if type(params.name) is str else None
        if tool is not None and tool.task and takes_tasks(ctx):
            return WaitingCall(ctx).attend()
        # A Trio task costs about as much as all the rest, so only a call that could ask gets one.
        if able.elicitation is None and able.sampling is None and able.roots is None:
            return core.dispatch(ctx)
        never_asks = tool is None or tool.function.context_name is None
        if never_asks and ctx._request.method == "tools/call" and not core.middleware:
            return core.dispatch(ctx)
        return WaitingCall(ctx).attend()

    async def _resume(self, ctx: Context, ticket: str) -> JsonObject:
        if self.core.replica.owner_of(id := ticket.removeprefix(WAITING)):
            try:
                return await forward(ctx, id)
            except Gone:
                message = "requestState leads to no replica: the one where the call waited may have stopped"
                raise RemoteError(INVALID_PARAMS, message) from None
        if ticket not in self.core.waiting:
            raise invalid_state()
        return await self.core.waiting[ticket].resume(ctx)

    async def serve_forwarded(self, request: Request, back: Peer, envelope: Envelope) -> bytes:
        """A request for something that lives here. The other replica has run the middleware."""
        ctx = Context(self, request, read_params(request.params), back, envelope)
        result = await (self.serve(ctx) if request.method in _MAY_ASK else self._task(ctx, ctx._params))
        return self.core.types.encode(result)

    def finish(self, method: str, result: JsonObject) -> JsonObject:
        if result.setdefault("resultType", "complete") == "complete" and method in _CACHEABLE:
            # The server's hints are for its lists. A resource can change at any time, unless it says not.
            hints = (
                {"ttlMs": 0, "cacheScope": "private"} if method == "resources/read" else self.core.cache_hints
            )
            result = hints | result
        result["_meta"] = result["_meta"] | self._meta if result.get("_meta") else self._meta
        return result

    def client(self, meta: Meta) -> tuple[Implementation | None, ClientCapabilities]:
        return meta.client_info, meta.capabilities or ClientCapabilities()

    def log_level(self, meta: Meta) -> LogLevel | None:
        return meta.log_level

    async def ask(self, ctx: Context, question: Question[Any]) -> Raw:
        self._check_may_ask(ctx)
        assert ctx._waiting is not None
        return await ctx._waiting.ask(question)

    async def follow(self, ctx: Context, required: InputRequired, again: Again) -> JsonObject:
        if ctx._job is not None:
            return await super().follow(ctx, required, again)
        self._check_may_ask(ctx)
        for question in required.questions.values():
            ctx._require(question)
        core, state = self.core, None
        if required.state is not None:
            state = core.tokens.sign(ctx, core.types.encode(required.state), core.limits.input_timeout)
        return input_required(required.questions, state)

    def _check_may_ask(self, ctx: Context) -> None:
        if ctx._request.method not in _MAY_ASK:
            raise ToolError(f"In {LATEST.version}, only tools, prompts and resources can ask the client.")

    def close(self) -> None:
        self._closed = True
        for listener in self._listeners:
            listener.close()

    async def _discover(self, ctx: Context, params: Params) -> JsonObject:
        introduction = self.core.introduce(notifies=True)
        offered = introduction["capabilities"]
        offered["extensions"] = {TASKS: {}, **offered.get("extensions", {})}
        return {"supportedVersions": list(REVISIONS), **introduction}

    async def _task(self, ctx: Context, params: Params) -> JsonObject:
        return await self.core.tasks.answer(ctx, params)

    async def _listen(self, ctx: Context, params: Params) -> JsonObject:
        wanted = read(params.raw, _ListenParams).notifications
        if read(params.raw, _ListenForTasks).notifications.get("taskIds"):
            require_tasks(ctx)  # and even then they are not granted: tasks are polled
        tag = {"_meta": {META_SUBSCRIPTION_ID: ctx.request_id}}
        listener = Listener(self.core.changes, self.core.limits.max_queued_output)
        self._listeners.add(listener)
        try:
            listener.add(changes_in(wanted))
            await ctx.notify("notifications/subscriptions/acknowledged", {**tag, "notifications": wanted})
            if ctx._back is not None and not self._closed:
                await listener.deliver(ctx._back, tag)
        finally:
            listener.close()
            self._listeners.remove(listener)
        return tag

    methods = {
        "server/discover": _of_era(_discover),
        "subscriptions/listen": _of_era(_listen),
        **dict.fromkeys(["tasks/get", "tasks/update", "tasks/cancel"], _of_era(_task)),
    }


class Handshake(Era):
    """One session; or, with no `peer`, one request that stands for a session.

    Attributes:
        opened: `initialize` has been answered.
    """

    def __init__(self, core: Core, peer: Peer | None, revision: Revision = LATEST_HANDSHAKE) -> None:
        self.core = core
        self.revision = revision
        self.opened = False
        self._peer = peer
        self._client: tuple[Implementation | None, ClientCapabilities] = None, ClientCapabilities()
        self._log_level: LogLevel = "info"
        self._ids = itertools.count(1)
        self._listener = Listener(core.changes, core.limits.max_queued_output)
        if peer is None:
            self._listener.close()

    def serve(self, ctx: Context) -> Awaitable[JsonObject]:
        return self.core.dispatch(ctx)

    def finish(self, method: str, result: JsonObject) -> JsonObject:
        return downgrade(method, result, self.revision, self.core.types)

    def client(self, meta: Meta) -> tuple[Implementation | None, ClientCapabilities]:
        return self._client

    def log_level(self, meta: Meta) -> LogLevel | None:
        return self._log_level

    async def ask(self, ctx: Context, question: Question[Any]) -> Raw:
        assert ctx._back is not None
        params, seconds = question.params, self.core.limits.input_timeout
        if params.get("mode") == "url":
            params = {"elicitationId": self.core.replica.new_id(), **params}
        request = Request(next(self._ids), question.method, Raw(self.core.types.encode(params)))
        try:
            with trio.move_on_after(seconds):
                return (await ctx._back.request(request, DEAF)).unwrap()
        except McpError as error:
            raise ToolError(f"The client did not answer {question.method}: {error}") from error
        raise ToolError(f"The client did not answer {question.method} within input_timeout ({seconds:g} s).")

    def agree(self, params: Params) -> None:
        """Take the client's side of `initialize`, so that middleware already knows who calls."""
        if self.opened:
            raise RemoteError(INVALID_REQUEST, "this session is already initialized")
        hello = read(params.raw, InitializeRequest)
        asked = REVISIONS.get(hello.protocol_version, LATEST)
        self.revision = LATEST_HANDSHAKE if asked.stateless else asked
        self._client = hello.client_info, hello.capabilities

    def open(self) -> None:
        self.opened = True
        if self._peer is not None:
            self._listener.add([Change("tools"), Change("prompts"), Change("resources")])
            self.core.lifetime.run.nursery.start_soon(self._listener.deliver, self._peer, {})

    def close(self) -> None:
        self._listener.close()

    async def _initialize(self, ctx: Context, params: Params) -> JsonObject:
        introduction = self.core.introduce(notifies=self._peer is not None)
        return {"protocolVersion": self.revision.version, "serverInfo": self.core.info, **introduction}

    async def _ping(self, ctx: Context, params: Params) -> JsonObject:
        return {}

    async def _set_level(self, ctx: Context, params: Params) -> JsonObject:
        self._log_level = read(params.raw, _LevelParams).level
        return {}

    async def _subscribe(self, ctx: Context, params: Params) -> JsonObject:
        self._listener.add([Change("resource", required_text(params.uri, "uri"))])
        return {}

    async def _unsubscribe(self, ctx: Context, params: Params) -> JsonObject:
        self._listener.remove(Change("resource", required_text(params.uri, "uri")))
        return {}

    methods = {
        "initialize": _of_era(_initialize),
        "ping": _of_era(_ping),
        "logging/setLevel": _of_era(_set_level),
        "resources/subscribe": _of_era(_subscribe),
        "resources/unsubscribe": _of_era(_unsubscribe),
    }
