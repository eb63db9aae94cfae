"""Hosts in this process, against the real MCP front."""

import asyncio
import json
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from fabric.base.errors import ConfigError, Conflict, ProcessorFailed, Unavailable
from fabric.delegation.host import obligations
from fabric.delegation.host.state import StateFile
from fabric.delegation.recorder import Recorder
from fabric.processors.providers.interface import Busy, ProviderFailed, Rejected
from tests.agent_host.acting import (
    ACK,
    LEAD,
    SPEC,
    WHOLE_TASK,
    WORKER,
    Model,
    Stage,
    candidate,
    command,
    leads,
    message,
    saved,
    verbs_at,
    works,
)
from tests.fronts.serving import serve
from tests.waiting import until


@pytest.fixture
async def stage(monkeypatch):
    async with serve("http", apps=()) as served, verbs_at(f"{served.url}/mcp") as verbs:
        stage, now_ms = Stage(served, verbs), Recorder.now_ms
        monkeypatch.setattr(Recorder, "now_ms", lambda it: now_ms(it) + 1000 * stage.clock.skipped_s)
        monkeypatch.setattr(served.node._delegation, "now_ms", served.node._delegation._recorder.now_ms)
        yield stage


class Killed(BaseException):
    pass


class Assassin:
    """Kills a host just before and just after each save and each call, the first time that it gets there."""

    def __init__(self, verbs):
        self.verbs = verbs
        self.places = set()
        self.answered = 0
        self.is_dead = False

    def strike(self, *place):
        if self.is_dead or place not in self.places:
            self.is_dead = True
            self.places.add(place)
            raise Killed

    def saving(self, write):
        def writing(file, state):
            if state is file.now:
                return write(file, state)
            changed = tuple(name for name, value in state if value != getattr(file.now, name))
            # Each start registers again, which adds events and so would make places without end.
            is_routine = set(changed) <= {"hello_id", "seen", "cursor"}
            place = (
                changed,
                state.role,
                () if is_routine else (len(state.history), state.turn and state.turn.done),
            )
            self.strike("before", *place)
            write(file, state)
            self.answered += "history" in changed
            self.strike("after", *place)

        return writing

    async def call(self, verb, arguments):
        is_command = "taskId" in arguments and "frameId" in arguments
        place = verb, arguments["frameId"] if is_command else "sessionId" in arguments
        self.strike("before", *place)
        answer = await self.verbs.call(verb, arguments)
        self.strike("after", *place)
        return answer


async def test_killed_at_every_save_and_call_hosts_repeat_no_command_and_no_saved_turn(stage, monkeypatch):
    assassin, asked = Assassin(stage.verbs), []
    monkeypatch.setattr(StateFile, "write", assassin.saving(StateFile.write))
    monkeypatch.setattr(obligations, "quiet_s", lambda *_: 3600)  # A reminder would be one more turn.

    def noting(decide):
        def deciding(data):
            asked.append((tuple(each["cursor"] for each in data["events"]), assassin.answered))
            return decide(data)

        return Model(deciding)

    worker, lead = noting(works), noting(leads)

    async def outlive(party, model, **terms):
        for _ in range(200):
            assassin.is_dead = False
            with suppress(Killed):
                return await stage.once(party, model, verbs=assassin, **terms)
        pytest.fail("The host makes no headway.")

    await outlive(WORKER, worker)
    for _ in range(10):
        await outlive(LEAD, lead, objective="Have the list sorted.")
        await outlive(WORKER, worker)
        if assassin.answered == 8:
            break

    assert await stage.kinds() == WHOLE_TASK
    # Each of the 8 turns was lost once, before its save. None was asked for after it.
    assert len({cursors for cursors, _ in asked}) == len(set(asked)) == 8
    assert set(Counter(asked).values()) == {2}
    struck = Counter(place[0] for place in assassin.places if str(place[1]).startswith("delegation-"))
    assert min(struck["before"], struck["after"]) > len(WHOLE_TASK)
    assert len({each.session for each in worker.prompts[-6:]}) == 1 and len(worker.prompts[-1].messages) == 8


