"""The backup and the restore of docs/operations.md, with the real pg_dump."""

import os
import subprocess
from pathlib import Path

import pytest

import fabric
from tests.servers.mesh import new_key
from tests.servers.process import program

parcels = fabric.load_proto(Path(__file__).parent / "app" / "parcels.proto")


def run(name, *arguments):
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    beside_the_server = Path(program("initdb", *installed)).resolve().parent
    done = subprocess.run([beside_the_server / name, *arguments], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("bucket", ["kept", "lost"])
async def test_a_dump_and_the_key_bring_back_results_and_waiting_work(servers, s3, monkeypatch, bucket):
    app, handled = fabric.App(), []

    @app.processor
    async def stamp(parcel: parcels.Parcel) -> parcels.Stamp:
        handled.append(parcel.label)
        return parcels.Stamp(label=parcel.label)

    async with fabric.connect(app) as node:
        await node.call(parcels.Parcel(label="done"), id="done")
    url, schema = os.environ["FABRIC_STORE__URL"].split("?schema=")
    async with fabric.connect() as node:
        await node.submit(parcels.Parcel(label="waiting"), id="waiting")
        run("pg_dump", "--format=custom", f"--schema={schema}", "--file=fabric.dump", url)
    async with fabric.connect(app) as node:
        await node.handle("waiting").result(timeout=30)
        await node.call(parcels.Parcel(label="later"), id="later")

    run("psql", url, "--command", f"DROP SCHEMA {schema} CASCADE")
    run("pg_restore", "--single-transaction", f"--dbname={url}", "fabric.dump")
    if bucket == "lost":
        monkeypatch.setenv("FABRIC_BLOBS__URL", s3.url_of("empty"))

    with pytest.raises(fabric.ConfigError, match="key"), monkeypatch.context() as another:
        another.setenv("FABRIC_KEY", new_key())
        await fabric.connect().__aenter__()
    async with fabric.connect(app) as node:
        for label in ("done", "waiting"):
            assert (await node.handle(label).result(timeout=60)).label == label
        with pytest.raises(fabric.UnknownEntity):
            await node.handle("later").status()
    assert handled == ["done", "waiting", "later", "waiting"]
