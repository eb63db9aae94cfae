"""What a handler knows about the entity that it runs, and what it can do in its name."""

from __future__ import annotations

import asyncio
import concurrent.futures
from collections.abc import Coroutine, Iterable, Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

from google.protobuf.message import Message

from fabric.base.errors import ConfigError, InvalidEntity
from fabric.contracts.text import as_message, in_kind
from fabric.runtime.completion import Policy, Results, rule_for
from fabric.runtime.progress import Report, encode_report
from fabric.runtime.questions import text_message
from fabric.runtime.wishes import Deadline, Wishes, wishes_from

if TYPE_CHECKING:
    from fabric.runtime.attempt import Attempt
    from fabric.runtime.caller import Caller

T = TypeVar("T")


class Context:
    """The second parameter of a handler."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._loop = asyncio.get_running_loop()
        self._reporting: asyncio.Lock | None = None

    @property
    def cancelled(self) -> bool:
        """True once nobody wants this attempt's result: the entity has ended, or runs elsewhere."""
        return self._attempt.is_cancelled

    @property
    def state(self) -> Any:
        """What the app's lifespan yielded."""
        return self._attempt.lane.state

    @property
    def entity_id(self) -> str:
        return self._attempt.claim.key.id

    @property
    def attempt(self) -> int:
        """1 for the first start. It only grows, so it can fence writes to other systems."""
        return self._attempt.claim.attempt

    @property
    def trace_id(self) -> str:
        return self._attempt.claim.trace_id

    @property
    def deadline(self) -> datetime | None:
        deadline = self._attempt.claim.deadline
        return None if deadline is None else datetime.fromtimestamp(deadline, UTC)

    @property
    def caller(self) -> Caller | None:
        """Whom an entrypoint let in with this entity or with its root. None for the mesh's own work."""
        return self._attempt.caller

    async def progress(self, report: Report = "", *, fraction: float | None = None) -> None:
        """Store text, a message or a JSON object for `Handle.events`, with the share done, from 0 to 1.

        Raises `Cancelled` if this attempt is no longer wanted.
        """
        mesh, claim = self._attempt.mesh, self._attempt.claim
        progress, is_private = await encode_report(mesh, report, fraction)
        self._reporting = self._reporting or asyncio.Lock()
        async with self._reporting:  # Each takes the number after the last.
            number = await mesh.persist(mesh.ledger.report, claim, progress)
        if number is None:
            raise self._attempt.lose()
        mesh.courier.progress(claim, number, b"" if is_private else progress)

    async def call(
        self,
        message: Message | str,
        *,
        key: str | None = None,
        to: str | None = None,
        deadline: Deadline | None = None,
        priority: int | None = None,
        wait: bool = False,
    ) -> Any:
        """Run a child, and return its result or raise its error. A later attempt gets the same child.

        It knows the child by its request or, if that varies between attempts, by `key`.
        """
        attempt = self._attempt
        with attempt.scope.checking():
            wishes = self._wishes(key, to, deadline, wait, priority)
        [result] = await attempt.scope.run(
            [as_message(message)], rule_for("strict", None, 1), wishes, [key], is_call=True
        )
        return in_kind(type(message), result)

    async def scatter(
        self,
        messages: Iterable[Message | str],
        *,
        policy: Policy = "strict",
        quorum: int | None = None,
        key: str | None = None,
        to: str | None = None,
        deadline: Deadline | None = None,
        priority: int | None = None,
        wait: bool = False,
    ) -> Results:
        """Run a child for each message, all at once. `policy` says what a failed one means."""
        attempt = self._attempt
        with attempt.scope.checking():
            wishes = self._wishes(key, to, deadline, wait, priority)
            if isinstance(messages, Message | str | bytes) or not isinstance(messages, Iterable):
                raise InvalidEntity(
                    f"Expected messages to scatter, and got a {type(messages).__name__}.",
                    remedy="Pass a list.",
                )
        # One past the limit is enough for the refusal, and ends an iterator that never would.
        limit = attempt.mesh.scopes.max_children + 1
        given = messages if isinstance(messages, Sequence) else list(islice(messages, limit))
        listed = list(map(as_message, given))
        with attempt.scope.checking():
            rule = rule_for(policy, quorum, len(listed))
        keys = [key and f"{key} #{index}" for index in range(len(listed))]
        results = await attempt.scope.run(listed, rule, wishes, keys, is_call=False) if listed else Results()
        results[:] = [
            in_kind(type(given[at]), each) for at, each in zip(results.indexes, results, strict=True)
        ]
        return results

    async def ask(self, question: str, *, key: str | None = None, deadline: Deadline | None = None) -> str:
        """Wait, with no slot, for `Handle.answer`. A later attempt gets the same answer.

        It knows the question by its text or, if that varies between attempts, by `key`.
        """
        scope = self._attempt.scope
        with scope.checking():
            wishes = self._wishes(key, None, deadline, False, None)
            message = text_message(question, "a question")
        return await scope.ask(message, wishes, key)

    def _wishes(
        self, key: object, to: str | None, deadline: Deadline | None, wait: bool, priority: int | None
    ) -> Wishes:
        if key is not None and not (isinstance(key, str) and key):
            raise ConfigError(f"key={key!r} is not valid.", remedy="Pass text that is not empty.")
        if self._attempt.inlet.processor.batch:
            raise ConfigError(
                "A batch= handler cannot have children.", remedy="Call it from a processor that has them."
            )
        return wishes_from(self._attempt.mesh.clock, to, deadline, wait, priority)


class BlockingContext:
    """What a plain `def` handler gets in place of a `Context`: the same, with calls that block."""

    def __init__(self, context: Context) -> None:
        self._context = context

    @property
    def state(self) -> Any:
        return self._context.state

    @property
    def entity_id(self) -> str:
        return self._context.entity_id

    @property
    def attempt(self) -> int:
        return self._context.attempt

    @property
    def trace_id(self) -> str:
        return self._context.trace_id

    @property
    def deadline(self) -> datetime | None:
        return self._context.deadline

    @property
    def caller(self) -> Caller | None:
        return self._context.caller

    @property
    def cancelled(self) -> bool:
        return self._context.cancelled

    def progress(self, report: Report = "", *, fraction: float | None = None) -> None:
        self._block(self._context.progress(report, fraction=fraction))

    def call(self, message: Message | str, **options: Any) -> Any:
        return self._block(self._context.call(message, **options))

    def scatter(self, messages: Iterable[Message | str], **options: Any) -> Results:
        return self._block(self._context.scatter(messages, **options))

    def ask(self, question: str, **options: Any) -> str:
        return self._block(self._context.ask(question, **options))

    def _block(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return asyncio.run_coroutine_threadsafe(work, self._context._loop).result()
        except concurrent.futures.CancelledError:  # Unlike asyncio's, it is an `Exception`.
            raise asyncio.CancelledError from None


class BatchContext:
    """What a `batch=` handler gets in place of a `Context`."""

    def __init__(self, contexts: Sequence[Context], *, is_async: bool) -> None:
        self.state = contexts[0].state
        self.items: list[Any] = [each if is_async else BlockingContext(each) for each in contexts]
        """The context of each request, in the same order."""
