"""The protocol between a lender and a borrower, as bytes. No I/O.

Each side opens with a hello, whose form no version may change, and goes on with frames. A frame is a fixed
header, then texts separated by NUL, then a payload.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import chain
from types import MappingProxyType
from typing import NamedTuple

from fabric.broker.interface import Message
from fabric.broker.messages import MAX_PAYLOAD_BYTES, MAX_PROPERTIES_BYTES
from fabric.broker.topics import MAX_TOPIC_BYTES

VERSION = 1

_MAGIC = b"fabric-broker"
_HELLO = struct.Struct(f"!{len(_MAGIC)}sH")
_HEADER = struct.Struct("!BQQII")  # kind, key, number, bytes of text, bytes of payload
_MAX_TEXT_BYTES = MAX_TOPIC_BYTES + MAX_PROPERTIES_BYTES


class Kind(IntEnum):
    # In both directions.
    PING = 1
    PONG = 2
    # From a borrower. Each SEND and SYNC is answered by one RECEIPT, in order.
    PUBLISH = 10  # a message
    SEND = 11  # a message
    DECLARE = 12  # number: max_bytes; texts: name, pattern
    SUBSCRIBE = 13  # key; texts: pattern
    CONSUME = 14  # key; number: prefetch; texts: the queue's name
    CANCEL = 15  # key
    ACK = 16  # key; number: tag
    NACK = 17  # key; number: tag
    SYNC = 18
    # From the lender.
    RECEIPT = 30  # texts: why it was refused, which is empty if it was not
    MESSAGE = 31  # key; a message
    DELIVERY = 32  # key; number: tag; a message
    REDELIVERY = 33  # key; number: tag; a message


class Frame(NamedTuple):
    kind: int
    key: int = 0
    number: int = 0
    texts: Sequence[str] = ()
    payload: bytes = b""

    @classmethod
    def carrying(cls, message: Message, kind: Kind, key: int = 0, number: int = 0) -> Frame:
        texts = [message.topic, *chain.from_iterable(message.properties.items())]
        return cls(kind, key, number, texts, message.payload)

    def message(self) -> Message:
        properties = dict(zip(self.texts[1::2], self.texts[2::2], strict=True))
        return Message(self.texts[0], self.payload, MappingProxyType(properties))

    def encode(self) -> bytes:
        text = "\0".join(self.texts).encode("utf-8", "surrogatepass")
        return (
            _HEADER.pack(self.kind, self.key, self.number, len(text), len(self.payload)) + text + self.payload
        )


def hello(version: int = VERSION) -> bytes:
    return _HELLO.pack(_MAGIC, version)


class Decoder:
    """Cuts a stream into frames, and holds at most one incomplete. `version` is the peer's, once known."""

    def __init__(self) -> None:
        self.version: int | None = None
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[Frame]:
        """The frames that `data` completes. Raises `ValueError` where the stream leaves the protocol."""
        self._buffer += data
        if self.version is None and len(self._buffer) >= _HELLO.size:
            self._take_hello()
        while self.version is not None and (frame := self._take_frame()):
            yield frame

    def _take_hello(self) -> None:
        magic, version = _HELLO.unpack_from(self._buffer)
        if magic != _MAGIC:
            raise ValueError("the stream does not open with a hello")
        self.version = version
        if version != VERSION:
            raise ValueError(f"the peer speaks version {version}, not {VERSION}")
        del self._buffer[: _HELLO.size]

    def _take_frame(self) -> Frame | None:
        buffer = self._buffer
        if len(buffer) < _HEADER.size:
            return None
        kind, key, number, text_bytes, payload_bytes = _HEADER.unpack_from(buffer)
        if text_bytes > _MAX_TEXT_BYTES or payload_bytes > MAX_PAYLOAD_BYTES:
            raise ValueError("a frame is over the size limit")
        text_end = _HEADER.size + text_bytes
        end = text_end + payload_bytes
        if len(buffer) < end:
            return None
        texts = buffer[_HEADER.size : text_end].decode("utf-8", "surrogatepass").split("\0")
        payload = bytes(buffer[text_end:end])
        del buffer[:end]
        return Frame(kind, key, number, texts, payload)
