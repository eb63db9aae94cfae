"""Turns the store's portable SQL into PostgreSQL's, for one set of parameters or for many at once."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from fabric.store.database import CLAIMED, LAST_EVENT, LAST_EVENT_BYTE, LAST_REVISION, LOCKED, Groupable
from fabric.store.grammar import INSERT, PARAMETER, UPDATE

_BY_ID = re.compile(r"\b(seq|id) = given\._\1\b")
_SPELLINGS = {
    LOCKED: "FOR SHARE",
    CLAIMED: "FOR UPDATE",
    LAST_EVENT: "fabric_last_event(:namespace)",
    LAST_EVENT_BYTE: "fabric_last_event_byte(:namespace)",
    LAST_REVISION: "fabric_last_revision(:namespace)",
}


class Statement(NamedTuple):
    sql: str
    names: tuple[str, ...]
    """Of `$1`, `$2` and so on."""


@lru_cache(maxsize=256)
def single(sql: str) -> Statement:
    sql = _spelled(sql)
    names = tuple(dict.fromkeys(PARAMETER.findall(sql)))
    numbered = PARAMETER.sub(lambda found: f"${names.index(found[1]) + 1}", sql)
    if not sql.startswith("SELECT") and "RETURNING" not in sql:
        numbered += " RETURNING 1"
    return Statement(numbered, names)


def grouped(statement: Groupable, types: Sequence[str]) -> str:
    """One statement that takes an array for each parameter, whose `types` are in the order of `single`.

    A row of an UPDATE starts with the number of the write that it answers, from 1. A row of an INSERT starts
    with the key that was inserted.
    """
    arrays = ", ".join(f"${number}::{type}[]" for number, type in enumerate(types, 1))
    columns = ", ".join(f"_{name}" for name in single(statement.sql).names)
    given = f"FROM unnest({arrays}) WITH ORDINALITY AS given ({columns}, _)"
    sql = PARAMETER.sub(r"given._\1", _spelled(statement.sql))
    if update := UPDATE.fullmatch(sql):
        changes, condition, returning = update.groups()
        # Given `=`, the plan for a small table may read all of it and match that against the writes.
        condition = _BY_ID.sub(r"\1 = ANY(ARRAY[given._\1])", condition)
        return f"{changes} {given} WHERE {condition} RETURNING given._{f', {returning}' if returning else ''}"
    insert = INSERT.fullmatch(sql)
    assert insert, f"This statement cannot be grouped: {sql}"
    into, values, selected, condition, on_conflict, returning = insert.groups("")
    rows = f"SELECT {values or selected} {given} {condition} ORDER BY given._"
    return f"{into} {rows} {on_conflict} RETURNING {', '.join(filter(None, (*statement.key, returning)))}"


def _spelled(sql: str) -> str:
    for portable, ours in _SPELLINGS.items():
        sql = sql.replace(portable, ours)
    return sql
