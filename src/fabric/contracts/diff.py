"""Says how two versions of a type differ, and which of the differences break."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor_pb2 import FieldDescriptorProto

from fabric.base.errors import SchemaMismatch
from fabric.contracts.compatibility import (
    RESERVED,
    Difference,
    judge_declaration,
    judge_type,
    reserves,
    reworded,
)
from fabric.contracts.descriptors import closure, is_map, item_of, messages_in, types_within
from fabric.contracts.fingerprint import canonical_options
from fabric.contracts.nesting import ANY
from fabric.contracts.option_changes import judge_new_marks, mark_changes, sensitivity_changes, term_changes
from fabric.contracts.rule_changes import (
    field_rule_changes,
    has_rules,
    judge_absence,
    judge_presence,
    message_rule_changes,
)
from fabric.contracts.schema import Schema

_MAX_LISTED = 20


def compare(old: Schema, new: Schema) -> list[Difference]:
    """Each change from `old` to `new`. There is none only if the two are identical."""
    if old.identity == new.identity:
        return []
    found = list(_Comparison(old, new).differences())
    if old.type_name != new.type_name:
        found.insert(0, Difference(f"{old.type_name} is now {new.type_name}", "it is another type"))
    if found:
        return found
    old_files, new_files = ([file.name for file in closure(each.descriptor.file)] for each in (old, new))
    if sorted(old_files) != sorted(new_files):
        elsewhere = f"the files {', '.join(old_files)} are now {', '.join(new_files)}"
    else:
        elsewhere = ", and ".join(abridged(_Comparison(old, new).neighbours())) or (
            f"a service, an option or the order of things in {', '.join(new_files)} does"
        )
    return [Difference(f"no field of {new.type_name} differs, but {elsewhere}")]


def differences(old: Schema, new: Schema) -> list[str]:
    return [each.text for each in compare(old, new)]


def abridged(lines: Iterable[object]) -> list[str]:
    found = list(map(str, lines))
    if len(found) > _MAX_LISTED:
        found[_MAX_LISTED:] = [f"and {len(found) - _MAX_LISTED} more"]
    return found


def mismatch(
    type_name: str, offered: str, accepted: str, *, by: str, versions: tuple[Schema | None, Schema | None]
) -> SchemaMismatch:
    """The error for a request of fingerprint `offered`. `versions` are the two schemas, where known."""
    message = f"The request is {type_name} with fingerprint {offered}, but {by} accepts {accepted}."
    details = {"type_name": type_name, "offered": offered, "accepted": accepted}
    if versions[0] and versions[1]:
        details["differences"] = "; ".join(abridged(differences(versions[1], versions[0])))
        message += f" In the request's version: {details['differences']}."
    return SchemaMismatch(message, remedy="Use the same .proto files on both sides.", details=details)


class _Comparison:
    """Visits each pair of types that stand in the same place in the two versions, once."""

    def __init__(self, old: Schema, new: Schema) -> None:
        self._old, self._new = old, new
        self._pairs: list[tuple[Any, Any]] = [(old.descriptor, new.descriptor)]
        self._seen = set(self._pairs)

    def differences(self) -> Iterator[Difference]:
        yield from self._results()
        if any(each.full_name == ANY for root, _ in self._pairs for each in (root, *types_within(root))):
            yield from self._packable()
        yield from self._walk()

    def neighbours(self) -> Iterator[str]:
        """Changes to the other types of the files. They alter the fingerprint, and break nothing here."""
        before, after = _all_types_of(self._old), _all_types_of(self._new)
        for name in sorted({*before, *after}):
            if type(before.get(name)) is type(after.get(name)):
                self._visit(before[name], after[name])
            else:
                change = "added" if name not in before else "removed" if name not in after else "replaced"
                yield f"the type {name} in its files was {change}"
        yield from (f"another type in its files does ({each.text})" for each in self._walk())

    def _walk(self) -> Iterator[Difference]:
        for old, new in self._pairs:
            yield from self._messages(old, new) if isinstance(old, Descriptor) else _enums(old, new)

    def _visit(self, old: Any, new: Any) -> None:
        if old and (old, new) not in self._seen:
            self._seen.add((old, new))
            self._pairs.append((old, new))

    def _results(self) -> Iterator[Difference]:
        """What a request promises in return is part of its contract."""
        name = self._old.terms.result_type
        if name != self._new.terms.result_type or not (before := _types_of(self._old).get(name)):
            return
        if after := _types_of(self._new).get(name):
            self._visit(before, after)
        else:
            yield Difference(f"the result type {name} has left the files", "it cannot be compared")

    def _packable(self) -> Iterator[Difference]:
        """An `Any` is opened, checked and policed if it holds any type of the contract's files."""
        before, after = _types_of(self._old), _types_of(self._new)
        for name in sorted(before.keys() & after.keys()):
            self._visit(before[name], after[name])
        if gone := sorted(before.keys() - after.keys()):
            yield Difference(
                f"an Any is no longer opened if it holds {', '.join(abridged(gone))}",
                "their rules and marks no longer hold",
            )
        if ruled := sorted(name for name in after.keys() - before.keys() if has_rules(after[name])):
            yield Difference(
                f"an Any is now opened if it holds {', '.join(abridged(ruled))}",
                "their rules may refuse what was valid",
            )

    def _messages(self, old: Descriptor, new: Descriptor) -> Iterator[Difference]:
        own = [*term_changes(self._old, self._new)] if (old, new) == self._pairs[0] else []
        own += [*sensitivity_changes(old, new), *message_rule_changes(old, new)]
        yield from own or _other_options(old, new)
        before, after = _fields_of(old, self._old), _fields_of(new, self._new)
        for number in sorted({*before, *after}):
            if number not in after:
                removal = reworded(_declaration(before[number]), "")
                yield Difference(f"{new.full_name}: {removal}", "what old messages hold in it is lost")
            elif number not in before:
                field = after[number]
                breaks = RESERVED if reserves(old, number) else judge_absence(field) or judge_new_marks(field)
                yield Difference(f"{new.full_name}: {reworded('', _declaration(field))}", breaks)
            else:
                yield from self._fields(before[number], after[number])

    def _fields(self, old: Any, new: Any) -> Iterator[Difference]:
        breaks = judge_declaration(old, new) or judge_presence(old, new)
        if _declaration(old) != _declaration(new):
            change = reworded(_declaration(old), _declaration(new))
            yield Difference(f"{new.containing_type.full_name}: {change}", breaks)
        elif old.json_name != new.json_name:
            change = f"has the JSON name '{new.json_name}', not '{old.json_name}'"
            yield Difference(f"{new.full_name} {change}", breaks)
        elif breaks or old.has_presence != new.has_presence:
            yield Difference(f"{new.full_name} is declared as it was, and read in another way", breaks)
        if not judge_type(old, new):
            yield from [*mark_changes(old, new), *field_rule_changes(old, new)] or _other_options(old, new)
            self._visit(*(each.message_type or each.enum_type for each in (item_of(old), item_of(new))))


