"""Builds and parses every topic and queue name, and checks each name that goes into one."""

from __future__ import annotations

import re
from typing import Literal

from fabric.base.errors import ConfigError
from fabric.broker.interface import Queue

DEFAULT_NAMESPACE = "solace-agent-mesh"
MAX_TOPIC_BYTES = 250
MAX_NAMESPACE_BYTES = 64
MAX_NAME_BYTES = 100
"""With the longest namespace, this fits both a topic and the 200 bytes of a Solace queue's name."""

REPLY_TO, STATUS_TO, OWNER = "replyTo", "a2aStatusTopic", "owner"
"""The properties of a request."""

DELEGATION_NODE = "delegation.workers"
"""The node under which delegation's workers are advertised. No process can have an id with a dot."""

Advertisement = Literal["node", "processor", "capacity", "presence"]

_CALLERS = ("gateway", "agent", "sam_remote_tool")
_LEVEL = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
_ANY_LEVEL = r"[^/*>]+"
_NAMESPACE_RULES = (
    (r"\A\Z", "it must not be empty"),
    (r"[*>]", "it must not hold a wildcard, '*' or '>'"),
    (r"\A[/_#]", "it must not start with '/', '_' or '#'"),
    (r"[^A-Za-z0-9._/-]", "it may hold only ASCII letters, digits, '.', '_', '-' and '/'"),
    (r"//", "it must not have an empty level"),
    (r"/\Z", "it must not end with '/', which Agent Mesh drops from its own"),
    (r"(\A|/)\.\.?(/|\Z)", "it must not have a level '.' or '..'"),
    (r"(\A|/)(a2a|q)(/|\Z)", "it must not have a level 'a2a' or 'q', which would nest it in another"),
    (
        rf".{{{MAX_NAMESPACE_BYTES + 1}}}",
        f"it must be at most {MAX_NAMESPACE_BYTES} bytes long, to fit in {MAX_TOPIC_BYTES}-byte topics",
    ),
)


def check_namespace(namespace: str) -> str:
    for broken_by, rule in _NAMESPACE_RULES:
        if re.search(broken_by, namespace):
            raise ConfigError(
                f"The namespace {namespace!r} is not valid: {rule}.", remedy="Use one like 'acme/prod'."
            )
    return namespace


