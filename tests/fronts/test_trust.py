"""Who gets in, what they see, and what a worker believes of them."""

import asyncio
import json
import time
from pathlib import Path

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

import fabric
from fabric.api.signing import notary_for
from fabric.api.sources import load_settings
from fabric.fronts.entrypoint.door import Door
from fabric.runtime.callers import Notary
from tests.fronts.serving import serve
from tests.fronts.shop import app, shop
from tests.servers.mesh import everywhere, new_key
from tests.waiting import until

ORDER = {"to": "price", "message": {"item": "tea", "cents": 2**53 + 1}}
ALICE = fabric.Caller("token:alice", "alice", "default")


@pytest.fixture
async def http():
    async with httpx.AsyncClient(timeout=30) as client:
        yield client


def asker(http, served, token=None):
    async def ask(verb, **arguments):
        headers = {"Authorization": f"bEaReR {token}"} if token else {}
        return (await http.post(f"{served.url}/v1/actions/{verb}", json=arguments, headers=headers)).json()

    return ask


async def test_loopback_is_open_until_the_first_token_and_stays_shut_after_the_last(http):
    async with serve("http") as served:
        anonymous = asker(http, served)
        assert (await anonymous("call", **ORDER))["result"] == {"cents": "9007199254740993", "caller": ""}
        alice = asker(http, served, await served.token("alice", "submit"))
        assert (await anonymous("call", **ORDER))["error"] == "unauthenticated"
        assert (await alice("call", **ORDER))["result"]["caller"] == "token:alice"
        await served.node._mesh.tokens.revoke("alice")
        assert (await alice("nodes"))["message"] == "The token is revoked."
        expired = asker(http, served, await served.token("bob", "read", ttl_s=-1))
        assert (await expired("nodes"))["message"] == "The token has expired."
    async with serve("http") as served:
        assert (await asker(http, served)("nodes"))["error"] == "unauthenticated"


@pytest.mark.parametrize(
    ("config", "says"),
    [({}, "nothing would authenticate"), ({"profile": "production"}, "tokens in clear")],
)
async def test_a_wider_address_needs_authentication_and_in_production_tls(config, says):
    settings = load_settings(
        {**config, "key": new_key(), "entrypoint": {"http": "0.0.0.0:0", "key": new_key()}}
    )
    async with fabric.connect() as node:
        with pytest.raises(fabric.ConfigError, match=says):
            await Door(node, settings).check_exposure(settings.entrypoint.http)


@pytest.mark.parametrize("theirs", ["file", "key", "old_keys"])
@pytest.mark.parametrize("ours", ["key", "old_keys"])
def test_an_entrypoint_refuses_any_key_that_the_workers_have(tmp_path, theirs, ours):
    shared = new_key()
    (tmp_path / "key").write_text(f"{shared if theirs == 'file' else new_key()}\n")
    given = {"file": {}, "key": {"key": shared}, "old_keys": {"old_keys": [shared]}}
    settings = load_settings({"state_dir": tmp_path, **given[theirs], "entrypoint": given[ours]})
    with pytest.raises(fabric.ConfigError, match=f"'entrypoint.{ours}' is a key of the mesh"):
        notary_for(settings)


@everywhere
async def test_callers_with_one_id_do_not_meet(mesh, http):
    async with serve("http") as served:
        alice, bob = [asker(http, served, await served.token(each, "submit")) for each in ("alice", "bob")]
        job = {"to": "work", "id": "same"}
        waiting = asyncio.ensure_future(alice("call", **job, message={"steps": 1, "until": "go"}))
        await until(lambda: _is_there(served.node))
        assert (await bob("status", id="same"))["error"] == "unknown-entity"
        assert (await bob("cancel", id="same", owner="token:alice"))["error"] == "policy-denied"
        assert (await bob("call", **job, message={"steps": 2}))["result"] == {
            "cents": "2",
            "caller": "token:bob",
        }
        assert {each["owner"] for each in (await bob("entities"))["items"]} == {"token:bob"}
        with pytest.raises(fabric.Conflict, match="token:alice, token:bob"):
            await served.node.handle("same").status()
        Path("go").touch()
        assert (await waiting)["result"] == {"cents": "1", "caller": "token:alice"}
        assert (await served.node.handle("same", owner="token:bob").result()).cents == 2


