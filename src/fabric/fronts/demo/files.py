"""Finds a folder's text files, and reads them in pieces."""

from __future__ import annotations

import codecs
import os
from collections.abc import Callable, Iterator
from pathlib import Path

PIECE_BYTES = 1024 * 1024


class NotText(Exception):
    """Its text says what the file is instead."""


def files_in(
    folder: Path, leave_out: Callable[[Path], str], skip: Callable[[Path, str], None]
) -> Iterator[Path]:
    """The regular files, in order of name. `leave_out` gives the reason not to enter a folder, if any."""
    pending = [folder]
    while pending:
        here = pending.pop()
        try:
            entries = sorted(os.scandir(here), key=lambda entry: entry.name)
        except OSError:
            skip(here, "unreadable")
            continue
        for entry in entries:
            path = here / entry.name
            if entry.is_symlink():
                skip(path, "symbolic link")
            elif entry.is_file():
                yield path
            elif reason := leave_out(path) if entry.is_dir() else "not a regular file":
                skip(path, reason)
            else:
                pending.append(path)


def pieces_of(path: Path) -> Iterator[tuple[int, bytes, bool]]:
    """Each piece's offset and content, and whether the one before ended in a word. An empty file has one."""
    with path.open("rb") as file:
        content = file.read(PIECE_BYTES)
        if b"\0" in content:
            is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            raise NotText("UTF-16 or UTF-32" if is_wide else "binary")
        offset, continues_word = 0, False
        while True:
            yield offset, content, continues_word
            offset, continues_word = offset + len(content), not content[-1:].isspace()
            if not (content := file.read(PIECE_BYTES)):
                return
