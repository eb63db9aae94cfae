"""A node on a fake clock, with nothing on disk. pytest finds the fixtures in `plugin` by itself."""

from fabric.testing.clock import FakeClock
from fabric.testing.node import connect

__all__ = ["FakeClock", "connect"]
