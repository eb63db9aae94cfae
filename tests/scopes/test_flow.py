import asyncio
import itertools
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

import fabric
from fabric import testing
from fabric.broker.interface import Message
from fabric.contracts.names import new_entity_id
from fabric.contracts.schema import schema_of
from tests.envelopes import envelop
from tests.runtime.contract import QUICK
from tests.scopes.contract import Answer, Deposit, Part, Shop, app_of, why, work
from tests.scopes.test_children import REPLICA, eq
from tests.servers.mesh import everywhere
from tests.waiting import until


def bank():
    shop = Shop()

    async def book(entry):
        shop.starts.append(entry.text)
        await shop.obey(entry.text)
        return Answer()

    @shop.app.processor
    async def deposit(entry: Deposit, ctx: fabric.Context) -> Answer:
        if entry.text == "flaky" and ctx.attempt == 1:
            raise OSError("not now")
        return await book(entry)

    @shop.app.processor
    async def withdraw(entry: work.Withdrawal) -> Answer:
        return await book(entry)

    return shop


async def results(handles):
    return await asyncio.gather(*(each.result() for each in handles), return_exceptions=True)


class TestRoutingKeys:
    async def test_equal_keys_run_one_at_a_time_in_order_on_replicas_and_through_a_death(self, mesh, fleet):
        replicas = {name: fleet.start(name, QUICK, script=REPLICA, serves="deposit") for name in "ab"}
        await asyncio.gather(*(each.ready() for each in replicas.values()))
        texts = [*map(str, range(10)), *["hang a"] * 10, *map(str, range(10, 20))]
        async with fabric.connect(config=QUICK) as node:
            handles = await node.submit_many(
                Deposit(account=key, text=text) for text in texts for key in "xyz"
            )
            await until(lambda: any(each["text"] == "hang a" for each in replicas["a"].said("start")))
            replicas["a"].process.kill()
            assert await results(handles) == [Answer()] * 90
        for key in "xyz":
            events = sorted((*fleet.said("start"), *fleet.said("end")), key=lambda each: each["at"])
            events = [each for each in events if each["account"] == key]
            order = [each["text"] for each in events]
            assert [text for text, _ in itertools.groupby(order)] == list(dict.fromkeys(texts))
            overlaps = [one for one, then in itertools.pairwise(events) if one["event"] == then["event"]]
            assert overlaps in ([], [each for each in overlaps[:1] if each["by"] == "a"])

    async def test_a_key_holds_over_types_and_retries_and_holds_up_no_other(self, mesh):
        shop = bank()
        async with fabric.connect(shop.app, config=QUICK) as node:
            entries = [Deposit(text=text) for text in ("await go", "cancelled", "flaky", "fail")]
            handles = await node.submit_many([*entries, work.Withdrawal(text="last")])
            await node.call(Deposit(account="other", text="other"))
            await until(lambda: "await go" in shop.starts)
            assert f"which {handles[0].id} has" in (await handles[1].status()).detail
            assert await why(handles[4]) == ("waiting", "turn")
            await handles[1].cancel()
            shop.flags["go"].set()
            await results(handles)
        assert [each for each in shop.starts if each != "other"] == ["await go", "flaky", "fail", "last"]

    async def test_many_submitters_never_get_two_turns(self, mesh):
        running, peak = Counter(), []

        async def deposit(entry: Deposit) -> Answer:
            running[entry.account] += 1
            await asyncio.sleep(0.001)
            peak.append(running[entry.account])
            running[entry.account] -= 1
            return Answer()

        app = app_of(deposit)
        async with fabric.connect(app) as one, fabric.connect(app) as two, fabric.connect() as three:
            calls = [it.call(Deposit(account=str(n // 2))) for n in range(40) for it in (one, two, three)]
            await asyncio.gather(*calls)
        assert peak == [1] * 120

    async def test_a_producer_with_no_store_joins_the_line(self):
        shop = bank()
        async with fabric.connect(shop.app) as node:
            await node.submit(Deposit(text="await go"))
            await until(lambda: shop.starts)
            mesh, schema = node._mesh, schema_of(Deposit())
            envelope = envelop(Deposit(text="foreign"), schema, id := new_entity_id(), mesh.clock.now_ns())
            topic = mesh.topics.requests("deposit", schema.fingerprint).topic
            await mesh.broker.send(Message(topic, envelope.SerializeToString()))
            await until(lambda: mesh.ledger._read("SELECT 1 FROM entities WHERE reason = 'turn'"))
            shop.flags["go"].set()
            await node.handle(id).result()
        assert shop.starts == ["await go", "foreign"]

    async def test_a_child_that_would_wait_for_its_ancestors_key_is_refused(self):
        async def deposit(entry: Deposit, ctx: fabric.Context) -> Answer:
            return await ctx.call(Part(text=entry.text)) if entry.text else Answer()

        async def between(part: Part, ctx: fabric.Context) -> Answer:
            return await ctx.call(Deposit(account=part.text))

        async with testing.connect(app_of(deposit, between)) as node:
            await node.call(Deposit(account="mine", text="theirs"))
            handle = await node.submit(Deposit(account="mine", text="mine"))
            with pytest.raises(fabric.PolicyDenied, match=f"routing key of its ancestor {handle.id}"):
                await handle.result()


class TestLimits:
    async def test_a_place_that_the_store_grants_after_it_was_given_back_is_freed_and_no_other(self):
        shop, clock = Shop(limits=fabric.Limit(concurrency=2)), testing.FakeClock()
        async with testing.connect(shop.app, clock=clock) as node:
            await node.submit(Part(text="await ever"))
            await until(lambda: shop.starts)
            permits, name = node._mesh.permits, "part concurrency: *"
            [(place, holder)] = (await permits.holders(name)).items()
            late = "INSERT INTO permits VALUES (:namespace, :name, :place, :host, 'long gone')"
            await permits._write(late, name=name, place=1 - place)
            second = await node.submit(Part(text="second"))
            await until(lambda: eq(why(second), ("waiting", "limit")))
            for _ in range(32):
                await clock.advance(1)
            assert (await second.result(10)).texts == ["second"]
            await until(lambda: eq(permits.holders(name), {place: holder}))
            shop.flags["ever"].set()

    async def test_a_release_that_lands_late_spares_the_place_that_the_parent_has_taken_since(self):
        shop = Shop()

        @shop.app.processor(limits=fabric.Limit(concurrency=1))
        async def parent(_: work.Pong, ctx: fabric.Context) -> Answer:
            await shop.obey("await begin")
            await ctx.call(Part(text="await go"))
            shop.starts.append("resumed")
            await shop.obey("await ever")

        async with testing.connect(shop.app, config={"shutdown_grace": 0}) as node:
            permits, name = node._mesh.permits, "parent concurrency: *"
            await node.submit(work.Pong())
            await until(lambda: permits.holders(name))
            [first] = (await permits.holders(name)).values()
            shop.flags["begin"].set()
            await until(lambda: eq(permits.holders(name), {}))
            shop.flags["go"].set()
            await until(lambda: "resumed" in shop.starts)
            await permits.give_back(first)
            assert len(await permits.holders(name)) == 1

    async def test_concurrency_holds_over_replicas_in_all_and_for_each_key(self, mesh):
        running, peaks = Counter(), Counter()

        async def part(part: Part, ctx: fabric.Context) -> Answer:
            running.update([part.tenant, "all"])
            peaks.__ior__(running)
            await asyncio.sleep(0.03)
            running.subtract([part.tenant, "all"])
            return Answer(texts=[str(ctx.attempt)])

        app = app_of(part, limits=[fabric.Limit(concurrency=3), fabric.Limit(concurrency=2, per="tenant")])
        async with fabric.connect(app), fabric.connect(app) as node:
            handles = await node.submit_many(Part(text="a", tenant=key) for key in "x" * 16 + "xy" * 8)
            assert await results(handles) == [Answer(texts=["1"])] * 32
        assert peaks["all"] <= 3 and 0 < peaks["x"] <= 2 and peaks["y"] <= 2

    async def test_a_key_at_its_limit_holds_no_slot_and_says_what_it_awaits(self, mesh):
        shop = Shop(concurrency=2)
        config = {"limits": {"part": {"concurrency": 1, "per": "tenant"}}}
        async with fabric.connect(shop.app, config=config) as node:
            await node.submit(Part(text="await go", tenant="busy"))
            await until(lambda: shop.starts)
            busy = await node.submit_many(Part(text=str(number), tenant="busy") for number in range(5))
            await node.call(Part(text="other", tenant="idle"))
            for handle in busy:
                await until(lambda handle=handle: eq(why(handle), ("waiting", "limit")))
            assert "concurrency limit per tenant of 'part'" in (await busy[0].status()).detail
            shop.flags["go"].set()
            await results(busy)
        assert shop.starts == ["await go", "other", *"01234"]

    async def test_a_dead_replicas_permit_is_free_again(self, fleet):
        config = {**QUICK, "limits": {"deposit": {"concurrency": 1}}}
        first = await fleet.start("a", config, script=REPLICA, serves="deposit").ready()
        async with fabric.connect(config=QUICK) as node:
            hung = await node.submit(Deposit(account="x", text="hang a"))
            await first.has_said("start", 1)
            held = await node.submit(Deposit(account="y"))
            await until(lambda: eq(why(held), ("waiting", "limit")))
            first.process.kill()
            fleet.start("b", config, script=REPLICA, serves="deposit")
            assert await results([hung, held]) == [Answer()] * 2

    async def test_what_waits_under_a_limit_that_is_lifted_goes_on(self):
        limit = fabric.Limit(rate=1, period=3600)
        async with fabric.connect() as node:
            async with fabric.connect(Shop(limits=limit).app):
                await node.call(Part(text="a"))
                held = await node.submit(Part(text="b"))
                await until(lambda: eq(why(held), ("waiting", "limit")))
            async with fabric.connect(Shop().app):
                assert (await held.result()).texts == ["b"]

    @pytest.mark.parametrize(("burst", "expected"), [(1, [0, 30, 60, 90]), (3, [0, 0, 0, 30])])
    async def test_starts_are_spaced_by_the_rate_for_each_key(self, burst, expected):
        clock, starts = testing.FakeClock(), {"x": [], "y": []}

        async def part(part: Part) -> Answer:
            starts[part.tenant].append(clock.now() - began)
            return Answer()

        limit = fabric.Limit(rate=2, period=timedelta(minutes=1), burst=burst, per="tenant")
        async with testing.connect(app_of(part, limits=limit), clock=clock) as node:
            began = clock.now()
            await results(await node.submit_many(Part(text="a", tenant=key) for key in "xy" * 4))
        assert starts == dict.fromkeys("xy", pytest.approx(expected, abs=0.2))

    @pytest.mark.parametrize("rate", [5, 70, 1000])
    async def test_a_key_that_is_ahead_of_its_rate_holds_no_slot_and_keeps_its_pace(self, rate):
        shop, clock = Shop(concurrency=1, limits=fabric.Limit(rate=rate, per="tenant")), testing.FakeClock()
        async with testing.connect(shop.app, clock=clock, skip_time=False) as node:
            await node.submit_many([Part(text="busy", tenant="busy")] * 50)
            await node.submit(Part(text="other", tenant="idle"))
            await until(lambda: "other" in shop.starts)
            assert shop.starts == ["busy", "other"]
            await clock.advance(50 / rate)
            await until(lambda: len(shop.starts) == 51)

    async def test_a_rate_holds_over_replicas(self, mesh):
        starts = []

        async def part(part: Part) -> Answer:
            starts.append(datetime.now(UTC))
            return Answer()

        app = app_of(part, limits=fabric.Limit(rate=40), concurrency=16)
        async with fabric.connect(app), fabric.connect(app) as node:
            began = datetime.now(UTC)
            await results(await node.submit_many([Part(text="a")] * 30))
        assert [n for n, at in enumerate(starts) if (at - began).total_seconds() < n / 40 - 0.005] == []
        assert len(starts) == 30

    @pytest.mark.parametrize(
        ("limit", "cause"),
        [
            ({"concurrency": 1, "per": "tennant"}, "no such field. Did you mean 'tenant'"),
            ({"per": "tenant"}, "needs a concurrency or a rate"),
            ({"rate": 0}, "rate cannot be 0"),
        ],
    )
    async def test_a_bad_limit_is_refused_at_start_up(self, limit, cause):
        with pytest.raises(fabric.ConfigError, match=cause):
            async with testing.connect(Shop().app, config={"limits": {"part": limit}}):
                pass


class TestPriorityAndDelay:
    @everywhere
    async def test_a_priority_passes_a_long_queue(self, mesh):
        shop = Shop(concurrency=1)
        async with fabric.connect(shop.app) as worker, fabric.connect() as node:
            await node.submit(Part(text="await go"))
            await until(lambda: shop.starts)
            handles = await node.submit_many(Part(text=str(number)) for number in range(30))
            handles += [await node.submit(Part(text=f"p{rank}"), priority=rank) for rank in (1, 9, 5, 9)]
            await until(lambda: worker._worker.lanes[0].urgent.comes_first)
            worker._worker.lanes[0].urgent.expect()  # The last hint may still be on its way.
            shop.flags["go"].set()
            await results(handles)
        assert shop.starts[:5] == ["await go", "p9", "p9", "p5", "p1"] and len(shop.starts) == 35

    async def test_a_delayed_entity_starts_on_time_and_joins_its_line_only_then(self):
        shop, clock = bank(), testing.FakeClock()
        async with testing.connect(shop.app, clock=clock) as node:
            start = datetime.fromtimestamp(clock.now() + 3600, UTC)
            handles = [await node.submit(each, delay=start) for each in (Part(text="a"), Deposit(text="b"))]
            await node.submit(Deposit(text="now"))
            await clock.advance(3599)
            status = await handles[0].status()
            assert (status.state, status.reason, status.start_at) == ("waiting", "delay", start)
            assert shop.starts == ["now"]
            await clock.advance(1)
            await until(lambda: sorted(shop.starts) == ["a", "b", "now"])

    async def test_a_delayed_entity_goes_behind_those_that_are_in_its_line_by_then(self, mesh):
        shop = bank()
        async with fabric.connect(shop.app) as node:
            await node.submit(Deposit(text="await go"))
            handles = [await node.submit(Deposit(text=text), delay=3600) for text in ("later", "late")]
            handles.append(await node.submit(Deposit(text="before")))
            for handle in handles[1::-1]:
                sql = "UPDATE entities SET wake_at = fabric_now() WHERE id = :id"
                await node._mesh.ledger._database.write(sql, {"id": handle.id})
                node._mesh.waker.expect(0)
                await until(lambda handle=handle: eq(why(handle), ("waiting", "turn")))
            handles.append(await node.submit(Deposit(text="after")))
            shop.flags["go"].set()
            await results(handles)
        assert shop.starts == ["await go", "before", "late", "later", "after"]

    async def test_a_delay_outlives_its_submitter(self, mesh):
        async with fabric.connect() as node:
            await node.submit(Part(text="a"), id="later", delay=0.3, wait=True)
        async with fabric.connect(Shop().app, config=QUICK) as node:
            await node.handle("later").result()
            status = await node.handle("later").status()
        assert status.ended_at - status.created_at >= timedelta(seconds=0.3)

    @pytest.mark.parametrize(
        ("arguments", "cause"),
        [
            ({"delay": 10, "deadline": 5}, "deadline comes before"),
            ({"delay": timedelta(days=400)}, "within 366 days"),
            ({"delay": datetime(2030, 1, 1)}, "no time zone"),  # noqa: DTZ001
            ({"priority": "high"}, "from 0 to 9"),
        ],
    )
    async def test_a_bad_wish_is_refused(self, arguments, cause):
        async with testing.connect(Shop().app) as node:
            with pytest.raises(fabric.ConfigError, match=cause):
                await node.submit(Part(text="a"), **arguments)


class TestSubmitMany:
    async def test_one_bad_message_is_named_and_nothing_is_submitted(self):
        async with testing.connect(Shop().app) as node:
            with pytest.raises(fabric.InvalidEntity, match="position 1 is refused"):
                await node.submit_many([Part(text="a"), Part()])
            with pytest.raises(fabric.NoProcessor, match="position 1 is refused"):
                await node.submit_many([Part(text="a"), work.Pong()])
            with pytest.raises(fabric.InvalidEntity, match="2 messages and 1 ids"):
                await node.submit_many([Part(text="a")] * 2, ids=["x"])
            assert [each async for each in node.entities()] == []

    def test_ids_make_it_safe_to_repeat_also_without_async(self):
        with fabric.connect_sync(Shop().app) as node:
            node.submit_many([Part(text="a")], ids=["a"])
            handles = node.submit_many([Part(text="a"), Part(text="b")], ids=["a", "b"])
            assert [(each.joined, each.result().texts) for each in handles] == [(True, ["a"]), (False, ["b"])]
            with pytest.raises(fabric.Conflict):
                node.submit_many([Part(text="other"), Part(text="c")], ids=["a", "c"])
            assert node.handle("c").result().texts == ["c"]


class TestProcessingProfiles:
    async def test_a_profile_gives_attempts_back_off_deadline_and_priority(self):
        clock, starts = testing.FakeClock(), []

        async def chore(_: work.Chore) -> Answer:
            starts.append(clock.now())
            raise OSError("again")

        profile = {"max_attempts": 2, "backoff": "10m", "deadline": "1h", "priority": 4}
        config = {"processing_profiles": {"patient": [{"version": "1"}, {"version": "2", **profile}]}}
        async with testing.connect(app_of(chore), clock=clock, config=config) as node:
            await results([handle := await node.submit(work.Chore(), deadline=7200)])
            status = await handle.status()
        assert (status.reason, status.priority) == ("attempts-exhausted", 4)
        assert status.deadline - status.created_at == timedelta(hours=1)
        assert len(starts) == 2 and 300 <= starts[1] - starts[0] <= 601

    async def test_an_undefined_profile_or_a_wrong_result_type_is_refused_at_start_up(self):
        async def right(_: work.Chore) -> Answer: ...

        async def wrong(_: work.Chore) -> Part: ...

        for handler, cause in (
            (right, "'patient', which the setting"),
            (wrong, "`result_type` of work.v1.Chore"),
        ):
            with pytest.raises(fabric.ConfigError, match=cause):
                async with testing.connect(app_of(handler)):
                    pass
