"""Says how two versions of a type differ."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import FieldDescriptorProto

from fabric.base.errors import SchemaMismatch
from fabric.contracts.descriptors import closure, is_map
from fabric.contracts.fingerprint import canonical_options
from fabric.contracts.schema import Schema

_MAX_LISTED = 20


def differences(old: Schema, new: Schema) -> list[str]:
    """One line for each change from `old` to `new`. There is none only if the two are identical."""
    if old.identity == new.identity:
        return []
    found = list(_messages(old.descriptor, new.descriptor, set()))
    if old.type_name != new.type_name:
        found.insert(0, f"{old.type_name} is now {new.type_name}")
    old_files, new_files = ([file.name for file in closure(each.descriptor.file)] for each in (old, new))
    if not found and sorted(old_files) != sorted(new_files):
        return [f"no field differs, but the files {', '.join(old_files)} are now {', '.join(new_files)}"]
    return found or [f"no field differs, but something else in {', '.join(new_files)} does"]


def mismatch(
    type_name: str, offered: str, accepted: str, *, by: str, versions: tuple[Schema | None, Schema | None]
) -> SchemaMismatch:
    """The error for a request of fingerprint `offered`. `versions` are the two schemas, where known."""
    message = f"The request is {type_name} with fingerprint {offered}, but {by} accepts {accepted}."
    details = {"type_name": type_name, "offered": offered, "accepted": accepted}
    if versions[0] and versions[1]:
        found = differences(versions[1], versions[0])
        if len(found) > _MAX_LISTED:
            found[_MAX_LISTED:] = [f"and {len(found) - _MAX_LISTED} more"]
        details["differences"] = "; ".join(found)
        message += f" In the request's version: {details['differences']}."
    return SchemaMismatch(message, remedy="Use the same .proto files on both sides.", details=details)


def _messages(old: Descriptor, new: Descriptor, seen: set[str]) -> Iterator[str]:
    if old.full_name in seen:
        return
    seen.add(old.full_name)
    if canonical_options(old) != canonical_options(new):
        yield f"{new.full_name} has other rules or options"
    for number in sorted({*old.fields_by_number, *new.fields_by_number}):
        before, after = old.fields_by_number.get(number), new.fields_by_number.get(number)
        if before is None or after is None:
            change = "added" if before is None else "removed"
            yield f"{new.full_name}: `{_declaration(before or after)}` was {change}"
        elif _declaration(before) != _declaration(after):
            yield f"{new.full_name}: `{_declaration(before)}` is now `{_declaration(after)}`"
        else:
            yield from _fields(before, after, seen)


def _fields(old: FieldDescriptor, new: FieldDescriptor, seen: set[str]) -> Iterator[str]:
    if canonical_options(old) != canonical_options(new):
        yield f"{new.full_name} has other rules or options"
    if old.json_name != new.json_name:
        yield f"{new.full_name} has the JSON name '{new.json_name}', not '{old.json_name}'"
    if old.message_type and new.message_type:
        yield from _messages(old.message_type, new.message_type, seen)
    elif old.enum_type and new.enum_type and old.enum_type.full_name not in seen:
        seen.add(old.enum_type.full_name)
        before, after = ({(v.number, v.name) for v in each.values} for each in (old.enum_type, new.enum_type))
        for number, name in sorted(before ^ after):
            change = "added" if (number, name) in after else "removed"
            yield f"{new.enum_type.full_name}: `{name} = {number}` was {change}"


def _declaration(field: Any) -> str:
    """The field as its `.proto` would declare it."""
    label = "repeated " if field.is_repeated else "required " if field.is_required else ""
    if is_map(field):
        return f"map<{', '.join(map(_type_name, field.message_type.fields))}> {field.name} = {field.number}"
    if oneof := field.containing_oneof:
        label = "optional " if oneof.name == f"_{field.name}" else f"oneof {oneof.name}: "
    default = f" [default = {field.default_value!r}]" if field.has_default_value else ""
    return f"{label}{_type_name(field)} {field.name} = {field.number}{default}"


def _type_name(field: Any) -> str:
    named = field.message_type or field.enum_type
    return str(named.full_name if named else FieldDescriptorProto.Type.Name(field.type)[5:].lower())
