import asyncio
from contextlib import aclosing

import pytest

import fabric
from fabric import testing
from tests.runtime.contract import Done, Job, Other, app_of
from tests.waiting import until


async def test_a_reader_who_went_away_goes_on_after_the_last_event_read():
    go_on = asyncio.Event()

    async def handler(job: Job, ctx: fabric.Context) -> Done:
        for step in range(1, 6):
            await ctx.progress(f"step {step}")
            if step == 3:
                await go_on.wait()
        return Done()

    async with fabric.connect(app_of(handler)):
        async with fabric.connect() as node:
            handle = await node.submit(Job(text="a"))
            async with aclosing(handle.events()) as events:
                seen = [await anext(events), await anext(events)]
        async with fabric.connect() as node:
            async for event in node.handle(handle.id).events(after=seen[-1].seq):
                seen.append(event)
                go_on.set()
    assert [(each.seq, each.text) for each in seen] == [(n, f"step {n}") for n in range(1, 6)]


async def test_events_carry_text_messages_and_json_and_count_on_over_attempts():
    def handler(job: Job, ctx: fabric.Context) -> Done:
        if ctx.attempt == 1:
            ctx.progress("first", fraction=0)
            raise ValueError
        ctx.progress(Other(text="typed"))
        ctx.progress({"rows": 2**60}, fraction=1)
        return Done()

    async with testing.connect(app_of(handler)) as node:
        handle = await node.submit(Job(text="a"))
        events = [(e.seq, e.attempt, e.text, e.data, e.fraction) async for e in handle.events()]
    assert events == [
        (1, 1, "first", None, 0),
        (2, 2, "", Other(text="typed"), None),
        (3, 2, "", {"rows": 2**60}, 1),
    ]


@pytest.mark.parametrize(
    ("report", "fraction", "cause"),
    [
        ("x" * 70_000, None, "the limit is 65,536"),
        ({"a": object()}, None, "not JSON"),
        (7, None, "must be text"),
        ("", 50, "from 0 to 1"),
        (Job(), None, "string.min_len"),
    ],
    ids=["oversize", "no-json", "wrong-type", "fraction", "broken-rule"],
)
async def test_a_bad_report_is_refused_to_the_handler(report, fraction, cause):
    async def handler(job: Job, ctx: fabric.Context) -> Done:
        with pytest.raises(fabric.InvalidEntity, match=cause):
            await ctx.progress(report, fraction=fraction)
        return Done()

    async with testing.connect(app_of(handler, max_attempts=1)) as node:
        handle = await node.submit(Job(text="a"))
        await handle.result()
        assert [each async for each in handle.events()] == []


async def test_a_refusal_that_the_handler_lets_through_is_logged_at_the_handlers_own_line(caplog):
    async def handler(job: Job, ctx: fabric.Context) -> Done:
        await ctx.progress(Job())

    async with testing.connect(app_of(handler, max_attempts=1)) as node:
        with pytest.raises(fabric.ProcessorFailed):
            await node.call(Job(text="a"))
    assert f"raised InvalidEntity at {__file__}:" in caplog.text


async def test_progress_after_an_ending_is_refused():
    started, refusals = asyncio.Event(), []

    async def handler(job: Job, ctx: fabric.Context) -> Done:
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            try:
                await ctx.progress("late")
            except fabric.Cancelled as error:
                refusals.append(error)

    async with testing.connect(app_of(handler)) as node:
        handle = await node.submit(Job(text="a"))
        await started.wait()
        await handle.cancel()
        await until(lambda: refusals)
        assert [each async for each in handle.events()] == []


async def test_only_the_latest_reports_are_kept(monkeypatch):
    monkeypatch.setattr("fabric.runtime.ledger.MAX_REPORTS", 600)

    async def handler(job: Job, ctx: fabric.Context) -> Done:
        for _ in range(1000):
            await ctx.progress()
        return Done()

    async with testing.connect(app_of(handler)) as node:
        handle = await node.submit(Job(text="a"))
        await handle.result()
        assert [each.seq async for each in handle.events()] == list(range(401, 1001))
