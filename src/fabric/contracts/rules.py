"""Checks a message against its `buf.validate` rules, and against what those rules cannot see.

protovalidate passes an out-of-range time and never opens an `Any`, so both are checked here.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

from google.protobuf import message_factory
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError, Message

from fabric.base.errors import InvalidEntity, Violation
from fabric.contracts.fingerprint import closure

if TYPE_CHECKING:
    import protovalidate

MAX_DEPTH = 100
"""Levels of nested messages. protobuf's parsers stop here too."""
TOO_DEEP = Violation("", "max-depth", f"messages nest more than {MAX_DEPTH} levels deep, which is the limit")

_TIMESTAMP, _DURATION, _ANY = (f"google.protobuf.{name}" for name in ("Timestamp", "Duration", "Any"))
_MAX_VIOLATIONS = 100


class Rules:
    """The checks for one message type. What the type cannot need is left out, once."""

    def __init__(self, descriptor: Descriptor) -> None:
        self._descriptor = descriptor
        self._files = {file.name for file in closure(descriptor.file, with_standard=True)}
        annotated = "buf/validate/validate.proto" in self._files
        self._validator = _validator_for(descriptor.file.pool) if annotated else None
        reachable = _reachable(descriptor)
        self._inspect = any(type.full_name in (_TIMESTAMP, _DURATION, _ANY) for type in reachable)
        self._recursive = any(type in _reachable(child) for type in reachable for child in _children(type))

    def violations(self, message: Message, depth: int = 0) -> list[Violation]:
        # Times come first, because a rule that compares an impossible one has no meaning.
        found = self._unseen_by_rules(message, depth) if self._inspect else []
        return (found or self.annotated_violations(message))[:_MAX_VIOLATIONS]

    def annotated_violations(self, message: Message) -> list[Violation]:
        """The `buf.validate` rules alone, for a caller that checks times and `Any` itself."""
        if self._validator is None:
            return []
        try:
            broken = self._validator.collect_violations(message)
        except _rule_errors() as error:
            return [Violation("", "rule-error", f"a rule could not be evaluated: {error}")]
        return [_violation(each) for each in broken] if broken else []

    def too_deep(self, message: Message) -> bool:
        """Ask this before serializing, which overflows the C stack on a deep enough message."""
        return self._recursive and any(depth > MAX_DEPTH for _, depth, _ in _walk(message, 0))

    def unpacked(self, message: Message) -> list[tuple[Any, Message]]:
        """Each `Any` in a valid message that holds one of the schema's types, with its content."""
        packed = (part for _, _, part in _walk(message, 0) if part.DESCRIPTOR.full_name == _ANY)
        return [(each, inner) for each in packed if (inner := self._unpack(each)) is not None]

    def compilation_error(self) -> str | None:
        """Why this type's rules cannot be used at all, if so."""
        if self._validator is not None:
            compilation_error, evaluation_error = _rule_errors()
            try:
                self._validator.collect_violations(message_factory.GetMessageClass(self._descriptor)())
            except compilation_error as error:
                return str(error)
            except evaluation_error:
                pass  # The empty message is at fault, and not the rule.
        return None

    def _unseen_by_rules(self, message: Message, depth: int) -> list[Violation]:
        found: list[Violation] = []
        for path, level, part in _walk(message, depth):
            name = part.DESCRIPTOR.full_name
            if level > MAX_DEPTH:
                return [TOO_DEEP]
            if name == _TIMESTAMP:
                found += timestamp_violations(path, part)
            elif name == _DURATION:
                found += _duration_violations(path, part)
            elif name == _ANY:
                found += self._packed_violations(path, part, level)
        return found

    def _packed_violations(self, path: str, packed: Any, depth: int) -> list[Violation]:
        try:
            inner = self._unpack(packed)
        except DecodeError:
            return [Violation(path, "any-parse", f"does not hold a valid {packed.TypeName()}")]
        if inner is None:
            return []
        return [
            each._replace(field=".".join(filter(None, (path, each.field))))
            for each in rules_for(inner.DESCRIPTOR).violations(inner, depth + 1)
        ]

    def _unpack(self, packed: Any) -> Message | None:
        """A type from outside the schema's own files stays opaque, so that all nodes judge it alike."""
        try:
            descriptor = self._descriptor.file.pool.FindMessageTypeByName(packed.TypeName())
        except KeyError:
            return None
        if descriptor.file.name not in self._files:
            return None
        inner: Message = message_factory.GetMessageClass(descriptor).FromString(packed.value)
        return inner


