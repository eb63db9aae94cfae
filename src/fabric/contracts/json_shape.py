"""Finds where parsed JSON does not fit a message type.

protobuf's parser names no field in many of its errors, and misreads some input in silence: `[]` as an empty
message, `true` as the number 1, and text that is no base64 as no bytes.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor

from fabric.base.errors import Violation, suggestion
from fabric.contracts.descriptors import is_map, item_of
from fabric.contracts.failures import printable
from fabric.contracts.nesting import ANY, DURATION, MAX_DEPTH, TIMESTAMP, TOO_DEEP

Trial = Callable[[FieldDescriptor, Any, str], Iterator[Violation]]
"""Parses one field's value by itself, given its path."""

_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?|NaN|-?Infinity", re.ASCII)
_BASE64 = re.compile(r"[\w+/\r\n-]*={0,2}\s*", re.ASCII)
_OWN_FORMS: dict[str, tuple[type, str]] = {
    TIMESTAMP: (str, 'a time such as "2030-01-31T12:00:00Z"'),
    DURATION: (str, 'a duration such as "1.5s"'),
    "google.protobuf.FieldMask": (str, 'paths such as "a,b.c"'),
    "google.protobuf.Struct": (dict, "an object"),
    "google.protobuf.ListValue": (list, "a list"),
    "google.protobuf.Value": (object, "anything"),
}


class Shape:
    def __init__(self, find_type: Callable[[str], Descriptor], trial: Trial | None = None) -> None:
        self._find_type = find_type
        self._trial = trial

    def misfits(self, type: Descriptor, data: Any, path: str = "", depth: int = 0) -> Iterator[Violation]:
        if depth > MAX_DEPTH:
            yield TOO_DEEP
        elif type.full_name in _OWN_FORMS:
            form, words = _OWN_FORMS[type.full_name]
            yield from () if isinstance(data, form) else _must_be(path, words)
        elif _is_wrapper(type):
            yield from _scalar(type.fields_by_name["value"], data, path)
        elif not isinstance(data, dict):
            yield from _must_be(path, f"an object, of type {type.full_name}")
        elif type.full_name == ANY:
            yield from self._packed(data, path, depth)
        else:
            yield from self._fields(type, data, path, depth)

    def _packed(self, data: dict[str, Any], path: str, depth: int) -> Iterator[Violation]:
        content = dict(data)
        type = None
        with suppress(KeyError):
            type = self._find_type(printable(str(content.pop("@type"))).rpartition("/")[2])
        if type is None:
            yield from _must_be(path, 'an object whose "@type" names a known type') if data else ()
        elif type.full_name in (ANY, *_OWN_FORMS) or _is_wrapper(type):
            yield from self.misfits(type, content.get("value"), path, depth + 1)
        else:
            yield from self.misfits(type, content, path, depth + 1)

    def _fields(self, type: Descriptor, data: dict[str, Any], path: str, depth: int) -> Iterator[Violation]:
        fields = {spelling: field for field in type.fields for spelling in (field.name, field.json_name)}
        seen: set[str] = set()
        for key, value in data.items():
            field = fields.get(key)
            name = field.name if field else printable(str(key), 100)
            here = f"{path}.{name}" if path else name
            if field is None:
                if not (name.startswith("[") and type.extension_ranges):  # The parser looks extensions up.
                    cause = f"{type.full_name} has no such field. {suggestion(name, type.fields_by_name)}"
                    yield Violation(here, "unknown-field", cause.strip())
            elif name in seen:
                yield Violation(here, "json-repeated", "is given twice, once in each spelling")
            elif value is not None:
                seen.add(name)
                found = list(self._value(field, value, here, depth))
                yield from found or (self._trial(field, value, here) if self._trial else ())

    def _value(self, field: FieldDescriptor, value: Any, path: str, depth: int) -> Iterator[Violation]:
        items = [(path, value)]
        if field.is_repeated:
            form, words = (dict, "an object") if is_map(field) else (list, "a list")
            if not isinstance(value, form):
                yield from _must_be(path, words)
                return
            pairs = value.items() if isinstance(value, dict) else enumerate(value)
            items = [(f"{path}[{key!r}]", item) for key, item in pairs]
        held = item_of(field)
        for here, item in items:
            if held.message_type:
                yield from self.misfits(held.message_type, item, here, depth + 1)
            else:
                yield from _scalar(held, item, here)


def _scalar(field: FieldDescriptor, value: Any, path: str) -> list[Violation]:
    is_text = isinstance(value, str)
    if field.type == field.TYPE_STRING:
        fits, words = is_text, "text, in quotes"
    elif field.type == field.TYPE_BYTES:
        fits, words = is_text and bool(_BASE64.fullmatch(value)), "base64 text"
    elif field.type == field.TYPE_BOOL:
        fits, words = isinstance(value, bool), "true or false, without quotes"
    elif field.enum_type:
        fits = is_text or value is None or type(value) is int
        words = f"a name or a number of {field.enum_type.full_name}"
    else:
        fits, words = bool(_NUMBER.fullmatch(value)) if is_text else type(value) in (int, float), "a number"
    return [] if fits else _must_be(path, words)


def _is_wrapper(type: Descriptor) -> bool:
    return type.file.name == "google/protobuf/wrappers.proto"


def _must_be(path: str, words: str) -> list[Violation]:
    return [Violation(path, "json-type", f"must be {words}")]