class TestAWorker:
    async def test_stays_connected_and_keeps_its_lease_through_a_long_turn_without_hoarding_time(self, stage):
        async def slowly(data):
            if data["tasks"][0]["phase"] == "leased":
                await finish.wait()
            return works(data)

        finish = asyncio.Event()
        async with stage.hosting(WORKER, model := Model(slowly), poll_s=0.05):
            await stage.offer(leaseSeconds=600)
            await until(lambda: len(model.prompts) == 2)
            for renewals in range(1, 4):
                stage.clock.skipped_s = 600 * renewals - 299
                await stage.reached("renewal", times=renewals)
                await until(stage.has_a_worker)
            finish.set()
            await stage.reached("completion")
        assert (await stage.kinds(without=())).count("heartbeat") == 3 and len(model.prompts) == 2

    @pytest.mark.parametrize("ending", ["cancellation", "expired"])
    async def test_stops_a_turn_whose_task_is_over_and_says_why(self, stage, ending):
        async def pondering(data):
            if data["tasks"][0]["phase"] == "offered":
                await asyncio.Event().wait()
            return [ACK]

        async with stage.hosting(WORKER, model := Model(pondering), poll_s=0.05):
            id = await stage.offer()
            await until(lambda: model.prompts)
            if ending == "cancellation":
                await stage.call("cancel", taskId=id, reason="Not needed.")
            stage.clock.skipped_s = 301
            await until(lambda: saved(WORKER)["history"] and not saved(WORKER)["tasks"])
        [last] = model.heard[-1]["events"]
        assert ending in last and len(model.prompts) == 2

    async def test_that_only_talks_is_reminded_and_then_gives_its_task_back(self, stage):
        def dawdling(data):
            [task] = data["tasks"]
            return [command("accept", task) if task["phase"] == "offered" else message("NOTE", task, "Soon.")]

        async with stage.hosting(WORKER, model := Model(dawdling), poll_s=0.01):
            id = await stage.offer()
            assert "after 8 reminders" in (await stage.reached("blocked")).body["reason"]
        assert [each["reminders"] for each in model.heard] == [[]] + [[id]] * 8

    async def test_hears_of_a_refused_command_and_of_those_that_were_left_out_after_it(self, stage):
        def erring(data):
            [task] = data["tasks"]
            if task["phase"] == "offered":
                return [command("accept", task), candidate(task, "lint"), message("NOTE", task, "Done.")]
            return [candidate(task)]

        async with stage.hosting(WORKER, model := Model(erring)):
            await stage.offer()
            await stage.reached("completion")
        wrong, left_out = model.heard[1]["refused"]
        assert wrong["tool"] == "delegation-candidate" and "requires the checks tests" in wrong["cause"]
        assert "not run" in left_out["cause"] and await stage.kinds() == ["offer", "accept", "completion"]

    async def test_whose_commands_are_always_refused_reports_failure(self, stage):
        def erring(data):
            [task] = data["tasks"]
            return [command("accept", task)] * (task["phase"] == "offered") + [candidate(task, "No Slug")]

        async with stage.hosting(WORKER, model := Model(erring)):
            await stage.offer()
            await stage.reached("failed")
        assert len(model.prompts) == 6 and "check_name" in model.heard[-1]["refused"][0]["cause"]

    async def test_gives_a_bad_reply_one_retry_backs_off_and_in_the_end_rejects_the_offer(self, stage):
        async with stage.hosting(WORKER, model := Model(lambda _: [ACK])):
            id = await stage.offer()
            await stage.reached("reject")
        assert stage.clock.pauses_s == [1, 2, 4, 8, 16] and len(model.prompts) == 12
        bad, correction = model.prompts[1].news[0], model.prompts[1].messages[-2]
        assert f"Task {id} needs delegation-accept" in bad.text and "host-ack" in correction.text

    async def test_waits_as_long_as_a_busy_provider_asks(self, stage):
        def busy(data):
            if faults:
                raise faults.pop()
            return works(data)

        faults = [ProviderFailed("cut off"), Busy("slow down", 90)]
        async with stage.hosting(WORKER, Model(busy)):
            await stage.offer()
            await stage.reached("accept")
        assert stage.clock.pauses_s == [90, 2]

    async def test_that_runs_once_says_once_what_to_do_about_a_failed_turn(self, stage):
        await stage.once(WORKER, Model(works))
        await stage.offer()
        with pytest.raises(Unavailable, match=r"bad reply twice\. Run the host again\.$"):
            await stage.once(WORKER, Model(lambda data: "no JSON"), poll_s=30)

    async def test_tries_a_rejected_prompt_without_its_history_and_keeps_that_if_it_is_no_help(self, stage):
        def rejecting(data):
            if fails(model.prompts[-1]):
                raise Rejected("the prompt is refused")
            return works(data)

        await stage.once(WORKER, model := Model(works))
        id = await stage.offer()
        await stage.once(WORKER, model, poll_s=30)
        await stage.call("message", recipient="ada", sender="coordinator", **_guidance(id))
        before, model.decide, fails = saved(WORKER), rejecting, bool
        with pytest.raises(ConfigError, match="the prompt is refused"):
            await stage.once(WORKER, model)
        assert all(saved(WORKER)[each] == before[each] for each in ("history", "provider_session"))

        fails = lambda prompt: len(prompt.messages) > 2  # noqa: E731
        await stage.once(WORKER, model)
        assert "completion" in await stage.kinds() and len(saved(WORKER)["history"]) == 2

    async def test_outlasts_an_outage_and_a_lost_answer(self, stage):
        class Flaky:
            async def call(self, verb, arguments):
                answer = await stage.verbs.call(verb, arguments)
                tries[verb] += 1
                if tries[verb] <= {"delegation-progress": 7, "delegation-worker-register": 1}.get(verb, 0):
                    raise Unavailable("The answer was lost.")
                return answer

        tries = Counter()
        async with stage.hosting(WORKER, model := Model(works), verbs=Flaky()):
            await stage.offer()
            await until(lambda: tries["delegation-progress"] == 8)
        assert stage.clock.pauses_s == [1, 1, 2, 4, 8, 16, 16, 16] and len(model.prompts) == 1
        assert await stage.kinds() == ["offer", "accept", "progress"]

    async def test_shares_its_name_with_no_second_host(self, stage):
        class Cut:
            async def call(self, verb, arguments):
                if verb == "delegation-watch":
                    is_cut_off.set()
                    await is_back.wait()
                return await stage.verbs.call(verb, arguments)

        is_cut_off, is_back, other = asyncio.Event(), asyncio.Event(), Path("other.json")
        first = asyncio.create_task(stage.run(WORKER, Model(works), verbs=Cut()))
        await is_cut_off.wait()
        with pytest.raises(Unavailable, match="still connected"):
            await stage.once(WORKER, Model(works), state=other)
        stage.clock.skipped_s = 61
        await stage.once(WORKER, Model(works), state=other)
        is_back.set()
        with pytest.raises(Conflict, match="took over"):
            await first


