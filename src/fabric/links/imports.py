"""What this mesh takes of a peer's catalog, and why it leaves the rest. It does no I/O."""

from __future__ import annotations

from typing import NamedTuple

from google.protobuf.message import DecodeError

from fabric.base.errors import ConfigError, FabricError, InvalidEntity
from fabric.contracts import pb, pools
from fabric.contracts.failures import printable
from fabric.contracts.names import MAX_PROCESSOR_NAME, TOOL_WORKER, check_slug
from fabric.contracts.rules import validate
from fabric.contracts.schema import Schema, load_schema, schema_for
from fabric.links.exports import identity_of
from fabric.links.pipes import Broken
from fabric.links.session import Terms
from fabric.links.settings import is_listed
from fabric.routing.candidates import FOREIGN

_MAX_SCHEMAS = 4096
"""That one process loads for one peer. A descriptor is never unloaded."""


class Import(NamedTuple):
    name: str
    """Here, where it starts with the peer's."""
    offer: pb.LinkOffer
    accepts: Schema
    returns: Schema


class Taken(NamedTuple):
    imports: dict[str, Import]
    left: dict[str, str]
    """By the peer's name for it, why an offer is not imported."""


NOT_LISTED = "`imports` does not list it"


class Importer:
    def __init__(self) -> None:
        self._loads = 0

    def take(self, data: bytes, terms: Terms) -> Taken:
        try:
            validate(catalog := pb.LinkCatalog.FromString(data))
        except (DecodeError, InvalidEntity):
            raise Broken("it sent a catalog that is not valid") from None
        taken = Taken({}, {})
        for offer in catalog.offers:
            try:
                if not (obstacle := _obstacle(offer, terms)):
                    name = check_slug(f"{terms.peer}.{offer.processor}", "processor name", MAX_PROCESSOR_NAME)
                    _check_traits(offer)
                    accepts, returns = (
                        self._schema(it, catalog, terms) for it in (offer.accepts, offer.returns)
                    )
                    if mistake := accepts.rules.mistake() or returns.rules.mistake():
                        raise ConfigError(f"A rule of its contract is wrong: {mistake}.")
                    taken.imports[name] = Import(name, offer, accepts, returns)
            except FabricError as error:
                obstacle = printable(str(error), 600)
            if obstacle:
                taken.left[printable(offer.processor, MAX_PROCESSOR_NAME)] = obstacle
        return taken

    def _schema(self, reference: pb.SchemaReference, catalog: pb.LinkCatalog, terms: Terms) -> Schema:
        type_name, fingerprint = identity_of(terms.setting, reference)
        if known := pools.find(type_name, fingerprint):
            return schema_for(known)
        if (loads := self._loads + 1) > _MAX_SCHEMAS:
            raise ConfigError("The peer has sent too many schemas.", remedy="Restart this node.")
        self._loads = loads
        try:
            schema = load_schema(type_name, catalog.files.get(reference.descriptor_fingerprint, b""))
        except (DecodeError, KeyError, TypeError, ValueError, StopIteration, RecursionError):
            raise ConfigError(f"The peer's descriptors of {type_name} cannot be loaded.") from None
        if fingerprint not in (schema.fingerprint, reference.descriptor_fingerprint):
            raise ConfigError(
                f"`fingerprints` pins the peer's {type_name} to {fingerprint}, "
                f"but its descriptors have {schema.fingerprint} here.",
                remedy="Correct the pin, or remove it. It cannot join files that differ.",
            )
        if schema.fingerprint != fingerprint:
            raise ConfigError(
                f"The peer gives {type_name} the fingerprint {reference.descriptor_fingerprint}, "
                f"and its descriptors have {schema.fingerprint} here.",
                remedy="If it hashes them in another way, pin the first to the second in `fingerprints`.",
            )
        return schema


def _obstacle(offer: pb.LinkOffer, terms: Terms) -> str:
    if not is_listed(terms.setting.imports, offer.processor, offer.accepts.type_name):
        return NOT_LISTED
    if offer.path[0] != terms.peer or terms.own_name in offer.path:
        return "its path does not start at the peer, or leads back here"
    if len(offer.path) > 1 and not terms.setting.takes_passed_on:
        return f"it is passed on from '{offer.path[1]}', and `takes_passed_on` is not set"
    if len(offer.path) > terms.max_hops:
        return f"it is {len(offer.path)} links away, and `links.max_hops` is {terms.max_hops}"
    return ""


def _check_traits(offer: pb.LinkOffer) -> None:
    """They go into advertisements, where some capabilities have a meaning of their own."""
    for each in offer.capabilities:
        if check_slug(each, "capability") == FOREIGN or each.startswith(TOOL_WORKER):
            raise ConfigError(f"The capability '{each}' is not a peer's to claim.")
    if not f"{offer.provider}{offer.model}{offer.model_version}".isprintable():
        raise ConfigError("Its provider or its model is not one line of text.")
