"""Data goes to stdout, and all else to stderr. No text of a user's can act as markup or a control code."""

from __future__ import annotations

import atexit
import io
import json
import logging
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from fabric.base.errors import Unavailable
from fabric.contracts.failures import printable

Advance = Callable[[float | None, str], None]
"""Takes the share done, from 0 to 1, if that is known, and a text."""


class Printer:
    def __init__(self, *, as_json: bool) -> None:
        self.as_json = as_json
        self.on_terminal = sys.stderr.isatty()
        self._stdout = sys.stdout
        self._under_bar = False
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)

    def keep_stdout_for_data(self) -> None:
        """From now on, what an app or a child process of it prints goes to stderr."""
        shared = sys.stdout
        self._stdout = os.fdopen(os.dup(shared.fileno()), "w", 1, shared.encoding, "backslashreplace")
        atexit.register(self._close_stdout)
        os.dup2(sys.stderr.fileno(), shared.fileno())
        sys.stdout = sys.stderr

    def _close_stdout(self) -> None:
        with suppress(OSError):  # It was reported when the line was printed.
            self._stdout.close()

    def line(self, text: str = "") -> None:
        # While a bar is drawn, what goes through `sys.stderr` is put above it.
        try:
            print(_safe(text), file=sys.stderr if self._under_bar else self._stdout)
        except BrokenPipeError:
            raise
        except OSError as error:
            self.as_json = False
            self._close_stdout()
            raise Unavailable(f"Cannot write to stdout: {error.strerror}.") from None

    def note(self, text: str) -> None:
        print(f"{_safe(text)}\n", end="", file=sys.stderr, flush=True)  # One write, as threads log too.

    def json(self, data: object) -> None:
        self.line(self.as_text(data))

    def as_text(self, data: object) -> str:
        """JSON on one line. Accents stay readable unless something needs an escape."""
        text = json.dumps(data, ensure_ascii=False)
        return text if text.isprintable() and self._stdout.encoding.lower() == "utf-8" else json.dumps(data)

    def fields(self, values: Mapping[str, object]) -> None:
        """Names and values in two columns, without the empty ones."""
        shown = {name: str(value) for name, value in values.items() if value not in (None, "")}
        width = max(map(len, shown)) + 2
        for name, value in shown.items():
            self.line(name.ljust(width) + value.rstrip().replace("\n", "\n" + " " * width))

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """One line a row, so that it can be searched for. On a terminal, a last column of prose is cut."""
        lines = [
            [heading.upper() for heading in headings],
            *([" ".join(_safe(str(cell)).split()) or "-" for cell in row] for row in rows),
        ]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        if headings[-1] == "detail" and self._stdout.isatty():
            room = max(shutil.get_terminal_size().columns - sum(widths[:-1]) - 2 * len(widths), 20)
            lines = [
                [*cells, last if len(last) <= room else f"{last[: room - 3]}..."] for *cells, last in lines
            ]
        for cells in lines:
            self.line("  ".join(map(str.ljust, cells, widths)).rstrip())

    @contextmanager
    def bar(self) -> Iterator[Advance]:
        """A progress bar, if stderr is a terminal. It goes when the work is over."""
        if not self.on_terminal:
            yield lambda fraction, text: None
            return
        from rich import progress
        from rich.console import Console

        columns = (
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
        )
        console = Console(stderr=True, soft_wrap=True)
        with progress.Progress(
            *columns, console=console, transient=True, redirect_stdout=sys.stdout is sys.stderr
        ) as bar:
            task = bar.add_task("", total=None)

            def advance(fraction: float | None, text: str) -> None:
                known = None if fraction is None else 1
                bar.update(
                    task, total=known, completed=fraction, description=" ".join(_safe(text[:60]).split())
                )

            self._under_bar = self._stdout.isatty()
            try:
                yield advance
            finally:
                self._under_bar = False


class LogHandler(logging.Handler):
    def __init__(self, printer: Printer) -> None:
        super().__init__()
        self._printer = printer

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._printer.note(self.format(record))
        except Exception:  # noqa: BLE001 (as every logging handler must)
            self.handleError(record)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _safe(text: str) -> str:
    return text if text.isprintable() else printable(text, len(text))
