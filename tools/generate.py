"""Compile `proto/` into the descriptor set and the type stubs that the package ships.

With --check, write nothing, and fail if `buf lint` does or if what is committed is stale.
"""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import protovalidate
from google.protobuf import (
    descriptor_pb2,
    duration_pb2,
    field_mask_pb2,
    timestamp_pb2,
)

ROOT = Path(__file__).resolve().parent.parent
PROTO = ROOT / "proto"
PACKAGE = ROOT / "src" / "fabric" / "contracts"
SOURCES = sorted(path.relative_to(PROTO).as_posix() for path in PROTO.rglob("*.proto"))
BUF = Path(sys.executable).with_name("buf")


def compile_contracts(scratch: Path, *flags: str) -> descriptor_pb2.FileDescriptorSet:
    # The rule definitions come from the validator itself, so the two cannot disagree.
    imports = descriptor_pb2.FileDescriptorSet()
    for module in (descriptor_pb2, duration_pb2, field_mask_pb2, timestamp_pb2):
        imports.file.add().ParseFromString(module.DESCRIPTOR.serialized_pb)
    imports.file.add().ParseFromString(protovalidate.ViolationPb.desc().file.proto.to_binary())
    (scratch / "imports.binpb").write_bytes(imports.SerializeToString())

    output = scratch / "contracts.binpb"
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTO}", "--include_imports"]
    protoc += [f"--descriptor_set_in={scratch / 'imports.binpb'}", f"--descriptor_set_out={output}"]
    subprocess.run([*protoc, *flags, *SOURCES], check=True)
    return descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes())


def merge_stubs(scratch: Path) -> str:
    """protoc writes a stub for each file, and `pb` is one flat module."""
    imports: set[str] = set()
    definitions: list[str] = []
    for stub in sorted(scratch.rglob("*.pyi")):
        head, _, body = stub.read_text().partition("DESCRIPTOR: _descriptor.FileDescriptor\n")
        for line in head.splitlines():
            if ours := re.fullmatch(r"from (?:ai|buf|fabric)\.\S+ import \w+ as (\w+)", line):
                body = body.replace(f"{ours[1]}.", "")
            elif several := re.fullmatch(r"(from \S+ import) (.*)", line):
                imports.update(f"{several[1]} {name}" for name in several[2].split(", "))
            elif line:
                imports.add(line)
        extension = r"^(\w+_FIELD_NUMBER: .*|\w+: _descriptor.FieldDescriptor)\n"
        definitions.append(re.sub(extension, "", body, flags=re.MULTILINE).strip())
    return "\n".join(
        [
            "# Generated from proto/ by `python run.py generate`. Do not edit.",
            *sorted(imports),
            "",
            "FILES: dict[str, bytes]",
            "",
            "\n\n".join(definitions) + "\n",
        ]
    )


def generate(scratch: Path) -> dict[Path, bytes]:
    compiled = compile_contracts(scratch, f"--pyi_out={scratch}")
    shipped = [file for file in compiled.file if not file.name.startswith("google/protobuf/")]
    return {
        PACKAGE / "contracts.binpb": descriptor_pb2.FileDescriptorSet(file=shipped).SerializeToString(),
        PACKAGE / "pb.pyi": merge_stubs(scratch).encode(),
    }


def lint(scratch: Path) -> bool:
    # buf lints the compiled set, which holds its imports, so it needs no network.
    compile_contracts(scratch, "--include_source_info")
    paths = [f"--path={source}" for source in SOURCES]
    commands = (["lint", str(scratch / "contracts.binpb"), *paths], ["format", "--diff", "--exit-code"])
    return all(subprocess.run([BUF, *command], cwd=PROTO).returncode == 0 for command in commands)


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        wanted = generate(Path(scratch))
        if "--check" not in sys.argv:
            for path, content in wanted.items():
                path.write_bytes(content)
            return 0
        stale = [path for path, content in wanted.items() if path.read_bytes() != content]
        for path in stale:
            print(f"{path.relative_to(ROOT)} is stale. Run `python run.py generate`.", file=sys.stderr)
        return 0 if lint(Path(scratch)) and not stale else 1


if __name__ == "__main__":
    sys.exit(main())
