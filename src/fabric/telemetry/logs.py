"""Log lines for people or for machines. Each that an attempt causes names it, also one of the app's own."""

from __future__ import annotations

import asyncio
import json
import logging
import re
import sys
import threading
import time
import traceback
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from fabric.base.current import current
from fabric.base.errors import FabricError

_LOGIN = re.compile(r"(?<=://)[^\s/@:]*:\S*@")
_SHORTEST_SECRET = 6
"""To hide a password such as 'admin' wherever it stands would only point at it."""


class LogFormat(logging.Formatter):
    """`fields` are added to each JSON line. `secrets` are hidden wherever they turn up."""

    def __init__(self, *, as_json: bool, debug: bool, fields: dict[str, str], secrets: Iterable[str]) -> None:
        super().__init__()
        self.fields = fields
        self.as_json = as_json
        self._debug = debug
        self._secrets = sorted(
            (each for each in secrets if len(each) >= _SHORTEST_SECRET), key=len, reverse=True
        )

    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        attempt = current.get()
        facts: dict[str, object] = attempt._asdict() if attempt else {}
        error = record.exc_info[1] if record.exc_info else None
        if not self.as_json:
            at = time.strftime("%H:%M:%S", time.localtime(record.created))
            about = (
                f" [entity {attempt.entity_id} attempt {attempt.attempt} trace {attempt.trace_id}]"
                if attempt
                else ""
            )
            cause = "" if error is None else f"\n{self._describe(error)}"
            return self._hidden(f"{at} {record.levelname:<7} {message}{about}{cause}")
        if error:
            facts["exception"] = self._hidden(self._describe(error))
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {
            "time": when,
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": self._hidden(message),
        }
        return json.dumps(line | self.fields | facts)

    def _describe(self, error: BaseException) -> str:
        """An exception's own text may quote a payload, so it shows only when debugging."""
        if self._debug:
            return "".join(traceback.format_exception(error)).rstrip()
        frames = traceback.extract_tb(error.__traceback__)[-8:]
        places = "".join(f"\n  at {each.filename}:{each.lineno} in {each.name}" for each in reversed(frames))
        return (
            f"{type(error).__name__}{f': {error.message}' if isinstance(error, FabricError) else ''}{places}"
        )

    def _hidden(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return _LOGIN.sub("***@", text)


def log_what_escapes(loop: asyncio.AbstractEventLoop) -> None:
    """Python's own report of an exception in a task, a thread or a finalizer would quote its text."""
    log = logging.getLogger("fabric")

    def in_the_loop(_: object, context: dict[str, Any]) -> None:
        log.error("%s.", context["message"].partition("(")[0].rstrip(". "), exc_info=context.get("exception"))

    loop.set_exception_handler(in_the_loop)
    threading.excepthook = lambda it: log.error("An exception ended a thread.", exc_info=it.exc_value)
    sys.unraisablehook = lambda it: log.error("An exception could not be raised.", exc_info=it.exc_value)
