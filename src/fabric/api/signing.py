"""Where an entrypoint's signing keys come from."""

from __future__ import annotations

import base64
from contextlib import suppress
from pathlib import Path

from fabric.api.parts import folder_of, keys_of
from fabric.api.settings import Settings
from fabric.base.errors import ConfigError
from fabric.base.text import read_text
from fabric.runtime.callers import Notary
from fabric.store import state_folder
from fabric.store.keys import Key


def notary_for(settings: Settings) -> Notary:
    """Work that a key has signed waits for it, so the key must outlast the process."""
    ours = settings.entrypoint
    if ours.key:
        current = _own_seed(ours.key.get_secret_value(), "the setting 'entrypoint.key'", settings)
    elif settings.profile == "production":
        raise ConfigError(
            "The production profile makes up no key, and FABRIC_ENTRYPOINT__KEY is not set.",
            remedy="Make one with `fabric key new`, and give it to the entrypoint's replicas alone.",
        )
    else:
        state_folder.prepare(folder_of(settings))
        state_folder.create_key(path := _key_file(settings))
        current = _own_seed(read_text(path), str(path), settings)
    source = "the setting 'entrypoint.old_keys'"
    old = [_own_seed(each.get_secret_value(), source, settings) for each in ours.old_keys]
    return Notary(settings.namespace, ours.id, [current, *old])


def keys_at_hand(settings: Settings) -> list[bytes]:
    """The public key of a desktop's entrypoint, which may not be running."""
    if settings.broker.is_in_memory and (path := _key_file(settings)).exists():
        with suppress(ConfigError):
            return Notary("", "", [_seed(read_text(path), str(path))]).public_keys
    return []


def _key_file(settings: Settings) -> Path:
    return folder_of(settings) / "entrypoint-key"


def _own_seed(text: str, source: str, settings: Settings) -> bytes:
    """Workers believe whatever any announced key has signed, so they must hold none of them."""
    key, old_keys = keys_of(settings)
    shared = [key or state_folder.read_key(folder_of(settings) / "key"), *old_keys]
    if Key.parse(text, source).id in {each.id for each in shared if each}:
        raise ConfigError(
            f"The key in {source} is a key of the mesh, which every worker has.",
            remedy="Make another with `fabric key new`.",
        )
    return _seed(text, source)


def _seed(text: str, source: str) -> bytes:
    Key.parse(text, source)
    return base64.b64decode(text.strip())
