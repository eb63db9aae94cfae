import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf import timestamp_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

import fabric
from fabric.contracts import pb, pools
from fabric.contracts.diff import differences, mismatch
from fabric.contracts.fingerprint import fingerprint
from fabric.contracts.schema import load_schema, schema_of

# Users store these. If one changes, the algorithm has changed and needs a new version.
GOLDEN = {
    "plain": "c15ada9a1843fa74fc04fb8e30d3e6f2410444c9d5454facb439a4e9a58e7a70",
    "shop": "62f7c403614d403f19a10670df7030e15ab3629430b679d7f703ffe0e510bafe",
    "legacy": "98b541c3e1b13c75de46a9cc163abbabd326b89972b0d6696a18596dfdf4c27f",
    "modern": "97f73246dc84c7da26c2cbd82f2b4498e4f90b247dd9284b3dd38f2f7618d493",
}
FILES = [f"{name}.proto" for name in GOLDEN]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, **options)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


@pytest.fixture(scope="module")
def generated(tmp_path_factory, protos):
    """A project's own `_pb2` modules, with its own copies of `buf/validate` and of our options."""
    folder = tmp_path_factory.mktemp("generated")
    built_in = FileDescriptorSet(file=map(FileDescriptorProto.FromString, pb.FILES.values()))
    (folder / "built-in").write_bytes(built_in.SerializeToString())
    flags = [f"-I{protos}", "--descriptor_set_in=built-in", "--python_out=."]
    run(sys.executable, "-m", "grpc_tools.protoc", *flags, *FILES, *pb.FILES, cwd=folder)
    return folder


class TestOneSchemaHasOneFingerprint:
    @pytest.mark.parametrize("name", GOLDEN)
    def test_from_run_time_compilation(self, name, protos):
        assert fingerprint(fabric.load_proto(protos / f"{name}.proto").DESCRIPTOR) == GOLDEN[name]

    def test_for_a_well_known_type(self, shop):
        assert schema_of(timestamp_pb2.Timestamp()).identity == schema_of(shop.Timestamp()).identity

    @pytest.mark.parametrize("runtime", ["upb", "python"])
    @pytest.mark.parametrize("order", ["generated-first", "generated-last"])
    def test_from_generated_classes_on_either_runtime(self, generated, protos, runtime, order):
        paths = os.pathsep.join([str(generated), str(Path(fabric.__file__).parents[1])])
        environment = {"PYTHONPATH": paths, "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": runtime}
        script = Path(__file__).with_name("generated_beside_compiled.py")
        report = json.loads(run(sys.executable, script, order, protos, env=os.environ | environment))
        assert report == {
            "runtime": runtime,
            "fingerprints": dict.fromkeys(["compiled", "generated", "reloaded"], GOLDEN),
            "refused": [["items[0].quantity"]] * 2,
        }

    @pytest.mark.parametrize("flags", [[], ["--exclude-source-info"], ["--exclude-source-retention-options"]])
    def test_from_buf(self, protos, tmp_path, flags):
        buf = Path(sys.executable).with_name("buf")
        if not buf.exists():
            pytest.skip("buf comes with the dev extra")
        module = shutil.copytree(protos, tmp_path / "module")
        shutil.copytree(protos.parents[2] / "proto" / "ai", module / "ai")
        (module / "buf/validate").mkdir(parents=True)
        (module / "buf/validate/validate.proto").write_text(source_of_buf_validate())
        image = run(
            buf, "build", module, "-o", "-", *flags, env=os.environ | {"BUF_CACHE_DIR": str(tmp_path)}
        )
        files = FileDescriptorSet.FromString(image).file
        assert {
            name: fingerprint(pools.load(closure_in(files, f"{name}.proto"))) for name in GOLDEN
        } == GOLDEN

    def test_after_a_dump_and_a_reload(self, legacy):
        schema = schema_of(legacy.Record())
        assert load_schema(schema.type_name, schema.dump()).fingerprint == GOLDEN["legacy"]


def source_of_buf_validate():
    """buf would fetch this file from its registry, so it is written out from its descriptor."""

    def field(each):
        label = "repeated" if each.label == each.LABEL_REPEATED else "optional"
        return (
            f"{label} {each.type_name or each.Type.Name(each.type)[5:].lower()} {each.name} = {each.number};"
        )

    def message(each):
        ranges = [f"extensions {span.start} to {span.end - 1};" for span in each.extension_range]
        return f"message {each.name} {{ {' '.join([*map(field, each.field), *ranges])} }}"

    def enum(each):
        return f"enum {each.name} {{ {' '.join(f'{value.name} = {value.number};' for value in each.value)} }}"

    file = FileDescriptorProto.FromString(pb.FILES["buf/validate/validate.proto"])
    lines = ['syntax = "proto2"; package buf.validate;', *(f'import "{name}";' for name in file.dependency)]
    lines += (f"extend {each.extendee} {{ {field(each)} }}" for each in file.extension)
    return "\n".join([*lines, *map(message, file.message_type), *map(enum, file.enum_type)])


def closure_in(files, name):
    [file] = [each for each in files if each.name == name]
    imports = {each.name: each for imported in file.dependency for each in closure_in(files, imported)}
    return [*imports.values(), file]


BASE = """import "buf/validate/validate.proto"; import "ai/pipestream/proto/meta/v1/metadata.proto";
message Doc {
  string full_text = 1 [(buf.validate.field).string.max_len = 9, (buf.validate.field).string.min_len = 1];
  Part part = 2 [(ai.pipestream.proto.meta.v1.field).owner = "ann"];
  Kind kind = 3;
}
message Part { int32 size = 1; }
message Unused {}
enum Kind { KIND_A = 0; }
"""


