"""A broker that needs no server: for one process, or lent among those that share a state folder.

A `Connection` is what a node holds. It reaches an `Exchange` through a `Channel`, which is either a direct
call or a socket to the process that lends its exchange, and it outlives any number of channels.
"""

from fabric.inmemory_broker.local import InMemoryBroker
from fabric.inmemory_broker.shared import SharedBroker

__all__ = ["InMemoryBroker", "SharedBroker"]
