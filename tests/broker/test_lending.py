"""Lending within one process: the socket, the folder, and peers that misbehave."""

import asyncio
import os
import stat
import time
from contextlib import ExitStack, chdir, suppress

import pytest

from fabric.base.errors import ConfigError, Unavailable
from fabric.broker.interface import Message, Queue
from fabric.broker.messages import MAX_PAYLOAD_BYTES
from fabric.inmemory_broker.frames import VERSION, Decoder, Frame, Kind, hello
from fabric.inmemory_broker.pipe import FULL_BYTES
from fabric.inmemory_broker.sockets import SocketFile
from tests.broker.inboxes import listen, numbered, take
from tests.waiting import until

JOBS = Queue("q/jobs", "jobs")
MEBIBYTE = bytes(1024 * 1024)


@pytest.fixture
def dial(tmp_path):
    """Opens a bare socket to the lender and writes to it."""
    with ExitStack() as stack:

        async def dial(*parts):
            peer = stack.enter_context(SocketFile(tmp_path / "broker.sock").connect())
            await asyncio.get_running_loop().sock_sendall(peer, b"".join(parts))
            return peer

        yield dial


async def read_to_the_end(peer):
    data = bytearray()
    with suppress(ConnectionResetError):
        while chunk := await asyncio.get_running_loop().sock_recv(peer, 1024 * 1024):
            data += chunk
    return data


async def can_talk(sender, receiver):
    heard = await listen(receiver, "greeting")
    await sender.send(Message("greeting", b"hello"))
    return (await heard.at_least(1)).payloads == [b"hello"]


class TestTheFolder:
    async def test_only_the_owner_can_use_the_socket_whatever_the_umask(self, join, tmp_path):
        umask = os.umask(0)
        try:
            await join()
        finally:
            os.umask(umask)
        assert stat.filemode((tmp_path / "broker.sock").stat().st_mode) == "srw-------"

    async def test_no_message_touches_the_disk_and_the_socket_goes_with_its_lender(self, join, tmp_path):
        lender, borrower = await join(), await join()
        await borrower.declare(JOBS)
        await borrower.send(Message("jobs", b"secret"))
        await borrower.close()
        await lender.close()
        assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"broker.lock": b""}

    async def test_a_long_path_with_spaces_and_accents_works(self, join, tmp_path):
        folder = tmp_path / ("Mes données d'été " * 8) / ("x" * 200)
        folder.mkdir(parents=True)
        lender, borrower = await join(folder), await join(folder)
        assert await can_talk(borrower, lender)
        assert (folder / "broker.sock").is_socket()

    async def test_a_relative_path_means_the_folder_it_named_at_first(self, join, tmp_path):
        with chdir(tmp_path):
            lender = await join(tmp_path.relative_to(tmp_path))
        assert await can_talk(await join(), lender)
        await lender.close()
        assert not (tmp_path / "broker.sock").exists()

    async def test_two_folders_are_two_meshes(self, join, tmp_path):
        (tmp_path / "other").mkdir()
        assert (await join()).lending and (await join(tmp_path / "other")).lending

    async def test_a_stray_file_at_the_path_is_replaced(self, join, tmp_path):
        (tmp_path / "broker.sock").write_text("left by a backup tool")
        assert await can_talk(await join(), await join())

    async def test_the_mesh_heals_when_its_socket_is_deleted(self, join, tmp_path):
        pair, back = [await join(silence_s=1) for _ in range(2)], []
        for connection in pair:
            connection.on_reconnect(lambda connection=connection: back.append(connection))
        (tmp_path / "broker.sock").unlink()
        await until(lambda: set(back) == set(pair))
        assert await can_talk(*pair)

    async def test_a_folder_that_cannot_be_written_is_named_with_the_remedy(self, join, tmp_path):
        (tmp_path / "broker.lock").mkdir()  # Unlike a mode, this stops root too.
        with pytest.raises(ConfigError, match="FABRIC_STATE_DIR") as refusal:
            await join()
        assert str(tmp_path) in refusal.value.message


class TestTakingOver:
    async def test_connections_that_start_together_elect_one_lender(self, join):
        connections = await asyncio.gather(*[join() for _ in range(8)])
        assert sum(connection.lending for connection in connections) == 1

    async def test_a_closing_lender_sends_its_last_messages_and_a_borrower_takes_over(self, join):
        lender, borrower, back = await join(), await join(), asyncio.Event()
        borrower.on_reconnect(back.set)
        heard = await listen(borrower, "news")
        await borrower.declare(JOBS)
        lender.publish(Message("news", MEBIBYTE))
        await lender.close()
        await until(back.is_set)
        assert borrower.lending
        assert heard.payloads == [MEBIBYTE]
        newcomer = await join()
        await newcomer.send(Message("jobs", b"for the restored queue"))
        assert (await (await take(newcomer, JOBS)).at_least(1)).payloads == [b"for the restored queue"]

    async def test_a_blocked_loop_blames_nobody_else_for_the_silence(self, join):
        lender, borrower, back = await join(silence_s=0.2), await join(silence_s=0.2), []
        borrower.on_reconnect(lambda: back.append(borrower))
        for _ in range(2):
            time.sleep(0.5)
            assert await can_talk(borrower, lender)
        assert lender.lending and not back

    async def test_an_idle_pair_stays_together_though_they_differ_in_patience(self, join):
        lender, borrower, back = await join(silence_s=3600), await join(silence_s=0.1), []
        borrower.on_reconnect(lambda: back.append(borrower))
        await asyncio.sleep(0.4)
        assert lender.lending and borrower.connected and not back

    async def test_a_lender_of_another_version_is_reported_and_left_alone(self, join, tmp_path):
        file = SocketFile(tmp_path / "broker.sock")
        with file.take_over() as listener:
            identity, joining = file.identity(), asyncio.create_task(join())
            peer, _ = await asyncio.get_running_loop().sock_accept(listener)
            with peer, pytest.raises(ConfigError, match=f"version {VERSION + 1} .* version {VERSION}"):
                peer.send(hello(VERSION + 1))
                await joining
        assert file.identity() == identity


