import asyncio
from copy import deepcopy

import pytest

import fabric
from fabric.contracts import pb
from fabric.contracts.names import new_entity_id
from fabric.contracts.schema import schema_of
from fabric.links.keys import PrivateKey, PublicKey
from fabric.links.statements import Statements
from tests.links.meshes import ASK, PROTO, Counter, link, public, running, trade
from tests.links.stranger import in_place_of
from tests.servers.mesh import new_key
from tests.waiting import until

RAW = "ab" * 32


@pytest.mark.parametrize("on_broker", [False, True])
@pytest.mark.parametrize("unknown", ["alpha", "beta"])
async def test_an_unknown_key_gets_no_link(alpha, beta, unknown, on_broker, request, monkeypatch):
    if on_broker:
        monkeypatch.setenv("FABRIC_BROKER__URL", request.getfixturevalue("nats").url)
    link(alpha, beta, on_broker=on_broker)
    Counter(beta)
    (alpha if unknown == "alpha" else beta).links["key"] = new_key()
    async with running(alpha, beta):
        await alpha.has_problem(
            beta, "accept this mesh's key" if unknown == "alpha" else "not among its `keys`"
        )
        assert alpha.imports() == set()


async def test_one_peer_cannot_pass_for_another(alpha, beta, gamma, counter):
    link(gamma, beta, offered=[])
    gamma.links["name"] = "alpha"
    async with running(gamma, beta):
        await beta.has_problem(gamma, "calls itself 'alpha'")
        assert gamma.imports() == set()


def altered(stranger):
    frame, body = stranger.signed()
    frame.crossing.statement = frame.crossing.statement.replace(b"count", b"other")
    return frame, body


def with_another_body(stranger):
    return stranger.signed()[0], trade.Ask(text="other").SerializeToString()


def signed_with(key=None, receiver="beta"):
    def make(stranger):
        session = stranger.session
        session.statements = Statements("alpha", key or session.terms.key, receiver, ())
        session.statements.their_nonce = session.theirs.nonce
        return stranger.signed()

    return make


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (altered, "none of its keys has signed"),
        (with_another_body, "not the one signed for"),
        (signed_with(PrivateKey(new_key(), "")), "none of its keys has signed"),
        (signed_with(receiver="gamma"), "between other meshes"),
    ],
)
async def test_an_altered_crossing_ends_the_connection_and_runs_nothing(alpha, beta, counter, make, cause):
    async with running(beta), in_place_of(alpha, beta) as stranger:
        stranger.session.post(*make(stranger))
        assert cause in await stranger.ending
        assert await beta.entities() == []


async def test_a_crossing_cannot_be_replayed_on_its_connection_or_on_another(alpha, beta, counter):
    async with running(beta):
        async with in_place_of(alpha, beta) as stranger:
            crossing = stranger.signed()
            assert (await stranger.outcome(*deepcopy(crossing))).HasField("result")
            stranger.session.post(*deepcopy(crossing))
            assert "replayed" in await stranger.ending
        async with in_place_of(alpha, beta) as stranger:
            stranger.session.post(*crossing)
            assert "replayed" in await stranger.ending
    assert len(counter.seen) == 1


