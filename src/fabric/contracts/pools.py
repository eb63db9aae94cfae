"""Turns descriptors into classes, with any number of versions of one type in a process.

Files go into the first private pool in which nothing clashes with them. So two contracts that import the
same file share its classes, while a second version of a file gets a pool of its own. protobuf's default
pool is never written to, and generated modules can be imported before or after.
"""

from __future__ import annotations

import importlib
import threading
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor import Descriptor, FileDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import Message

from fabric.contracts import pb
from fabric.contracts.fingerprint import closure, drop_default_json_names, fingerprint, is_standard

_pools: list[tuple[Any, dict[str, bytes]]] = []
"""Each pool, with the content of its files by name."""
_lock = threading.Lock()


def load(files: Sequence[FileDescriptorProto]) -> FileDescriptor:
    """Load a closure, given imports first, and return its last file. Raises `TypeError` if it is unsound."""
    wanted: dict[str, bytes] = {}
    for file in files:
        for name in file.dependency:
            _want_standard(name, wanted)
        drop_default_json_names(file)
        wanted[file.name] = _standard_file(file.name) or file.SerializeToString()
    with _lock:
        for pool, held in _pools:
            if all(held.get(name, content) == content for name, content in wanted.items()):
                try:
                    return _add(pool, held, wanted)
                except TypeError:
                    continue  # Another file in this pool defines one of the same names.
        pool, held = descriptor_pool.DescriptorPool(), {}
        loaded = _add(pool, held, wanted)
        _pools.append((pool, held))
        return loaded


def dump(file: FileDescriptor) -> bytes:
    """What `load` needs to rebuild the file elsewhere, as a serialized `FileDescriptorSet`."""
    imports = [each for each in closure(file, with_standard=True)[:-1] if not _standard_file(each.name)]
    files = [FileDescriptorProto.FromString(each.serialized_pb) for each in (*imports, file)]
    return FileDescriptorSet(file=files).SerializeToString()


def find(type_name: str, wanted_fingerprint: str, near: Descriptor | None = None) -> Descriptor | None:
    """That exact type, if this process has it. `near`'s pool comes first, so a caller gets its own class."""
    pools = [*([near.file.pool] if near else []), descriptor_pool.Default(), *(pool for pool, _ in _pools)]
    for pool in pools:
        try:
            descriptor: Descriptor = pool.FindMessageTypeByName(type_name)
        except KeyError:
            continue
        if fingerprint(descriptor.file) == wanted_fingerprint:
            return descriptor
    return None


def messages_in(scope: FileDescriptor | Descriptor) -> Iterator[Descriptor]:
    """Every message that a file or a message defines, at any depth."""
    direct = scope.message_types_by_name if isinstance(scope, FileDescriptor) else scope.nested_types_by_name
    for message in direct.values():
        if not message.GetOptions().map_entry:
            yield message
            yield from messages_in(message)


def _add(pool: Any, held: dict[str, bytes], wanted: dict[str, bytes]) -> FileDescriptor:
    for name, content in wanted.items():
        if name not in held:
            for message in messages_in(pool.AddSerializedFile(content)):
                _accept_standard_classes(message)
            held[name] = content
    file: FileDescriptor = pool.FindFileByName(next(reversed(wanted)))
    return file


def _want_standard(name: str, wanted: dict[str, bytes]) -> None:
    if name not in wanted and (content := _standard_file(name)):
        for imported in FileDescriptorProto.FromString(content).dependency:
            _want_standard(imported, wanted)
        wanted[name] = content


@cache
def _standard_file(name: str) -> bytes | None:
    """This runtime's own copy of a standard file."""
    if not is_standard(name):
        return None
    if name.startswith("buf/"):
        return pb.FILES.get(name)
    try:
        module = importlib.import_module(name.removesuffix(".proto").replace("/", ".") + "_pb2")
    except ImportError:
        return None
    return bytes(module.DESCRIPTOR.serialized_pb)


def _accept_standard_classes(descriptor: Descriptor) -> None:
    """Let `google.protobuf`'s own `Timestamp`, `Any` and so on be used with this private pool's classes.

    protobuf refuses to mix pools, which would break `Event(at=Timestamp(...))` for no reason a user can see.
    """
    well_known = {
        field.name: field
        for field in descriptor.fields
        if (held := _held_type(field)) and held.file.name.startswith("google/protobuf/")
    }
    if descriptor.file.name == "google/protobuf/descriptor.proto" or descriptor.file.name in pb.FILES:
        return
    cls: Any = message_factory.GetMessageClass(descriptor)
    if descriptor.file.name.startswith("google/protobuf/"):
        for method in ("CopyFrom", "MergeFrom", "__eq__", "__ne__"):
            setattr(cls, method, _converting(getattr(cls, method)))
    elif well_known:
        construct = cls.__init__

        def convert_and_construct(self: Message, **values: Any) -> None:
            for name in well_known.keys() & values.keys():
                values[name] = _converted(values[name], _held_type(well_known[name]))
            construct(self, **values)

        cls.__init__ = convert_and_construct


def _held_type(field: Any) -> Any:
    """The message type of a field's value, items or map values."""
    held = field.message_type
    return held.fields_by_name["value"].message_type if held and held.GetOptions().map_entry else held


def _converting(method: Any) -> Any:
    return lambda self, other: method(self, _converted(other, self.DESCRIPTOR))


def _converted(value: Any, target: Descriptor) -> Any:
    if isinstance(value, list | tuple):
        return [_converted(item, target) for item in value]
    if isinstance(value, dict):
        return {key: _converted(item, target) for key, item in value.items()}
    foreign = isinstance(value, Message) and value.DESCRIPTOR is not target
    if foreign and value.DESCRIPTOR.full_name == target.full_name:
        return message_factory.GetMessageClass(target).FromString(value.SerializeToString())
    return value
