"""Fills a ledger with finished entities, as copies of real ones."""

from __future__ import annotations

from benchmarks.harness.mesh import Mesh

_BATCH = 100_000
_SPACING_S = 0.05

# A copy keeps its original's sealed bytes, which have the right size and open only under the original's id.
_CHANGED = {
    # As fabric makes them: a version 7 UUID, which starts with the time.
    "id": """(lpad(to_hex((at * 1000)::bigint), 12, '0') || '7'
        || substr(md5(number::text), 1, 19))::uuid::text""",
    "created_at": "at",
    "published_at": "at",
    "ended_at": "at + (ended_at - created_at)",
}


async def add_finished(mesh: Mesh, count: int) -> None:
    """The mesh must hold a completed entity. The copies are all older, and within the retention."""
    [original] = await mesh.query("SELECT * FROM entities WHERE state = 'completed' ORDER BY seq LIMIT 1")
    columns = [name for name in dict(original) if name != "seq"]
    copy = f"""INSERT INTO entities ({", ".join(columns)})
        SELECT {", ".join(_CHANGED.get(name, name) for name in columns)}
        FROM entities, generate_series($2::bigint, $3::bigint) AS number,
            LATERAL (SELECT created_at - ($4 - number) * {_SPACING_S} AS at) AS times
        WHERE seq = $1"""
    for first in range(0, count, _BATCH):
        await mesh.query(copy, original["seq"], first, min(first + _BATCH, count) - 1, count)
