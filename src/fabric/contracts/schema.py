"""One exact version of a message type."""

from __future__ import annotations

from functools import cache

from google.protobuf import message_factory
from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.message import DecodeError, EncodeError, Message

from fabric.base.errors import ConfigError, InvalidEntity, Violation
from fabric.contracts import pb, pools
from fabric.contracts.fingerprint import fingerprint
from fabric.contracts.rules import TOO_DEEP, invalid, rules_for


class Schema:
    """`identity` is the type's name and fingerprint. Two classes with one identity are interchangeable."""

    def __init__(self, descriptor: Descriptor) -> None:
        if not descriptor.file.package:
            raise ConfigError(
                f"{descriptor.file.name} has no package, so '{descriptor.full_name}' has no full name.",
                remedy="Add a line such as `package acme.v1;` to it.",
            )
        self.descriptor = descriptor
        self.type_name: str = descriptor.full_name
        self.fingerprint = fingerprint(descriptor.file)
        self.identity = (self.type_name, self.fingerprint)
        self.message_class: type[Message] = message_factory.GetMessageClass(descriptor)
        self.rules = rules_for(descriptor)

    def __repr__(self) -> str:
        return f"{self.type_name}@{self.fingerprint}"

    def reference(self) -> pb.SchemaReference:
        return pb.SchemaReference(type_name=self.type_name, descriptor_fingerprint=self.fingerprint)

    def serialize(self, message: Message) -> bytes:
        if self.rules.too_deep(message):
            raise invalid(self.type_name, [TOO_DEEP])
        try:
            return message.SerializeToString(deterministic=True)
        except EncodeError as error:
            raise invalid(self.type_name, [Violation("", "serialize", str(error))]) from None

    def parse(self, data: bytes) -> Message:
        try:
            return self.message_class.FromString(data)
        except DecodeError as error:
            broken = TOO_DEEP if "MaxDepth" in str(error) else Violation("", "parse", str(error))
            raise invalid(self.type_name, [broken]) from None

    def same_content(self, one: bytes, other: bytes) -> bool:
        """Whether two serializations hold one message, although the order of a map's entries varies."""
        return one == other or _normalized(self.parse(one)) == _normalized(self.parse(other))

    def dump(self) -> bytes:
        return pools.dump(self.descriptor.file)


schema_for = cache(Schema)


def schema_of(message: object) -> Schema:
    if not isinstance(message, Message):
        given = (
            f"the class {message.__name__}" if isinstance(message, type) else f"a {type(message).__name__}"
        )
        raise InvalidEntity(
            f"Expected a protobuf message, and got {given}.",
            remedy="Make one from a class of `fabric.load_proto` or of a generated module.",
        )
    return schema_for(message.DESCRIPTOR)


def load_schema(type_name: str, dumped: bytes) -> Schema:
    """The inverse of `Schema.dump`."""
    file = pools.load(FileDescriptorSet.FromString(dumped).file)
    return schema_for(file.pool.FindMessageTypeByName(type_name))


def _normalized(message: Message) -> bytes:
    for packed, inner in rules_for(message.DESCRIPTOR).unpacked(message):
        packed.value = _normalized(inner)
    return message.SerializeToString(deterministic=True)
