"""What only a bucket can get wrong. Each store here has a key and a loopback endpoint."""

import asyncio
import os
import re
import ssl
import traceback
import uuid
from contextlib import asynccontextmanager, closing

import pytest

from fabric.base.addresses import parse_address
from fabric.base.errors import ConfigError, Conflict, PolicyDenied, Unavailable
from fabric.store.object_blobs import ObjectBlobs
from tests.nats.identities import Certificate
from tests.servers.process import free_port
from tests.servers.relay import Relay

ENDPOINT = "endpoint=http://127.0.0.1:1"


@pytest.fixture(autouse=True)
def no_aws_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", "http://127.0.0.1:1")


@pytest.fixture
def prefix():
    return f"tests/{uuid.uuid4().hex}"


def blobs_at(url, **options):
    return ObjectBlobs(parse_address(url, "blobs"), **options)


@asynccontextmanager
async def proxy(s3, rewrite=None, *, intercept=lambda head: None):
    """Gives the port of an HTTP proxy that sends `await rewrite(head, answer)` in place of each answer.

    A request that `intercept` has an answer for does not reach the server.
    """

    async def serve(reader, writer):
        with closing(writer):
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"content-length: (\d+)", head)
            body = await reader.readexactly(int(length[1]) if length else 0)
            if answer := intercept(head):
                return writer.write(answer)
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", s3.port)
            with closing(far_writer):
                far_writer.write(head[:-2] + b"connection: close\r\n\r\n" + body)
                answer = await far_reader.read()
                writer.write(await rewrite(head, answer) if rewrite else answer)

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield server.sockets[0].getsockname()[1]


def failure(status, body=b""):
    return b"HTTP/1.1 %d No\r\nconnection: close\r\ncontent-length: %d\r\n\r\n%s" % (status, len(body), body)


COLLISION = failure(409, b"<Code>ConditionalRequestConflict</Code>")


class TestRetries:
    @pytest.mark.parametrize("exists", [False, True])
    async def test_a_put_whose_first_try_landed_unseen_succeeds(self, s3, prefix, exists):
        direct, puts = blobs_at(s3.url_of(prefix)), []
        old = await direct.put("key", b"old", replaces=None) if exists else None

        async def lose_the_first_answer(head, answer):
            puts.extend([head] if head.startswith(b"PUT") else [])
            return failure(503) if len(puts) == 1 else answer

        async with proxy(s3, lose_the_first_answer) as port:
            version = await blobs_at(s3.url_of(prefix, port=port)).put("key", b"new", replaces=old)
        assert len(puts) == 2
        assert await direct.get("key") == (b"new", version)

    async def test_a_retry_never_overwrites_a_writer_that_came_in_between(self, s3, prefix):
        rival = blobs_at(s3.url_of(prefix))

        async def let_the_rival_in(head, answer):
            if (found := await rival.get("key")).data == b"ours":
                await rival.put("key", b"theirs", replaces=found.version)
                return failure(503)
            return answer

        async with proxy(s3, let_the_rival_in) as port:
            with pytest.raises(Conflict):
                await blobs_at(s3.url_of(prefix, port=port)).put("key", b"ours", replaces=None)
        assert (await rival.get("key")).data == b"theirs"

    @pytest.mark.parametrize("exists", [False, True])
    async def test_a_collision_that_nobody_won_is_no_conflict(self, s3, prefix, exists):
        direct = blobs_at(s3.url_of(prefix))
        old = await direct.put("key", b"old", replaces=None) if exists else None
        collisions = [COLLISION] * (4 if exists else 1)  # With If-Match, obstore itself tries four times.

        def collide(head):
            return collisions.pop() if collisions and head.startswith(b"PUT") else None

        async with proxy(s3, intercept=collide) as port:
            version = await blobs_at(s3.url_of(prefix, port=port)).put("key", b"new", replaces=old)
        assert not collisions and await direct.get("key") == (b"new", version)

    async def test_endless_collisions_are_an_outage_unless_a_rival_has_won(self, s3, prefix):
        async with proxy(s3, intercept=lambda head: head.startswith(b"PUT") and COLLISION) as port:
            blobs = blobs_at(s3.url_of(prefix, port=port))
            with pytest.raises(Unavailable, match="keep colliding"):
                await blobs.put("key", b"ours", replaces=None)
            await blobs_at(s3.url_of(prefix)).put("key", b"theirs", replaces=None)
            with pytest.raises(Conflict):
                await blobs.put("key", b"ours", replaces=None)


