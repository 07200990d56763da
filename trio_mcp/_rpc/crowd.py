"""Choosing what to give up when a table that many callers share is full."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Crowd(Generic[T]):
    """Items by their owners, so that one who floods the table pushes out only their own."""

    def __init__(self) -> None:
        self._by_owner: dict[Hashable, OrderedDict[T, None]] = {}

    def add(self, owner: Hashable, item: T) -> None:
        self._by_owner.setdefault(owner, OrderedDict())[item] = None

    def remove(self, owner: Hashable, item: T) -> None:
        del self._by_owner[owner][item]
        if not self._by_owner[owner]:
            del self._by_owner[owner]

    def first_to_go(self) -> T:
        """The oldest item of the owner who has the most."""
        return next(iter(max(self._by_owner.values(), key=len)))