class Topics:
    """The topic tree of one namespace. Where a method takes `None`, it gives a pattern for any value."""

    def __init__(self, namespace: str) -> None:
        self.namespace = check_namespace(namespace)
        self._prefix = f"{namespace}/a2a/v1"
        self._replies = re.compile(
            rf"{re.escape(self._prefix)}/({'|'.join(_CALLERS)})/(status|response)(/{_LEVEL.pattern}){{2}}"
        )
        # Agent Mesh allows more in the names of its agents, gateways and tasks than fabric does.
        self._agent_replies = re.compile(
            rf"{re.escape(self._prefix)}/"
            rf"(client/response|(gateway|agent|client)/(status|response)/{_ANY_LEVEL})/{_ANY_LEVEL}"
        )

    def requests(self, processor: str, fingerprint: str) -> Queue:
        """One queue for each version of a processor's schema, so that a mixed rollout is safe."""
        return Queue(
            self._queue("a2a", processor, fingerprint[:16]),
            self._topic("agent/request", processor, fingerprint[:16]),
        )

    def any_request(self) -> str:
        return self._topic("agent/request", None, None)

    def tool_calls(self, worker: str, tool: str | None) -> Queue:
        """All the tools of a worker id share one queue, in all their versions."""
        return Queue(self.tool_queue_prefix() + _level(worker), self.tool_call(tool), is_shared=True)

    def tool_call(self, tool: str | None) -> str:
        return self._topic("sam_remote_tool/invoke", tool)

    def tool_queue_prefix(self) -> str:
        return f"{self.queue_prefix()}str/"

    def any_reply(self, kind: Literal["status", "response"]) -> list[str]:
        """Patterns for all that `is_reply` accepts, of one kind."""
        return [self._topic(f"{caller}/{kind}", None, None) for caller in _CALLERS]

    def response(self, client: str | None, task: str | None) -> str:
        return self._topic("gateway/response", client, task)

    def status(self, client: str | None, task: str | None) -> str:
        return self._topic("gateway/status", client, task)

    def to_agent(self, kind: Literal["status", "response"], client: str, task: str | None) -> str:
        """Where a processor that called another hears from it."""
        return self._topic(f"agent/{kind}", client, task)

    def is_reply(self, topic: str) -> bool:
        """Whether a request may ask for its replies here. Nothing outside the namespace qualifies."""
        return len(topic) <= MAX_TOPIC_BYTES and self._replies.fullmatch(topic) is not None

    def agent_requests(self, agent: str) -> Queue:
        """A2A, for a processor of ours or for an agent of Solace Agent Mesh."""
        return Queue(self._queue("a2a", agent), self._topic("agent/request", agent))

    def any_agent_request(self) -> str:
        return self._topic("agent/request", None)

    def agent_cards(self) -> str:
        return self._topic("discovery/agentcards")

    def client_response(self, client: str | None) -> str:
        """Where an A2A request with no `replyTo` is answered."""
        return self._topic("client/response", client)

    def any_client_reply(self) -> list[str]:
        """Patterns for what `is_agent_reply` accepts beyond `any_reply`."""
        by_task = (self._topic(f"client/{kind}", None, None) for kind in ("status", "response"))
        return [self.client_response(None), *by_task]

    def is_agent_reply(self, topic: str) -> bool:
        """`is_reply`, for an A2A request."""
        fits = topic.isprintable() and len(topic.encode()) <= MAX_TOPIC_BYTES
        return fits and self._agent_replies.fullmatch(topic) is not None

    def cancel(self, entity_id: str | None) -> str:
        return self._topic("control/cancel", entity_id)

    def urgent(self, processor: str | None) -> str:
        return self._topic("control/urgent", processor)

    def trust(self, entrypoint: str | None) -> str:
        return self._topic("trust/entrypoint", entrypoint)

    def entrypoint_events(self, entrypoint: str) -> Queue:
        """The endings that an entrypoint must push onward. Each is a few bytes, and the store has it too."""
        topic = self._topic("gateway/event", entrypoint)
        return Queue(self._queue("gdk/gateway", entrypoint), topic, max_bytes=16 * 1024 * 1024)

    def trust_probe(self) -> str:
        return self._topic("control/trust")

    def link(self, end: str | None) -> str:
        """The only topic to which another namespace publishes."""
        return self._topic("link", end)

    def bell(self, channel: str | None) -> str:
        return self._topic("mesh", channel)

    def advertisement(self, kind: Advertisement | None, node_id: str | None) -> str:
        return self._topic("discovery", kind, node_id)

    def advertisement_for(self, audience: str | None, kind: Advertisement | None, node_id: str | None) -> str:
        """For the views that follow one type, or for the one view that asked."""
        return self._topic("discovery/for", audience, kind, node_id)

    def probe(self) -> str:
        return self._topic("discovery/probe")

    def probe_for(self, audience: str | None) -> str:
        return self._topic("discovery/probe/for", audience)

    def directory_requests(self, cluster_id: str) -> Queue:
        return Queue(self._queue("directory", cluster_id), self._topic("directory/request", cluster_id))

    def any_directory_request(self) -> str:
        return self._topic("directory/request", None)

    def queue_prefix(self) -> str:
        """What the name of each queue of this namespace starts with, and that of no other's."""
        return f"{self.namespace}/q/"

    def levels(self, topic: str) -> list[str]:
        """The levels below this namespace's prefix, or none if the topic is not in the namespace."""
        below = topic.removeprefix(f"{self._prefix}/")
        return [] if below == topic else below.split("/")

    def _topic(self, branch: str, *names: str | None) -> str:
        topic = "/".join([self._prefix, branch, *("*" if name is None else _level(name) for name in names)])
        return _within(topic, MAX_TOPIC_BYTES)

    def _queue(self, branch: str, *names: str) -> str:
        return _within(self.queue_prefix() + "/".join([branch, *map(_level, names)]), 200)


def _level(name: str) -> str:
    if not _LEVEL.fullmatch(name):
        raise ConfigError(
            f"{name!r} cannot be a level of a topic.",
            remedy="Start it with a letter or digit, and use only those and '.', '_' and '-'.",
        )
    return name


def _within(name: str, limit_bytes: int) -> str:
    if len(name) > limit_bytes:
        raise ConfigError(
            f"'{name}' is {len(name)} bytes long, and a broker allows {limit_bytes}.",
            remedy="Shorten the namespace or the name.",
        )
    return name
