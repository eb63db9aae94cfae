"""Turns a type's name, in full or cut short, into one exact schema."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path

from fabric.api.node import Node
from fabric.base.errors import ConfigError, NoProcessor, suggestion
from fabric.contracts.compiler import compile_file
from fabric.contracts.descriptors import closure, messages_in
from fabric.contracts.pb import FILES
from fabric.contracts.schema import Schema, schema_for


def schemas_in(path: Path, include: Sequence[Path], *, with_imports: bool = False) -> list[Schema]:
    file = compile_file(path, include)
    files = [file, *(each for each in closure(file)[:-1] if with_imports and each.package)]
    if schemas := [schema_for(message) for each in files for message in messages_in(each)]:
        return schemas
    raise ConfigError(f"{path} defines no message.", remedy="Name a file that does.")


def pick(name: str, schemas: Sequence[Schema], where: str) -> Schema:
    """The first of `schemas` that has the name."""
    names = [each.type_name for each in schemas]
    if full_name := _complete(name, names):
        return schemas[names.index(full_name)]
    # A contract that sets an option imports a dozen of our types, which would crowd its own out of the hint.
    own = [each.type_name for each in schemas if each.descriptor.file.name not in FILES]
    raise ConfigError(f"There is no type '{name}' in {where}.", remedy=_hint(name, own or names))


async def find(node: Node, name: str, to: str | None) -> Schema:
    """The newest version that a live processor accepts, or else the last seen, or else that the store has."""
    mesh = node._mesh
    if (schema := await _stored(node, name, to)) is None:
        await mesh.router.probe()
        outside = mesh.router.outsiders.live(to=to or "")
        if full_name := _complete(name, {it.type_name for each in outside for it in each.accepted_schemas}):
            if refusal := await mesh.router.outsiders.refusal(full_name, to or ""):
                raise refusal
            schema = await _stored(node, name, to)
    if schema:
        return schema
    processors = (*mesh.router.live(), *await mesh.catalog.processors())
    known = {each.type_name for each in processors if to in (None, each.name)}
    known = known or {type_name for type_name, _ in await mesh.catalog.versions()}
    remedy = "Start its processor with `fabric run APP`, or pass --app or --proto."
    raise NoProcessor(
        f"No processor in the namespace '{node.namespace}' accepts a type named '{name}'.",
        remedy=f"{_hint(name, known)} {remedy}" if known else remedy,
    )


async def _stored(node: Node, name: str, to: str | None) -> Schema | None:
    mesh = node._mesh
    stored = await mesh.catalog.versions()
    live, seen = (
        [(each.type_name, each.fingerprint) for each in processors if to in (None, each.name)]
        for processors in (mesh.router.live(), await mesh.catalog.processors())
    )
    for among in ([each for each in stored if each in live], seen, stored):
        newest = {version[0]: version for version in reversed(among)}
        if (full_name := _complete(name, newest)) and (
            schema := await mesh.catalog.schema(*newest[full_name])
        ):
            return schema
    return None


def _complete(name: str, known: Collection[str]) -> str | None:
    if name in known:
        return name
    matches = sorted(
        {each for each in known if each.endswith("." + name.removeprefix(".")) or f".{each}" == name}
    )
    if len(matches) > 1:
        raise ConfigError(f"'{name}' may be {' or '.join(matches)}.", remedy="Give the full name.")
    return matches[0] if matches else None


def _hint(name: str, known: Collection[str]) -> str:
    listed = ", ".join(sorted(set(known))[:20])
    return suggestion(name, known) or f"The types there are: {listed or 'none'}."
