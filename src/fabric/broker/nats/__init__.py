"""The broker interface on NATS JetStream."""

from fabric.broker.nats.broker import NatsBroker

__all__ = ["NatsBroker"]
