"""Solace PubSub+: the connection that a node uses, and the management API that an operator does."""

from fabric.broker.solace import library  # noqa: F401 (it has to be the one that imports the client)
from fabric.broker.solace.broker import SolaceBroker
from fabric.broker.solace.login import vpn_of
from fabric.broker.solace.semp import Semp

__all__ = ["Semp", "SolaceBroker", "vpn_of"]
