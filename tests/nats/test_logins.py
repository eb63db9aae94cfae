import asyncio
import traceback
from contextlib import closing

import pytest

from fabric.base.errors import ConfigError, PolicyDenied, Unavailable
from fabric.broker.interface import Message
from tests.broker.inboxes import listen
from tests.nats.identities import Certificate, Nkey
from tests.waiting import until

SECRET = "hunter2"


@pytest.fixture(autouse=True)
def no_secret_is_logged(caplog):
    yield
    assert SECRET not in "".join(map(caplog.handler.format, caplog.get_records("call")))


@pytest.fixture
def ca(tmp_path):
    return Certificate(tmp_path, "ca")


@pytest.fixture
def serve_tls(serve, ca, tmp_path):
    def serve_tls(more=""):
        own = Certificate(tmp_path, "server", ca)
        server = serve(f'tls {{ cert_file: "{own.cert}", key_file: "{own.key}", timeout: 10\n{more} }}')
        return f"tls://127.0.0.1:{server.port}"

    return serve_tls


async def works(connection):
    heard = await listen(connection, "news")
    connection.publish(Message("news", b""))
    return await heard.at_least(1)


async def refused(error, cause, connecting):
    with pytest.raises(error, match=cause) as refusal:
        await connecting
    assert SECRET not in "".join(traceback.format_exception(refusal.value))


async def test_a_password(serve, connect):
    server = serve(f'authorization {{ user: ann, password: "{SECRET}@/: x" }}')
    connection = await connect(f"nats://ann:{SECRET}@/: x@127.0.0.1:{server.port}")
    assert await works(connection) and SECRET not in repr(connection)
    for login in (f"ann:{SECRET}@", ""):
        await refused(PolicyDenied, "refused the login", connect(f"nats://{login}127.0.0.1:{server.port}"))


async def test_a_token_as_a_setting_or_in_the_url(serve, connect):
    server = serve(f"authorization {{ token: {SECRET} }}")
    assert await works(await connect(server.url, token=SECRET))
    assert await works(await connect(f"nats://{SECRET}@127.0.0.1:{server.port}"))
    await refused(PolicyDenied, "refused the login", connect(server.url, token=f"{SECRET}-wrong"))


async def test_a_token_file_is_read_again_until_the_login_succeeds(serve, connect, tmp_path, caplog):
    server, file = serve(f"authorization {{ token: {SECRET}-old }}"), tmp_path / "token"
    file.write_text(f"{SECRET}-old\n")
    connection = await connect(server.url, token_file=file)
    server.config = f"authorization {{ token: {SECRET}-new }}"
    server.reload()
    await until(lambda: "refused the login" in caplog.text)
    file.unlink()
    await until(lambda: "No such file" in caplog.text)
    file.write_text(f"{SECRET}-new\n")
    await until(lambda: connection.connected)
    assert await works(connection)


async def test_a_credentials_file(serve, connect, tmp_path):
    unlimited = dict.fromkeys(["subs", "data", "payload"], -1)
    operator = Nkey("operator")
    account = Nkey("account", operator, limits={"conn": -1, **unlimited})
    server = serve(
        f'operator: "{operator.jwt}"\nresolver: MEMORY\n'
        f'resolver_preload {{ {account.public}: "{account.jwt}" }}',
        jetstream=False,
    )
    file = tmp_path / "user.creds"
    file.write_text(Nkey("user", account, **unlimited).credentials())
    assert await works(await connect(server.url, credentials_file=file))
    file.write_text(Nkey("user", Nkey("account", operator), **unlimited).credentials())
    await refused(PolicyDenied, "refused the login", connect(server.url, credentials_file=file))


@pytest.mark.parametrize("setting", ["ca", "cert", "credentials_file"])
@pytest.mark.parametrize(
    "content", [SECRET, f"-BEGIN NATS USER JWT-\nx\n-BEGIN USER NKEY SEED-\n{SECRET}"], ids=["junk", "seed"]
)
async def test_a_damaged_file_is_named_and_not_quoted(nats, connect, tmp_path, setting, content):
    (file := tmp_path / "file").write_text(content)
    await refused(ConfigError, f"`broker.{setting}`: its content", connect(nats.url, **{setting: file}))


async def test_tls_trusts_the_given_authority_and_no_other(serve_tls, connect, ca, tmp_path):
    url = serve_tls()
    assert await works(await connect(url, ca=ca.cert))
    assert await works(await connect(url, ca=ca.cert.parent))
    await refused(Unavailable, "not trusted", connect(url))
    await refused(Unavailable, "not trusted", connect(url, ca=Certificate(tmp_path, "other").cert))
    await refused(
        Unavailable, "not trusted.*mismatch", connect(url.replace("127.0.0.1", "localhost"), ca=ca.cert)
    )


async def test_a_client_certificate(serve_tls, connect, ca, tmp_path):
    url = serve_tls(f'verify: true, ca_file: "{ca.cert}"')
    own = Certificate(tmp_path, "client", ca, SECRET.encode())
    login = {"ca": ca.cert, "cert": own.cert, "cert_key": own.key}
    assert await works(await connect(url, **login, cert_password=SECRET))
    await refused(ConfigError, "cert_password", connect(url, **login))
    await refused(Unavailable, "client certificate", connect(url, ca=ca.cert))


async def test_tls_sends_not_a_byte_to_a_server_that_offers_none(nats, connect):
    sent = asyncio.get_running_loop().create_future()

    async def greet_as_the_real_server(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", nats.port)
        with closing(writer), closing(far_writer):
            writer.write(await far_reader.readline())
            sent.set_result(await reader.read(1))

    async with await asyncio.start_server(greet_as_the_real_server, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        await refused(Unavailable, "offers no TLS", connect(f"tls://ann:{SECRET}@127.0.0.1:{port}"))
        assert await sent == b""


async def test_a_server_that_never_greets_or_hangs_up_is_an_error(relay, connect, monkeypatch):
    monkeypatch.setattr("fabric.broker.nats.client.CONNECT_TIMEOUT_S", 0.2)
    relay.freeze()
    await refused(Unavailable, "did not answer in time", connect(relay.url))
    relay.refusing = True
    await refused(Unavailable, "Cannot connect", connect(relay.url))
