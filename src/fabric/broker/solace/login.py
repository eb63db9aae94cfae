"""The settings that Solace's client gets for one login."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from solace.messaging.config.solace_constants import authentication_constants as schemes
from solace.messaging.config.solace_properties import authentication_properties as authentication
from solace.messaging.config.solace_properties import service_properties as service
from solace.messaging.config.solace_properties import transport_layer_properties as transport
from solace.messaging.config.solace_properties import transport_layer_security_properties as tls

from fabric.base.addresses import Address
from fabric.base.errors import ConfigError
from fabric.broker.access import Access
from fabric.broker.solace.files import authorities, read

Properties = dict[str, str | int | bool]

_TLS_SCHEMES = ("tcps", "wss")


def vpn_of(address: Address) -> str:
    return address.path.strip("/") or "default"


def check(access: Access) -> None:
    """Refuse what the client would ignore: given `tcp://` and a certificate, it connects in clear."""
    address = access.address
    given = {
        name: f"`broker.{name}`"
        for name in ("ca", "cert", "cert_key", "token", "token_file")
        if getattr(access, name)
    }
    ways = [given[name] for name in ("cert", "token", "token_file") if name in given]
    if not address.hosts:
        raise ConfigError("The broker URL names no host.", remedy="Write it as tcps://host:55443/vpn.")
    if address.options:
        raise ConfigError("A Solace URL takes no options.", remedy="Remove all from its '?' on.")
    if access.credentials_file:
        raise ConfigError("`broker.credentials_file` is for NATS.", remedy="Remove it for a Solace broker.")
    if given and address.scheme not in _TLS_SCHEMES:
        raise ConfigError(
            f"{next(iter(given.values()))} needs TLS, and {address} is in clear.",
            remedy="Use tcps:// or wss://.",
        )
    if access.cert_key and not access.cert:
        raise ConfigError("`broker.cert_key` is set, and `broker.cert` is not.", remedy="Set both.")
    if len(ways := ways + ["a password"] * bool(address.password)) > 1:
        raise ConfigError(f"Solace takes one way to log in, not {' and '.join(ways)}.", remedy="Keep one.")


@contextmanager
def properties(access: Access) -> Iterator[Properties]:
    """They hold until the block ends. Files are read anew, so a renewed token or certificate is used."""
    address = access.address
    plain: Properties = {
        transport.HOST: ",".join(f"{address.scheme}://{host}" for host in address.hosts),
        service.VPN_NAME: vpn_of(address),
        transport.CONNECTION_ATTEMPTS_TIMEOUT: 5000,
        transport.CONNECTION_RETRIES: 0,
        transport.CONNECTION_RETRIES_PER_HOST: 0,
        # The client's own reconnection would bring back neither queues nor a new token.
        transport.RECONNECTION_ATTEMPTS: 0,
        **_credentials(access),
    }
    if address.scheme not in _TLS_SCHEMES:
        yield plain
        return
    # The client takes only a folder, with nothing in it but certificates.
    with tempfile.TemporaryDirectory(prefix="fabric-ca-") as folder:
        Path(folder, "authorities.pem").write_text(authorities(access.ca, "broker.ca"))
        yield plain | {
            tls.TRUST_STORE_PATH: folder,
            tls.CERT_VALIDATED: True,
            tls.CERT_REJECT_EXPIRED: True,
            tls.CERT_VALIDATE_SERVERNAME: True,
        }


def _credentials(access: Access) -> Properties:
    username = access.address.username
    if access.cert:
        key = access.cert_key or access.cert
        read(access.cert, "broker.cert")
        read(key, "broker.cert_key")
        optional = {
            authentication.SCHEME_CLIENT_CERT_USER_NAME: username,
            authentication.SCHEME_CLIENT_PRIVATE_KEY_FILE_PASSWORD: access.cert_password,
        }
        return {
            authentication.SCHEME: schemes.AUTHENTICATION_SCHEME_CLIENT_CERT,
            authentication.SCHEME_SSL_CLIENT_CERT_FILE: str(access.cert),
            authentication.SCHEME_SSL_CLIENT_PRIVATE_KEY_FILE: str(key),
            **{name: value for name, value in optional.items() if value},
        }
    if access.token or access.token_file:
        return {
            authentication.SCHEME: schemes.AUTHENTICATION_SCHEME_OAUTH2,
            authentication.SCHEME_OAUTH2_ACCESS_TOKEN: (
                _token_in(access.token_file) if access.token_file else access.token
            ),
        }
    return {
        authentication.SCHEME: schemes.AUTHENTICATION_SCHEME_BASIC,
        authentication.SCHEME_BASIC_USER_NAME: username or "default",
        authentication.SCHEME_BASIC_PASSWORD: access.address.password,
    }


def _token_in(path: Path) -> str:
    if token := read(path, "broker.token_file").strip():
        return token
    raise ConfigError(f"`broker.token_file`, {path}, is empty.", remedy="Write an access token to it.")
