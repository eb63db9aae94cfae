"""One broker for all the processes that share a state folder, lent by whichever of them is fit to.

- The lender is whoever's socket is at the path. Everyone watches the path, and joins anew when it changes.
- To join is to borrow from that socket or, if it is dead or silent, to replace it with one's own.
- A replacement is a compare-and-swap on the socket's identity. Of many who try at once, one wins and the
  rest borrow from it. The lock for this is never held across a wait, so a blocked loop cannot keep it.
"""

from __future__ import annotations

import asyncio
import logging
from contextlib import suppress
from pathlib import Path

from fabric.base.clock import Clock
from fabric.base.errors import ConfigError, FabricError, Unavailable
from fabric.base.locks import locked
from fabric.base.tasks import Tasks
from fabric.broker.messages import MAX_PAYLOAD_BYTES
from fabric.inmemory_broker.borrower import BorrowedChannel
from fabric.inmemory_broker.connection import Connection
from fabric.inmemory_broker.exchange import DirectChannel
from fabric.inmemory_broker.frames import VERSION
from fabric.inmemory_broker.lender import Lender
from fabric.inmemory_broker.pipe import tick_s
from fabric.inmemory_broker.sockets import Identity, SocketFile

log = logging.getLogger("fabric.broker")

_MAX_ROUNDS = 20
_REJOIN_DELAY_S = 0.01
_CLOSE_WITHIN_S = 2.0


class SharedBroker(Connection):
    """A `Broker` that lends or borrows, as the moment requires.

    A lender that is silent for `silence_s` is deposed, and a borrower that is silent for as long is cut off.
    """

    def __init__(self, folder: Path, *, silence_s: float = 15.0) -> None:
        if not 0 < silence_s < float("inf"):
            raise ConfigError(f"silence_s={silence_s!r} is out of range.", remedy="Pass a positive number.")
        super().__init__(MAX_PAYLOAD_BYTES)
        self._folder = folder.absolute()
        self._file = SocketFile(self._folder / "broker.sock")
        self._silence_s = silence_s
        self._clock = Clock()
        self._tasks = Tasks()
        self._role: Lender | BorrowedChannel | None = None
        self._joined: Identity | None = None
        self._started = False

    @property
    def lending(self) -> bool:
        return isinstance(self._role, Lender)

    async def start(self) -> None:
        """Raises `ConfigError` if the folder cannot hold the socket, or the lender's protocol differs."""
        if not self._started:
            await self._join(silent=None)
            self._started = True
            self._tasks.spawn(self._stay_joined(), "shared broker")

    async def close(self) -> None:
        self._subscriptions.clear()
        try:
            await self._tasks.close()
            with suppress(TimeoutError):
                async with asyncio.timeout(_CLOSE_WITHIN_S):
                    if isinstance(self._role, Lender):
                        await self._role.drain()
                    elif self._role:
                        await self._role.sync()
        finally:
            self._leave()
            await super().close()

    async def _stay_joined(self) -> None:
        while True:
            silent = await self._until_lost()
            self._leave()
            await self._rejoin(silent)
            log.info("The shared broker is back; this process %s it", "lends" if self.lending else "borrows")

    async def _until_lost(self) -> Identity | None:
        """Wait until this role is over. If a silent lender ended it, give that lender's identity."""
        borrowed = self._role if isinstance(self._role, BorrowedChannel) else None
        closed = borrowed.closed if borrowed else asyncio.Event()
        while not closed.is_set() and self._is_current():
            await self._clock.wait(closed, tick_s(self._silence_s))
        if borrowed and borrowed.fell_silent:
            log.warning("The process that lends the broker has been silent for %g s", self._silence_s)
            return self._joined
        return None

    async def _rejoin(self, silent: Identity | None) -> None:
        delay_s, last_failure = _REJOIN_DELAY_S, ""
        while True:
            await asyncio.sleep(delay_s)
            try:
                return await self._join(silent)
            except FabricError as error:
                if str(error) != last_failure:
                    log.warning("Cannot rejoin the shared broker yet: %s", error)
                # By the next try the lender may have woken, so it gets a new hearing.
                delay_s, last_failure, silent = tick_s(self._silence_s), str(error), None

    async def _join(self, silent: Identity | None) -> None:
        try:
            for _ in range(_MAX_ROUNDS):
                self._joined = self._file.identity()
                if self._joined in (None, silent) or not await self._borrow():
                    await self._lend_instead_of(self._joined)
                if self.connected:
                    return
                self._leave()
            raise Unavailable(f"The lender of {self._file.path} keeps changing.", remedy="Try again shortly.")
        except OSError as error:
            raise ConfigError(
                f"Cannot share a broker through the state folder {self._folder}: {error.strerror or error}.",
                remedy="Set FABRIC_STATE_DIR to a folder on a local disk that you own and can write to.",
            ) from error
        finally:
            if not self.connected:
                self._leave()

    async def _borrow(self) -> bool:
        """Try to attach to the lender, and tell whether it showed itself alive."""
        peer = self._file.connect()
        if peer is None:
            return False
        channel = self._role = BorrowedChannel(peer, self._silence_s, self)
        if await channel.sync() and self._is_current():
            await self.attach(channel)
        if channel.peer_version not in (None, VERSION):
            raise ConfigError(
                f"The process that lends {self._file.path} speaks version {channel.peer_version} of the "
                f"broker's protocol, and this one speaks version {VERSION}.",
                remedy="Run one version of fabric in this state folder, or use another folder.",
            )
        return channel.peer_version is not None and not channel.fell_silent

    async def _lend_instead_of(self, unfit: Identity | None) -> None:
        async with locked(self._folder / "broker.lock", self._silence_s):
            if self._file.identity() != unfit:
                return
            self._leave()
            lender = self._role = Lender(self._file.take_over(), self._silence_s)
            self._joined = self._file.identity()
        await self.attach(DirectChannel(lender.exchange, self))

    def _leave(self) -> None:
        self.detach()
        if self.lending and self._is_current():
            # Should this race with a successor, that one sees the path change and joins anew.
            with suppress(OSError):
                self._file.path.unlink()
        role, self._role = self._role, None
        if role:
            role.close()

    def _is_current(self) -> bool:
        try:
            return self._file.identity() == self._joined
        except OSError:
            return False
