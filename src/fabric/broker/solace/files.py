"""Reads the files that settings name."""

from __future__ import annotations

import re
import ssl
from pathlib import Path

from fabric.base.errors import ConfigError

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----", re.ASCII)


def authorities(ca: Path | None, setting: str) -> str:
    """The certificates in a file, a folder or else the system's trust store, as one PEM bundle."""
    system = ssl.get_default_verify_paths()
    places = [ca] if ca else [Path(each) for each in [system.cafile or system.capath] if each]
    files = [
        file
        for place in places
        for file in (filter(Path.is_file, sorted(place.glob("*"))) if place.is_dir() else [place])
    ]
    if found := dict.fromkeys(each for file in files for each in _CERTIFICATE.findall(read(file, setting))):
        return "\n".join([*found, ""])
    raise ConfigError(
        f"There is no PEM certificate in {ca or 'the trust store of this system'}.",
        remedy=f"Set `{setting}` to a PEM file, or to a folder of them.",
    )


def read(path: Path, setting: str) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError as error:
        raise ConfigError(
            f"{path} cannot be read: {error.strerror}.", remedy=f"Correct `{setting}`."
        ) from None
