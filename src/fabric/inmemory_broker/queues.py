"""A queue and the consumers that compete for its messages. No I/O and no time."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field

from fabric.broker.interface import Message
from fabric.inmemory_broker.channel import Receiver


@dataclass(slots=True)
class _Entry:
    message: Message
    size_bytes: int
    redelivered: bool = False


@dataclass(slots=True, eq=False)
class Consumer:
    queue: MessageQueue
    receiver: Receiver
    key: int
    prefetch: int
    paused: bool
    last_tag: int = 0
    unsettled: dict[int, _Entry] = field(default_factory=dict)


class MessageQueue:
    """A message counts against `max_bytes` until it is acknowledged, so there is always room to return it."""

    def __init__(self, name: str, max_bytes: int) -> None:
        self.name = name
        self._free_bytes = max_bytes
        self._waiting: deque[_Entry] = deque()
        self._consumers: deque[Consumer] = deque()

    def offer(self, message: Message, size_bytes: int) -> bool:
        """Take the message if there is room, and tell whether there was."""
        if size_bytes > self._free_bytes:
            return False
        self._free_bytes -= size_bytes
        self._waiting.append(_Entry(message, size_bytes))
        self.deal()
        return True

    def join(self, consumer: Consumer) -> None:
        self._consumers.append(consumer)
        self.deal()

    def leave(self, consumer: Consumer) -> None:
        self._consumers.remove(consumer)
        while consumer.unsettled:
            # Newest first, so that they regain the head of the queue in their old order.
            self._requeue(consumer.unsettled.popitem()[1])
        self.deal()

    def settle(self, consumer: Consumer, tag: int, *, requeue: bool) -> None:
        entry = consumer.unsettled.pop(tag, None)
        if entry is None:
            return
        if requeue:
            self._requeue(entry)
        else:
            self._free_bytes += entry.size_bytes
        self.deal()

    def deal(self) -> None:
        """Hand out waiting messages, in turn to each consumer that has room."""
        while self._waiting and (consumer := self._next_with_room()):
            entry = self._waiting.popleft()
            consumer.last_tag += 1
            consumer.unsettled[consumer.last_tag] = entry
            consumer.receiver.deliver(consumer.key, consumer.last_tag, entry.message, entry.redelivered)

    def _next_with_room(self) -> Consumer | None:
        for _ in range(len(self._consumers)):
            consumer = self._consumers[0]
            self._consumers.rotate(-1)
            if len(consumer.unsettled) < consumer.prefetch and not consumer.paused:
                return consumer
        return None

    def _requeue(self, entry: _Entry) -> None:
        entry.redelivered = True
        self._waiting.appendleft(entry)