async def test_a_crossing_is_gated_like_any_strangers_input(alpha, beta, counter):
    @beta.app.processor
    async def private(other: trade.Other) -> trade.Other:
        raise AssertionError

    beta.peer(alpha)["exports"] = "count"
    ticket, drifted = pb.LinkTicket(entity_id=new_entity_id()), schema_of(ASK).reference()
    drifted.descriptor_fingerprint = RAW
    async with running(beta), in_place_of(alpha, beta) as stranger:

        async def refusal(*request, **changes):
            return (await stranger.outcome(*stranger.signed(*request, **changes))).failure

        hidden, absent = [await refusal(trade.Other(), processor=each) for each in ("private", "nothing")]
        assert hidden.code == "policy-denied" and hidden.message == absent.message.replace(
            "nothing", "private"
        )
        assert (await refusal(trade.Other())).code == "policy-denied"
        assert (await refusal(schema=drifted)).code == "schema-mismatch"
        assert (await refusal(trade.Ask())).violations[0].field == "text"
        assert (await refusal(trace_id="x")).code == "invalid-entity"
        assert (await refusal(ticket=pb.LinkTicket(entity_id="x"))).code == "invalid-entity"
        assert (await refusal(remaining_ms=0)).code == "deadline-exceeded"
        assert "loop" in (await refusal(path=["beta", "alpha"])).message
        assert "may not pass" in (await refusal(path=["gamma", "alpha"])).message
        assert "5 links" in (await refusal(hops=5)).message
        assert await beta.entities() == []
        assert [(await refusal(it, ticket=ticket)).code for it in (ASK, ASK, trade.Ask(text="b"))] == [
            "",
            "",
            "conflict",
        ]
    assert len(counter.seen) == 1


@pytest.mark.parametrize("quota", [{"concurrency": 1}, {"rate": 0.01}])
async def test_a_peer_that_ignores_its_quota_is_turned_away_but_may_repeat(alpha, beta, counter, quota):
    beta.peer(alpha)["quota"], first = quota, pb.LinkTicket(entity_id=new_entity_id())
    counter.gate.clear()
    async with running(beta):
        async with in_place_of(alpha, beta) as stranger:
            stranger.session.post(*stranger.signed(ticket=first))
            await until(lambda: counter.seen)
        async with in_place_of(alpha, beta) as stranger:
            assert (await stranger.outcome(*stranger.signed())).busy_ms > 0
            repeat = asyncio.create_task(stranger.outcome(*stranger.signed(ticket=first)))
            counter.gate.set()
            assert (await repeat).HasField("result") and len(counter.seen) == 1


async def test_a_forged_result_is_not_admitted(alpha, beta):
    link(alpha, beta, dialler=beta)
    good, answers = trade.Answer(words=3).SerializeToString(), schema_of(trade.Answer()).reference()
    forgeries = [
        (trade.Answer(words=-1).SerializeToString(), answers),
        (b"\xff", answers),
        (good, schema_of(trade.Other()).reference()),
    ]
    async with running(alpha) as [here]:
        async with in_place_of(beta, alpha) as stranger:
            stranger.offer(ASK, trade.Answer())
            await alpha.has_imported("beta.count")
            for forgery in forgeries:
                handle = await here.submit(ASK)
                await stranger.answer(*forgery)
                with pytest.raises(fabric.ProcessorFailed):
                    await handle.result()
                assert (await handle.status()).reason == "invalid-result"
            handle = await here.submit(ASK)
            await stranger.answer(good, answers, sent=trade.Answer(words=4).SerializeToString())
            assert "does not have its digest" in await stranger.ending
        async with in_place_of(beta, alpha) as stranger:
            stranger.offer(ASK, trade.Answer())
            await stranger.answer(good, answers)
            assert (await handle.result()).words == 3


async def test_a_drifted_schema_is_refused_at_once_with_its_differences(alpha, beta, counter, tmp_path):
    (tmp_path / PROTO.name).write_text(PROTO.read_text().replace("bytes load = 2;", "string load = 2;"))
    async with running(alpha, beta) as (here, _):
        with pytest.raises(fabric.SchemaMismatch, match="load"):
            await here.call(fabric.load_proto(tmp_path / PROTO.name).Ask(text="a"))
        assert await beta.entities() == []