def _types_of(schema: Schema) -> dict[str, Descriptor]:
    return {type.full_name: type for file in closure(schema.descriptor.file) for type in messages_in(file)}


def _all_types_of(schema: Schema) -> dict[str, Any]:
    """Messages and enums."""
    messages = _types_of(schema)
    scopes: list[Any] = [*closure(schema.descriptor.file), *messages.values()]
    return messages | {enum.full_name: enum for each in scopes for enum in each.enum_types_by_name.values()}


def _enums(old: Any, new: Any) -> Iterator[Difference]:
    if old.is_closed != new.is_closed:
        breaks = "old messages may hold numbers that it does not name" if new.is_closed else ""
        yield Difference(f"{new.full_name} is now {'closed' if new.is_closed else 'open'}", breaks)
    before, after = ({(value.number, value.name) for value in each.values} for each in (old, new))
    for number, name in sorted(before - after):
        yield Difference(f"{new.full_name}: `{name} = {number}` was removed", "old messages may hold it")
    for number, name in sorted(after - before):
        breaks = RESERVED if reserves(old, number) else ""
        yield Difference(f"{new.full_name}: `{name} = {number}` was added", breaks)


def _other_options(old: Any, new: Any) -> Iterator[Difference]:
    """Those that have no say in what is valid or how it is treated, such as an owner or a rule's wording."""
    if canonical_options(old) != canonical_options(new):
        yield Difference(f"{new.full_name} has other options")


def _fields_of(type: Any, within: Schema) -> dict[int, Any]:
    """By number, with the extensions that the contract's own files declare."""
    fields = list(type.fields)
    if type.extension_ranges:
        files = closure(within.descriptor.file)
        fields += (each for each in type.file.pool.FindAllExtensions(type) if each.file in files)
    return {each.number: each for each in fields}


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
