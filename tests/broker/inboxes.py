"""Callbacks that keep what they are given, and can wait for it."""

from tests.waiting import until


class Heard(list):
    """Direct messages."""

    def __call__(self, message):
        self.append(message)

    @property
    def payloads(self):
        return [message.payload for message in self]

    async def at_least(self, count):
        await until(lambda: len(self) >= count)
        return self


class Taken(Heard):
    """Deliveries, which stay unsettled unless `ack` is set."""

    def __init__(self, *, ack=False):
        super().__init__()
        self._ack = ack

    def __call__(self, delivery):
        self.append(delivery)
        if self._ack:
            delivery.ack()

    @property
    def payloads(self):
        return [delivery.message.payload for delivery in self]


async def listen(connection, pattern):
    heard = Heard()
    heard.subscription = await connection.subscribe(pattern, heard)
    return heard


async def take(connection, queue, *, prefetch=10, ack=False):
    taken = Taken(ack=ack)
    taken.subscription = await connection.consume(queue, taken, prefetch=prefetch)
    return taken


def numbered(count):
    return [b"%04d" % number for number in range(count)]
