import itertools

import pytest

from fabric.base.errors import ConfigError
from fabric.broker.topics import DEFAULT_NAMESPACE, MAX_NAME_BYTES, MAX_NAMESPACE_BYTES, Topics
from fabric.broker.wildcards import check_topic, matches

FINGERPRINT = "0123456789abcdef" * 4
ENTITY = "018f6d0e-6a53-7c7b-8d0a-7f3c1e8a4b26"

BUILDERS = {
    "processor": lambda topics, name: topics.requests(name, FINGERPRINT).topic,
    "response client": lambda topics, name: topics.response(name, ENTITY),
    "response task": lambda topics, name: topics.response("node", name),
    "status client": lambda topics, name: topics.status(name, ENTITY),
    "status task": lambda topics, name: topics.status("node", name),
    "cancel": lambda topics, name: topics.cancel(name),
    "bell": lambda topics, name: topics.bell(name),
    "advertisement": lambda topics, name: topics.advertisement("processor", name),
    "cluster": lambda topics, name: topics.directory_requests(name).topic,
}


def every_topic(topics, name="node"):
    return [topics.probe(), *(build(topics, name) for build in BUILDERS.values())]


def every_pattern(topics):
    wild = [topics.response(None, None), topics.status(None, None), topics.advertisement(None, None)]
    return [*wild, topics.cancel(None), topics.bell(None), *every_topic(topics)]


def every_queue(topics, name="node"):
    return [topics.requests(name, FINGERPRINT).name, topics.directory_requests(name).name]


def test_names_on_the_wire_are_those_that_existing_deployments_use():
    topics = Topics(DEFAULT_NAMESPACE)
    queue = topics.requests("count-words", FINGERPRINT)
    assert queue.name == "solace-agent-mesh/q/a2a/count-words/0123456789abcdef"
    assert queue.topic == "solace-agent-mesh/a2a/v1/agent/request/count-words/0123456789abcdef"
    assert topics.response(None, "task") == "solace-agent-mesh/a2a/v1/gateway/response/*/task"


@pytest.mark.parametrize("namespace", ["a", "acme/prod", "v1.2_x-y/_b", "a2ab/qq", "a..b", "x" * 64])
def test_a_valid_namespace_starts_every_topic(namespace):
    assert all(topic.startswith(f"{namespace}/a2a/v1/") for topic in every_topic(Topics(namespace)))


@pytest.mark.parametrize(
    ("rule", "namespaces"),
    [
        ("must not be empty", [""]),
        ("wildcard", ["*", "acme/*", "acme*", "acme/>"]),
        ("must not start with", ["/acme", "_acme", "#P2P"]),
        ("only ASCII letters", ["a b", "é", "a\0", "acme\n", "!acme", "a+b", "a\\b"]),
        ("empty level", ["a//b"]),
        ("must not end with '/'", ["acme/"]),
        (r"level '\.' or '\.\.'", [".", "..", "a/../b", "a/."]),
        ("level 'a2a' or 'q'", ["a2a", "q", "prod/a2a/v1", "prod/q"]),
        ("at most 64 bytes", ["x" * 65]),
    ],
)
def test_a_bad_namespace_is_refused_with_the_rule_it_breaks(rule, namespaces):
    for namespace in namespaces:
        with pytest.raises(ConfigError, match=rule):
            Topics(namespace)


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
def test_a_name_cannot_inject_levels_or_wildcards(build):
    for name in ["", "a/b", "*", "a*", ">", "a/>", "..", "#P2P", "a\0", "a\n", "a b", "é"]:
        with pytest.raises(ConfigError, match="cannot be a level"):
            build(Topics("prod"), name)


def test_the_longest_namespace_and_the_longest_name_fit_together():
    topics, name = Topics("n" * MAX_NAMESPACE_BYTES), "x" * MAX_NAME_BYTES
    assert all(check_topic(topic) for topic in every_topic(topics, name))
    assert max(map(len, every_queue(topics, name))) <= 200


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
def test_a_name_that_overflows_a_topic_is_refused(build):
    with pytest.raises(ConfigError, match="Shorten"):
        build(Topics("prod"), "x" * 250)


@pytest.mark.parametrize(("ours", "theirs"), list(itertools.permutations(["prod", "prod/eu", "prod.eu"], 2)))
def test_neighbouring_namespaces_see_nothing_of_each_other(ours, theirs):
    ours, theirs = Topics(ours), Topics(theirs)
    for topic in every_topic(theirs):
        assert not any(matches(pattern, topic) for pattern in every_pattern(ours))
        assert not ours.is_reply(topic)
        assert ours.levels(topic) == []
    assert set(every_queue(ours)).isdisjoint(every_queue(theirs))


def test_replies_may_go_only_to_a_reply_topic():
    topics = Topics("prod")
    allowed = [
        topics.response("node", ENTITY),
        topics.status("node", ENTITY),
        "prod/a2a/v1/agent/response/a/b",
    ]
    refused = [
        topics.response(None, ENTITY),
        topics.response("node", ENTITY) + "/more",
        topics.response("node", ENTITY) + "\n",
        topics.response("node", ENTITY) + "x" * 250,
        topics.requests("node", FINGERPRINT).topic,
        topics.cancel(ENTITY),
    ]
    assert list(filter(topics.is_reply, allowed + refused)) == allowed


def test_a_topic_parses_back_into_its_levels():
    topics = Topics("acme/prod")
    assert topics.levels(topics.advertisement("node", "n1")) == ["discovery", "node", "n1"]
