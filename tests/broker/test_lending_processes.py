"""Lending among real processes, which are killed and frozen."""

import asyncio
import os
import signal
import subprocess
import sys

import pytest

from fabric.base.errors import Unavailable
from fabric.broker.interface import Message
from tests.broker import peer
from tests.broker.inboxes import listen, take
from tests.broker.peer import JOBS
from tests.waiting import until

SHORT_S = 0.5
NEVER_S = 3600
"""A silence that no test waits out, so that whatever happens was not caused by silence."""


class Peer(subprocess.Popen):
    async def tell(self, command):
        print(command, file=self.stdin, flush=True)
        return (await asyncio.to_thread(self.stdout.readline)).strip()

    def freeze(self):
        self.send_signal(signal.SIGSTOP)
        os.waitpid(self.pid, os.WUNTRACED)


@pytest.fixture
async def spawn(tmp_path):
    peers = []

    def spawn(silence_s=NEVER_S):
        command = [sys.executable, peer.__file__, tmp_path, str(silence_s)]
        peers.append(Peer(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        return peers[-1]

    yield spawn
    for process in peers:
        with process:
            process.kill()


async def answer_roll_call(connection, peers):
    """Wait until all of `peers` are on the same broker as `connection`."""
    here = await listen(connection, "here")

    def all_answered():
        connection.publish(Message("roll-call", b""))
        return set(map(int, here.payloads)) >= {process.pid for process in peers}

    return await until(all_answered)


async def test_eight_processes_that_start_at_once_end_up_on_one_broker(spawn, join):
    peers = [spawn() for _ in range(8)]
    await asyncio.gather(*[process.tell("ready?") for process in peers])
    roles = await asyncio.gather(*[process.tell("start") for process in peers])
    assert sorted(roles) == ["borrows"] * 7 + ["lends"]
    assert await answer_roll_call(await join(), peers)


async def test_when_the_lender_is_killed_one_takes_over_and_all_is_restored(spawn, join):
    lender, bystander = spawn(), spawn()
    assert [await lender.tell("start"), await bystander.tell("start")] == ["lends", "borrows"]
    ours, back = [await join(silence_s=NEVER_S) for _ in range(2)], []
    for connection in ours:
        connection.on_reconnect(lambda connection=connection: back.append(connection))
    heard, taken = await listen(ours[0], "news"), await take(ours[0], JOBS)

    lender.kill()
    await until(lambda: set(back) == set(ours))

    ours[1].publish(Message("news", b"hello"))
    await ours[1].send(Message("jobs", b"work"))
    assert (await heard.at_least(1)).payloads == [b"hello"]
    assert (await taken.at_least(1)).payloads == [b"work"]
    assert await answer_roll_call(ours[0], [bystander])
    assert [ours[0].lending, ours[1].lending, await bystander.tell("role?") == "lends"].count(True) == 1


async def test_the_socket_of_a_killed_lender_does_not_hold_up_the_next_start(spawn, join):
    lender = spawn()
    await lender.tell("start")
    lender.kill()
    lender.wait()
    assert (await join(silence_s=NEVER_S)).lending


async def test_a_frozen_lender_is_deposed_and_borrows_when_it_wakes(spawn, join):
    lender = spawn()
    await lender.tell("start")
    impatient, patient = await join(silence_s=SHORT_S), await join(silence_s=NEVER_S)
    back = await listen(patient, "back")

    lender.freeze()
    with pytest.raises(Unavailable):
        await impatient.send(Message("jobs", b"into the silence"))
    await until(lambda: impatient.lending)
    heard = await listen(impatient, "news")
    await until(lambda: patient.publish(Message("news", b"")) or heard)

    lender.send_signal(signal.SIGCONT)
    assert (await back.at_least(1)).payloads == [b"%d" % lender.pid]
    assert await lender.tell("role?") == "borrows"
    assert await answer_roll_call(impatient, [lender])


async def test_a_newcomer_deposes_a_frozen_lender(spawn, join):
    lender = spawn()
    await lender.tell("start")
    lender.freeze()
    assert (await join(silence_s=SHORT_S)).lending


async def test_a_frozen_borrower_loses_its_deliveries_and_comes_back_without_deposing(spawn, join):
    borrower = spawn(silence_s=2 * SHORT_S)
    lender = await join(silence_s=SHORT_S)
    await borrower.tell("start")
    await borrower.tell("hoard")
    borrower.freeze()
    back = await listen(lender, "back")
    await lender.send(Message("jobs", b"work"))
    (delivery,) = await (await take(lender, JOBS)).at_least(1)
    assert (delivery.message.payload, delivery.redelivered) == (b"work", True)

    await asyncio.sleep(2 * SHORT_S)  # Its absence must outlast its own patience.
    borrower.send_signal(signal.SIGCONT)
    await back.at_least(1)
    assert await borrower.tell("role?") == "borrows"
    assert lender.lending


async def test_a_forked_child_does_not_hide_the_death_of_a_lender(spawn, join):
    lender = spawn()
    await lender.tell("start")
    borrower = await join(silence_s=NEVER_S)
    await lender.tell("fork")
    assert await answer_roll_call(borrower, [lender])
    lender.kill()
    assert await until(lambda: borrower.lending)


async def test_a_forked_child_does_not_hide_the_death_of_a_borrower(spawn, join):
    lender, borrower = await join(silence_s=NEVER_S), spawn()
    for command in ("start", "hoard", "fork"):
        await borrower.tell(command)
    await lender.send(Message("jobs", b"work"))
    taken = await take(lender, JOBS)
    borrower.kill()
    assert (await taken.at_least(1))[0].redelivered
