"""The real ledger and leases against a plain model of the entity lifecycle, in any order of events."""

import asyncio
import os
from dataclasses import dataclass, field

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import fabric
from fabric.contracts import pb
from fabric.runtime import retries
from fabric.runtime.entity import MESH, TERMINAL, Ending, EntityKey, Submission
from fabric.runtime.ledger import Ledger
from fabric.store.keys import Key, Keyring
from fabric.store.leases import Leases
from tests.store.stores import OnPostgres, Store

KEY, SCHEMA, HOSTS = EntityKey(MESH, "x"), ("a.B", "f" * 64), st.sampled_from("ab")
ERROR = fabric.ProcessorFailed("It failed.")
MAX_ATTEMPTS = 3


@dataclass
class Model:
    state: str = "queued"
    attempt: int = 0
    failures: int = 0
    reports: int = 0
    alone: bool = False
    host: str = ""
    wake_at: float = 0
    result: bytes = b""
    buried: set = field(default_factory=set)


class Lifecycle(RuleBasedStateMachine):
    def __init__(self, store):
        super().__init__()
        self.runner, self.model, self.claims = asyncio.Runner(), Model(), []
        self.store, self.clock = store, store.clock
        self.database, keyring = self.runner.run(store.open()), Keyring(Key(os.urandom(32)))
        self.ledgers = {host: Ledger(self.database, keyring, "ns", host) for host in "ab"}
        self.leases = {host: Leases(self.database, "ns", host, 5, 15) for host in "ab"}
        self.run, self.ledger = self.runner.run, self.ledgers["a"]

    def teardown(self):
        self.run(self.database.close())
        self.runner.close()

    @property
    def row(self):
        return self.run(self.ledger.get(KEY))

    @property
    def in_time(self):
        return self.submission.deadline is None or self.clock.now() < self.submission.deadline

    def holds(self, claim):
        return self.model.state == "running" and self.model.attempt == claim.attempt

    def expect(self, transition, allowed, **changes):
        assert bool(self.run(transition)) == allowed
        if allowed:
            vars(self.model).update(changes)

    @initialize(deadline_s=st.sampled_from([None, 2.5, 20.5]))
    def record(self, deadline_s):
        deadline = deadline_s and self.clock.now() + deadline_s
        self.submission = Submission(*KEY, *SCHEMA, "digest", "", "echo", "", "", "", deadline)
        assert self.run(self.ledger.record(self.submission, b"request"))
        for host in "ab":
            self.run(self.leases[host].enrol(host))

    @rule()
    def record_again(self):
        self.expect(self.ledger.record(self.submission, b"other"), False)

    @rule(seconds=st.sampled_from([1, 3]))
    def time_passes(self, seconds):
        self.run(self.store.advance(seconds))

    @rule(host=HOSTS, digest=st.sampled_from(["digest", "digest", "other"]))
    def claim(self, host, digest):
        model = self.model
        claim = self.run(self.ledgers[host].claim(KEY, digest, SCHEMA, "echo", host, MAX_ATTEMPTS))
        allowed = model.state == "queued" and digest == "digest" and self.in_time and host not in model.buried
        assert bool(claim) == allowed
        if claim:
            vars(model).update(state="running", attempt=model.attempt + 1, host=host, alone=False)
            self.claims.append(claim)

    @precondition(lambda self: self.claims)
    @rule(
        data=st.data(),
        move=st.sampled_from(["complete", "fail", "retry", "retry", "report", "alone", "back"]),
    )
    def an_attempt_acts_however_stale(self, data, move):
        claim, ledger, model = data.draw(st.sampled_from(self.claims[::-1])), self.ledger, self.model
        holds, failures = self.holds(claim), model.failures + 1
        may_finish = holds and self.in_time
        if move == "complete":
            value = b"by %d" % claim.attempt
            self.expect(
                ledger.complete(claim, pb.Body(value=value)), may_finish, state="completed", result=value
            )
        elif move == "fail":
            ending = Ending("failed", "permanent", ERROR)
            self.expect(ledger.fail(claim, ending), may_finish, state="failed", failures=failures)
        elif move == "retry":
            changes = {"state": "waiting", "failures": failures, "wake_at": self.clock.now() + 1.5}
            self.expect(ledger.retry(claim, ERROR, 1.5), may_finish, **changes)
        elif move == "report":
            self.expect(ledger.report(claim, b""), holds, reports=model.reports + 1)
        elif move == "alone":
            self.expect(ledger.note_alone(claim), holds, alone=True)
        else:
            self.expect(ledger.hand_back(self.row._replace(attempt=claim.attempt)), holds, state="queued")

    @rule(host=HOSTS)
    def a_host_dies_or_returns(self, host):
        leases = self.leases[host]
        self.run(leases.enrol(host) if host in self.model.buried else leases.bury(host))
        self.model.buried ^= {host}

    @rule()
    def take_over(self):
        model, row = self.model, self.row
        orphaned = model.state == "running" and model.host in model.buried
        assert self.run(self.ledger.orphaned()) == [row] * orphaned
        failures = model.failures + model.alone
        state = "failed" if model.alone and failures >= MAX_ATTEMPTS else "queued"
        self.expect(
            self.ledger.take_over(row, retries.crashed(row)), orphaned, state=state, failures=failures
        )

    @rule()
    def wake(self):
        due = self.model.state == "waiting" and self.clock.now() >= self.model.wake_at and self.in_time
        self.expect(self.ledger.wake(self.row), due, state="queued")

    @rule()
    def expire(self):
        late = self.model.state not in TERMINAL and not self.in_time
        self.expect(self.ledger.expire(self.row, retries.expired(self.row)), late, state="expired")

    @precondition(lambda self: self.model.attempt % 2 or self.model.state in TERMINAL)
    @rule()
    def cancel(self):
        live = self.model.state not in TERMINAL
        self.expect(self.ledger.cancel(self.row, retries.cancelled(self.row)), live, state="cancelled")

    @invariant()
    def the_row_is_what_the_model_says(self):
        row, model = self.row, self.model
        assert (row.state, row.attempt, row.failures) == (model.state, model.attempt, model.failures)
        assert [each.seq for each in self.run(self.ledger.reports(row, 0))] == [*range(1, model.reports + 1)]
        assert self.run(self.ledger.request(row)).envelope == b"request"
        if row.state == "completed":
            assert self.run(self.ledger.result(row)).value == model.result

    @invariant()
    def an_ending_never_changes(self):
        row = self.row
        assert (row.ended_at is not None) == (row.state in TERMINAL)
        if row.state in TERMINAL:
            assert vars(self).setdefault("ending", row) == row

    @invariant()
    def whatever_awaits_a_time_is_woken_then(self):
        row, now = self.row, self.clock.now()
        retry_due = row.state == "waiting" and now >= self.model.wake_at
        due = row.state not in TERMINAL and (retry_due or not self.in_time)
        assert self.run(self.ledger.due()) == [row] * due


def test_on_sqlite():
    run_state_machine_as_test(
        lambda: Lifecycle(Store(None)), settings=settings(max_examples=120, stateful_step_count=40)
    )


def test_on_postgres(postgres):
    run_state_machine_as_test(
        lambda: Lifecycle(OnPostgres(postgres)), settings=settings(max_examples=40, stateful_step_count=40)
    )
