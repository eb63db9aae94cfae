#!/usr/bin/env python3
"""Runs this checkout with nothing but Python. It sets up `.venv` first, if that is needed.

python3 run.py demo [FOLDER]   watch real work go through the mesh (any `fabric` command works)
python3 run.py test [ARGS]     run the tests
python3 run.py check           ruff, mypy, import layers, buf lint, and stale generated code
python3 run.py generate        compile proto/ into the package
python3 run.py keep WHAT       record what later versions are held to: surface, formats or released
python3 run.py fuzz [TARGET] [--seconds N]
                               feed the parsers with damaged input
python3 run.py simulate [ARGS] run the mesh under simulated faults, seed by seed
python3 run.py bench [NAME] [ARGS]
                               run a benchmark: desktop (the default), production, ledger, scatter, soak,
                               solace, coordination, entrypoints, links, console, fleet, tenfold, limits
                               or costs
"""

from __future__ import annotations

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = str(VENV / "bin" / "python")

EXTRAS = ("", "[test]", "[dev]")  # Each holds those before it.

# Each task's extra, and its commands as arguments to Python. The last one gets the user's arguments.
TASKS = {
    "test": ("[test]", ["-m pytest"]),
    "check": (
        "[dev]",
        [
            "-m ruff check",
            "-m ruff format --check",
            "-m mypy",
            ".venv/bin/lint-imports",
            "tools/generate.py --check",
        ],
    ),
    "generate": ("[dev]", ["tools/generate.py"]),
    "keep": ("[test]", ["-m tests.compatibility.keep"]),
    "fuzz": ("[test]", ["-m fuzz"]),
    "simulate": ("", ["-m simulator"]),
    "bench desktop": ("", ["-m benchmarks.desktop"]),
    "bench tenfold": ("", ["-m benchmarks.tenfold"]),
    "bench limits": ("", ["-m benchmarks.limits"]),
    "bench costs": ("", ["-m benchmarks.costs"]),
    # These start the tests' servers.
    "bench production": ("[test]", ["-m benchmarks.production"]),
    "bench ledger": ("[test]", ["-m benchmarks.ledger"]),
    "bench scatter": ("[test]", ["-m benchmarks.scatter"]),
    "bench soak": ("[test]", ["-m benchmarks.soak"]),
    "bench entrypoints": ("[test]", ["-m benchmarks.entrypoints"]),
    "bench links": ("[test]", ["-m benchmarks.links"]),
    "bench console": ("[test]", ["-m benchmarks.console"]),
    "bench fleet": ("[test]", ["-m benchmarks.fleet"]),
    "bench solace": ("[test]", ["-m benchmarks.solace_share"]),
    "bench coordination": ("[test]", ["-m benchmarks.coordination"]),
}


def install(extra: str) -> None:
    inputs = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    stamp, *wider = (
        VENV / f"installed-{hashlib.sha256(inputs + os.fsencode(ROOT) + each.encode()).hexdigest()[:16]}"
        for each in EXTRAS[EXTRAS.index(extra) :]
    )
    if any(each.exists() for each in (stamp, *wider)) and Path(PYTHON).exists():
        return
    print(f"Installing fabric-mesh{extra} into {VENV}. This is needed only once.", file=sys.stderr)
    if not (VENV / "bin" / "pip").exists() or not Path(PYTHON).exists():
        try:
            venv.create(VENV, clear=True, symlinks=True, with_pip=True)
        except (subprocess.CalledProcessError, OSError) as error:
            sys.exit(f"Cannot make a virtual environment: {error}. On Debian, install python3-venv.")
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--constraint", "constraints.txt"]
    if subprocess.run([*pip, "--editable", f".{extra}"], cwd=ROOT, stdout=sys.stderr).returncode != 0:
        sys.exit("The dependencies could not be installed; pip says why above.")
    stamp.touch()


def with_benchmark_named(arguments: list[str]) -> list[str]:
    name, *rest = arguments if arguments and not arguments[0].startswith("-") else ["desktop", *arguments]
    if f"bench {name}" not in TASKS:
        sys.exit(f"There is no benchmark '{name}'. `python3 run.py --help` lists them.")
    return [f"bench {name}", *rest]


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11) or os.name != "posix":
        sys.exit("fabric needs Python 3.11 or newer, on Linux or macOS. On Windows, use WSL.")
    if not arguments or arguments[0] in ("-h", "--help"):
        print(__doc__)
        return 0
    if arguments[0] == "bench":
        arguments = with_benchmark_named(arguments[1:])
    if arguments[0] not in TASKS:
        install("")
        os.execv(PYTHON, [PYTHON, "-P", "-m", "fabric", *arguments])

    extra, lines = TASKS[arguments[0]]
    install(extra)
    commands = [[PYTHON, *line.split()] for line in lines]
    commands[-1] += arguments[1:]
    return max([abs(subprocess.run(command, cwd=ROOT).returncode) for command in commands])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
