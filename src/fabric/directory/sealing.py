"""The log's outer form: an `EncryptedRepositoryState`, in which every bit is accounted for.

| Part | Vouched for by |
| --- | --- |
| nonce, ciphertext | the cipher's tag |
| content_type, key_ref, and the place where the blob lies | the associated data |
| format_version, algorithm | having one legal value |
| plaintext_sha256, record_count, saved_at | the plaintext |
| tags and lengths | encoding the fields again, which must give the same bytes |
"""

from __future__ import annotations

import hashlib
import os

from cryptography.exceptions import InvalidTag
from google.protobuf.message import DecodeError

from fabric.base.errors import ConfigError, InvalidEntity
from fabric.contracts import pb
from fabric.contracts.rules import validate
from fabric.directory.records import M, to_ns
from fabric.store.keys import Key, Keyring

CONTENT_TYPE = "application/vnd.protomolt.cluster-event-log+protobuf"
MAX_PLAINTEXT_BYTES = 8 * 1024 * 1024

_KEY_REF_PREFIX = "fabric:key_"  # The name after the colon may not start with a digit, and an id may.
_START_AFRESH = (
    "Restore the file from a backup, or move it away to start with an empty directory: "
    "running nodes register again by themselves, and no entity is lost."
)


def associated_data(key_ref: str, context: str) -> bytes:
    digest = hashlib.sha256(b"protomolt-encrypted-repository-state-v1")
    for part in (CONTENT_TYPE.encode(), key_ref.encode(), context.encode()):
        digest.update(len(part).to_bytes(4, "big") + part)
    return digest.digest()


def seal(log: pb.ClusterEventLog, key: Key, context: str) -> bytes:
    plaintext, key_ref, nonce = log.SerializeToString(), _KEY_REF_PREFIX + key.id, os.urandom(12)
    return pb.EncryptedRepositoryState(
        format_version=1,
        algorithm=pb.REPOSITORY_STATE_ENCRYPTION_ALGORITHM_AES_256_GCM,
        key_ref=key_ref,
        nonce=nonce,
        ciphertext=key.cipher.encrypt(nonce, plaintext, associated_data(key_ref, context)),
        plaintext_sha256=hashlib.sha256(plaintext).hexdigest(),
        record_count=len(log.events),
        saved_at=log.saved_at,
        content_type=CONTENT_TYPE,
    ).SerializeToString()


def unseal(data: bytes, keyring: Keyring, context: str, where: str) -> pb.ClusterEventLog:
    """Raises a `ConfigError` that names `where` unless `data` is exactly what was sealed."""
    sealed = _parse(pb.EncryptedRepositoryState, data, where)
    sealed.DiscardUnknownFields()
    if sealed.SerializeToString() != data or sealed.content_type != CONTENT_TYPE:
        raise damaged(where, "It is not a sealed event log.")
    try:
        validate(sealed)
    except InvalidEntity as error:
        raise damaged(where, f"It breaks a rule: {error.violations[0]}.") from None

    plaintext = _decrypt(sealed, keyring, context, where)
    log = _parse(pb.ClusterEventLog, plaintext, where)
    if (
        sealed.plaintext_sha256 != hashlib.sha256(plaintext).hexdigest()
        or sealed.record_count != len(log.events)
        or (log.HasField("saved_at") and to_ns(sealed.saved_at) != to_ns(log.saved_at))
    ):
        raise damaged(where, "Its digest, count or date does not match its content.")
    return log


def is_sealed_with(key: Key, data: bytes) -> bool:
    return pb.EncryptedRepositoryState.FromString(data).key_ref == _KEY_REF_PREFIX + key.id


def damaged(where: str, why: str) -> ConfigError:
    return ConfigError(f"The directory log {where} is damaged or was altered. {why}", remedy=_START_AFRESH)


def _decrypt(sealed: pb.EncryptedRepositoryState, keyring: Keyring, context: str, where: str) -> bytes:
    # ProtoMolt's key_ref names an environment variable. A file does not get to choose which one we read.
    key, named = keyring.current, sealed.key_ref.startswith(_KEY_REF_PREFIX)
    if named:
        try:
            key = keyring.find(sealed.key_ref.removeprefix(_KEY_REF_PREFIX), f"The directory log {where}")
        except ConfigError as error:
            remedy = f"{error.remedy} If there is no such key, the file is damaged. {_START_AFRESH}"
            raise ConfigError(error.message, remedy=remedy) from None
    try:
        return key.cipher.decrypt(sealed.nonce, sealed.ciphertext, associated_data(sealed.key_ref, context))
    except InvalidTag:
        doubt = "was moved from another namespace or cluster" if named else f"needs the key {sealed.key_ref}"
        raise damaged(where, f"It does not decrypt with key {key.id}; if it is intact, it {doubt}.") from None


def _parse(message_type: type[M], data: bytes, where: str) -> M:
    try:
        return message_type.FromString(data)
    except DecodeError:
        raise damaged(where, "It cannot be parsed.") from None
