"""The parts of a portable statement, for a database that rewrites it."""

import re

PARAMETER = re.compile(r"(?<![:\w]):([a-z]\w*)")

UPDATE = re.compile(r"(UPDATE .*?)\bWHERE\b(.*?)(?:\bRETURNING\b(.*))?", re.DOTALL)
"""All before the condition, the condition, and what it returns."""

INSERT = re.compile(
    r"(INSERT .*?)\b(?:VALUES \((.*)\)|SELECT (.*?)(\bWHERE\b.*?))\s*(ON CONFLICT DO NOTHING)?"
    r"(?:\s*\bRETURNING\b(.*))?",
    re.DOTALL,
)
"""All before the row, the row as values or as a selection with its condition, and the two last clauses."""
