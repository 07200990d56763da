"""Small Trio helpers that the whole library shares."""

import inspect
import random
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import trio

T = TypeVar("T")

STABLE_AFTER = 10.0
"""Seconds for which a connection or a subscription must last, for its back-off to start afresh."""


@asynccontextmanager
async def open_nursery() -> AsyncIterator[trio.Nursery]:
    """A nursery that a lone exception leaves bare, not in a group."""
    if not trio.lowlevel.in_trio_run():
        raise RuntimeError("trio-mcp runs on Trio: start the program with trio.run(main), not asyncio.run")
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
    except BaseExceptionGroup as group:
        # Cancellation is level-triggered, so one that is dropped here comes again.
        errors = [error for error in group.exceptions if not _is_cancellation(error)]
        if len(errors) > 1:
            raise
        lone = (errors or group.exceptions)[0]
    else:
        return
    context = lone.__context__
    try:
        raise lone
    finally:
        lone.__context__ = context


def _is_cancellation(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.split(trio.Cancelled)[1] is None
    return isinstance(error, trio.Cancelled)


@asynccontextmanager
async def open_background() -> AsyncIterator[trio.Nursery]:
    """Like `open_nursery`, but its tasks are cancelled when the block ends."""
    async with open_nursery() as nursery:
        yield nursery
        nursery.cancel_scope.cancel()


async def call_back(callback: Callable[..., T | Awaitable[T]], *args: Any) -> T:
    """Call a user's callback, which may be sync or async."""
    result = callback(*args)
    return await result if inspect.isawaitable(result) else result


def backoff(failures: int, *, first: float = 0.1, longest: float = 10) -> float:
    """Seconds to wait after so many failures in a row. Jitter keeps clients from returning together."""
    return min(longest, first * 2.0 ** min(failures - 1, 32)) * random.uniform(0.75, 1) if failures else 0
