"""Libraries that only some deployments need."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from fabric.base.errors import ConfigError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around an import: a missing library becomes the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise _missing(extra, error.name) from None


def require_extra(extra: str, library: str) -> None:
    """The same error ahead of time, without the seconds that an import may take."""
    if find_spec(library) is None:
        raise _missing(extra, library)


def _missing(extra: str, library: str | None) -> ConfigError:
    return ConfigError(
        f"This needs the library '{library}', which is not installed.",
        remedy=f"Install fabric-mesh with the extra '{extra}': in its clone, `pip install '.[{extra}]'`.",
    )
