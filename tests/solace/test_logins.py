"""TLS and the three ways to log in. Certificates and tokens are tested as far as what the client is given."""

import logging
import os
import ssl
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fabric.base.addresses import Host, parse_address
from fabric.base.errors import ConfigError, FabricError, PolicyDenied, Unavailable
from fabric.broker.access import Access
from fabric.broker.interface import Message
from fabric.broker.solace import SolaceBroker, login
from tests.broker.inboxes import listen
from tests.servers.process import free_port
from tests.servers.relay import Relay
from tests.solace.logins import provision
from tests.waiting import until

SECRET = "s3cret-of-the-test"


def access(url, **settings):
    return Access(parse_address(url, "broker"), **settings)


def handed_over(url, **settings):
    with login.properties(access(url, **settings)) as properties:
        return {name.removeprefix("solace.messaging."): value for name, value in properties.items()}


@asynccontextmanager
async def connected(access):
    connection = SolaceBroker(access)
    try:
        await connection.start()
        yield connection
    finally:
        await connection.close()


async def refusal(access):
    with pytest.raises(FabricError) as caught:
        async with connected(access):
            pass
    return caught.value


@pytest.fixture
def stranger(tmp_path):
    """A certificate that no broker knows, and its key under the password `SECRET`."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=stranger")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(days=1))
    pem, lock = serialization.Encoding.PEM, serialization.BestAvailableEncryption(SECRET.encode())
    (tmp_path / "cert.pem").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    (tmp_path / "key.pem").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, lock))
    return tmp_path / "cert.pem", tmp_path / "key.pem"


@pytest.fixture
def tls():
    url, ca = os.environ.get("TEST_SOLACE_TLS_URL"), os.environ.get("TEST_SOLACE_CA")
    if not (url and ca):
        pytest.skip("TEST_SOLACE_TLS_URL and TEST_SOLACE_CA name no Solace broker with TLS")
    return access(url, ca=Path(ca))


class TestSettings:
    def test_each_host_keeps_the_scheme_and_the_path_is_the_message_vpn(self, stranger):
        given = handed_over("wss://me:pw@one.example:443,two.example/acme", ca=stranger[0])
        assert given["transport.host"] == "wss://one.example:443,wss://two.example"
        assert given["service.vpn-name"] == "acme"
        assert all(
            given[f"tls.cert-{each}"] for each in ("validated", "reject-expired", "validate-servername")
        )
        assert not Path(given["tls.trust-store-path"]).exists()

    def test_a_certificate_takes_the_place_of_a_password(self, stranger):
        cert, key = stranger
        given = handed_over("tcps://me@host.example", ca=cert, cert=cert, cert_key=key, cert_password=SECRET)
        assert {name: value for name, value in given.items() if name.startswith("authentication")} == {
            "authentication.scheme": "AUTHENTICATION_SCHEME_CLIENT_CERTIFICATE",
            "authentication.client-cert.username": "me",
            "authentication.client-cert.file": str(cert),
            "authentication.client-cert.private-key-file": str(key),
            "authentication.client-cert.private-key-password": SECRET,
        }

    @pytest.mark.parametrize(
        ("url", "settings", "cause"),
        [
            ("tcp://host.example", {"ca": Path("ca.pem")}, "`broker.ca` needs TLS"),
            ("ws://host.example", {"cert": Path("cert.pem")}, "`broker.cert` needs TLS"),
            ("tcp://host.example", {"token": SECRET}, "`broker.token` needs TLS"),
            (f"tcps://me:{SECRET}@host.example", {"token": SECRET}, "one way to log in"),
            ("tcps://host.example", {"cert_key": Path("key.pem")}, "`broker.cert` is not"),
            ("tcps://host.example", {"credentials_file": Path("a.creds")}, "is for NATS"),
            (f"tcps://host.example?password={SECRET}", {}, "takes no options"),
            ("tcps:///acme", {}, "names no host"),
        ],
    )
    def test_a_setting_that_the_client_would_ignore_is_refused(self, url, settings, cause):
        with pytest.raises(ConfigError, match=cause) as caught:
            SolaceBroker(access(url, **settings))
        assert SECRET not in str(caught.value)

    @pytest.mark.parametrize(
        ("setting", "name", "cause"),
        [
            ("ca", "absent", "No such file"),
            ("ca", "empty", "no PEM certificate"),
            ("cert", "absent", "broker.cert"),
            ("token_file", "empty", "is empty"),
        ],
    )
    async def test_a_file_that_is_of_no_use_is_named(self, tmp_path, setting, name, cause):
        (tmp_path / "empty").touch()
        error = await refusal(access(f"tcps://127.0.0.1:{free_port()}", **{setting: tmp_path / name}))
        assert isinstance(error, ConfigError) and cause in str(error) and name in str(error)

    async def test_a_wrong_password_for_the_key_is_named(self, stranger):
        cert, key = stranger
        locked = access(f"tcps://127.0.0.1:{free_port()}", ca=cert, cert=cert, cert_key=key)
        error = await refusal(replace(locked, cert_password="wrong"))
        assert isinstance(error, ConfigError) and "cert_password" in str(error)
        assert isinstance(await refusal(replace(locked, cert_password=SECRET)), Unavailable)

    @pytest.mark.parametrize("scheme", ["tcp", "tcps", "ws", "wss"])
    async def test_a_broker_that_is_not_there_is_unavailable(self, scheme):
        place = f"127.0.0.1:{free_port()}"
        error = await refusal(access(f"{scheme}://me:{SECRET}@{place}"))
        assert isinstance(error, Unavailable) and place in str(error) and SECRET not in str(error)

    async def test_a_password_that_the_client_refuses_is_not_quoted(self):
        error = await refusal(access(f"tcp://me:{SECRET * 40}@127.0.0.1:{free_port()}"))
        assert isinstance(error, ConfigError) and SECRET not in str(error)


class TestLogins:
    async def test_a_wrong_password_is_named_and_shows_nowhere(self, solace, namespace, caplog, capfd):
        caplog.set_level(logging.DEBUG)
        await provision(solace, namespace)
        wrong = access(solace.url_for(username=f"{namespace}.worker", password=SECRET))
        error = await refusal(wrong)
        assert isinstance(error, PolicyDenied) and "refused the login" in str(error)
        assert SECRET not in f"{error} {error!r} {vars(SolaceBroker(wrong))} {caplog.text}"
        assert capfd.readouterr() == ("", "")

    async def test_an_unknown_message_vpn_is_named(self, solace):
        error = await refusal(Access(replace(solace.address, path="no-such-vpn")))
        assert isinstance(error, ConfigError) and "message VPN" in str(error)

    async def test_the_next_host_takes_over_from_one_that_is_gone(self, solace):
        async with Relay(solace.host, solace.port) as first, Relay(solace.host, solace.port) as second:
            hosts = tuple(Host("127.0.0.1", port) for port in (free_port(), first.port, second.port))
            async with connected(Access(replace(solace.address, hosts=hosts))) as connection:
                back = []
                connection.on_reconnect(lambda: back.append(True))
                first.refusing = True
                first.cut()
                await until(lambda: back)
                await connection.send(Message("nobody/listens", b""))


class TestTls:
    @pytest.mark.parametrize("source", ["file", "bundle", "folder", "system"])
    async def test_the_authority_comes_from_a_file_a_folder_or_the_system(
        self, tls, source, stranger, tmp_path, monkeypatch
    ):
        system = ssl.get_default_verify_paths().cafile
        bundle = tmp_path / "bundle.crt"
        bundle.write_text("".join(Path(each).read_text() for each in (system, stranger[0], tls.ca) if each))
        if source == "system":
            monkeypatch.setenv("SSL_CERT_FILE", str(bundle))
        ca = {"file": tls.ca, "bundle": bundle, "folder": tmp_path, "system": None}[source]
        async with connected(replace(tls, ca=ca)) as connection:
            heard = await listen(connection, topic := f"tls/{tmp_path.name}")
            connection.publish(Message(topic, b"sealed"))
            assert (await heard.at_least(1)).payloads == [b"sealed"]

    async def test_a_certificate_from_another_authority_is_refused(self, tls, stranger):
        error = await refusal(replace(tls, ca=stranger[0]))
        assert isinstance(error, ConfigError) and "broker.ca" in str(error)

    async def test_a_certificate_for_another_host_is_refused(self, tls):
        (host,) = tls.address.hosts
        async with Relay(host.name, host.port) as relay:
            elsewhere = replace(tls.address, hosts=(Host("127.0.0.1", relay.port),))
            error = await refusal(replace(tls, address=elsewhere))
        assert isinstance(error, ConfigError) and "host name" in str(error)

    async def test_a_token_is_read_again_for_each_login(self, tls, solace, tmp_path, monkeypatch):
        if not solace.is_stand_in:
            pytest.skip("only a stand-in lets any token in")
        tokens, credentials = [], login._credentials

        def noted(access):
            given = credentials(access)
            tokens.append(given["solace.messaging.authentication.oauth2.access-token"])
            return given

        monkeypatch.setattr(login, "_credentials", noted)
        (token_file := tmp_path / "token").write_text("first\n")
        (host,) = tls.address.hosts
        async with Relay(host.name, host.port) as relay:
            address = replace(tls.address, hosts=(Host(host.name, relay.port),), username="", password="")
            async with connected(replace(tls, address=address, token_file=token_file)) as connection:
                token_file.write_text("second\n")
                relay.cut()
                await until(lambda: len(tokens) > 1 and connection.connected)
        assert tokens == ["first", "second"]
