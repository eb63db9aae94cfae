"""Uses generated and compiled classes of the same files in one process, and reports how they fared."""

import importlib
import json
import sys

from google.protobuf.internal import api_implementation

NAMES = ("plain", "shop", "legacy", "modern")
order, folder = sys.argv[1:]


def import_generated():
    return {name: importlib.import_module(f"{name}_pb2") for name in NAMES}


def main():
    if order == "generated-first":
        import_generated()

    from google.protobuf.descriptor_pb2 import FileDescriptorSet

    import fabric
    from fabric.contracts import pools
    from fabric.contracts.fingerprint import fingerprint
    from fabric.contracts.schema import schema_of

    compiled = {name: fabric.load_proto(f"{folder}/{name}.proto") for name in NAMES}
    found = {"compiled": {name: fingerprint(each.DESCRIPTOR) for name, each in compiled.items()}}
    generated = import_generated()
    found["generated"] = {name: fingerprint(each.DESCRIPTOR) for name, each in generated.items()}
    found["reloaded"] = {
        name: fingerprint(pools.load(FileDescriptorSet.FromString(pools.dump(each.DESCRIPTOR)).file))
        for name, each in generated.items()
    }
    orders = [modules["shop"].Order(items=[{}]) for modules in (compiled, generated)]
    refused = [[broken.field for broken in schema_of(each).rules.violations(each)] for each in orders]
    print(json.dumps({"runtime": api_implementation.Type(), "fingerprints": found, "refused": refused}))


main()
