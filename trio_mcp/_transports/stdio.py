"""Serving on this process's stdin and stdout."""

import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, redirect_stdout, suppress
from typing import Any

import trio

from .._rpc.interfaces import Service
from .._rpc.pipes import serve_pipe
from .streams import StreamPipe


class _BlockingStream(trio.abc.Stream):
    """A descriptor that is read or written in a thread. The caller closes it."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        # Sync tools may hold every token of Trio's shared limiter.
        self._limiter = trio.CapacityLimiter(1)

    async def _call(self, function: Callable[[int, Any], Any], argument: Any) -> Any:
        return await trio.to_thread.run_sync(
            function, self._descriptor, argument, abandon_on_cancel=True, limiter=self._limiter
        )

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        return bytes(await self._call(os.read, max_bytes or 65536))

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[await self._call(os.write, rest) :]

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()

    async def aclose(self) -> None:
        await trio.lowlevel.checkpoint()


def _open(descriptor: int) -> trio.abc.Stream:
    status = os.fstat(descriptor)
    # A file cannot be polled. A terminal, or whatever stderr shares, must stay blocking for `print`.
    pollable = stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode)
    if sys.platform != "win32" and pollable and not os.path.samestat(status, os.fstat(2)):
        return trio.lowlevel.FdStream(os.dup(descriptor))
    return _BlockingStream(descriptor)


@contextmanager
def _taken(descriptor: int, substitute: int) -> Iterator[int]:
    """A copy of `descriptor` that no child inherits, while its number leads to `substitute`."""
    private = os.dup(descriptor)
    try:
        os.dup2(substitute, descriptor)
        yield private
    finally:
        os.dup2(private, descriptor)
        os.close(private)


def _flush(stream: Any) -> None:
    with suppress(AttributeError, OSError, ValueError):
        stream.flush()


_in_use = False


async def serve_stdio(server: Service) -> None:
    """Serve the client on stdin and stdout, until the input ends and accepted work is done.

    Meanwhile, whatever this process or its children print goes to stderr, and their stdin is empty.
    Cancelling stops the work at once.
    """
    global _in_use
    if _in_use:
        raise RuntimeError("stdio is already being served")
    _in_use = True
    try:
        async with AsyncExitStack() as stack:
            nothing = os.open(os.devnull, os.O_RDONLY)
            stack.callback(os.close, nothing)
            reader = await stack.enter_async_context(_open(stack.enter_context(_taken(0, nothing))))
            writer = await stack.enter_async_context(_open(stack.enter_context(_taken(1, 2))))
            # What was printed earlier may still be in the buffer.
            _flush(sys.stdout)
            stack.callback(_flush, sys.stdout)
            stack.enter_context(redirect_stdout(sys.stderr))
            await stack.enter_async_context(server.running())
            await serve_pipe(server, StreamPipe(reader, writer, server.limits.max_message_size))
    finally:
        _in_use = False