class TestErrors:
    async def test_a_delete_that_is_refused_inside_a_200_is_explained(self, s3):
        def refusing(code):
            error = b"<Error><Key>blobs/key</Key><Code>%s</Code><Message>No</Message></Error>" % code
            return proxy(s3, intercept=lambda head: failure(200, b"<DeleteResult>%s</DeleteResult>" % error))

        async with refusing(b"NoSuchKey") as port:
            await blobs_at(s3.url_of(port=port)).delete("key")
        async with refusing(b"AccessDenied") as port:
            with pytest.raises(PolicyDenied, match="AccessDenied"):
                await blobs_at(s3.url_of(port=port)).delete("key")

    async def test_the_prefix_counts_toward_the_length_of_a_key(self, s3):
        blobs, key = blobs_at(s3.url_of("p" * 24)), "/".join(["k" * 199] * 5)
        assert await blobs.get(key) is None
        with pytest.raises(ConfigError, match="Shorten the prefix"):
            await blobs.write(f"{key}k", b"")

    async def test_a_missing_bucket_is_not_taken_for_a_missing_key_or_a_conflict(self, s3):
        blobs = blobs_at(s3.url_of(bucket="absent"))
        for call in (blobs.get("key"), blobs.put("key", b"", replaces='"1"'), blobs.delete("key")):
            with pytest.raises(ConfigError, match=r"s3://absent/blobs/key: the bucket does not exist"):
                await call

    @pytest.mark.parametrize(
        ("wrong", "code"), [("key", "InvalidAccessKeyId"), ("secret", "SignatureDoesNotMatch")]
    )
    async def test_wrong_credentials_are_named_as_the_cause(self, s3, wrong, code):
        blobs = blobs_at(s3.url_of(**{wrong: "hunter2"}))
        for call in (blobs.get("key"), blobs.put("key", b"", replaces=None), blobs.delete("key")):
            with pytest.raises(PolicyDenied, match=f"credentials were refused .403 {code}"):
                await call

    async def test_a_closed_port_is_the_fault_of_the_network(self, s3):
        with pytest.raises(Unavailable, match="cannot be reached, as the connection was refused"):
            await blobs_at(s3.url_of(port=free_port())).get("key")

    async def test_a_private_authority_is_trusted_once_the_remedy_is_followed(self, tmp_path, monkeypatch):
        authority = Certificate(tmp_path, "authority")
        own, tls = Certificate(tmp_path, "storage", authority), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(own.cert, own.key)

        async def has_nothing(reader, writer):
            with closing(writer):
                await reader.readuntil(b"\r\n\r\n")
                writer.write(failure(404, b"<Code>NoSuchKey</Code>"))

        async with await asyncio.start_server(has_nothing, "127.0.0.1", ssl=tls) as server:
            url = f"s3://key:secret@bucket?endpoint=https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            with pytest.raises(Unavailable, match=r"certificate is not trusted\. Set SSL_CERT_FILE"):
                await blobs_at(url).get("key")
            monkeypatch.setenv("SSL_CERT_FILE", str(authority.cert))
            assert await blobs_at(url).get("key") is None

    async def test_a_silent_network_ends_the_call(self, s3):
        async with Relay("127.0.0.1", s3.port) as relay:
            relay.freeze()
            with pytest.raises(Unavailable, match="did not answer in time"):
                await blobs_at(s3.url_of(port=relay.port), timeout_s=0.2).get("key")

    @pytest.mark.parametrize(
        ("status", "code", "error", "cause"),
        [
            (503, b"SlowDown", Unavailable, "answered 503 SlowDown"),
            (403, b"RequestTimeTooSkewed", Unavailable, "clock is too far off"),
            (501, b"NotImplemented", ConfigError, "does not support the request"),
            (400, b"ExpiredToken", PolicyDenied, "credentials were refused"),
            (400, b"AuthorizationHeaderMalformed", ConfigError, "another region"),
        ],
    )
    async def test_an_answer_is_explained_and_never_quoted(self, s3, status, code, error, cause):
        async def quote_the_login(head, answer):
            return failure(status, b"<Code>%s</Code>%s %s" % (code, head, s3.secret.encode()))

        async with proxy(s3, quote_the_login) as port:
            with pytest.raises(error, match=cause) as refusal:
                await blobs_at(s3.url_of(port=port)).get("key")
        shown = "".join(traceback.format_exception(refusal.value))
        assert s3.secret not in shown and s3.key not in shown


class TestUrls:
    async def test_the_environment_supplies_what_the_url_leaves_out(self, s3, prefix, monkeypatch):
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", s3.key)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", s3.secret)
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{s3.port}")
        blobs = blobs_at(f"s3://{s3.bucket}/{prefix}/")
        version = await blobs.put("key", b"data", replaces=None)
        assert blobs.is_cleartext
        assert await blobs_at(s3.url_of(prefix)).get("key") == (b"data", version)

    async def test_the_url_beats_the_environment(self, s3, prefix, monkeypatch):
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
            monkeypatch.setenv(name, "of-another-login")
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
        assert await blobs_at(s3.url_of(prefix)).get("key") is None

    def test_a_variable_that_would_send_the_blobs_elsewhere_is_refused(self, monkeypatch):
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:2")
        with pytest.raises(ConfigError, match="AWS_ENDPOINT_URL_S3 is not the endpoint"):
            blobs_at(f"s3://key:hunter2@bucket?{ENDPOINT}")

    def test_an_https_endpoint_is_not_cleartext(self):
        assert not blobs_at("s3://key:hunter2@bucket?endpoint=https://127.0.0.1:1").is_cleartext

    @pytest.mark.parametrize(
        ("url", "cause"),
        [
            (f"s3://key:hunter2@bucket?{ENDPOINT}&regoin=eu", "Did you mean 'region'"),
            (f"s3://key:hunter2@host:9000/bucket?{ENDPOINT}", "one bucket, and no server"),
            (f"s3://key:hunter2@bucket/a/../b?{ENDPOINT}", "not a valid blob key"),
            ("s3://key:hunter2@bucket?endpoint=127.0.0.1:1", "endpoint of the blobs is not valid"),
            (f"s3://hunter2@bucket?{ENDPOINT}", "only one of an access key and its secret"),
            (f"az://key:hunter2@container?{ENDPOINT}", "takes no username or password"),
        ],
    )
    def test_a_wrong_url_is_refused_without_its_secret(self, url, cause):
        with pytest.raises(ConfigError, match=cause) as refusal:
            blobs_at(url)
        assert "hunter2" not in str(refusal.value)
