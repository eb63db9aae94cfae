"""One connection, from its login to its loss: ordered writes, answered requests and a pulse."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
import re
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NamedTuple, TypeVar

from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.errors import Error as NatsError

from fabric.base.errors import FabricError, PolicyDenied, Unavailable
from fabric.base.tasks import Tasks
from fabric.broker.messages import OVERHEAD_BYTES
from fabric.broker.nats.client import MortalClient
from fabric.broker.nats.mapping import HEADER

log = logging.getLogger("fabric.broker")

T = TypeVar("T")

PATIENCE_TICKS = 10
"""For an answer or a sign of life. A blocked loop counts as one tick, so it is not taken for an outage."""
MAX_BUFFER_BYTES = 64 * 1024 * 1024
MAX_REQUESTS = 65_536

_DENIAL = re.compile(r'permissions violation for (publish|subscription) to "(.*?)"', re.IGNORECASE)


class _Request(NamedTuple):
    future: asyncio.Future[Any]
    subject: str
    read: Callable[[str, Msg], Any]
    due_tick: int


class Link:
    def __init__(self, server: str, tick_s: float) -> None:
        self.server = server
        self._loop = asyncio.get_running_loop()
        self.lost: asyncio.Future[str] = self._loop.create_future()
        """Completes with the cause."""
        self._tick_s = tick_s
        self._tick = self._heard_at_tick = 0
        self._client = MortalClient(self._on_error, self._on_end)
        self._tasks = Tasks()
        self._outbox: deque[tuple[str, bytes, str, str]] = deque()
        self._outbox_bytes = 0
        self._has_mail, self._is_drained = asyncio.Event(), asyncio.Event()
        self._is_drained.set()
        self._answers_to = self.new_inbox()
        self._numbers = itertools.count()
        self._requests: dict[str, _Request] = {}
        self._denials: deque[tuple[str, str]] = deque(maxlen=256)
        self._quiet_until_tick = 0

    @property
    def max_message_bytes(self) -> int:
        """Payload and headers together."""
        return self._client.max_payload

    @property
    def has_room(self) -> bool:
        return self._outbox_bytes < MAX_BUFFER_BYTES and len(self._requests) < MAX_REQUESTS

    async def open(self, login: dict[str, Any]) -> None:
        await self._client.open(self.server, login)
        for work in (self._write, self._ping, self._count_ticks):
            self._tasks.spawn(work(), f"The connection to {self.server}")
        await self.subscribe(f"{self._answers_to}.*", self._on_answer)

    async def close(self) -> None:
        """Whatever is still buffered is dropped."""
        self._lose("it was closed")
        await self._client.close()
        await self._tasks.close()

    def new_inbox(self) -> str:
        return self._client.new_inbox()

    def post(self, subject: str, payload: bytes, reply: str = "", header: str = "") -> None:
        """This does not ask for room, so that an ack is never dropped. Prefetch bounds those."""
        if not self._outbox:
            self._has_mail.set()
            self._is_drained.clear()
        self._outbox.append((subject, payload, reply, header))
        self._outbox_bytes += OVERHEAD_BYTES + len(payload) + len(header)

    def request(
        self, subject: str, payload: bytes, read: Callable[[str, Msg], T], header: str = ""
    ) -> asyncio.Future[T]:
        """`read` gets the subject and the answer, and gives the result or raises a `FabricError`."""
        future: asyncio.Future[T] = self._loop.create_future()
        if self.lost.done():
            future.set_exception(self._outage())
        elif not self.has_room:
            cause = f"The NATS server {self.server} takes messages more slowly than they are sent."
            future.set_exception(Unavailable(cause, remedy="Send fewer at a time."))
        else:
            reply = f"{self._answers_to}.{next(self._numbers)}"
            self._requests[reply] = _Request(future, subject, read, self._tick + PATIENCE_TICKS)
            self.post(subject, payload, reply, header)
        return future

    async def subscribe(self, subject: str, callback: Callable[[Msg], Awaitable[None]]) -> Subscription:
        subscription = await self._unless_lost(
            self._client.subscribe(subject, cb=callback, pending_bytes_limit=2 * MAX_BUFFER_BYTES)
        )
        try:
            await self.sync()
            self.check_allowed("subscription", subject)
        except BaseException:
            self.unsubscribe_soon(subscription)
            raise
        return subscription

    async def unsubscribe(self, subscription: Subscription) -> None:
        """The callback still gets what was on its way."""
        with contextlib.suppress(Unavailable):
            await self._unless_lost(subscription.drain())  # type: ignore[no-untyped-call]

    def unsubscribe_soon(self, subscription: Subscription) -> None:
        if not self.lost.done():
            self._tasks.spawn(self.unsubscribe(subscription), f"Unsubscribing from {subscription.subject}")

    async def sync(self) -> None:
        """Wait until the server has read all that was posted."""

        async def round_trip() -> None:
            await self._is_drained.wait()
            await self._client.flush()

        await self._unless_lost(round_trip())

    def check_allowed(self, verb: str, subject: str) -> None:
        """A denial comes as a notice of its own, which has arrived by the end of a `sync`."""
        if (denial := (verb, subject.lower())) in self._denials:
            self._denials.remove(denial)
            raise _denied(verb, subject)

    async def _unless_lost(self, work: Coroutine[Any, Any, T]) -> T:
        task = asyncio.create_task(work)
        either: list[asyncio.Future[Any]] = [task, self.lost]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            task.cancel()
        if task.done() and not task.cancelled():
            if not (error := task.exception()):
                return task.result()
            self._lose(str(error))
        raise self._outage()

    async def _write(self) -> None:
        outbox, publish = self._outbox, self._client.publish
        try:
            while not self.lost.done():
                while outbox:
                    subject, payload, reply, header = outbox.popleft()
                    self._outbox_bytes -= OVERHEAD_BYTES + len(payload) + len(header)
                    await publish(subject, payload, reply, {HEADER: header} if header else None)
                self._is_drained.set()
                self._has_mail.clear()
                if not self.lost.done():  # The client swallows a cancellation that reaches it in a write.
                    await self._has_mail.wait()
        except (NatsError, OSError) as error:
            self._lose(str(error))

    async def _ping(self) -> None:
        while not self.lost.done():
            await asyncio.sleep(self._tick_s)
            with contextlib.suppress(NatsError, OSError):
                await self._client.flush()
                self._heard_at_tick = self._tick

    async def _count_ticks(self) -> None:
        while self._tick - self._heard_at_tick <= PATIENCE_TICKS:
            await asyncio.sleep(self._tick_s)
            self._tick += 1
            overdue = itertools.takewhile(lambda each: each[1].due_tick < self._tick, self._requests.items())
            for reply, request in list(overdue):
                cause = f"The NATS server {self.server} gave no answer on '{request.subject}' in time."
                self._fail(reply, Unavailable(cause, remedy="See that JetStream is healthy, and try again."))
        self._lose(f"it was silent for {PATIENCE_TICKS * self._tick_s:g} s")

    async def _on_answer(self, answer: Msg) -> None:
        request = self._requests.pop(answer.subject, None)
        if request and not request.future.done():
            try:
                request.future.set_result(request.read(request.subject, answer))
            except FabricError as error:
                request.future.set_exception(error)

    def _on_error(self, error: Exception) -> None:
        if not (found := _DENIAL.search(str(error))):
            log.debug("The NATS client reports: %s", error)
            return
        # The client has put the notice in lower case.
        verb, subject = denial = found[1].lower(), found[2].lower()
        if verb == "publish":
            for reply, request in self._requests.items():
                if request.subject.lower() == subject:
                    self._fail(reply, _denied(verb, request.subject))
                    return
        if denial not in self._denials:
            self._denials.append(denial)
        if self._tick >= self._quiet_until_tick:
            self._quiet_until_tick = self._tick + PATIENCE_TICKS
            log.warning("%s", _denied(verb, subject))

    def _on_end(self) -> None:
        self._lose(str(self._client.last_error or "it can no longer be read").removeprefix("nats: "))

    def _lose(self, cause: str) -> None:
        if not self.lost.done():
            self.lost.set_result(cause)
            self._outbox.clear()
            for reply in list(self._requests):
                self._fail(reply, self._outage())

    def _fail(self, reply: str, error: FabricError) -> None:
        if not (future := self._requests.pop(reply).future).done():
            future.set_exception(error)

    def _outage(self) -> Unavailable:
        return Unavailable(
            f"The connection to the NATS server {self.server} is gone: {self.lost.result()}.",
            remedy="Try again when it is back.",
        )


def _denied(verb: str, subject: str) -> PolicyDenied:
    right = "publish" if verb == "publish" else "subscribe"
    return PolicyDenied(
        f"The NATS server does not let this user {right} to '{subject}'.",
        remedy=f"Allow that subject in the user's `{right}` permissions.",
    )