class TestMisbehavingPeers:
    @pytest.mark.parametrize(
        "garbage",
        [
            b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
            hello(VERSION + 1),
            hello() + b"\xff" * 64,
            hello() + Frame(Kind.SEND, texts=["a"], payload=bytes(MAX_PAYLOAD_BYTES + 1)).encode()[:64],
            hello() + Frame(99).encode(),
            hello() + Frame(Kind.RECEIPT).encode(),
            hello() + Frame(Kind.SUBSCRIBE, texts=["a*b"]).encode(),
            hello() + Frame(Kind.CONSUME, number=1, texts=["q/undeclared"]).encode(),
            hello() + Frame(Kind.PUBLISH, texts=["a", "a name with no value"]).encode(),
            hello() + Frame(Kind.PUBLISH, texts=["a" * 251]).encode(),
        ],
        ids=range(10),
    )
    async def test_garbage_closes_only_the_connection_that_sent_it(self, join, dial, garbage):
        lender, borrower = await join(silence_s=3600), await join()
        assert await read_to_the_end(await dial(garbage)) == hello()
        assert await can_talk(borrower, lender)

    async def test_a_peer_that_never_speaks_is_cut_off(self, join, dial):
        await join(silence_s=0.1)
        assert (await read_to_the_end(await dial())).startswith(hello())

    async def test_a_slow_reader_loses_direct_messages_and_holds_nobody_up(self, join, dial):
        lender, borrower = await join(silence_s=3600), await join()
        heard = await listen(borrower, "news")
        subscribe, ready = Frame(Kind.SUBSCRIBE, texts=["news"]), Frame(Kind.PUBLISH, texts=["news"])
        slow = await dial(hello(), subscribe.encode(), ready.encode())
        for count in range(1, 41):
            await heard.at_least(count)
            lender.publish(Message("news", MEBIBYTE))
        reading = asyncio.create_task(read_to_the_end(slow))
        await lender.close()
        assert len(await heard.at_least(41)) == 41
        assert FULL_BYTES <= len(await reading) < 40 * len(MEBIBYTE)

    async def test_a_slow_consumer_leaves_the_queue_to_others(self, join, dial):
        lender = await join(silence_s=3600)
        await lender.declare(JOBS)
        heard = await listen(lender, "ready")
        consume = Frame(Kind.CONSUME, number=1000, texts=[JOBS.name])
        await dial(hello(), consume.encode(), Frame(Kind.PUBLISH, texts=["ready"]).encode())
        await heard.at_least(1)
        for _ in range(10):
            await lender.send(Message("jobs", MEBIBYTE))
        assert len(await (await take(lender, JOBS)).at_least(9)) == 9

    async def test_a_peer_that_asks_and_never_reads_is_cut_off(self, join, dial, monkeypatch):
        monkeypatch.setattr("fabric.inmemory_broker.pipe._CUT_OFF_BYTES", 1000)
        lender, loop = await join(silence_s=3600), asyncio.get_running_loop()
        peer = await dial(hello())
        with pytest.raises(ConnectionError):
            for _ in range(1000):
                await loop.sock_sendall(peer, Frame(Kind.PING).encode() * 1000)
        assert lender.connected


class TestBuffers:
    async def test_a_backlog_larger_than_any_buffer_reaches_a_borrower_once(self, join):
        lender, borrower, queue = await join(), await join(), Queue("q/big", "big", max_bytes=2**30)
        await lender.declare(queue)
        for _ in range(80):
            await lender.send(Message("big", MEBIBYTE))
        taken = await (await take(borrower, queue, prefetch=1000)).at_least(80)
        assert not any(delivery.redelivered for delivery in taken)

    async def test_a_borrower_that_outruns_its_socket_is_refused_and_stays_connected(self, join):
        lender, borrower = await join(), await join()
        receipts = [borrower.send(Message("news", MEBIBYTE)) for _ in range(40)]
        outcomes = await asyncio.gather(*receipts, return_exceptions=True)
        assert [type(outcome) for outcome in outcomes] == [type(None)] * 32 + [Unavailable] * 8
        assert await can_talk(borrower, lender)

    async def test_a_cancelled_receipt_does_not_disturb_the_next(self, join):
        _, borrower = await join(), await join()
        await borrower.declare(Queue("q/tiny", "tiny", max_bytes=1))
        borrower.send(Message("news", b"")).cancel()
        with pytest.raises(Unavailable, match="full"):
            await borrower.send(Message("tiny", b""))

    def test_frames_survive_being_split_at_any_byte(self):
        messages = [Message("a/é", payload, {"": "", "k": "\udc80"}) for payload in numbered(3)]
        stream = hello() + b"".join(Frame.carrying(message, Kind.SEND).encode() for message in messages)
        decoder = Decoder()
        assert [frame.message() for byte in stream for frame in decoder.feed(bytes([byte]))] == messages
