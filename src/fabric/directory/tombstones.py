"""The last positions of departed ids, which keep a delayed advertisement from bringing one back."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from fabric.directory.records import SECOND_NS, Position

MAX_AGE_NS = 24 * 3600 * SECOND_NS
"""A tombstone fences for this long. An advertisement that is older is refused for its age instead."""
MAX_TOMBSTONES = 1024
"""Of each kind. Every command-line call is a node, and every start-up reads them all."""


class Tombstone(NamedTuple):
    """Sorts oldest first."""

    departed_ns: int
    id: str
    position: Position


class Tombstones:
    """Forgetting is not logged, so it depends on nothing but the events: a replay forgets alike."""

    def __init__(self) -> None:
        self._by_id: dict[str, Tombstone] = {}

    def copy(self) -> Tombstones:
        copy = Tombstones()
        copy._by_id = self._by_id.copy()
        return copy

    def add(self, tombstone: Tombstone) -> None:
        self._by_id[tombstone.id] = tombstone
        if len(self._by_id) > MAX_TOMBSTONES:
            del self._by_id[min(self._by_id.values()).id]

    def discard(self, id: str) -> None:
        self._by_id.pop(id, None)

    def fence(self, id: str, at_ns: int) -> Position | None:
        tombstone = self._by_id.get(id)
        return tombstone.position if tombstone and _stands(tombstone, at_ns) else None

    def standing(self, at_ns: int) -> Iterator[Tombstone]:
        return (tombstone for tombstone in self._by_id.values() if _stands(tombstone, at_ns))


def _stands(tombstone: Tombstone, at_ns: int) -> bool:
    return at_ns - tombstone.departed_ns <= MAX_AGE_NS
