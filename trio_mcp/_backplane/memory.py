"""The backplane of one process."""

import heapq
from collections.abc import Sequence

import trio

from .base import Backplane, Receive


class MemoryBackplane(Backplane):
    """Any number of servers in one Trio run may share it."""

    def __init__(self) -> None:
        self._listeners: dict[Receive, Sequence[str]] = {}
        self._values: dict[str, tuple[float, bytes]] = {}
        self._expiries: list[tuple[float, str]] = []  # a heap, which a renewal does not add to

    def __repr__(self) -> str:
        return "memory"

    async def listen(
        self, channels: Sequence[str], receive: Receive, *, task_status: trio.TaskStatus[None]
    ) -> None:
        self._listeners[receive] = channels
        try:
            task_status.started()
            await trio.sleep_forever()
        finally:
            del self._listeners[receive]

    async def publish(self, channel: str, message: bytes) -> bool:
        await trio.lowlevel.checkpoint()
        receivers = [receive for receive, channels in self._listeners.items() if channel in channels]
        for receive in receivers:
            receive(message)
        return bool(receivers)

    async def put(self, key: str, value: bytes, seconds: float, *, replace: bool = True) -> bytes:
        standing = await self.get(key)
        if standing is not None and not replace:
            return standing
        expiry = trio.current_time() + seconds
        if standing is None:
            heapq.heappush(self._expiries, (expiry, key))
        self._values[key] = expiry, value
        return value

    async def get(self, key: str, *, remove: bool = False) -> bytes | None:
        await trio.lowlevel.checkpoint()
        now = trio.current_time()
        while self._expiries and self._expiries[0][0] <= now:
            due = heapq.heappop(self._expiries)[1]
            if due in self._values and self._values[due][0] > now:
                heapq.heappush(self._expiries, (self._values[due][0], due))
            else:
                self._values.pop(due, None)
        return (self._values.pop if remove else self._values.get)(key, (0, None))[1]
