"""Whom a mesh is linked with, and on what terms. By default a peer gets nothing and gives nothing."""

from __future__ import annotations

import re
from collections import Counter
from fnmatch import fnmatchcase
from typing import Annotated, Self

from pydantic import AfterValidator, Field, SecretStr, model_validator

from fabric.base.setting_types import Group, Listening, OneOrMore, checked_by
from fabric.broker.topics import check_namespace


def _public_key(text: str) -> str:
    from fabric.links.keys import PublicKey  # It takes memory that a node with no links can save.

    return str(PublicKey.parse(text))


def _mesh_name(name: str) -> str:
    if len(name) > 32 or not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):
        raise ValueError("must be up to 32 lower-case letters, digits and dashes, such as acme-billing")
    return name


def _fingerprint(text: str) -> str:
    if not re.fullmatch("[0-9a-f]{64}", text):
        raise ValueError("must be 64 lower-case hex digits")
    return text


def _pattern(text: str) -> str:
    if not re.fullmatch(r"[\w.*-]{1,256}", text, re.ASCII):
        raise ValueError("must be the name of a processor or of a type, in which * stands for anything")
    return text


MeshName = Annotated[str, AfterValidator(_mesh_name)]
_Fingerprint = Annotated[str, AfterValidator(_fingerprint)]
_Patterns = Annotated[tuple[Annotated[str, AfterValidator(_pattern)], ...], OneOrMore, Field(max_length=1024)]
_Key = Annotated[str, checked_by(_public_key)]


class Quota(Group):
    concurrency: int = Field(default=64, ge=1, le=1024)
    rate: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """New entities a second."""
    max_bytes: int | None = Field(default=None, ge=1)
    """Of one request."""


class PeerSetting(Group):
    keys: Annotated[tuple[_Key, ...], OneOrMore, Field(max_length=16)]
    dial: Listening = None
    namespace: Annotated[str, checked_by(check_namespace)] | None = None
    """The peer's, if it is on this mesh's broker."""
    exports: _Patterns = ()
    imports: _Patterns = ()
    may_pass_on: bool = False
    """It may offer our exports to others."""
    takes_passed_on: bool = False
    """We import what it has only imported."""
    quota: Quota = Quota()
    fingerprints: dict[_Fingerprint, _Fingerprint] = Field(default_factory=dict)
    """From the peer's to ours."""

    @model_validator(mode="after")
    def _is_unambiguous(self) -> Self:
        if self.dial and self.namespace:
            raise ValueError("it takes `dial` or `namespace`, and not both")
        if self.dial and not self.dial.port:
            raise ValueError("`dial` needs a port")
        if len(set(self.fingerprints.values())) < len(self.fingerprints):
            raise ValueError("`fingerprints` pins two of the peer's to one of ours")
        return self

    @property
    def is_dialled(self) -> bool:
        return bool(self.dial or self.namespace)

    def ours(self, fingerprint: str) -> str:
        return self.fingerprints.get(fingerprint, fingerprint)

    def theirs(self, fingerprint: str) -> str:
        return next(
            (theirs for theirs, ours in self.fingerprints.items() if ours == fingerprint), fingerprint
        )


class LinkSettings(Group):
    name: MeshName | None = None
    key: SecretStr | None = None
    listen: Listening = None
    max_hops: int = Field(default=4, ge=1, le=32)
    peers: dict[MeshName, PeerSetting] = Field(default_factory=dict, max_length=256)

    @model_validator(mode="after")
    def _tells_all_apart(self) -> Self:
        if self.peers and not self.name:
            raise ValueError("it needs a `name`, by which its peers know this mesh")
        if self.name in self.peers:
            raise ValueError(f"'{self.name}' is this mesh's own name, and cannot be a peer's")
        keys = Counter(key for peer in self.peers.values() for key in set(peer.keys))
        if shared := [name for name, peer in self.peers.items() if any(keys[each] > 1 for each in peer.keys)]:
            raise ValueError(f"the peers {' and '.join(shared)} have the same key")
        return self


def is_listed(patterns: tuple[str, ...], processor: str, type_name: str) -> bool:
    return any(fnmatchcase(processor, each) or fnmatchcase(type_name, each) for each in patterns)
