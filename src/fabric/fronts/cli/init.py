"""`fabric init`"""

from __future__ import annotations

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from fabric.base.errors import ConfigError
from fabric.fronts.cli.invocation import Invocation

_TEMPLATE = Path(__file__).parent.parent / "template"
_FILES = {
    "words.proto": "the contract",
    "app.py": "a processor, and a call to it",
    "test_app.py": "its tests",
    "requests.jsonl": "some requests",
    "fabric.yaml": "settings",
}
_NEXT = (
    "python app.py",
    "fabric submit Document --file requests.jsonl --app app.py",
    "fabric run app.py",
)


def init(
    cli: Invocation,
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="It is made if need be.")] = Path(),
) -> None:
    """Write a small project that runs. Nothing is overwritten."""
    if taken := [name for name in _FILES if os.path.lexists(folder / name)]:
        raise ConfigError(
            f"{folder.absolute()} already has {', '.join(taken)}.",
            remedy="Name a new folder. Nothing was written.",
        )
    _write(folder)
    if cli.printer.as_json:
        cli.printer.json({"folder": str(folder.absolute()), "files": [*_FILES]})
        return
    cli.printer.fields({str(folder / name): purpose for name, purpose in _FILES.items()})
    cli.printer.line("\nTry:")
    for line in ([] if folder == Path() else [f"cd {shlex.quote(str(folder))}"]) + [*_NEXT]:
        cli.printer.line(f"  {line}")


def _write(folder: Path) -> None:
    """All of the files, or none."""
    written = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in _FILES:
            with (folder / name).open("xb") as file:
                written.append(folder / name)
                file.write((_TEMPLATE / name).read_bytes())
    except OSError as error:
        for path in written:
            path.unlink()
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise ConfigError(f"Cannot write to {folder}: {cause}.", remedy="Name another folder.") from None
