"""The handle that applications call a server through."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar, overload

import trio
from msgspec import Raw

from .._errors import ConnectionLost, McpError, ProtocolError, RemoteError, Undelivered
from .._protocol.base import JsonObject, Page
from .._protocol.events import LogLevel, SubscriptionFilter
from .._protocol.lenient import read
from .._protocol.names import HEADER_MISMATCH
from .._protocol.opening import Implementation, ServerCapabilities
from .._protocol.prompts import CompleteResult, Completion, GetPromptResult, Prompt
from .._protocol.resources import ReadResourceResult, Resource, ResourceTemplate
from .._protocol.tasks import Task
from .._protocol.tools import CallToolResult, ListToolsResult, Tool
from .._rpc.timer import Timer
from .._wire.codec import PLAIN
from .callbacks import Callbacks
from .era import Era
from .known_tools import KnownTools
from .line import Call
from .link import Link
from .pages import PROMPTS, RESOURCES, TEMPLATES, TOOLS, Listing
from .settings import OnProgress, Roots, check_log_level, checked_roots, checked_timeout
from .stateless import BecameTask
from .subscriptions import Subscription
from .tasks import Follower, read_handle, write_handle

logger = logging.getLogger("trio_mcp")

T = TypeVar("T")
P = TypeVar("P", bound=Page)
Headers = Mapping[str, str] | None

# How long a finished call waits for the list that holds its output schema.
_SCHEMA_TIMEOUT = 3.0


class Session:
    """A connected server, from `open_mcp_session`. Any number of tasks may use it at once.

    Every call ends in a result, an `McpError`, or the caller's own cancellation, which also cancels
    the work on the server. `timeout` replaces the session's for one call, `headers` are added to its
    HTTP requests, and `meta` to its `_meta`. `on_progress` runs in the caller's task.
    """

    def __init__(self, link: Link, callbacks: Callbacks, tools: KnownTools, nursery: trio.Nursery) -> None:
        self._link = link
        self._callbacks = callbacks
        self._settings = settings = callbacks.settings
        self._tools = tools
        self._nursery = nursery
        self._origin = settings.name, settings.codec
        self._relisting = trio.Lock()
        self._starting_tracker = trio.Lock()
        self._tracker: Subscription | None = None

    def __repr__(self) -> str:
        state = "connected" if self.is_connected else "not connected"
        return f"<Session {self.name or ''!r}, {self.protocol_version}, {state}>"

    @property
    def name(self) -> str | None:
        """The name that its errors bear."""
        return self._settings.name

    @property
    def protocol_version(self) -> str:
        """The revision in use, such as "2026-07-28"."""
        return self._link.era.revision.version

    @property
    def server_info(self) -> Implementation | None:
        """What the server calls itself, if it says."""
        return self._link.era.server_info

    @property
    def capabilities(self) -> ServerCapabilities:
        """What the server offers."""
        return self._link.era.capabilities

    @property
    def instructions(self) -> str | None:
        """The server's advice to a model on how to use it."""
        return self._link.era.instructions

    @property
    def is_connected(self) -> bool:
        """False once closed, and from the loss of a connection until a call opens the next."""
        return self._link.is_connected

    async def list_tools(self, *, timeout: float | None = None, headers: Headers = None) -> list[Tool]:
        """Every tool, from every page. A malformed one is left out, with a warning in the log."""
        return (await self.list_tools_result(timeout=timeout, headers=headers)).tools

    async def list_tools_result(
        self, *, timeout: float | None = None, headers: Headers = None
    ) -> ListToolsResult:
        """Like `list_tools`, with the server's hints for caching them."""
        result = await self._list(TOOLS, timeout, headers)
        result.tools = self._tools.learn(result.tools, mirrors_headers=self._link.era.mirrors_headers)
        return result

    async def list_prompts(self, *, timeout: float | None = None, headers: Headers = None) -> list[Prompt]:
        """Every prompt, from every page."""
        return (await self._list(PROMPTS, timeout, headers)).prompts

    async def list_resources(
        self, *, timeout: float | None = None, headers: Headers = None
    ) -> list[Resource]:
        """Every resource, from every page."""
        return (await self._list(RESOURCES, timeout, headers)).resources

    async def list_resource_templates(
        self, *, timeout: float | None = None, headers: Headers = None
    ) -> list[ResourceTemplate]:
        """Every resource template, from every page."""
        return (await self._list(TEMPLATES, timeout, headers)).resource_templates

    async def call_tool(
        self,
        name: str,
        arguments: object = None,
        *,
        on_progress: OnProgress | None = None,
        timeout: float | None = None,
        headers: Headers = None,
        meta: JsonObject | None = None,
    ) -> CallToolResult:
        """Call a tool with a mapping, struct or dataclass of arguments.

        The tool's own failure is a result with `is_error` set. A result that breaks the tool's
        output schema raises a `ProtocolError` that carries it. If the server makes a task of the
        call, this follows it to its result, and cancelling this cancels the task.
        """
        result = await self._call_tool(name, arguments, on_progress, timeout, headers, meta, CallToolResult)
        return await self._checked(name, result, headers)

    async def start_task(
        self,
        name: str,
        arguments: object = None,
        *,
        timeout: float | None = None,
        headers: Headers = None,
        meta: JsonObject | None = None,
    ) -> str:
        """Call a tool, and return a handle as soon as the server has made a task of the call.

        The handle is text that any session with that server and caller can use, in any process.
        If the server makes no task, this waits for the result, and the handle holds that.
        """
        try:
            result = await self._call_tool(name, arguments, None, timeout, headers, meta, JsonObject, False)
        except BecameTask as became:
            return write_handle(name, became.task)
        return write_handle(name, result)

    async def wait_task(
        self,
        handle: str,
        *,
        on_progress: OnProgress | None = None,
        timeout: float | None = None,
        headers: Headers = None,
    ) -> CallToolResult:
        """What `call_tool` would have given. Cancelling this leaves the task running."""
        held = read_handle(handle)
        await trio.lowlevel.checkpoint()
        try:
            with self._call(f"the task of {held.tool!r}", timeout, headers, on_progress) as call:
                raw = await Follower(self._link, call, held.task).wait() if held.task else None
            result = read(raw or PLAIN.encode(held.result), CallToolResult, f"result of {call.what}")
        except McpError as error:
            self._named(error)
            raise
        return await self._checked(held.tool, result, headers)

    async def get_task(self, handle: str, *, timeout: float | None = None, headers: Headers = None) -> Task:
        """The task as it stands. This answers none of its questions."""
        if not (held := read_handle(handle)).task:
            await trio.lowlevel.checkpoint()
            return Task("", "completed", result=held.result)
        return await self._run(
            self._call("tasks/get", timeout, headers), "tasks/get", {"taskId": held.task}, Task
        )

    async def cancel_task(
        self, handle: str, *, timeout: float | None = None, headers: Headers = None
    ) -> None:
        """Ask the server to stop the task. One that has ended stays as it is."""
        await trio.lowlevel.checkpoint()
        if id := read_handle(handle).task:
            await self.request("tasks/cancel", {"taskId": id}, timeout=timeout, headers=headers)

    async def _call_tool(
        self,
        name: str,
        arguments: object,
        on_progress: OnProgress | None,
        timeout: float | None,
        headers: Headers,
        meta: JsonObject | None,
        result_type: type[T],
        follow: bool = True,
    ) -> T:
        params = _with_meta({"name": name, "arguments": _as_object(arguments, "arguments")}, meta)
        tools = self._tools
        mirrored = tools.headers_for(name, params["arguments"])
        while True:
            call = self._call(f"tools/call {name!r}", timeout, headers, on_progress, mirrored)
            try:
                return await self._run(call, "tools/call", params, result_type, follow)
            except RemoteError as error:
                # Only a task's follower turns off `wants_progress`, and by then the tool has run.
                if error.code != HEADER_MISMATCH or not (
                    self._link.era.mirrors_headers and call.wants_progress
                ):
                    raise
                # Refused unrun: the tool may mirror arguments that we did not know of.
                await self._relist(headers, timeout)
                if mirrored == (mirrored := tools.headers_for(name, params["arguments"])):
                    raise

    async def _checked(self, name: str, result: CallToolResult, headers: Headers) -> CallToolResult:
        tools = self._tools
        result._origin = self._origin  # type: ignore[misc]
        unchecked = result.structured_content is not None and not (tools.is_current or result.is_error)
        # A schema that the result breaks may merely be out of date.
        if unchecked or tools.problem_with(name, result):
            await self._relist(headers, _SCHEMA_TIMEOUT)
            if problem := tools.problem_with(name, result):
                message = f"the result of tool {name!r} breaks its output schema: {problem}"
                raise self._named(ProtocolError(message, result=result))
        return result

    async def _relist(self, headers: Headers, timeout: float | None) -> None:
        """Refresh what we know of the tools, once for all the calls that need it together."""
        listings = self._tools.listings
        async with self._relisting:
            if self._tools.listings == listings:
                try:
                    await self.list_tools(timeout=timeout, headers=headers)
                except McpError as error:
                    logger.info("Could not list the tools, to check a call against them: %s", error)
                    self._tools.note_listing()

    async def read_resource(
        self,
        uri: str,
        *,
        on_progress: OnProgress | None = None,
        timeout: float | None = None,
        headers: Headers = None,
        meta: JsonObject | None = None,
    ) -> ReadResourceResult:
        """The contents of the resource at `uri`."""
        call = self._call("resources/read", timeout, headers, on_progress)
        return await self._run(call, "resources/read", _with_meta({"uri": uri}, meta), ReadResourceResult)

    async def get_prompt(
        self,
        name: str,
        arguments: Mapping[str, str] | None = None,
        *,
        on_progress: OnProgress | None = None,
        timeout: float | None = None,
        headers: Headers = None,
        meta: JsonObject | None = None,
    ) -> GetPromptResult:
        """A prompt, filled in. The protocol takes only strings as its arguments."""
        for key, value in (arguments or {}).items():
            if not isinstance(value, str):
                raise TypeError(f"the prompt argument {key!r} must be a string, not {type(value).__name__}")
        params = _with_meta({"name": name, "arguments": dict(arguments or {})}, meta)
        call = self._call(f"prompts/get {name!r}", timeout, headers, on_progress)
        return await self._run(call, "prompts/get", params, GetPromptResult)

    async def complete(
        self,
        argument: str,
        value: str = "",
        *,
        prompt: str | None = None,
        template: str | None = None,
        context: Mapping[str, str] | None = None,
        timeout: float | None = None,
        headers: Headers = None,
    ) -> Completion:
        """Suggestions for an `argument` of a `prompt` or of a resource `template`.

        `value` is what has been typed so far, and `context` holds the other arguments.
        """
        if (prompt is None) == (template is None):
            raise TypeError("complete() needs either prompt= or template=")
        ref = {"type": "ref/prompt", "name": prompt} if prompt else {"type": "ref/resource", "uri": template}
        params: JsonObject = {"ref": ref, "argument": {"name": argument, "value": value}}
        if context:
            params["context"] = {"arguments": dict(context)}
        call = self._call("completion/complete", timeout, headers)
        return (await self._run(call, "completion/complete", params, CompleteResult)).completion

    async def ping(self, *, timeout: float | None = None) -> None:
        """Check that the server answers."""
        await self.request(self._link.era.ping_method, timeout=timeout)

    @overload
    async def request(
        self,
        method: str,
        params: object = None,
        *,
        result_type: type[T],
        on_progress: OnProgress | None = None,
        timeout: float | None = None,
        headers: Headers = None,
    ) -> T: ...
    @overload
    async def request(
        self,
        method: str,
        params: object = None,
        *,
        result_type: Any = ...,
        on_progress: OnProgress | None = None,
        timeout: float | None = None,
        headers: Headers = None,
    ) -> Any: ...
    async def request(
        self,
        method: str,
        params: object = None,
        *,
        result_type: Any = JsonObject,
        on_progress: OnProgress | None = None,
        timeout: float | None = None,
        headers: Headers = None,
    ) -> Any:
        """Call any method, and decode its result as any type that msgspec can."""
        call = self._call(method, timeout, headers, on_progress)
        return await self._run(call, method, self._as_params(params), result_type)

    async def notify(self, method: str, params: object = None) -> None:
        """Send a notification. A failure is logged, not raised; while closing, nothing is sent."""
        members = self._as_params(params)
        await trio.lowlevel.checkpoint()
        try:
            with Timer(method, self._settings.timeout):
                await (await self._link.connected()).notify(method, members)
        except McpError as error:
            if not self._link.closed:
                logger.warning("Could not send %s: %s", method, self._named(error))

    async def set_log_level(self, level: LogLevel) -> None:
        """Set the least severe level that the server should send to `on_log`."""
        check_log_level(level)
        self._settings.log_level = level
        await self._tell(lambda era: era.log_level_changed())

    async def set_roots(self, roots: Roots) -> None:
        """Replace the roots of a session that was opened with some, and tell the server."""
        if self._settings.roots is None:
            raise RuntimeError("set_roots() needs a session that was opened with roots=, if only []")
        self._settings.roots = checked_roots(roots)
        await self._tell(lambda era: era.roots_changed())

    async def _tell(self, change: Callable[[Era], Awaitable[None]]) -> None:
        await trio.lowlevel.checkpoint()
        try:
            # The next connection starts from the settings anyway.
            with suppress(ConnectionLost), Timer("a change of settings", self._settings.timeout):
                await change(self._link.era)
        except McpError as error:
            raise self._named(error) from None

    @asynccontextmanager
    async def open_subscription(
        self,
        *,
        tools: bool = False,
        prompts: bool = False,
        resource_list: bool = False,
        resources: Iterable[str] = (),
    ) -> AsyncIterator[Subscription]:
        """Follow changes to these lists, and to the `resources` with these URIs, from entry to exit."""
        if isinstance(resources, str | bool):
            raise TypeError("resources must be a list of URIs; resource_list=True follows the list itself")
        if self._link.closed:
            raise self._named(ConnectionLost("the session is closed"))
        wanted = SubscriptionFilter(tools, prompts, resource_list, list(dict.fromkeys(resources)))
        subscription = Subscription(wanted, self._tools.on_change)
        try:
            await subscription.start(self._link, self._nursery, reconnect=True)
            yield subscription
        finally:
            subscription.stop()
        await subscription.wait_stopped()

    @property
    def tools_generation(self) -> int:
        """A number that grows whenever the tools may have changed. See `track_tools`."""
        return self._tools.generation

    async def track_tools(self) -> None:
        """Have the server report changes to its tools, if it can, for the rest of the session.

        This is for caches, which compare `tools_generation`. Calling it again costs nothing.
        """
        async with self._starting_tracker:
            offered = self.capabilities.tools
            if self._tracker is None and self.is_connected and offered and offered.list_changed:
                self._tracker = Subscription(
                    SubscriptionFilter(tools_list_changed=True), self._tools.on_change
                )
                with suppress(McpError), trio.move_on_after(_SCHEMA_TIMEOUT):
                    await self._tracker.start(self._link, self._nursery, reconnect=False)

    async def _list(self, listing: Listing[P], timeout: float | None, headers: Headers) -> P:
        async def request(params: JsonObject) -> Raw:
            return await self._run(self._call(listing.method, timeout, headers), listing.method, params, Raw)

        try:
            return await listing.fetch(request, self._settings)
        except ProtocolError as error:
            raise self._named(error) from None

    def _call(
        self,
        what: str,
        timeout: float | None,
        headers: Headers,
        on_progress: OnProgress | None = None,
        mirrored: Headers = None,
    ) -> Call:
        if headers:
            mirrored = {name.lower(): value for name, value in headers.items()} | dict(mirrored or {})
        seconds = self._settings.timeout if timeout is None else checked_timeout(timeout)
        return Call(what, seconds, mirrored, on_progress)

    async def _run(
        self, call: Call, method: str, params: JsonObject, result_type: type[T], follow: bool = True
    ) -> T:
        link = self._link
        # A tool's progress is asked for even if nobody looks, since it shows that the server lives.
        call.wants_progress = method == "tools/call" or call.on_progress is not None
        try:
            with call:
                task = None
                try:
                    try:
                        era = link.era if link.is_connected else await link.connected()
                        raw = await era.request(call, method, params)
                    except Undelivered:
                        raw = await (await link.connected()).request(call, method, params)
                except BecameTask as became:
                    if not follow:
                        raise
                    task = became.task
                if task is not None:
                    raw = await Follower(link, call, task.task_id).own(task)
            if self._callbacks.queued:
                await self._callbacks.catch_up()
            return read(raw, result_type, f"result of {call.what}", self._settings.codec)
        except McpError as error:
            self._named(error)
            raise

    def _named(self, error: McpError) -> McpError:
        # One that has a name came from another session, through a callback.
        error.server = error.server or self._settings.name
        return error

    def _as_params(self, params: object) -> JsonObject:
        members = _as_object(params, "params")
        if isinstance(members, dict):
            return members
        return PLAIN.decode(self._settings.codec.encode(members), JsonObject)


def _as_object(value: object, what: str) -> object:
    """`value` in a form that will be written as a JSON object."""
    if isinstance(value, dict):
        return value
    if value is None or isinstance(value, Mapping):
        return dict(value or {})
    if isinstance(value, str | bytes | int | float | list | tuple | set):
        raise TypeError(f"{what} must be a mapping, a struct or a dataclass, not {type(value).__name__}")
    return value


def _with_meta(params: JsonObject, meta: JsonObject | None) -> JsonObject:
    return {**params, "_meta": meta} if meta else params