@pytest.fixture
def versions(load):
    def versions(old, new, name="doc.proto"):
        assert old in BASE
        return schema_of(load(BASE).Doc()), schema_of(load(BASE.replace(old, new), name).Doc())

    return versions


class TestWhatCounts:
    @pytest.mark.parametrize(
        ("old", "new", "difference"),
        [
            (
                "kind = 3;",
                "kind = 3; map<string, Part> more = 4;",
                "`map<string, acme.v1.Part> more = 4` was added",
            ),
            ("Kind kind = 3;", "", "acme.v1.Doc: `acme.v1.Kind kind = 3` was removed"),
            ("int32 size", "optional int64 size", "Part: `int32 size = 1` is now `optional int64 size = 1`"),
            ("max_len = 9", "max_len = 8", "full_text: the rule `max_len = 9` is now `max_len = 8`"),
            ('"ann"', '"bob"', "acme.v1.Doc.part has other options"),
            ("kind = 3", 'kind = 3 [json_name = "type"]', "Doc.kind has the JSON name 'type', not 'kind'"),
            ("KIND_A = 0;", "KIND_A = 0; KIND_B = 1;", "acme.v1.Kind: `KIND_B = 1` was added"),
            ("Unused", "Idle", "was added, and the type acme.v1.Unused in its files was removed"),
            ("Unused {}", "Unused { bool b = 1; }", "files does (acme.v1.Unused: `bool b = 1` was added)"),
            ("message Unused {}", "enum Unused { U = 0; }", "acme.v1.Unused in its files was replaced"),
            ("Unused {}", "Unused {} service S {}", "no field of acme.v1.Doc differs, but a service, an"),
        ],
    )
    def test_a_change_gives_another_fingerprint_and_is_named(self, versions, old, new, difference):
        before, after = versions(old, new)
        assert before.fingerprint != after.fingerprint
        [found] = differences(before, after)
        assert difference in found

    @pytest.mark.parametrize(
        ("old", "new"),
        [
            ("message Doc {", "// A document.\n\nmessage   Doc { /* Really. */"),
            (
                "max_len = 9, (buf.validate.field).string.min_len = 1",
                "min_len = 1, (buf.validate.field).string.max_len = 9",
            ),
            (".max_len = 9, (buf.validate.field).string.min_len = 1", " = {min_len: 1, max_len: 9}"),
            ("kind = 3", 'kind = 3 [json_name = "kind"]'),
        ],
    )
    def test_another_spelling_gives_the_same_fingerprint(self, versions, old, new):
        before, after = versions(old, new)
        assert before.fingerprint == after.fingerprint
        assert differences(before, after) == []

    def test_the_name_of_the_file_counts(self, versions):
        [found] = differences(*versions("Doc", "Doc", "renamed.proto"))
        assert found.startswith("no field of acme.v1.Doc differs, but the files")
        assert found.endswith("renamed.proto")

    @pytest.mark.parametrize("place", ["file", "message", "field", "options"])
    def test_an_unknown_field_in_a_descriptor_counts_and_survives_a_dump(self, place):
        file = FileDescriptorProto(name="future.proto", package="future.v1", syntax="proto3")
        message = file.message_type.add(name="Doc")
        field = message.field.add(name="size", number=1, type="TYPE_INT32", label="LABEL_OPTIONAL")
        before = fingerprint(pools.load([file]))
        part = {"file": file, "message": message, "field": field, "options": field.options}[place]
        part.MergeFromString(b"\xf8\x07\x01")
        loaded = pools.load([file])
        assert fingerprint(loaded) != before
        assert load_schema("future.v1.Doc", pools.dump(loaded)).fingerprint == fingerprint(loaded)


class TestMismatch:
    def test_it_prints_both_fingerprints_and_the_fields_that_differ(self, versions):
        accepted, offered = versions("int32 size", "string size")
        error = mismatch(
            "acme.v1.Doc",
            offered.fingerprint,
            accepted.fingerprint,
            by="'count'",
            versions=(offered, accepted),
        )
        assert error.message == (
            f"The request is acme.v1.Doc with fingerprint {offered.fingerprint}, but 'count' accepts "
            f"{accepted.fingerprint}. In the request's version: acme.v1.Part: `int32 size = 1` is now "
            "`string size = 1`."
        )

    def test_a_long_list_says_how_much_it_leaves_out(self, versions):
        accepted, offered = versions(
            "kind = 3;", "kind = 3;" + "".join(f"bool f{n} = {n};" for n in range(10, 35))
        )
        error = mismatch("acme.v1.Doc", "a", "b", by="it", versions=(offered, accepted))
        assert error.details["differences"].endswith("`bool f29 = 29` was added; and 5 more")


def test_the_documented_commands_generate_modules_for_a_contract_with_options():
    page = (Path(__file__).parents[2] / "docs/contracts.md").read_text()
    commands = page.partition("## Generated classes")[2].partition("```sh")[2].partition("```")[0]
    Path("protos").mkdir()
    Path("protos/orders.proto").write_text("""syntax = "proto3"; package shop.v1;
        import "ai/pipestream/proto/mesh/v1/options.proto";
        message Order { option (ai.pipestream.proto.mesh.v1.message).llm_allowed = true; }""")
    run("sh", "-ec", commands, env=os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"})
    script = "import orders_pb2, fabric.contracts.schema as s; print(s.schema_of(orders_pb2.Order()))"
    compiled = fabric.load_proto(Path("protos/orders.proto").absolute())
    assert run(sys.executable, "-c", script).decode().strip() == str(schema_of(compiled.Order()))
