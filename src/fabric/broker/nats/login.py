"""Turns an `Access` into the client's options, and a failed connection into its cause."""

from __future__ import annotations

import base64
import binascii
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nkeys  # type: ignore[import-untyped]
from nats.errors import SecureConnWantedError

from fabric.base.errors import ConfigError, FabricError, PolicyDenied, Unavailable
from fabric.broker.access import Access

_CREDENTIALS = re.compile(r"BEGIN NATS USER JWT-+\s+(\S+).*BEGIN USER NKEY SEED-+\s+(\S+)", re.DOTALL)


def login_options(access: Access) -> dict[str, Any]:
    """This reads files. It is called for each connection, so that renewed ones are picked up."""
    address = access.address
    options: dict[str, Any] = {}
    if address.scheme == "tls" or access.ca or access.cert:
        options["tls"] = _tls_context(access)
    if access.credentials_file:
        options |= _signer(access.credentials_file)
    if access.token_file:
        with _reading("token_file", access.token_file):
            options["token"] = access.token_file.read_text().strip()
    elif access.token:
        options["token"] = access.token
    elif address.password:
        options |= {"user": address.username, "password": address.password}
    elif address.username:
        options["token"] = address.username  # As in every NATS client, `nats://word@host` gives a token.
    return options


def explain(error: BaseException, server: str) -> FabricError:
    said = str(error).removeprefix("nats: ")
    if re.search("authorization|authentication", said, re.IGNORECASE):
        return PolicyDenied(
            f"The NATS server {server} refused the login: {said}.",
            remedy="Check the broker's username and password, token, certificate or credentials file.",
        )
    if isinstance(error, SecureConnWantedError):
        cause, remedy = "it offers no TLS", "Turn TLS on in the server. Nothing was sent in clear."
    elif isinstance(error, ssl.SSLCertVerificationError):
        cause = f"its certificate is not trusted ({error.verify_message})"
        remedy = "Set `broker.ca` to its authority, and use a host name that the certificate lists."
    elif isinstance(error, ssl.SSLError):
        cause = f"TLS failed ({error.reason})"
        remedy = "If the server asks for a client certificate, set `broker.cert` and `broker.cert_key`."
    elif isinstance(error, TimeoutError):
        cause, remedy = "it did not answer in time", "Check the URL, and the network on the way there."
    elif isinstance(error, ConnectionRefusedError):
        cause, remedy = "the connection was refused", "Check the URL, and that the server is running."
    else:
        cause = said or type(error).__name__
        remedy = "Check the URL, and whether the server asks for a client certificate. Its log may say more."
    return Unavailable(f"Cannot connect to the NATS server {server}: {cause}.", remedy=remedy)


def _tls_context(access: Access) -> ssl.SSLContext:
    ca = access.ca
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if ca else ssl.create_default_context()
    if ca:
        with _reading("ca", ca):
            # OpenSSL would find a folder's files only under their hashed names.
            for file in [*ca.glob("*.pem"), *ca.glob("*.crt"), *ca.glob("*.0")] if ca.is_dir() else [ca]:
                context.load_verify_locations(file)
    if access.cert:
        with _reading("cert", access.cert, "Check it, `broker.cert_key` and `broker.cert_password`."):
            # With no password at all, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(access.cert, access.cert_key, lambda: access.cert_password)
    return context


def _signer(path: Path) -> dict[str, Any]:
    """The client's own reader of this file loops forever if it holds no JWT."""
    with _reading("credentials_file", path, "Use a .creds file as `nsc generate creds` writes it."):
        if not (found := _CREDENTIALS.search(path.read_text())):
            raise ValueError
        key = nkeys.from_seed(bytearray(found[2].encode()))
    return {
        "user_jwt_cb": found[1].encode,
        "signature_cb": lambda nonce: base64.b64encode(key.sign(nonce.encode())),
    }


@contextmanager
def _reading(setting: str, path: Path, remedy: str = "Check the path and the file.") -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, binascii.Error, nkeys.NkeysError) as error:
        # Only the system's words are repeated, since a parser's may quote the secret.
        is_systems = isinstance(error, OSError) and not isinstance(error, ssl.SSLError)
        cause = getattr(error, "strerror", "") if is_systems else "its content is not valid"
        raise ConfigError(f"Cannot use {path} as `broker.{setting}`: {cause}.", remedy=remedy) from None
