from pathlib import Path

import pytest

import fabric

HEADER = 'syntax = "proto3";\npackage acme.v1;\n'


@pytest.fixture
def write(tmp_path):
    """Writes a file. Its body starts on line 3, unless it has a header of its own."""

    def write(name, body):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(body if body.startswith(("syntax", "edition")) else HEADER + body, encoding="utf-8")
        return path

    return write


@pytest.fixture
def load(write):
    return lambda body, name="doc.proto", **options: fabric.load_proto(write(name, body), **options)


@pytest.fixture(scope="session")
def protos():
    return Path(__file__).parent / "protos"


@pytest.fixture(scope="session")
def shop(protos):
    return fabric.load_proto(protos / "shop.proto")


@pytest.fixture(scope="session")
def legacy(protos):
    return fabric.load_proto(protos / "legacy.proto")
