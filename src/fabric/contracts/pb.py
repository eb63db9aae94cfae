"""The messages, enums and enum values of `proto/`, by their short names. `pb.pyi` lists them.

They live in a descriptor pool of their own, so they never collide with a program's own generated copy of
these contracts or of `buf/validate`. Their `Timestamp` and `Duration` are therefore not the classes in
`google.protobuf`: set such a field in place (`FromNanoseconds`), or from a dict or a `datetime`.
"""

from importlib import resources

from google.protobuf import (
    any_pb2,
    descriptor_pb2,
    descriptor_pool,
    duration_pb2,
    field_mask_pb2,
    message_factory,
    timestamp_pb2,
)
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper


def _load() -> dict[str, bytes]:
    pool = descriptor_pool.DescriptorPool()
    for module in (any_pb2, descriptor_pb2, duration_pb2, field_mask_pb2, timestamp_pb2):
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)

    compiled = resources.files(__package__).joinpath("contracts.binpb").read_bytes()
    files = {
        file.name: file.SerializeToString()
        for file in descriptor_pb2.FileDescriptorSet.FromString(compiled).file
    }
    for name, content in files.items():
        file = pool.AddSerializedFile(content)
        if name.startswith("buf/"):
            continue
        for message in file.message_types_by_name.values():
            globals()[message.name] = message_factory.GetMessageClass(message)
        for enum in file.enum_types_by_name.values():
            globals()[enum.name] = EnumTypeWrapper(enum)
            globals().update({value.name: value.number for value in enum.values})
    return files


FILES = _load()
"""Each file's serialized descriptor by its name, imports first."""
