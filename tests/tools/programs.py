"""Shell scripts as tools, which cost far less to start than Python does."""

import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import fabric

if sys.platform != "linux":
    pytest.skip("these tests read /proc", allow_module_level=True)

NOTES = Path(__file__).with_name("notes.proto")
Note = fabric.load_proto(NOTES).Note

TEXT_OF_THE_REQUEST = """text=$(sed -n 's/.*"text": *"\\([^"]*\\)".*/\\1/p')"""


def _can_confine():
    command = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    return shutil.which("bwrap") and subprocess.run(command, capture_output=True).returncode == 0


confined = pytest.mark.skipif(not _can_confine(), reason="bubblewrap does not work here")
both_ways = pytest.mark.parametrize("mode", ["off", pytest.param("required", marks=confined)])


def program(script, file=NOTES, **terms):
    note = {"type": "notes.v1.Note", "file": str(file)}
    return {"command": ["sh", "-c", script], "input": note, "output": note, "max_attempts": 1, **terms}


def saying(script, **terms):
    """What the script prints is the result's text. The request's is in `$text`."""
    said = f"""said=$({{ {script}; }} | tr -d '"\\\\' | tr '\\0\\n\\t' '   ')"""
    return program(f"""{TEXT_OF_THE_REQUEST}; {said}; printf '{{"text": "%s."}}' "$said" """, **terms)


def serving(mode="off", worker="default", config=None, apps=(), **programs):
    tools = {
        "bubblewrap": mode,
        "worker": worker,
        "scratch": str(Path.cwd() / "scratch"),
        "programs": programs,
    }
    return fabric.connect(*apps, config={"roles": ["tools"], "tools": tools, **(config or {})})


async def ask(node, text="go", to=None):
    return (await node.call(Note(text=text), to=to)).text.removesuffix(".").strip()


async def failure_of(call):
    with pytest.raises(fabric.ProcessorFailed) as raised:
        await call
    return raised.value


def processes_with(word):
    commands = []
    for each in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            commands.append((each / "cmdline").read_text(errors="replace").replace("\0", " "))
    return [each for each in commands if word in each]


def calls_in_scratch():
    return list(Path("scratch").glob("*/*/call-*"))
