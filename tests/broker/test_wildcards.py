import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fabric.base.errors import ConfigError
from fabric.broker.wildcards import SubscriptionIndex, check_pattern, check_topic, matches

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


def paths(levels):
    # Few distinct levels, so that patterns and topics often meet.
    return st.lists(st.sampled_from(levels), min_size=1, max_size=4).map("/".join)


topics = paths(["a", "ab", "b", "é", "*", "a*", ">", "a>"])
patterns = paths(["a", "ab", "b", "é", "*", "a*", "ab*", ">", ">*", "a>"])


def naive_matches(pattern, topic):
    expression = re.escape(pattern).replace(r"\*", "[^/]*")
    return re.fullmatch(re.sub(r"(^|/)>$", r"\1.+", expression), topic) is not None


@pytest.mark.parametrize(
    ("pattern", "hits", "misses"),
    [
        ("a/b", ["a/b"], ["a", "a/B", "a/b/c", "a/*", "a/>"]),
        ("a/*", ["a/b", "a/*", "a/>"], ["a", "a/b/c"]),
        ("abc*", ["abc", "abcd", "abc*"], ["ab", "xabc", "abc/d"]),
        ("a/>", ["a/b", "a/b/c"], ["a", "ab/c"]),
        (">", ["a", "a/b"], []),
        ("a/>/c", ["a/>/c"], ["a/b/c"]),
        ("a/b>", ["a/b>"], ["a/b", "a/bc", "a/b/c"]),
    ],
)
def test_patterns_match_as_solace_documents(pattern, hits, misses):
    assert [topic for topic in hits + misses if matches(pattern, topic)] == hits


@pytest.mark.parametrize("check", [check_topic, check_pattern])
@pytest.mark.parametrize(
    ("name", "rule"),
    [
        *[(name, "empty level") for name in ("", "/a", "a/", "a//b")],
        *[(name, "reserved") for name in ("#P2P/a", "_a", "!a")],
        *[(name, "250 bytes") for name in ("a" * 251, "é" * 126, "/".join("a" * 129))],
        ("a\0b", "NUL"),
        ("a\udc80", "Unicode"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_a_malformed_name_is_refused_with_the_rule(check, name, rule):
    with pytest.raises(ConfigError, match=rule):
        check(name)


@pytest.mark.parametrize("name", ["a*b", "*a", "**", "a/*b/c"])
def test_a_star_inside_a_level_is_refused_in_a_pattern_and_literal_in_a_topic(name):
    assert check_topic(name) == name
    with pytest.raises(ConfigError, match="last character"):
        SubscriptionIndex().add(name, "value")


@pytest.mark.parametrize("name", ["a" * 250, "é" * 125, "a/_b/#c/!d"], ids=["ascii", "accents", "signs"])
def test_a_name_at_the_edge_of_the_rules_is_allowed(name):
    assert matches(name, name)


@seeded
@given(st.lists(patterns, max_size=10), st.lists(topics, max_size=10))
def test_the_matcher_agrees_with_a_naive_one(patterns, topics):
    for pattern in patterns:
        for topic in topics:
            assert matches(pattern, topic) == naive_matches(pattern, topic)


@seeded
@given(st.lists(patterns, max_size=15), st.lists(topics, min_size=1, max_size=8), st.randoms())
def test_the_index_agrees_with_the_matcher_as_patterns_go_and_ends_empty(patterns, topics, random):
    index, live = SubscriptionIndex(), list(enumerate(patterns))
    for value, pattern in live:
        index.add(pattern, value)
    random.shuffle(live)
    while live:
        for topic in topics:
            expected = [value for value, pattern in live if matches(pattern, topic)]
            assert sorted(index.match(topic)) == sorted(expected)
        value, pattern = live.pop()
        index.remove(pattern, value)
    assert not index


def test_ten_thousand_waiters_come_and_go_and_leave_nothing():
    index = SubscriptionIndex()
    for entity in range(10_000):
        index.add(f"ns/gateway/response/*/{entity}", entity)
    for entity in range(10_000):
        assert index.match(f"ns/gateway/response/node/{entity}") == [entity]
        index.remove(f"ns/gateway/response/*/{entity}", entity)
    assert not index
