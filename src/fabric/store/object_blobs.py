"""Blobs in a bucket, with the service's own conditional writes."""

from __future__ import annotations

import asyncio
import os
import re
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from obstore.exceptions import (
    AlreadyExistsError,
    BaseError,
    PermissionDeniedError,
    PreconditionError,
    UnauthenticatedError,
)
from obstore.store import from_url

from fabric.base.addresses import Address
from fabric.base.errors import ConfigError, FabricError, PolicyDenied, Unavailable, suggestion
from fabric.store.blobs import MAX_KEY_BYTES, Blob, check_key, overtaken

if TYPE_CHECKING:
    from obstore import GetResult, ObjectMeta, PutMode, PutResult
    from obstore.store import RetryConfig

_WRITE_ID = "fabricwrite"
"""Metadata by which a put knows its own object. Equal bytes would not do: a rival may write those too."""
_RETRIES: RetryConfig = {
    "max_retries": 3,
    "retry_timeout": timedelta(seconds=10),
    "backoff": {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=1), "base": 2},
}
_CONNECT_TIMEOUT = timedelta(seconds=3)
_COLLISION_PAUSES_S = (0, 0.1, 0.2, 0.4)
_S3_OPTIONS = ("endpoint", "region")
_ENDPOINT_VARIABLES = {
    "s3": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"),
    "az": ("AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"),
}
_DENIALS = r"^40[13]|Token|AccessDenied"
_NETWORK_CAUSES = {
    "connection refused": "the connection was refused",
    "dns error": "its host name is unknown",
    "timedout": "it did not answer in time",
}


class ObjectBlobs:
    """`timeout_s` bounds one call, retries included."""

    def __init__(self, address: Address, *, timeout_s: float = 30) -> None:
        self._root = str(address).rstrip("/")
        self._prefix = address.path.rstrip("/")
        self._needs_generation = address.scheme == "gs"
        self._timeout_s = timeout_s
        _check_place(address)
        self._endpoint = _endpoint_of(address)
        options = _s3_options(address, self._endpoint) if address.scheme == "s3" else _plain_options(address)
        try:
            self._store = from_url(
                self._root,
                client_options={"allow_http": self.is_cleartext, "connect_timeout": _CONNECT_TIMEOUT},
                retry_config=_RETRIES,
                **options,
            )
        except (BaseError, ValueError) as error:
            raise ConfigError(
                f"obstore does not accept the settings for {self._root} ({type(error).__name__}).",
                remedy="Check the URL's options, the provider's variables in the environment, and that "
                "SSL_CERT_FILE, if it is set, names a PEM file.",
            ) from None

    @property
    def is_cleartext(self) -> bool:
        return self._endpoint.lower().startswith("http://")

    async def get(self, key: str) -> Blob | None:
        async with self._explained("read", key):
            if not (found := await self._find(key)):
                return None
            version = self._version_of(found.meta)
            return Blob(bytes(await found.bytes_async()), version)

    async def put(self, key: str, data: bytes, *, replaces: str | None) -> str:
        write_id = uuid.uuid4().hex
        async with self._explained("write", key):
            for pause_s in _COLLISION_PAUSES_S:
                await asyncio.sleep(pause_s)
                if version := await self._try_put(key, data, replaces, write_id):
                    return version
        raise Unavailable(
            f"Cannot write {self.describe(key)}: other requests for it keep colliding with ours (409).",
            remedy="Try again.",
        )

    async def write(self, key: str, data: bytes) -> None:
        async with self._explained("write", key):
            await self._store.put_async(key, data, use_multipart=False)

    async def delete(self, key: str) -> None:
        async with self._explained("remove", key):
            try:
                await self._store.delete_async(key)
            except (BaseError, FileNotFoundError) as error:
                is_absent = isinstance(error, FileNotFoundError) or "NoSuchKey" in _answer_in(error)
                if _lacks_bucket(error) or not is_absent:
                    raise

    def describe(self, key: str) -> str:
        return f"{self._root}/{key}"

    async def _try_put(self, key: str, data: bytes, replaces: str | None, write_id: str) -> str | None:
        """None after a 409. That says only that another request was under way, which may have failed too."""
        try:
            stored = await self._store.put_async(
                key, data, mode=_mode_of(replaces), attributes={_WRITE_ID: write_id}, use_multipart=False
            )
        except (AlreadyExistsError, PreconditionError) as error:
            found = await self._find(key)
            version = self._version_of(found.meta) if found else None
            # After a retry, the object in the way may be the one that our first try wrote.
            if found and found.attributes.get(_WRITE_ID) == write_id:
                return version
            if version == replaces and _answer_in(error).startswith("409"):
                return None
            raise overtaken(self.describe(key)) from None
        return self._version_of(stored)

    async def _find(self, key: str) -> GetResult | None:
        """The body is not read until it is asked for. A HEAD could not tell a missing bucket from a key."""
        try:
            found = await self._store.get_async(key)
        except FileNotFoundError as error:
            if _lacks_bucket(error):
                raise
            return None
        # SeaweedFS answers for the prefix of longer keys too, with an empty tag.
        return None if found.meta["e_tag"] == '""' else found

    def _version_of(self, meta: ObjectMeta | PutResult) -> str:
        if not (tag := meta["e_tag"]):
            raise ConfigError(
                f"The service behind {self._root} gives no ETag, so it cannot write conditionally.",
                remedy="Use one that supports If-Match and If-None-Match.",
            )
        return f"{tag}\n{meta['version']}" if self._needs_generation else tag

    @asynccontextmanager
    async def _explained(self, verb: str, key: str) -> AsyncIterator[None]:
        if len(f"{self._prefix}/{check_key(key)}".lstrip("/")) > MAX_KEY_BYTES:
            raise ConfigError(
                f"Cannot {verb} {self.describe(key)}: with its prefix, a key may take {MAX_KEY_BYTES} bytes.",
                remedy="Shorten the prefix in the blobs URL.",
            )
        try:
            async with asyncio.timeout(self._timeout_s):
                yield
        except (BaseError, OSError) as error:
            raise _explain(error, f"Cannot {verb} {self.describe(key)}") from None


