"""The environment that holds the peers."""

import subprocess
import venv

from benchmarks.harness.processes import ROOT


def peers_python() -> str:
    folder = ROOT / ".venv-peers"
    if not folder.exists():
        venv.create(folder, with_pip=True)
    python = str(folder / "bin" / "python")
    pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "--requirement", ROOT / "benchmarks" / "peers.txt"], check=True)
    return python
