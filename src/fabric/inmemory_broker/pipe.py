"""One end of a socket between a lender and a borrower: framed, bounded and watched for silence."""

from __future__ import annotations

import asyncio
import logging
import math
import socket

from fabric.base.errors import FabricError
from fabric.inmemory_broker.frames import Decoder, Frame, Kind, hello

log = logging.getLogger("fabric.broker")

FULL_BYTES = 32 * 1024 * 1024
"""With this much unsent, a pipe takes no more messages."""

_CUT_OFF_BYTES = 2 * FULL_BYTES
"""Other frames cannot be dropped, so a peer that lets them pile up to this is disconnected."""

_READ_BYTES = 64 * 1024


def tick_s(silence_s: float) -> float:
    """How often to look for silence."""
    return min(1.0, silence_s / 5)


class Pipe:
    """Owns `peer`. A subclass acts on frames, and is never called from within `write`."""

    def __init__(self, peer: socket.socket, silence_s: float) -> None:
        self.closed = asyncio.Event()
        self.fell_silent = False
        self._socket = peer
        self._descriptor = peer.fileno()
        self._loop = asyncio.get_running_loop()
        self._decoder = Decoder()
        self._unsent = bytearray(hello())
        self._awaiting_room = False
        self._overflowed = False
        self._tick_s = tick_s(silence_s)
        self._patience_ticks = math.ceil(silence_s / self._tick_s)
        self._silent_ticks = 0
        self._timer = self._loop.call_later(self._tick_s, self._tick)
        self._loop.add_reader(self._descriptor, self._read)
        self._send()

    @property
    def peer_version(self) -> int | None:
        return self._decoder.version

    @property
    def unsent_bytes(self) -> int:
        return len(self._unsent)

    def write(self, frame: Frame) -> None:
        if self.closed.is_set() or self._overflowed:
            return
        if len(self._unsent) > _CUT_OFF_BYTES:
            self._overflowed = True
            self._loop.call_soon(self.close)
            return
        if not self._unsent:
            self._loop.call_soon(self._flush)  # One system call then serves a whole turn of the loop.
        self._unsent += frame.encode()

    def close(self) -> None:
        if self.closed.is_set():
            return
        self.closed.set()
        self._timer.cancel()
        self._loop.remove_reader(self._descriptor)
        self._loop.remove_writer(self._descriptor)
        self._socket.close()
        self._unsent.clear()
        self.on_close()

    def on_frame(self, frame: Frame) -> None:
        """Raising `ValueError`, `LookupError` or `FabricError` rejects the frame and closes the pipe."""
        raise NotImplementedError

    def on_close(self) -> None:
        raise NotImplementedError

    def on_drained(self) -> None:
        """Everything that was written has been sent."""

    def _read(self) -> None:
        try:
            data = self._socket.recv(_READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self.close()
            return
        self._silent_ticks = 0
        try:
            for frame in self._decoder.feed(data):
                if frame.kind == Kind.PING:
                    self.write(Frame(Kind.PONG))
                elif frame.kind != Kind.PONG:
                    self.on_frame(frame)
        except (ValueError, LookupError, FabricError) as error:
            log.warning("Closing a connection to the shared broker that broke its protocol: %s", error)
            self.close()

    def _flush(self) -> None:
        if self.closed.is_set():
            return
        self._send()
        if not self._unsent:
            self.on_drained()

    def _send(self) -> None:
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            # The peer is gone, but its last frames may still be unread. The reader closes after them.
            self._unsent = bytearray()
        if self._unsent and not self._awaiting_room:
            self._loop.add_writer(self._descriptor, self._flush)
        elif self._awaiting_room and not self._unsent:
            self._loop.remove_writer(self._descriptor)
        self._awaiting_room = bool(self._unsent)

    def _tick(self) -> None:
        # Silence is counted in ticks and not read off a clock. However long this process is blocked or
        # suspended, that is one tick, so it never blames the peer for its own absence.
        self._silent_ticks += 1
        if self._silent_ticks > self._patience_ticks:
            self.fell_silent = True
            self.close()
            return
        self.write(Frame(Kind.PING))
        self._timer = self._loop.call_later(self._tick_s, self._tick)
