"""Proto3 JSON, with errors that name the line or the field."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, TypeVar

from google.protobuf import json_format, message_factory
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from fabric.base.errors import ConfigError, InvalidEntity, Violation, suggestion
from fabric.base.text import decode
from fabric.contracts.failures import printable
from fabric.contracts.rules import MAX_DEPTH, TOO_DEEP, invalid
from fabric.contracts.schema import schema_of

M = TypeVar("M", bound=Message)

_PARSE_ERRORS = (json_format.Error, ValueError, TypeError, AttributeError, KeyError, OverflowError)


def from_json(type: type[M], text: str | bytes) -> M:
    """Parse proto3 JSON, with either spelling of each field's name. The type's rules are the gate's job."""
    try:
        source = decode(text, "JSON") if isinstance(text, bytes) else text.lstrip("\ufeff")
    except ConfigError as error:
        raise InvalidEntity(error.message, remedy=error.remedy) from None
    try:
        data = JSON_DECODER.decode(source)
    except (ValueError, RecursionError) as error:
        raise syntax_error(error) from None
    return from_data(type, data)


def from_data(type: type[M], data: object) -> M:
    """The same as `from_json`, for JSON that is already parsed."""
    descriptor: Any = getattr(type, "DESCRIPTOR", None)
    if not isinstance(descriptor, Descriptor) or isinstance(type, Message):
        raise ConfigError(f"{type!r} is not a message class.", remedy="Pass one such as `words.Document`.")
    # protobuf's parser reads `[]` as an empty message, and names no field in many of its errors.
    found = list(_misfits(descriptor, data, "", 0, try_values=False))
    if not found:
        try:
            return _parse(type(), data)
        except (*_PARSE_ERRORS, RecursionError) as error:
            found = list(_misfits(descriptor, data, "", 0, try_values=True)) or [_bad_value("", error)]
    raise invalid(f"JSON for {descriptor.full_name}", found[:100])


def to_json(message: Message) -> str:
    """Proto3 JSON on one line: camelCase names, 64-bit integers as text, and defaults left out."""
    return json.dumps(to_data(message), ensure_ascii=False)


def to_data(message: Message) -> Any:
    schema = schema_of(message)
    try:
        return json_format.MessageToDict(message, descriptor_pool=schema.descriptor.file.pool)
    except (*_PARSE_ERRORS, RecursionError) as error:
        raise invalid(schema.type_name, [Violation("", "json", f"has no JSON form: {error}")]) from None


def syntax_error(error: ValueError | RecursionError) -> InvalidEntity:
    if isinstance(error, RecursionError):
        return invalid("JSON", [TOO_DEEP])
    if isinstance(error, json.JSONDecodeError):
        cause = f"line {error.lineno}, column {error.colno}: {error.msg}"
        return invalid("JSON", [Violation("", "json-syntax", cause)])
    return invalid("JSON", [Violation("", "json-syntax", str(error))])


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise ValueError(f"the key {key!r} is given twice")
        result[key] = value
    return result


JSON_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def _parse(message: M, data: Any) -> M:
    pool: Any = message.DESCRIPTOR.file.pool
    return json_format.ParseDict(data, message, descriptor_pool=pool, max_recursion_depth=MAX_DEPTH + 1)


def _misfits(
    message: Descriptor, data: Any, path: str, depth: int, *, try_values: bool
) -> Iterator[Violation]:
    """What in `data` does not fit the message: its shape and, if asked, each value by itself."""
    if _has_own_json_form(message):
        return
    if depth > MAX_DEPTH:
        yield TOO_DEEP
        return
    if not isinstance(data, dict):
        yield Violation(path, "json-type", f"must be an object, as it is a {message.full_name}")
        return
    fields = {spelling: field for field in message.fields for spelling in (field.name, field.json_name)}
    seen: set[str] = set()
    for key, value in data.items():
        field = fields.get(key)
        here = f"{path}.".lstrip(".") + (field.name if field else printable(key, 100))
        if field is None:
            if not key.startswith("["):  # An extension, which the parser looks up.
                hint = suggestion(key[:100], message.fields_by_name)
                yield Violation(
                    here, "unknown-field", f"{message.full_name} has no such field. {hint}".strip()
                )
        elif field.name in seen:
            yield Violation(here, "json-repeated", "is given twice, once in each spelling")
        elif inner := list(_nested(field, value, here)):
            seen.add(field.name)
            for place, type, item in inner:
                yield from _misfits(type, item, place, depth + 1, try_values=try_values)
        else:
            seen.add(field.name)
            try:
                if try_values:
                    _parse(message_factory.GetMessageClass(message)(), {key: value})
            except _PARSE_ERRORS as error:
                yield _bad_value(here, error)


def _nested(field: FieldDescriptor, value: Any, path: str) -> Iterator[tuple[str, Descriptor, Any]]:
    """The messages within a field's value that are written as plain objects."""
    type = field.message_type
    if type is None or value is None or _has_own_json_form(type):
        return
    if type.GetOptions().map_entry:
        held = type.fields_by_name["value"].message_type
        if held and not _has_own_json_form(held) and isinstance(value, dict):
            yield from ((f"{path}[{key!r}]", held, item) for key, item in value.items())
    elif not field.is_repeated:
        yield path, type, value
    elif isinstance(value, list):
        yield from ((f"{path}[{index}]", type, item) for index, item in enumerate(value))


def _has_own_json_form(message: Descriptor) -> bool:
    return bool(message.file.package == "google.protobuf")


def _bad_value(path: str, error: BaseException) -> Violation:
    return Violation(path, "json-value", printable(str(error).splitlines()[0].rstrip("."), 300))
