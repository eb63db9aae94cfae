"""One hash for one schema, whichever compiler or runtime produced its descriptors.

Version 1 of the algorithm:

1. Take the type's file and all that it imports, sorted by name. `google/protobuf/*` and `buf/validate/*`
   differ between releases, so they count only as the names in their importers' lists.
2. Drop source info, buf's own metadata, and each `json_name` that equals the default.
3. Rewrite the bytes, at every depth: fields in order of their numbers, a singular field once (messages
   merged, otherwise the last value), packed scalars unpacked, and map entries sorted. Custom options are
   understood through the closure's own extensions. Unknown fields keep their bytes.
4. Hash the result, framed as a `FileDescriptorSet`, with SHA-256.

Any change to these steps changes identities that users have stored, and so needs a new version.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Any

from google.protobuf import descriptor_pb2
from google.protobuf.descriptor import Descriptor, FieldDescriptor, FileDescriptor

VERSION = 1

_STANDARD = ("google/protobuf/", "buf/validate/")
_SOURCE_INFO, _BUF_METADATA = 9, 8042
_VARINT, _FIXED64, _BYTES, _GROUP, _GROUP_END, _FIXED32 = range(6)
_FIXED_WIRE_TYPES = {
    FieldDescriptor.TYPE_DOUBLE: _FIXED64,
    FieldDescriptor.TYPE_FIXED64: _FIXED64,
    FieldDescriptor.TYPE_SFIXED64: _FIXED64,
    FieldDescriptor.TYPE_FLOAT: _FIXED32,
    FieldDescriptor.TYPE_FIXED32: _FIXED32,
    FieldDescriptor.TYPE_SFIXED32: _FIXED32,
}

_Field = tuple[int, int, bytes]
"""Number, wire type and value, without tag or length."""
_Extensions = dict[tuple[str, int], FieldDescriptor]


def closure(file: FileDescriptor, *, with_standard: bool = False) -> list[FileDescriptor]:
    """The file and everything that it imports, imports first."""
    ordered: dict[str, FileDescriptor] = {}

    def visit(each: FileDescriptor) -> None:
        if each.name not in ordered:
            for imported in each.dependencies:
                visit(imported)
            ordered[each.name] = each

    visit(file)
    return [each for each in ordered.values() if with_standard or not is_standard(each.name)]


def is_standard(file_name: str) -> bool:
    return file_name.startswith(_STANDARD)


@cache
def fingerprint(file: FileDescriptor) -> str:
    extensions = _extensions_for(file)
    files = sorted(closure(file), key=lambda each: each.name)
    canonical = [_canonical_file(each.serialized_pb, extensions) for each in files]
    # A well-known type that is itself the request has only its file's name to go by.
    canonical = canonical or [_encode((1, _BYTES, file.name.encode()))]
    return hashlib.sha256(b"".join(_encode((1, _BYTES, each)) for each in canonical)).hexdigest()


def canonical_options(part: Any) -> bytes:
    """The options of a message or a field, in canonical form."""
    options = part.GetOptions()
    return _canonical(options.SerializeToString(), options.DESCRIPTOR, _extensions_for(part.file))


def drop_default_json_names(file: descriptor_pb2.FileDescriptorProto) -> None:
    fields = list(file.extension)
    messages = list(file.message_type)
    while messages:
        message = messages.pop()
        messages += message.nested_type
        fields += (*message.field, *message.extension)
    for field in fields:
        first, *rest = field.name.split("_")
        if field.json_name == first + "".join(word[:1].upper() + word[1:] for word in rest):
            field.ClearField("json_name")


@cache
def _extensions_for(file: FileDescriptor) -> _Extensions:
    return {
        (extension.containing_type.full_name, extension.number): extension
        for each in closure(file, with_standard=True)
        for extension in _extensions_in(each)
        if extension.containing_type
    }


def _extensions_in(scope: FileDescriptor | Descriptor) -> Iterator[FieldDescriptor]:
    yield from scope.extensions_by_name.values()
    nested = scope.message_types_by_name if isinstance(scope, FileDescriptor) else scope.nested_types_by_name
    for message in nested.values():
        yield from _extensions_in(message)


def _canonical_file(serialized: bytes, extensions: _Extensions) -> bytes:
    file = descriptor_pb2.FileDescriptorProto.FromString(serialized)
    drop_default_json_names(file)
    if file.syntax == "proto2":
        file.ClearField("syntax")  # It is the default, and only some compilers write it.
    kept = (
        each for each in _decode(file.SerializeToString()) if each[0] not in (_SOURCE_INFO, _BUF_METADATA)
    )
    return _canonical(b"".join(map(_encode, kept)), file.DESCRIPTOR, extensions)


def _canonical(data: bytes, message: Descriptor, extensions: _Extensions) -> bytes:
    result: list[_Field] = []
    for number, same_number in groupby(sorted(_decode(data), key=itemgetter(0)), key=itemgetter(0)):
        fields = list(same_number)
        known = message.fields_by_number.get(number) or extensions.get((message.full_name, number))
        if known is None:
            result += fields
        elif known.message_type is not None:
            parts = [value for _, _, value in fields]
            parts = parts if known.is_repeated else [b"".join(parts)]
            parts = [_canonical(part, known.message_type, extensions) for part in parts]
            if known.message_type.GetOptions().map_entry:
                parts.sort()
            result += ((number, fields[0][1], part) for part in parts)
        elif known.is_repeated:
            result += (item for field in fields for item in _unpacked(field, known))
        else:
            result.append(fields[-1])
    return b"".join(map(_encode, result))


def _unpacked(field: _Field, known: FieldDescriptor) -> Iterator[_Field]:
    number, wire_type, data = field
    if wire_type != _BYTES or known.type in (known.TYPE_STRING, known.TYPE_BYTES):
        yield field
        return
    wire_type, position = _FIXED_WIRE_TYPES.get(known.type, _VARINT), 0
    while position < len(data):
        value, position = _read_value(data, position, wire_type)
        yield number, wire_type, value


def _decode(data: bytes) -> Iterator[_Field]:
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
    elif wire_type == _BYTES:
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


def _encode(field: _Field) -> bytes:
    number, wire_type, value = field
    length = _varint(len(value)) if wire_type == _BYTES else b""
    end = _varint(number << 3 | _GROUP_END) if wire_type == _GROUP else b""
    return _varint(number << 3 | wire_type) + length + value + end


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
