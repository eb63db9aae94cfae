"""Settings that must not start, and passwords that must not show."""

import logging
import socket
import sys
import traceback
from pathlib import Path

import pytest

import fabric
from fabric.api.sources import load_settings
from fabric.base.addresses import Address, Host, parse_address
from tests.runtime.contract import Echo, Job
from tests.servers.mesh import new_key

ROOT = Path(__file__).parent.parent.parent


@pytest.fixture
def nowhere():
    """A port of ours on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


async def refusal(**config):
    with pytest.raises(fabric.FabricError) as raised:
        async with fabric.connect(config=config):
            pass
    return raised.value


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("TCPS://h", Address("tcps", (Host("h", None),))),
        (
            "tcp://u:a#[@/:?b@h:1,[::1]:2/vpn",
            Address("tcp", (Host("h", 1), Host("::1", 2)), "vpn", "u", "a#[@/:?b"),
        ),
        ("x://u:%25%40@/db?host=%2Frun&a=", Address("x", (), "db", "u", "%@", {"host": "/run", "a": ""})),
    ],
)
def test_a_url_is_taken_apart(url, expected):
    assert parse_address(url, "broker") == expected


@pytest.mark.parametrize("password", ["hunter#2", "[hunter2", "x@hunter2", "1/hunter2?"])
@pytest.mark.parametrize(
    ("part", "scheme"), [("broker", "nats"), ("broker", "tls"), ("broker", "tcp"), ("store", "postgresql")]
)
@pytest.mark.parametrize(
    "shape",
    [
        "{scheme}://ann:{password}@{place}",
        "{scheme}://ann:{password}@{place}x",
        "{scheme}://ann:{password}@[{place}",
        "{scheme}://ann:{password}@{place}?unknown=1",
        "{scheme}://ann:{password}:{place}",
        "{scheme}://{place}/db?password={password}&x=y",
        "{scheme}:/ann:{password}@{place}",
    ],
)
async def test_a_password_shows_in_no_error_log_or_repr(
    part, scheme, password, shape, nowhere, caplog, capfd
):
    caplog.set_level(logging.DEBUG)
    config = {f"{part}.url": shape.format(scheme=scheme, password=password, place=nowhere)}
    error = await refusal(**config)
    shown = [*traceback.format_exception(error), repr(vars(error)), caplog.text, *capfd.readouterr()]
    assert "hunter" not in "".join([*shown, repr(load_settings(config))])


async def test_a_wrong_password_is_named_and_not_shown(postgres):
    error = await refusal(store={"url": postgres.url, "password": "x@hunter#3"})
    assert "password authentication failed" in error.message
    assert "hunter" not in "".join(traceback.format_exception(error))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"broker.url": ""}, "refuses the in-memory broker"),
        ({"store.url": ""}, "no default for 'store.url'"),
        ({"blobs.url": ""}, "no default for 'blobs.url'"),
        ({"key": ""}, "makes up no key"),
        ({"broker.url": "tcp://{}"}, "list 'broker' in `allow_cleartext`"),
        ({"broker.url": "ws://{}"}, "list 'broker' in `allow_cleartext`"),
        ({"broker.url": "nats://{}", "allow_cleartext": "store"}, "list 'broker' in `allow_cleartext`"),
        ({"store.url": "postgresql://{}/db?sslmode=prefer"}, "list 'store' in `allow_cleartext`"),
        ({"blobs.url": "s3://a:b@bucket?endpoint=http://{}"}, "list 'blobs' in `allow_cleartext`"),
    ],
)
async def test_the_production_profile_refuses_before_it_connects(change, cause, nowhere):
    sound = {
        "profile": "production",
        "key": new_key(),
        "broker.url": "tls://{}",
        "store.url": "postgresql://{}/db?sslmode=require",
        "blobs.url": "s3://a:b@bucket?endpoint=https://{}",
    }
    error = await refusal(**{name: value.format(nowhere) for name, value in (sound | change).items()})
    assert isinstance(error, fabric.ConfigError) and cause in str(error)
    assert not Path(".fabric").exists()


@pytest.mark.parametrize("stage", ["production", "staging"])
async def test_each_example_runs_once_its_urls_and_key_are_given(stage, servers, monkeypatch):
    example = ROOT / "config" / f"{stage}.yaml"
    assert load_settings(example).profile == "production"
    monkeypatch.setenv("FABRIC_ALLOW_CLEARTEXT", "broker,store,blobs")
    async with fabric.connect(Echo().app, config=example) as node:
        assert (await node.call(Job(text="a"))).text == "a"


async def test_a_missing_library_gives_the_command_that_installs_it(monkeypatch, nowhere):
    for name in [each for each in sys.modules if each.startswith("fabric.store.postgres")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "asyncpg", None)
    assert "pip install '.[postgres]'" in str(await refusal(store={"url": f"postgresql://{nowhere}"}))
