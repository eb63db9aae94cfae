"""The socket file in the state folder. Whoever's socket is at that path is the lender."""

from __future__ import annotations

import errno
import os
import socket
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

Identity = tuple[int, int]
"""Tells one socket file from the next: its inode, and its time of birth because inodes are reused."""

_MAX_ADDRESS_BYTES = 103  # On macOS; Linux allows 107.
_NOBODY_ACCEPTS = {errno.ENOENT, errno.ECONNREFUSED, errno.ENOTSOCK, errno.EAGAIN}
_open: weakref.WeakSet[socket.socket] = weakref.WeakSet()


class SocketFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def identity(self) -> Identity | None:
        try:
            status = self.path.lstat()
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_mtime_ns

    def connect(self) -> socket.socket | None:
        """A connection, unless nobody accepts one. A Unix socket tells at once, so this does not block."""
        peer = adopt(socket.socket(socket.AF_UNIX))
        try:
            with _address_of(self.path) as address:
                peer.connect(address)
        except OSError as error:
            peer.close()
            if error.errno in _NOBODY_ACCEPTS:
                return None
            raise
        return peer

    def take_over(self) -> socket.socket:
        """Put a new listener at the path in one step. The caller holds the election's lock."""
        draft = self.path.with_suffix(".new")
        draft.unlink(missing_ok=True)
        listener = adopt(socket.socket(socket.AF_UNIX))
        try:
            with _address_of(draft) as address:
                listener.bind(address)
            draft.chmod(0o600)  # Nobody can connect before `listen`, so the umask leaves no gap.
            listener.listen(socket.SOMAXCONN)
            draft.replace(self.path)
        except OSError:
            listener.close()
            raise
        return listener


def adopt(new: socket.socket) -> socket.socket:
    """Make a socket fit for the loop, and see that no forked child keeps it open."""
    new.setblocking(False)
    _open.add(new)
    return new


@contextmanager
def _address_of(path: Path) -> Iterator[str]:
    """A name for `path` that fits a socket address, through a short-lived link if need be."""
    if len(os.fsencode(path)) <= _MAX_ADDRESS_BYTES:
        yield str(path)
        return
    roomy = len(os.fsencode(tempfile.gettempdir())) <= _MAX_ADDRESS_BYTES - len(
        f"/tmp12345678/to/{path.name}"
    )
    with tempfile.TemporaryDirectory(dir=None if roomy else "/tmp") as private:
        link = Path(private, "to")
        link.symlink_to(path.parent)
        yield str(link / path.name)


def _close_inherited_sockets() -> None:
    # A handler's forked child would otherwise hide its parent's death from the other end.
    for inherited in list(_open):
        inherited.close()


os.register_at_fork(after_in_child=_close_inherited_sockets)
