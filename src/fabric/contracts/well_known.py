"""Lets `google.protobuf`'s own `Timestamp`, `Any` and so on be used with the classes of a private pool.

protobuf refuses to mix pools, which would break `Event(at=Timestamp(...))` for no reason a user can see.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from google.protobuf import message_factory
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message

from fabric.contracts import pb
from fabric.contracts.descriptors import is_map, item_of, types_within

_DESCRIPTORS = "google/protobuf/descriptor.proto"

_adapted: list[type[Message]] = []
"""A pool does not keep its classes alive, and one that is made anew would lose these changes."""


def accept_well_known(descriptor: Descriptor) -> None:
    if descriptor.file.name == _DESCRIPTORS or descriptor.file.name in pb.FILES:
        return
    cls: Any = message_factory.GetMessageClass(descriptor)
    _adapted.append(cls)
    if _is_well_known(descriptor):
        for method in ("CopyFrom", "MergeFrom", "__eq__", "__ne__"):
            setattr(cls, method, _converting(getattr(cls, method)))
    elif _fields_to_convert(descriptor):
        construct = cls.__init__
        cls.__init__ = lambda self, /, **values: construct(self, **_arguments(values, descriptor))


def _is_well_known(descriptor: Descriptor) -> bool:
    return descriptor.file.name.startswith("google/protobuf/")


@cache
def _fields_to_convert(descriptor: Descriptor) -> dict[str, tuple[Descriptor, bool, bool]]:
    """By name, the fields that can hold a well-known type: their type, and whether a map or repeated."""
    return {
        field.name: (held, is_map(field), field.is_repeated)
        for field in descriptor.fields
        if (held := item_of(field).message_type) and any(map(_is_well_known, (held, *types_within(held))))
    }


def _converting(method: Any) -> Any:
    return lambda self, other: method(self, _converted(other, self.DESCRIPTOR))


def _arguments(given: Mapping[str, Any], descriptor: Descriptor) -> dict[str, Any]:
    values = dict(given)
    fields = _fields_to_convert(descriptor)
    for name in fields.keys() & values.keys():
        (held, keyed, repeated), value = fields[name], values[name]
        if not repeated:
            values[name] = _converted(value, held)
        elif keyed and isinstance(value, Mapping):
            values[name] = {key: _converted(item, held) for key, item in value.items()}
        elif not keyed and isinstance(value, Sequence | Iterator):
            values[name] = [_converted(item, held) for item in value]
    return values


def _converted(value: Any, target: Descriptor) -> Any:
    if not _is_well_known(target):
        return _arguments(value, target) if isinstance(value, dict) else value
    foreign = isinstance(value, Message) and value.DESCRIPTOR is not target
    if foreign and value.DESCRIPTOR.full_name == target.full_name:
        return message_factory.GetMessageClass(target).FromString(value.SerializeToString())
    return value
