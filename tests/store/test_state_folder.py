"""The state folder, its key, and what start-up says when either is wrong."""

import base64
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

import fabric
from fabric.store.keys import Key, Keyring
from fabric.store.state_folder import default_state_folder
from tests.runtime.contract import Echo, Job

LOG = Path(".fabric/blobs/solace-agent-mesh/mesh/default/events.pb.enc")


def new_key():
    return base64.b64encode(os.urandom(32)).decode()


async def store_something(**options):
    async with fabric.connect(Echo().app, **options) as node:
        await node.call(Job(text="kept"), id="x")


async def read_it_back(**options):
    async with fabric.connect(**options) as node:
        return (await node.handle("x").result()).text


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    return subprocess.run(["git", *identity, *arguments], check=True, capture_output=True, text=True).stdout


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
async def test_the_folder_is_in_the_main_worktree_and_ignores_itself(tmp_path, monkeypatch):
    assert default_state_folder(tmp_path) == tmp_path / ".fabric"
    git("init", "main")
    git("-C", "main", "commit", "--allow-empty", "-m", "first")
    git("-C", "main", "worktree", "add", "../linked")
    (tmp_path / "linked/deep").mkdir()
    monkeypatch.chdir(tmp_path / "linked/deep")
    await store_something()
    assert [path.parent for path in tmp_path.rglob("fabric.db")] == [tmp_path / "main/.fabric"]
    assert git("-C", tmp_path / "main", "status", "--porcelain") == ""


async def test_only_the_owner_can_read_the_folder():
    async with fabric.connect(Echo().app) as node:
        await node.call(Job(text="a"))
        modes = {
            path.name: path.stat().st_mode & 0o777 for path in [Path(".fabric"), *Path(".fabric").iterdir()]
        }
    assert modes["key"] == 0o600 and not any(mode & 0o077 for mode in modes.values())


async def test_a_missing_key_is_never_replaced():
    await store_something()
    key = Path(".fabric/key").read_text()
    Path(".fabric/key").unlink()
    with pytest.raises(fabric.ConfigError, match="The key is missing"):
        await read_it_back()
    assert not Path(".fabric/key").exists()
    assert await read_it_back(config={"key": key}) == "kept"


async def test_a_wrong_or_malformed_key_is_refused_and_not_shown():
    await store_something()
    for key, cause in ((new_key(), "was sealed with key"), ("c2hvcnQ=", "not the base64 of 32 bytes")):
        with pytest.raises(fabric.ConfigError, match=cause) as refusal:
            await read_it_back(config={"key": key})
        assert key not in str(refusal.value)
    assert await read_it_back() == "kept"


async def test_a_supplied_key_is_not_written_down_and_an_old_one_still_opens_its_data():
    old, new = new_key(), new_key()
    await store_something(config={"key": old})
    assert not Path(".fabric/key").exists()
    assert await read_it_back(config={"key": new, "old_keys": [old]}) == "kept"
    with pytest.raises(fabric.ConfigError, match="was sealed with key"):
        await read_it_back(config={"key": new})


def test_a_sealed_value_opens_only_whole_and_in_its_own_place():
    keyring = Keyring(Key(os.urandom(32)))
    sealed = keyring.seal(b"value", "here")
    assert keyring.open(sealed, "here") == b"value" and sealed != keyring.seal(b"value", "here")
    flipped = [sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :] for at in range(len(sealed))]
    for value, place in [(sealed, "there"), (b"", "here"), *((each, "here") for each in flipped)]:
        with pytest.raises(fabric.ConfigError):
            keyring.open(value, place)


async def test_a_damaged_request_fails_alone():
    async with fabric.connect() as node:
        for id in ("damaged", "whole"):
            await node.submit(Job(text=id), id=id, to="echo", wait=True)
    with closing(sqlite3.connect(".fabric/fabric.db")) as store, store:
        store.execute("UPDATE entities SET request = substr(request, 1, 50) WHERE seq = 1")
    async with fabric.connect(Echo().app) as node:
        assert (await node.handle("whole").result()).text == "whole"
        with pytest.raises(fabric.ConfigError, match="damaged or was altered"):
            await node.handle("damaged").result(timeout=30)


async def test_a_flipped_bit_in_the_directory_log_stops_start_up_and_names_the_file():
    await store_something()
    damaged = bytearray(LOG.read_bytes())
    damaged[len(damaged) // 2] ^= 0x10
    LOG.write_bytes(damaged)
    with pytest.raises(fabric.ConfigError) as refusal:
        await read_it_back()
    assert str(LOG.absolute()) in str(refusal.value) and LOG.read_bytes() == damaged


async def test_a_store_from_a_newer_version_is_refused_and_left_alone():
    await store_something()
    with closing(sqlite3.connect(".fabric/fabric.db")) as store:
        store.execute("PRAGMA user_version = 99")
    before = Path(".fabric/fabric.db").read_bytes()
    with pytest.raises(fabric.ConfigError, match="format 99, from a newer version"):
        await read_it_back()
    assert Path(".fabric/fabric.db").read_bytes() == before


async def test_a_file_that_is_no_store_or_no_folder_is_named():
    Path("notes.txt").write_text("Not a database. " * 100)
    with pytest.raises(fabric.ConfigError, match=r"notes.txt cannot be used: it is damaged, or no database"):
        await read_it_back(store="notes.txt")
    with pytest.raises(fabric.ConfigError, match="a file stands where a folder must"):
        await read_it_back(state_dir="notes.txt")


@contextmanager
def small_disk(folder):
    """A real file system of 2 MB. It yields a function that mounts it again with other options."""
    folder.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", folder]
    if (
        os.geteuid() != 0
        or not shutil.which("mount")
        or subprocess.run(command, capture_output=True).returncode
    ):
        pytest.skip("needs the right to mount a tmpfs")
    try:
        yield lambda options: subprocess.run(["mount", "-o", f"remount,{options}", folder], check=True)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


async def test_a_full_disk_refuses_new_work_and_loses_none(tmp_path):
    accepted = []
    with small_disk(tmp_path / "disk") as remount:
        async with fabric.connect(Echo().app, state_dir="disk/state") as node:
            with pytest.raises(fabric.Unavailable, match="the disk is full"):
                for number in range(100):
                    accepted.append(await node.submit(Job(text=str(number), blob=bytes(50_000))))
            remount("size=50m")
            assert [(await each.result()).text for each in accepted] == [*map(str, range(len(accepted)))]
            assert len([each async for each in node.entities()]) == len(accepted) > 0


@pytest.mark.parametrize("used", [False, True], ids=["new", "used"])
@pytest.mark.parametrize("fault", ["full", "read-only"])
async def test_start_up_names_a_full_or_read_only_disk_and_works_once_it_is_mended(tmp_path, fault, used):
    with small_disk(tmp_path / "disk") as remount:
        if used:
            await store_something(state_dir="disk/state")
        if fault == "full":
            with pytest.raises(OSError, match="No space"):
                Path("disk/filler").write_bytes(bytes(3_000_000))
        else:
            remount("ro")
        with pytest.raises(fabric.Unavailable, match=fault):
            await store_something(state_dir="disk/state")
        remount("rw,size=50m")
        await store_something(state_dir="disk/state")
        assert await read_it_back(state_dir="disk/state") == "kept"
        assert Path("disk/state/.gitignore").read_text() == "*\n"
