"""A server that says exactly what a test tells it to, however odd."""

import inspect
import json
from contextlib import asynccontextmanager

import trio
import trio.testing

from trio_mcp import ConnectionLost, ToolRegistry, open_mcp_session
from trio_mcp._transports.streams import StreamTransport
from trio_mcp.abc import Transport

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"


def tool(name, schema=None, **fields):
    return {"name": name, "inputSchema": {"type": "object"} if schema is None else schema, **fields}


def text(value):
    return {"type": "text", "text": value}


class FakeServer(Transport):
    """Speaks 2025-11-25. By default a call returns `label`, the tool's name and its arguments."""

    def __init__(self, *tools, label="", on_call=None):
        self.tools = [tool(it) if isinstance(it, str) else it for it in tools]
        self.on_call = on_call or (lambda *call: {"content": [text(json.dumps([label, *call]))]})
        self.capabilities = {"tools": {}}
        self.list_fields = {}
        self.list_error = None
        self.list_delay = self.open_delay = 0
        self.down = False
        self.attempts = []
        self.connections = self.listings = 0
        self.calls = []

    @asynccontextmanager
    async def connect(self, handler, limits, report):
        self.attempts.append(trio.current_time())
        await trio.sleep(self.open_delay)
        if self.down:
            raise ConnectionLost("it is down", stderr="TOKEN=hunter2")
        ours, self._stream = trio.testing.memory_stream_pair()
        self._writing = trio.Lock()
        self.connections += 1
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._serve, self._stream, nursery)
                async with StreamTransport(ours).connect(handler, limits, report) as connection:
                    yield connection
                nursery.cancel_scope.cancel()
        finally:
            self.connections -= 1

    async def die(self):
        self.down = True
        await self._stream.send_eof()
        await trio.testing.wait_all_tasks_blocked()

    async def _serve(self, stream, nursery):
        pending = b""
        async for chunk in stream:
            *lines, pending = (pending + chunk).split(b"\n")
            for message in map(json.loads, lines):
                if "id" in message:
                    nursery.start_soon(self._answer, message)

    async def _answer(self, request):
        params = request.get("params", {})
        reply = {"error": {"code": -32601, "message": "Method not found"}}
        if request["method"] == "initialize":
            info = {"serverInfo": {"name": "fake", "version": "1"}, "capabilities": self.capabilities}
            reply = {"result": {"protocolVersion": "2025-11-25", **info}}
        elif request["method"] == "tools/list":
            self.listings += 1
            reply = self.list_error or {"result": {"tools": list(self.tools), **self.list_fields}}
            await trio.sleep(self.list_delay)
        elif request["method"] == "tools/call":
            self.calls.append((params["name"], params["arguments"]))
            result = self.on_call(*self.calls[-1])
            result = await result if inspect.isawaitable(result) else result
            reply = result if "error" in result else {"result": result}
        async with self._writing:
            try:
                await self._stream.send_all(
                    json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}).encode() + b"\n"
                )
            except (trio.ClosedResourceError, trio.BrokenResourceError):
                return


@asynccontextmanager
async def offering(adapter, server, **options):
    async with open_mcp_session(server) as session:
        yield adapter(ToolRegistry(session), **options)