async def test_a_pinned_fingerprint_is_used_in_both_directions(alpha, beta):
    link(alpha, beta, dialler=beta)
    link(beta, alpha, dialler=beta)
    Counter(alpha)
    asks, answers = (
        pb.SchemaReference(type_name=f"trade.v1.{it}", descriptor_fingerprint=RAW) for it in ("Ask", "Answer")
    )

    async def left():
        return (state := (await alpha.node._mesh.links.states()).get("beta")) and state.left

    async def blames_the_pin():
        return f"pins the peer's trade.v1.Ask to {'0' * 64}" in str(await left())

    async with running(alpha) as [here]:
        async with in_place_of(beta, alpha) as stranger:
            stranger.offer(ASK, trade.Answer(), accepts=asks, returns=answers)
            assert "pin the first to the second" in (await until(left))["count"]
            alpha.peer(beta)["fingerprints"] = {RAW: "0" * 64}
            alpha.save()
            await stranger.ending
        async with in_place_of(beta, alpha) as stranger:
            stranger.offer(ASK, trade.Answer(), accepts=asks, returns=answers)
            await until(blames_the_pin)
            alpha.peer(beta)["fingerprints"] = {RAW: schema_of(ASK).fingerprint}
            alpha.save()
            await stranger.ending
        async with in_place_of(beta, alpha) as stranger:
            assert pb.LinkCatalog.FromString((await stranger.next("catalog")).body).offers[0].accepts == asks
            assert (await stranger.outcome(*stranger.signed(schema=asks))).result == answers
            stranger.offer(ASK, trade.Answer(), accepts=asks, returns=answers)
            await alpha.has_imported("beta.count")
            handle = await here.submit(ASK, to="beta.count")
            assert (await stranger.answer(b"", answers)).schema == asks
            assert await handle.result() == trade.Answer()


@pytest.mark.parametrize("rotates", ["alpha", "beta"])
async def test_a_key_is_rotated_under_load_with_no_failure_and_no_repeat(alpha, beta, counter, rotates):
    one, other = (alpha, beta) if rotates == "alpha" else (beta, alpha)
    counter.gate.clear()
    async with running(alpha, beta) as (here, _):
        handles, new = [], new_key()
        for mesh, holder, name, value in (
            (other, other.peer(one), "keys", [one.key, public(new)]),
            (one, one.links, "key", new),
            (other, other.peer(one), "keys", [public(new)]),
        ):
            [peer] = mesh.node._links.peers.values()
            before, holder[name] = peer.terms, value
            mesh.save()
            await until(lambda peer=peer, before=before: peer.terms != before)
            handles.append(await here.submit(ASK))
            await until(lambda: len(counter.seen) == len(handles))
        counter.gate.set()
        assert [(await each.result()).words for each in handles] == [3] * 3
    assert len(counter.seen) == 3


@pytest.mark.parametrize("revoked", ["alpha", "beta"])
async def test_a_revoked_key_stops_working_on_a_link_that_is_up(alpha, beta, counter, revoked):
    one, other = (alpha, beta) if revoked == "alpha" else (beta, alpha)
    async with running(alpha, beta) as (here, _):
        await here.call(ASK)
        await other.node._mesh.links.revoke(PublicKey.parse(one.key).id)
        await alpha.has_imported()
        await alpha.has_problem(
            beta, "accept this mesh's key" if one is alpha else "all of its keys are revoked"
        )
        with pytest.raises(fabric.WaitTimeout, match="link to 'beta'"):
            await here.call(ASK, timeout=0)
    assert len(counter.seen) == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda links: links.pop("name"), "needs a `name`"),
        (lambda links: links.pop("key"), "fabric link keygen"),
        (lambda links: links["peers"]["beta"].update(keys=[links["key"]]), "no public key of a link"),
        (lambda links: links["peers"]["beta"].update(namespace="x"), "not both"),
        (lambda links: links["peers"].update(gamma=links["peers"]["beta"]), "the same key"),
    ],
)
async def test_a_mistake_in_the_settings_is_named_and_shows_no_key(alpha, counter, change, cause):
    key = alpha.links["key"]
    change(alpha.links)
    with pytest.raises(fabric.ConfigError, match=cause) as raised:
        await alpha.start()
    assert key not in str(raised.value)