def _guidance(id):
    return message("GUIDANCE", {"taskId": id})["arguments"]


class TestACoordinator:
    async def test_offers_a_stranded_task_to_the_next_worker_that_comes_and_it_resumes(self, stage):
        def resuming(data):
            [task] = data["tasks"]
            if not data["reminders"]:
                return [ACK]
            return [command("offer", task, workerId="ada", spec=SPEC, resumeFrom=task["lastCheckpoint"])]

        await stage.call("worker-register", workerId="bob")
        at = {"workerId": "bob", "taskId": await stage.offer(workerId="bob"), "attempt": 1}
        await stage.call("accept", **at)
        await stage.call("checkpoint", **at, resumeToken="half")
        await stage.call("failed", **at, reason="Out of memory.")
        async with stage.hosting(LEAD, lead := Model(resuming)):
            await until(lambda: lead.prompts)
            async with stage.hosting(WORKER, worker := Model(works)):
                await stage.reached("progress")
        [task] = worker.heard[0]["tasks"]
        assert task["resumeFrom"] == {"attempt": 1, "checkpointSeq": 1, "resumeToken": "half"}
        assert task["attempt"] == 2

    async def test_keeps_its_objective_until_there_is_a_worker_and_an_offer_has_been_taken_in(self, stage):
        def misspelling(data):
            return leads(data) if data["refused"] else [command("offer", workerId="adda", spec=SPEC)]

        model, terms = Model(misspelling), {"objective": "Have it sorted."}
        await stage.once(LEAD, model, **terms)
        assert not model.prompts
        await stage.call("worker-register", workerId="ada")
        for _ in range(3):
            await stage.once(LEAD, model, **terms)
        assert len(model.prompts) == 2 and await stage.kinds() == ["offer"]
        assert "Have it sorted." in model.prompts[1].news[0].text

    async def test_sits_out_its_providers_outage_but_not_a_model_that_cannot_begin(self, stage):
        def failing(_):
            if len(model.prompts) <= 8:
                raise ProviderFailed("down")
            return "I would rather not."

        await stage.call("worker-register", workerId="ada")
        with pytest.raises(ProcessorFailed, match="no usable reply in 6 turns"):
            await stage.run(LEAD, model := Model(failing), objective="Have it sorted.")
        assert len(model.prompts) == 8 + 12

    async def test_passes_over_only_the_event_that_its_model_cannot_answer(self, stage):
        await stage.call("worker-register", workerId="ada")
        odd, plain = await stage.offer(), await stage.offer()
        for id in (odd, plain):
            await stage.call("accept", workerId="ada", taskId=id, attempt=1)
        async with stage.hosting(LEAD, Model(lambda data: "?" if odd in json.dumps(data) else leads(data))):
            assert (await stage.reached("taskMessage")).task_id == plain


async def test_a_host_notices_that_the_transcript_is_not_the_one_that_it_followed(stage):
    await stage.once(WORKER, Model(works))
    await stage.once(LEAD, Model(leads), objective="Sort.")
    await stage.once(LEAD, Model(leads))
    config = {"namespace": "elsewhere"}
    async with serve("http", apps=(), config=config) as served, verbs_at(f"{served.url}/mcp") as verbs:
        with pytest.raises(ConfigError, match="does not know the worker 'ada'"):
            await stage.once(WORKER, Model(works), verbs=verbs)
        with pytest.raises(ConfigError, match="lacks the open work"):
            await stage.once(LEAD, Model(leads), verbs=verbs)
        Path("lead.json").write_text(json.dumps(saved(LEAD) | {"tasks": {}}))
        await stage.once(LEAD, Model(leads), verbs=verbs)
    assert saved(LEAD)["cursor"] == 0