async def _is_there(node):
    return [each async for each in node.entities()]


async def test_seeing_all_entities_shows_no_payload_and_cancels_nothing(http):
    async with serve("http") as served:
        id = (await asker(http, served, await served.token("alice", "submit"))("call", **ORDER))["id"]
        auditor = asker(http, served, await served.token("auditor", "submit", "all-entities"))
        status = await auditor("status", id=id)
        assert (status["owner"], status["state"], status["result"]) == ("token:alice", "completed", None)
        for verb, scope in (("result", "payloads"), ("events", "payloads"), ("cancel", "operate")):
            assert (await auditor(verb, id=id))["details"]["requiredScope"] == scope
        admin = asker(http, served, await served.token("root", "admin"))
        assert (await admin("result", id=id))["result"]["caller"] == "token:alice"


async def test_a_redrive_keeps_its_owner_and_its_caller(http):
    flaky, failures = fabric.App(), [fabric.Permanent("once")]

    @flaky.processor
    async def once(text: str, ctx: fabric.Context) -> str:
        if failures:
            raise failures.pop()
        return ctx.caller.name

    async with serve("http", apps=[flaky]) as served:
        alice = asker(http, served, await served.token("alice", "submit"))
        assert (await alice("call", to="once", message="hi", id="a"))["error"] == "processor-failed"
        again = await served.node.redrive("a")
        assert (await alice("result", id=again.id))["result"] == {"text": "alice"}


@pytest.mark.parametrize(
    "forgery", ["unsigned", "other key", "other owner", "other entity", "other body", "other claim"]
)
async def test_a_worker_refuses_a_caller_that_the_entrypoint_did_not_sign_for(forgery):
    async with serve("http") as served:
        node, genuine = served.node, Door(served.node, load_settings()).notary

        async def sign(envelope):
            other = type(envelope)()
            other.CopyFrom(envelope)
            if forgery == "other entity":
                other.header.entity_id = "0" * 8 + other.header.entity_id[8:]
            if forgery == "other body":
                other.header.payload_digest = "0" * 64
            notary = Notary(node.namespace, "default", [b"k" * 32]) if forgery == "other key" else genuine
            await notary.sign(
                fabric.Caller("token:bob", "bob", "default") if forgery == "other owner" else ALICE, other
            )
            envelope.header.caller_proof = b"" if forgery == "unsigned" else other.header.caller_proof
            if forgery == "other claim":
                envelope.header.caller_proof = other.header.caller_proof.replace(b"\x05alice", b"\x05admin")

        lent = node._acting_for(ALICE, genuine, sees_all=False)
        assert (await lent.call(shop.Order(item="tea"))).caller == "token:alice"
        lent._sign = sign
        with pytest.raises(fabric.PolicyDenied, match="names a caller, but"):
            await lent.call(shop.Order(item="tea"))


async def test_work_waits_for_its_entrypoints_key_and_spends_no_attempt(servers, http):
    key = new_key()
    async with fabric.connect(app):
        pass
    async with serve("http", apps=(), key=key) as served:
        await asker(http, served, await served.token("alice", "submit"))("submit", id="a", **ORDER)
    async with fabric.connect(app, config={"retry": {"max_attempts": 1}}) as worker:
        handle = worker.handle("a")

        async def is_waiting():
            return (await handle.status()).reason == "entrypoint"

        await until(is_waiting)
        async with serve("http", apps=(), key=new_key(), old_keys=[key]):
            assert (await handle.result(30)).caller == "token:alice"


