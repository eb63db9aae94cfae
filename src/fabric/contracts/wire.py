"""protobuf's wire format, field by field, for bytes that a parser has already accepted."""

from __future__ import annotations

from collections.abc import Iterator

from google.protobuf.descriptor import FieldDescriptor

_VARINT, _FIXED64, BYTES, _GROUP, _GROUP_END, _FIXED32 = range(6)
_FIXED_WIRE_TYPES = {
    FieldDescriptor.TYPE_DOUBLE: _FIXED64,
    FieldDescriptor.TYPE_FIXED64: _FIXED64,
    FieldDescriptor.TYPE_SFIXED64: _FIXED64,
    FieldDescriptor.TYPE_FLOAT: _FIXED32,
    FieldDescriptor.TYPE_FIXED32: _FIXED32,
    FieldDescriptor.TYPE_SFIXED32: _FIXED32,
}

Field = tuple[int, int, bytes]
"""Number, wire type and value, without tag or length."""


def unpacked(field: Field, known: FieldDescriptor) -> Iterator[Field]:
    """The items of a repeated scalar, whether or not it was packed."""
    number, wire_type, data = field
    if wire_type != BYTES or known.type in (known.TYPE_STRING, known.TYPE_BYTES):
        yield field
        return
    wire_type, position = _FIXED_WIRE_TYPES.get(known.type, _VARINT), 0
    while position < len(data):
        value, position = _read_value(data, position, wire_type)
        yield number, wire_type, value


def decode(data: bytes) -> Iterator[Field]:
    position = 0
    while position < len(data):
        tag, position = _read_varint(data, position)
        value, position = _read_value(data, position, tag & 7)
        yield tag >> 3, tag & 7, value


def _read_value(data: bytes, start: int, wire_type: int) -> tuple[bytes, int]:
    if wire_type == _GROUP:
        end = start
        while True:
            tag, after_tag = _read_varint(data, end)
            if tag & 7 == _GROUP_END:
                return data[start:end], after_tag
            end = _read_value(data, after_tag, tag & 7)[1]
    if wire_type == _VARINT:
        end = _read_varint(data, start)[1]
    elif wire_type == BYTES:
        length, start = _read_varint(data, start)
        end = start + length
    else:
        end = start + (8 if wire_type == _FIXED64 else 4)
    return data[start:end], end


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte = data[position]
        value |= (byte & 0x7F) << shift
        position, shift = position + 1, shift + 7
        if byte < 0x80:
            return value, position


def encode(field: Field) -> bytes:
    number, wire_type, value = field
    length = varint(len(value)) if wire_type == BYTES else b""
    end = varint(number << 3 | _GROUP_END) if wire_type == _GROUP else b""
    return varint(number << 3 | wire_type) + length + value + end


def varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