def _mode_of(replaces: str | None) -> PutMode:
    if replaces is None:
        return "create"
    tag, _, generation = replaces.partition("\n")
    return {"e_tag": tag, "version": generation} if generation else {"e_tag": tag}


def _check_place(address: Address) -> None:
    if len(address.hosts) != 1 or address.hosts[0].port:
        raise ConfigError(
            "The blobs URL must name one bucket, and no server.",
            remedy="Write it as s3://bucket/prefix?endpoint=https://host:port.",
        )
    if prefix := address.path.rstrip("/"):
        check_key(prefix)


def _endpoint_of(address: Address) -> str:
    """Empty for the provider's own."""
    variables = _ENDPOINT_VARIABLES.get(address.scheme, ())
    endpoint = next(filter(None, [address.options.get("endpoint"), *map(os.environ.get, variables)]), "")
    if endpoint and not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./-]*)?", endpoint, re.IGNORECASE):
        raise ConfigError("The endpoint of the blobs is not valid.", remedy="Write it as https://host:port.")
    return endpoint.rstrip("/")


def _s3_options(address: Address, endpoint: str) -> dict[str, Any]:
    for name in address.options.keys() - _S3_OPTIONS:
        raise ConfigError(
            f"The blobs URL has the unknown option '{name}'.",
            remedy=suggestion(name, _S3_OPTIONS) or "Use 'endpoint', 'region', and AWS_* variables.",
        )
    if os.environ.get("AWS_ENDPOINT_URL_S3", endpoint).rstrip("/") != endpoint:
        raise ConfigError(
            "AWS_ENDPOINT_URL_S3 is not the endpoint in the blobs URL, and obstore would obey the variable.",
            remedy="Remove one of the two.",
        )
    config = {**address.options, "endpoint": endpoint} if endpoint else dict(address.options)
    if not (address.username or address.password):
        return {"config": config}
    if not (address.username and address.password):
        raise ConfigError(
            "The blobs have only one of an access key and its secret.",
            remedy="Give both, as s3://key:secret@bucket, or neither.",
        )
    login = {"access_key_id": address.username, "secret_access_key": address.password}
    # Only a provider keeps the AWS_SESSION_TOKEN of some other login from being sent with this one.
    return {"config": config | login, "credential_provider": lambda: {**login, "expires_at": None}}


def _plain_options(address: Address) -> dict[str, Any]:
    if address.username or address.password:
        raise ConfigError(
            f"A {address.scheme}:// URL takes no username or password.",
            remedy="Use the provider's variables in the environment.",
        )
    return {"config": dict(address.options)}


def _lacks_bucket(error: Exception) -> bool:
    return re.search("<Code>(NoSuchBucket|ContainerNotFound)<", str(error)) is not None


def _answer_in(error: Exception) -> str:
    """The status and the code. A delete goes as a batch of one, whose refusal is a code inside a 200."""
    patterns = (r"status code: (\d+)", r"(?:<Code>|\(code: )(\w+)[<)]")
    return " ".join(found[1] for each in patterns if (found := re.search(each, str(error))))


def _explain(error: Exception, failure: str) -> FabricError:
    """The service's own text may quote keys and tokens, so only its status and its code are repeated."""
    text, answer = str(error), _answer_in(error)
    if _lacks_bucket(error):
        return ConfigError(f"{failure}: the bucket does not exist.", remedy="Create it, or correct the URL.")
    if "RequestTimeTooSkewed" in answer:
        return Unavailable(f"{failure}: this machine's clock is too far off.", remedy="Set it right.")
    if "NotImplemented" in answer:
        return ConfigError(
            f"{failure}: the service does not support the request ({answer}).",
            remedy="Use one that supports If-Match, If-None-Match and DeleteObjects.",
        )
    if isinstance(error, PermissionDeniedError | UnauthenticatedError) or re.search(_DENIALS, answer):
        return PolicyDenied(
            f"{failure}: the credentials were refused ({answer}).",
            remedy="Check the key and its secret, that the bucket exists, and that the key may read, write, "
            "delete and list in it.",
        )
    if re.search("Redirect|AuthorizationHeaderMalformed", text):
        return ConfigError(f"{failure}: the bucket is in another region.", remedy="Set ?region= in the URL.")
    if re.search(r"/latest/api/token|/computeMetadata/|/metadata/identity/", text):
        return Unavailable(
            f"{failure}: no credentials are set, and the machine's metadata service gave none.",
            remedy="Put them in the blobs URL, or in the provider's variables such as AWS_ACCESS_KEY_ID.",
        )
    if answer:
        return Unavailable(f"{failure}: the service answered {answer}.", remedy="Check its health.")
    text = "timedout" if isinstance(error, TimeoutError) else text.lower()
    if "invalidcertificate" in text:
        return Unavailable(
            f"{failure}: the service's certificate is not trusted.",
            remedy="Set SSL_CERT_FILE to the authority that signed it, and use a host name that it lists.",
        )
    cause = next((cause for sign, cause in _NETWORK_CAUSES.items() if sign in text), "the connection failed")
    return Unavailable(
        f"{failure}: the service cannot be reached, as {cause}.", remedy="Check the endpoint and the network."
    )
