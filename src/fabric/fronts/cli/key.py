"""`fabric key new` and `reseal`"""

from __future__ import annotations

import base64
import os
from typing import Annotated

import typer

from fabric.api import rotation
from fabric.fronts.cli.invocation import Invocation
from fabric.fronts.cli.printing import counted
from fabric.store.keys import Key

DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and do nothing.")]


def new(cli: Invocation) -> None:
    """Print a new key, for FABRIC_KEY. It is stored nowhere."""
    material = os.urandom(32)
    text = base64.b64encode(material).decode()
    if cli.printer.as_json:
        cli.printer.json({"key": text, "id": Key(material).id})
    else:
        cli.printer.line(text)


def reseal(cli: Invocation, dry_run: DryRun = False) -> None:
    """Seal with the current key all that an old one has sealed."""
    key_id, tally = cli.run(rotation.reseal(cli.settings(), dry_run=dry_run))
    resealed, unreadable = tally["resealed"], tally["unreadable"]
    if cli.printer.as_json:
        cli.printer.json(
            {"key_id": key_id, "resealed": resealed, "unreadable": unreadable, "dry_run": dry_run}
        )
    elif resealed or unreadable:
        cli.printer.line(
            f"{'Would move' if dry_run else 'Moved'} {counted(resealed, 'value')} to key {key_id}."
        )
    else:
        cli.printer.line(f"Everything is sealed with key {key_id}, so `old_keys` may be emptied.")
    if unreadable:
        cli.printer.note(
            f"Error: {counted(unreadable, 'value')} cannot be opened. Add their key to `old_keys`."
        )
        raise typer.Exit(1)