rules_for = cache(Rules)


def validate(message: Message) -> None:
    """Raise `InvalidEntity` with every rule that the message breaks."""
    descriptor: Any = message.DESCRIPTOR
    if found := rules_for(descriptor).violations(message):
        raise invalid(descriptor.full_name, found)


def invalid(what: str, violations: list[Violation], entity_id: str | None = None) -> InvalidEntity:
    return InvalidEntity(
        f"The {what} is not valid:",
        remedy="Correct it and send it again.",
        violations=violations,
        entity_id=entity_id,
    )


def timestamp_violations(path: str, time: Any) -> list[Violation]:
    if -62_135_596_800 <= time.seconds <= 253_402_300_799 and 0 <= time.nanos <= 999_999_999:
        return []
    return [Violation(path, "timestamp-range", "must be in the years 1 to 9999, with nanos 0 to 999999999")]


def _duration_violations(path: str, span: Any) -> list[Violation]:
    in_range = abs(span.seconds) <= 315_576_000_000 and abs(span.nanos) <= 999_999_999
    if in_range and span.seconds * span.nanos >= 0:
        return []
    return [Violation(path, "duration-range", "must be within 10,000 years, with nanos of the same sign")]


@cache
def _validator_for(pool: object) -> protovalidate.Validator:
    # A validator caches rules by type name, so a shared one would apply one version's rules to another.
    import protovalidate

    return protovalidate.Validator()


def _rule_errors() -> tuple[type[Exception], ...]:
    import protovalidate

    return protovalidate.CompilationError, protovalidate.EvaluationError


def _violation(broken: protovalidate.Violation) -> Violation:
    report = broken.proto
    steps = [
        step.field_name + (f"[{step.subscript.value!r}]" if step.subscript else "")
        for step in (report.field.elements if report.field else ())
    ]
    return Violation(".".join(steps), report.rule_id, report.message or "breaks this rule")


def _children(descriptor: Descriptor) -> Iterator[Descriptor]:
    return (field.message_type for field in descriptor.fields if field.message_type)


@cache
def _reachable(descriptor: Descriptor) -> frozenset[Descriptor]:
    """The type itself, and every type that can occur inside it."""
    seen, pending = {descriptor}, [descriptor]
    while pending:
        fresh = set(_children(pending.pop())) - seen
        seen |= fresh
        pending += fresh
    return frozenset(seen)


def _walk(root: Message, depth: int) -> Iterator[tuple[str, int, Any]]:
    """Each message in `root`, with its path and depth. It uses no recursion, and stops past the limit."""
    pending: list[tuple[str, int, Any]] = [("", depth, root)]
    while pending:
        path, level, message = pending.pop()
        yield path, level, message
        if level > MAX_DEPTH:
            return
        for field, value in reversed(message.ListFields()):
            if field.message_type is None:
                continue
            here = f"{path}.{field.name}" if path else field.name
            if not field.is_repeated:
                pending.append((here, level + 1, value))
            elif not field.message_type.GetOptions().map_entry:
                pending += ((f"{here}[{index}]", level + 1, item) for index, item in enumerate(value))
            elif field.message_type.fields_by_name["value"].message_type:
                # A map's entry is a message of its own on the wire.
                pending += ((f"{here}[{key!r}]", level + 2, item) for key, item in value.items())
