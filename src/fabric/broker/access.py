"""Where a broker is, and how to log in to it."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from fabric.base.addresses import Address


@dataclass(frozen=True, slots=True)
class Access:
    """A username and a password are in `address`, whose path is Solace's message VPN."""

    address: Address
    ca: Path | None = None
    """A PEM file, or a folder of them, to trust in place of the system's authorities."""
    cert: Path | None = None
    cert_key: Path | None = None
    cert_password: str = field(default="", repr=False)
    token: str = field(default="", repr=False)
    token_file: Path | None = None
    """It is read again for each login, so whatever renews the token only has to rewrite it."""
    credentials_file: Path | None = None
    """A NATS `.creds` file."""
