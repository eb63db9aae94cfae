"""Runs contestants in shuffled turns, and judges their medians against targets."""

from __future__ import annotations

import argparse
import random
from collections.abc import Callable, Iterable, Mapping
from statistics import median
from typing import Literal, NamedTuple

from benchmarks.harness.running import positive

Figures = dict[str, float]
Contestant = Callable[[float], Figures]
"""Does one pass, with that many seconds under load."""

_LATENCIES = ("p50_ms", "p99_ms", "loaded_p50_ms", "loaded_p99_ms")


class Target(NamedTuple):
    name: str
    value: float
    side: Literal["at least", "at most"]
    bound: float

    @property
    def is_met(self) -> bool:
        return self.value >= self.bound if self.side == "at least" else self.value <= self.bound


def race_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--passes", type=positive, default=3)
    parser.add_argument("--seconds", type=positive, default=20, help="under load, in each pass")
    return parser


def race(contestants: Mapping[str, Contestant], passes: int, seconds: float) -> dict[str, Figures]:
    """Print a table of each contestant's medians, and return them."""
    results: dict[str, list[Figures]] = {name: [] for name in contestants}
    for number in range(passes):
        for name in random.Random(number).sample(list(contestants), len(contestants)):
            results[name].append(contestants[name](seconds))

    medians = {}
    print(f"{'':37}{'single, ms':>18}{'under load, ms':>18}")
    print(f"{'':12}{'calls/s':>9}{'range':>16}" + f"{'p50':>9}{'p99':>9}" * 2)
    for name, runs in results.items():
        medians[name] = {key: median(each[key] for each in runs) for key in runs[0]}
        rates = [each["calls_per_s"] for each in runs]
        latencies = "".join(f"{medians[name][key]:9.2f}" for key in _LATENCIES)
        print(f"{name:12}{median(rates):9,.0f}{f'{min(rates):,.0f}-{max(rates):,.0f}':>16}{latencies}")
    print()
    return medians


def judge(targets: Iterable[Target]) -> int:
    """Print each target, and return the exit status."""
    status = 0
    for each in targets:
        status |= not each.is_met
        verdict = "met" if each.is_met else "MISSED"
        value = f"{each.value:,}" if isinstance(each.value, int) else f"{each.value:.2f}"
        print(f"{each.name:56}{value:>7}   {f'{each.side} {each.bound:g}':15}{verdict}")
    return status
