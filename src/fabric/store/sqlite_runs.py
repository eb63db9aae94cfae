"""Has SQLite take a run of like writes as one statement, which opens each index once and not for each row."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

from fabric.store.database import Groupable, Parameters, Row
from fabric.store.grammar import INSERT, PARAMETER, UPDATE

LENGTHS = (32, 8)
"""Each length is a statement to prepare and keep, and a longer run gains nothing more."""

_MAX_BYTES = 256 * 1024
"""A kept statement holds on to its last values."""


class _Joined(NamedTuple):
    sql: str
    values_of: Callable[[Parameters], tuple[Any, ...]]


def run_together(
    connection: sqlite3.Connection, statement: Groupable, writes: Sequence[Parameters]
) -> list[list[Row]] | None:
    """Each write's rows. None if they must go one by one, and then nothing has changed."""
    answers: dict[object, list[Row]] = {each[statement.key[-1]]: [] for each in writes}
    sql, values_of = _joined(statement, len(writes))
    values = list(chain.from_iterable(map(values_of, writes)))
    if len(answers) < len(writes) or sum([len(it) for it in values if type(it) is bytes]) > _MAX_BYTES:
        return None
    try:
        rows = connection.execute(sql, values).fetchall()
    except (sqlite3.Error, ValueError, OverflowError):
        if not connection.in_transaction:
            raise
        return None  # Apart, a bad write fails alone.
    for row in rows:
        answers[row[0]].append(row[1:])
    return list(answers.values())


@lru_cache(maxsize=64)
def _joined(statement: Groupable, length: int) -> _Joined:
    """It takes the values of each write in turn. A row starts with the last part of its write's key."""
    names = list(dict.fromkeys(PARAMETER.findall(statement.sql)))
    sql = PARAMETER.sub(lambda found: f"given.column{names.index(found[1]) + 1}", statement.sql)
    row = f"({', '.join('?' * len(names))})"
    given = f"FROM (VALUES {', '.join([row] * length)}) AS given"
    if update := UPDATE.fullmatch(sql):
        changes, condition, returning = update.groups("")
        sql = f"{changes} {given} WHERE {condition}"
    else:
        insert = INSERT.fullmatch(sql)
        assert insert, f"This statement cannot be grouped: {sql}"
        into, values, selected, condition, on_conflict, returning = insert.groups("")
        sql = f"{into} SELECT {values or selected} {given} {condition or 'WHERE true'} {on_conflict}"
    sql += f" RETURNING {', '.join(filter(None, (statement.key[-1], returning)))}"
    # As a subquery, the clock is read once and not for each row.
    return _Joined(sql.replace("fabric_now()", "(SELECT fabric_now())"), itemgetter(*names))
