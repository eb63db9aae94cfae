"""The demo's processor, and the job that feeds it."""

from __future__ import annotations

import asyncio
import hashlib
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fabric.api.app import App
from fabric.api.node import Node
from fabric.base.errors import Cancelled, ProcessorFailed
from fabric.contracts.compiler import load_proto
from fabric.contracts.failures import printable
from fabric.contracts.schema import schema_for
from fabric.fronts.demo.files import NotText, pieces_of
from fabric.runtime.context import Context

contract = load_proto(Path(__file__).with_name("counting.proto"))
Piece: Any = contract.Piece
Count: Any = contract.Count

_FILES_AT_ONCE = 32


class Replica:
    """One of the competing processors. `ran` counts its starts, by entity."""

    def __init__(self) -> None:
        self.ran: Counter[str] = Counter()
        self.app = App()
        self.app.processor(name="count-text", concurrency=4)(self._count)

    async def _count(self, piece: Piece, ctx: Context) -> Count:
        self.ran[ctx.entity_id] += 1
        is_counted = piece.continues_word and not piece.content[:1].isspace()
        return Count(lines=piece.content.count(b"\n"), words=len(piece.content.split()) - is_counted)


@dataclass(slots=True)
class Totals:
    files: int = 0
    lines: int = 0
    words: int = 0
    reused: int = 0
    """The files whose counts were all in the ledger already."""
    seconds: float = 0
    skipped: dict[Path, str] = field(default_factory=dict)


class Job:
    def __init__(self, node: Node, replicas: Sequence[Replica], totals: Totals) -> None:
        self._node = node
        self._replicas = replicas
        self._totals = totals

    async def run(self, paths: Sequence[Path], on_file: Callable[[], None]) -> None:
        async def take_from(queue: Iterator[Path]) -> None:
            for path in queue:
                try:
                    await self._count_file(path)
                except NotText as kind:
                    self._totals.skipped[path] = str(kind)
                except OSError:
                    self._totals.skipped[path] = "unreadable"
                on_file()

        started, shared = time.monotonic(), iter(paths)
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(_FILES_AT_ONCE):
                    group.create_task(take_from(shared))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        self._totals.seconds = time.monotonic() - started

    async def _count_file(self, path: Path) -> None:
        lines = words = 0
        reused = True
        for offset, content, continues_word in pieces_of(path):
            piece = Piece(
                path=printable(str(path)), offset=offset, content=content, continues_word=continues_word
            )
            count, was_known = await self._count_piece(piece)
            lines, words, reused = lines + count.lines, words + count.words, reused and was_known
        totals = self._totals
        totals.files += 1
        totals.lines += lines
        totals.words += words
        totals.reused += reused

    async def _count_piece(self, piece: Piece) -> tuple[Count, bool]:
        """Resuming takes only the id: the same piece joins its earlier run, and a changed one is new."""
        digest = hashlib.sha256(piece.SerializeToString()).hexdigest()
        handle = await self._node.submit(
            piece, id=f"demo/{schema_for(Piece.DESCRIPTOR).fingerprint}/{digest}"
        )
        try:
            count = await handle.result()
        except (Cancelled, ProcessorFailed):
            if not handle.joined:
                raise
            return await self._node.call(piece), False
        return count, handle.joined and not any(handle.id in each.ran for each in self._replicas)
