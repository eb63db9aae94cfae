"""`fabric schema fingerprint` and `diff`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from fabric.contracts.diff import differences
from fabric.contracts.schema import Schema
from fabric.fronts.actions import Data
from fabric.fronts.cli.invocation import Invocation
from fabric.fronts.type_names import pick, schemas_in

Include = Annotated[
    list[Path] | None,
    typer.Option("--include", "-I", metavar="FOLDER", help="Look for imports here. It may be repeated."),
]
TypeName = Annotated[str | None, typer.Argument(metavar="TYPE", help="Only this type.")]


def fingerprint(
    cli: Invocation,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A .proto file.")],
    type: TypeName = None,
    include: Include = None,
) -> None:
    """Print the fingerprint of each type in a file."""
    schemas = schemas_in(file, include or (), with_imports=type is not None)
    schemas = schemas if type is None else [pick(type, schemas, str(file))]
    if cli.printer.as_json:
        cli.printer.json([{"type_name": each.type_name, "fingerprint": each.fingerprint} for each in schemas])
    else:
        cli.printer.table(("type", "fingerprint"), (each.identity for each in schemas))


def diff(
    cli: Invocation,
    old: Annotated[Path, typer.Argument(metavar="OLD", help="A .proto file.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="Another version of it.")],
    type: TypeName = None,
    include: Include = None,
    check: Annotated[bool, typer.Option("--check", help="Exit with 1 if a type differs.")] = False,
) -> None:
    """Say how the types of two versions of a file differ."""
    before, after = (
        {each.type_name: each for each in schemas_in(file, include or (), with_imports=type is not None)}
        for file in (old, new)
    )
    both = before | after
    names = both if type is None else [pick(type, [*both.values()], f"{old} or {new}").type_name]
    changes = [_change(name, before.get(name), after.get(name)) for name in names]
    if cli.printer.as_json:
        cli.printer.json(changes)
    else:
        for each in changes:
            cli.printer.line(f"{each['type_name']}: {each['change']}")
            if each["change"] == "changed":
                for line in (f"from {each['old']}", f"to   {each['new']}", *each["differences"]):
                    cli.printer.line(f"  {line}")
    if check and any(each["change"] != "same" for each in changes):
        raise typer.Exit(1)


def _change(type_name: str, old: Schema | None, new: Schema | None) -> Data:
    found = differences(old, new) if old and new else []
    return {
        "type_name": type_name,
        "change": "added" if not old else "removed" if not new else "changed" if found else "same",
        "old": old and old.fingerprint,
        "new": new and new.fingerprint,
        "differences": found,
    }