async def test_a_jwt_needs_its_issuers_key_audience_and_time(http):
    key, other = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    keys = json.dumps(
        {"keys": [jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "1"}]}
    )
    fetches = []

    async def give_keys(reader, writer):
        fetches.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(f"HTTP/1.1 200 OK\r\nContent-Length: {len(keys)}\r\n\r\n{keys}".encode())
        writer.close()

    def token(key=key, kid="1", algorithm="ES256", **changes):
        claims = {"iss": "https://id.example", "aud": "mesh", "sub": "ada", "exp": time.time() + 600}
        claims |= {"scope": "openid submit operate", **changes}
        return jwt.encode({k: v for k, v in claims.items() if v}, key, algorithm, {"kid": kid})

    async with await asyncio.start_server(give_keys, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/keys"
        issuer = {"name": "corp", "issuer": "https://id.example", "audience": "mesh", "jwks_url": url}
        async with serve("http", issuers=[issuer]) as served:
            ada = asker(http, served, token())
            assert (await ada("call", **ORDER))["result"]["caller"] == "jwt:corp:ada"
            assert (await ada("queue-pause", processor="price"))["error"] == "permission-denied"
            for bad in (
                token(key=other),
                token(kid="2"),
                token(key="s" * 32, algorithm="HS256"),
                token(key=None, algorithm="none"),
                token(aud="other"),
                token(iss="https://other.example"),
                token(exp=time.time() - 600),
                token(exp=None),
                token(sub="a\nb"),
                "a.b.c",
            ):
                assert (await asker(http, served, bad)("nodes"))["error"] == "unauthenticated"
    assert len(fetches) == 1


async def test_limits_refuse_at_once(http):
    async with serve("http", max_request_bytes=1024, max_nesting=8, max_streams_per_caller=1) as served:
        alice, bob = [asker(http, served, await served.token(each, "submit")) for each in ("alice", "bob")]
        assert (await alice("call", to="shout", message="x" * 1024))["error"] == "too-large"
        assert (await alice("call", to="shout", message=[[[[[[[[]]]]]]]]))["error"] == "too-large"
        assert (await alice("call", to="shout", message='\\"' + "[" * 20))["result"]["text"].endswith("[[")
        waiting = asyncio.ensure_future(alice("call", to="work", message={"until": "go"}))

        async def is_running():
            return len((await alice("entities", state="running"))["items"])

        await until(is_running)
        assert (await alice("call", **ORDER))["error"] == "rate-limited"
        assert "result" in await bob("call", **ORDER)
        Path("go").touch()
        assert "result" in await waiting
    async with serve("http", rate=0.01) as served:
        alice, bob = [asker(http, served, await served.token(each, "read")) for each in ("alice", "bob")]
        assert [(await each("nodes")).get("error") for each in (alice, alice, bob)] == [
            None,
            "rate-limited",
            None,
        ]


async def test_a_text_handler_needs_no_proto():
    async with fabric.connect(app) as node:
        assert await node.call("hello") == "HELLO"
        assert await node.call(fabric.Text(text="hello"), to="shout") == fabric.Text(text="HELLO")


async def test_a_processor_is_described_by_its_docstring_and_its_protos_comments(http):
    async with serve("http") as served:
        price = (await asker(http, served)("processors"))["items"][0]
    assert price["description"] == "Price an order.\n\nAn order to be priced."
    schema = price["accepts"]["schema"]
    assert schema["properties"]["item"] == {
        "type": "string",
        "minLength": 1,
        "description": "What is ordered.",
    }
    assert (schema["required"], schema["properties"]["cents"]["description"]) == (
        ["item"],
        "The price of one.",
    )


async def test_only_an_approver_sees_a_result_that_is_held_or_rejected(http):
    async with serve("http") as served:
        alice = asker(http, served, await served.token("alice", "submit"))
        judge = asker(http, served, await served.token("judge", "approve", "all-entities", "payloads"))
        await alice("submit", to="refund", id="a", message={"cents": 4242})
        await served.node.handle("a").pending_result(30)
        assert (await judge("status", id="a"))["pending"]["cents"] == "-4242"
        assert (await alice("status", id="a"))["pending"] is None
        await judge("reject", id="a")
        assert (await judge("evidence", id="a"))["bodies"]["result"]["cents"] == "-4242"
        assert (await alice("evidence", id="a"))["bodies"] == {"request": {"cents": "4242"}, "result": None}


async def test_a_stranger_does_not_learn_where_the_store_is(http):
    async with serve("http") as served:

        async def down(secret):
            raise fabric.Unavailable("The store db.internal cannot be used.")

        served.node._mesh.tokens.find = down
        refusal = await asker(http, served, "guess")("nodes")
    assert (refusal["error"], "db.internal" in str(refusal)) == ("unavailable", False)
