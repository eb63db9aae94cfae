import asyncio
import hashlib

import pytest

from fabric.base.errors import ConfigError, Conflict, Unavailable
from fabric.contracts import pb
from fabric.contracts.rules import validate
from fabric.directory import DirectoryLog, describe_cluster
from fabric.directory import log as log_module
from fabric.directory.sealing import CONTENT_TYPE, associated_data, seal
from fabric.store.blobs import FileBlobs, MemoryBlobs
from fabric.store.keys import Key, Keyring
from tests.directory.builders import CLUSTER, V1, Bench, node, processor, stamp
from tests.directory.mesh import KEYS, LOG_KEY, SettableClock
from tests.waiting import until

CONTEXT = "acme/prod\nmesh/demo/events.pb.enc"
NEW_KEY = Key(b"n" * 32)


def log_on(blobs, keys=KEYS, namespace="acme/prod", cluster=CLUSTER, **options):
    return DirectoryLog(blobs, keys, namespace, cluster, SettableClock(), **options)


async def append(log, *records, base=None):
    base = base or await log.load()
    bench = Bench(*records, directory=base.directory.copy())
    return await log.save(base, bench.directory, bench.events)


async def holding(data, key=LOG_KEY):
    blobs = MemoryBlobs()
    await blobs.put(key, data, replaces=None)
    return blobs


def test_the_associated_data_is_that_of_protomolts_worked_example():
    digest = associated_data("env:PROTOMOLT_TRANSCRIPT_KEY", "protomolt\nmesh/demo/events.pb.enc")
    assert digest.hex() == "b38e727641c7397fee432799edd69bea9beefd70c95d2366566b5ec4419de207"


async def test_a_missing_log_is_an_empty_directory_and_loading_writes_nothing(tmp_path):
    assert (await log_on(FileBlobs(tmp_path)).load()).directory.seq == 0
    assert not list(tmp_path.iterdir())


async def test_the_file_is_an_encrypted_repository_state_under_the_namespace(tmp_path):
    log = log_on(FileBlobs(tmp_path))
    await append(log, node("secret-node"))
    first = pb.EncryptedRepositoryState.FromString((tmp_path / LOG_KEY).read_bytes())
    await append(log, processor(on="secret-node"))
    data = (tmp_path / LOG_KEY).read_bytes()

    validate(sealed := pb.EncryptedRepositoryState.FromString(data))
    assert b"secret-node" not in data
    assert sealed.nonce != first.nonce
    assert sealed.key_ref == f"fabric:key_{KEYS.current.id}"
    assert sealed.content_type == "application/vnd.protomolt.cluster-event-log+protobuf"
    plain = KEYS.current.cipher.decrypt(
        sealed.nonce, sealed.ciphertext, associated_data(sealed.key_ref, CONTEXT)
    )
    assert sealed.plaintext_sha256 == hashlib.sha256(plain).hexdigest()
    assert sealed.record_count == len(pb.ClusterEventLog.FromString(plain).events) == 2


