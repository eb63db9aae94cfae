"""Compares four accounts of each entity: the caller's, a later node's, the ledger's and the handlers'."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from benchmarks.soaking.caller import Seen
from benchmarks.soaking.replica import Attempt


@dataclass(frozen=True)
class Accounts:
    entities: int
    at_the_time: Mapping[int, Seen]
    afterwards: Mapping[int, Seen]
    ledger: Mapping[int, Seen]
    """The attempt that completed each row, or else its state."""
    started: list[Attempt]
    returned: list[Attempt]

    def violations(self) -> dict[str, list[int]]:
        """The entities that break each promise."""
        accounts = {number: self.of(number).values() for number in range(self.entities)}
        results = {n: {each for each in told if isinstance(each, Attempt)} for n, told in accounts.items()}
        returned = set(self.returned)
        starts = Counter((each.number, each.attempt) for each in self.started)
        return {
            "lost, or not completed": [
                n for n, told in accounts.items() if not all(isinstance(each, Attempt) for each in told)
            ],
            "with two endings": [n for n, found in results.items() if len(found) > 1],
            "with a result that its handler did not return": [
                n
                for n, found in results.items()
                if any(each.number != n or each not in returned for each in found)
            ],
            "with one attempt started twice": [n for (n, _), count in starts.items() if count > 1],
        }

    def of(self, number: int) -> dict[str, Seen | None]:
        return {
            "at the time": self.at_the_time.get(number),
            "afterwards": self.afterwards.get(number),
            "in the ledger": self.ledger.get(number),
        }

    def counts(self) -> dict[str, int]:
        starts = Counter(each.number for each in self.started)
        return {
            "entities whose handler started twice or more": sum(count > 1 for count in starts.values()),
            "most starts of one entity": max(starts.values(), default=0),
            "results that were returned and not kept": len({*self.returned} - {*self.ledger.values()}),
        }
