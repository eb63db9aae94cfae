"""Imports Solace's client without letting it take over the process's logging.

The package's `__init__` imports this module before any other that needs the client.
"""

from __future__ import annotations

import logging
import logging.config
from collections.abc import Callable
from typing import Any

# Each failure also reaches us as an exception, and the client's own lines can quote a secret.
for _part in ("", ".connections", ".core", ".core.api", ".publisher", ".receiver"):
    _logger = logging.getLogger(f"solace.messaging{_part}")
    _logger.handlers, _logger.propagate = [logging.NullHandler()], False
    _logger.setLevel(logging.CRITICAL)

# On import, the client calls `dictConfig` to log to stdout, which also closes the program's own handlers.
_configure = logging.config.dictConfig
logging.config.dictConfig = lambda config: None
try:
    import solace  # noqa: F401
finally:
    logging.config.dictConfig = _configure


def listener(interface: Any, callback: Callable[..., object]) -> Any:
    """The client takes no functions, only instances of its interfaces, each of which has one method."""
    (method,) = interface.__abstractmethods__
    return type(interface.__name__, (interface,), {method: staticmethod(callback)})()