@pytest.mark.parametrize("max_events", [256, 1], ids=["events", "checkpoint"])
async def test_any_one_flipped_bit_stops_the_load(max_events):
    log = log_on(blobs := MemoryBlobs(), max_events=max_events)
    log._clock.offset_ns += 987_654_321  # So that the file has nanoseconds to flip.
    await append(log, node(), processor())
    data, version = await blobs.get(LOG_KEY)
    for bit in range(len(data) * 8):
        flipped = bytearray(data)
        flipped[bit // 8] ^= 1 << bit % 8
        version = await blobs.put(LOG_KEY, bytes(flipped), replaces=version)
        with pytest.raises(ConfigError) as refusal:
            await log.load()
        assert LOG_KEY in refusal.value.message, bit
        assert "backup" in refusal.value.remedy, bit


@pytest.mark.parametrize(
    "spoil",
    [lambda data: b"", lambda data: data[:-1], lambda data: data * 2, lambda data: data + b"\x78\x01"],
)
async def test_a_file_that_was_cut_or_added_to_is_named_and_left_as_it_is(tmp_path, spoil):
    await append(log := log_on(FileBlobs(tmp_path)), node())
    path = tmp_path / LOG_KEY
    path.write_bytes(spoiled := spoil(path.read_bytes()))
    with pytest.raises(ConfigError, match="damaged") as refusal:
        await log.load()
    assert str(path) in refusal.value.message
    assert path.read_bytes() == spoiled


async def test_a_wrong_key_says_so():
    await append(log_on(blobs := MemoryBlobs()), node())
    with pytest.raises(ConfigError, match=f"{LOG_KEY} was sealed with key {KEYS.current.id}.*FABRIC_KEY"):
        await log_on(blobs, Keyring(NEW_KEY)).load()


async def test_an_old_key_reads_and_the_next_save_uses_the_new_one():
    await append(log_on(blobs := MemoryBlobs()), node())
    await append(log_on(blobs, Keyring(NEW_KEY, [KEYS.current])), node("b"))
    assert list((await log_on(blobs, Keyring(NEW_KEY)).load()).directory.nodes) == ["a", "b"]


async def test_a_log_as_protomolt_writes_it_loads_with_the_current_key():
    plain, key_ref = Bench(node()).log().SerializeToString(), "env:PROTOMOLT_TRANSCRIPT_KEY"
    sealed = pb.EncryptedRepositoryState(
        format_version=1,
        algorithm=1,
        key_ref=key_ref,
        nonce=bytes(12),
        ciphertext=KEYS.current.cipher.encrypt(bytes(12), plain, associated_data(key_ref, CONTEXT)),
        plaintext_sha256=hashlib.sha256(plain).hexdigest(),
        record_count=1,
        saved_at=stamp(0),
        content_type=CONTENT_TYPE,
    )
    blobs = await holding(sealed.SerializeToString())
    assert list((await log_on(blobs).load()).directory.nodes) == ["a"]
    with pytest.raises(ConfigError, match=f"needs the key {key_ref}"):
        await log_on(blobs, Keyring(NEW_KEY)).load()


async def test_a_log_from_another_namespace_or_cluster_is_refused():
    await append(log_on(blobs := MemoryBlobs()), node())
    with pytest.raises(ConfigError, match="belongs to another cluster"):
        await log_on(blobs, cluster=describe_cluster("demo", 1)).load()
    moved = await holding((await blobs.get(LOG_KEY)).data, "test/mesh/demo/events.pb.enc")
    with pytest.raises(ConfigError, match="another namespace"):
        await log_on(moved, namespace="test").load()


@pytest.mark.parametrize(("seq", "why"), [(5, "Event 5 follows event 0"), (0, "breaks a rule")])
async def test_a_well_sealed_log_that_makes_no_sense_is_refused(seq, why):
    content = Bench(node()).log(saved_at=stamp(0))
    content.events[0].seq = seq
    with pytest.raises(ConfigError, match=f"{LOG_KEY}.*{why}"):
        await log_on(await holding(seal(content, KEYS.current, CONTEXT))).load()


async def test_more_than_256_events_become_a_checkpoint_and_numbering_goes_on():
    log = log_on(MemoryBlobs())
    saved = await append(log, *(node(f"n{number}") for number in range(256)))
    assert (len(saved.content.events), saved.content.HasField("checkpoint")) == (256, False)
    saved = await append(log, node("last"), base=saved)
    assert (len(saved.content.events), len(saved.content.checkpoint.state.nodes)) == (0, 257)
    assert [event.seq for event in (await append(log, node("next"))).content.events] == [258]


async def test_the_largest_directory_that_the_reducer_allows_can_be_saved_and_loaded():
    log, bench = log_on(MemoryBlobs()), Bench(node("a" * 128))
    schemas = [{"type_name": f"a.T{number}", "descriptor_fingerprint": V1} for number in range(256)]
    with pytest.raises(Unavailable, match="no room"):
        for number in range(1000):
            bench.apply(processor(f"{number:0128}", on="a" * 128, accepted_schemas=schemas))
    await log.save(await log.load(), bench.directory, bench.events)
    assert (await log.load()).directory.size_bytes == bench.directory.size_bytes


async def test_a_log_that_nears_its_size_limit_is_folded_and_never_passes_it(monkeypatch):
    monkeypatch.setattr(log_module, "MAX_PLAINTEXT_BYTES", 600)
    log = log_on(MemoryBlobs())
    assert not (await append(log, *(node(epoch=epoch) for epoch in range(1, 30)))).content.events
    with pytest.raises(Unavailable, match="limit of 600 bytes"):
        await append(log, *(node(f"n{number}") for number in range(30)))
    assert (await log.load()).directory.seq == 29


@pytest.mark.parametrize("exists", [False, True])
async def test_a_second_writer_is_fenced_even_if_someone_has_loaded_since(tmp_path, exists):
    log = log_on(FileBlobs(tmp_path))
    base = await append(log, node()) if exists else await log.load()
    await append(log, node("first"), base=base)
    await log.load()
    with pytest.raises(Conflict):
        await append(log, node("second"), base=base)
    assert "first" in (await log.load()).directory.nodes


async def test_storage_that_does_not_answer_in_15_seconds_is_unavailable(mesh):
    mesh.blobs.answering.clear()
    saving = asyncio.create_task(append(mesh.log, node()))
    await until(lambda: mesh.blobs.puts)
    await mesh.clock.advance(14)
    assert not saving.done()
    await mesh.clock.advance(1)
    with pytest.raises(Unavailable, match="within 15 s"):
        await saving
