"""A server's URL, parsed so that its password shows in no message, log line or `repr`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote

from fabric.base.errors import ConfigError

_SCHEME = re.compile(r"([a-z][a-z0-9+]{0,19})://", re.IGNORECASE)
_HOST = re.compile(r"(?:\[(?P<ipv6>[0-9A-Fa-f:.]+)\]|(?P<name>[\w.-]+))(?::(?P<port>\d{1,5}))?", re.ASCII)


@dataclass(frozen=True, slots=True)
class Host:
    name: str
    port: int | None

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return name if self.port is None else f"{name}:{self.port}"


@dataclass(frozen=True, slots=True)
class Address:
    """`scheme://username:password@host:port,host:port/path?option=value`. `str` gives the harmless parts."""

    scheme: str
    hosts: tuple[Host, ...]
    path: str = ""
    """Without its leading slash."""
    username: str = field(default="", repr=False)  # On its own, it may be a token.
    password: str = field(default="", repr=False)
    options: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        return f"{self.scheme}://{','.join(map(str, self.hosts))}{'/' if self.path else ''}{self.path}"


def scheme_of(url: str) -> str:
    """Empty for what is no URL, such as a path."""
    found = _SCHEME.match(url.strip())
    return found[1].lower() if found else ""


def parse_address(url: str, what: str) -> Address:
    """All before the last `@` is the login, so a password needs no escapes but `%25` for `%`."""

    def malformed(
        cause: str, remedy: str = "Write it as scheme://username:password@host:port."
    ) -> ConfigError:
        return ConfigError(f"The {what} URL is malformed: {cause}.", remedy=remedy)

    if not (scheme := scheme_of(url)):
        raise malformed("it does not start with a scheme and '://'")
    login, _, rest = url.strip().partition("://")[2].rpartition("@")
    if re.search(r"[?&]\w*(password|secret|token|key)\w*=", login, re.IGNORECASE):
        raise malformed("one of its options holds an '@'", "Write that as %40.")
    place, _, query = rest.partition("?")
    names, _, path = place.partition("/")
    hosts = [_HOST.fullmatch(each) for each in names.split(",") if names]
    if not all(each and 0 < int(each["port"] or 1) < 65536 for each in hosts):
        raise malformed("its host or port is not valid")
    # Without an '@' after it, a login would pass for a host and a path.
    if not re.fullmatch(r"[\w./%~-]*", path) or not re.fullmatch(r"([\w.-]+=[^&]*(&|\Z))*", query):
        raise malformed("what follows its host is not a path and options")
    username, _, password = login.partition(":")
    options = (each.partition("=") for each in query.split("&") if each)
    return Address(
        scheme,
        tuple(_host(each) for each in hosts if each),
        unquote(path),
        unquote(username),
        unquote(password),
        {name: unquote(value) for name, _, value in options},
    )


def _host(found: re.Match[str]) -> Host:
    return Host(found["ipv6"] or found["name"], int(found["port"]) if found["port"] else None)
