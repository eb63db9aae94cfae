import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import fabric
from tests.models.scripted import ScriptedModel, calls

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"


def run(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=100)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout.splitlines()


def test_count_words():
    assert run(EXAMPLES / "count_words.py") == ["4"]


def test_long_job_runs_once_and_is_then_joined():
    story = ["attempt 2: line 1, 50%", "attempt 2: line 2, 100%", "5 keywords"]
    assert run(EXAMPLES / "long_job.py") == ["submitted", *story]
    assert run(EXAMPLES / "long_job.py") == ["joined an earlier run", *story]


def test_script():
    assert run(EXAMPLES / "script.py") == ["4", "text: must be at least 1 characters [string.min_len]"]


def survives_a_kill(*files):
    said = "\n".join(run(EXAMPLES / "scatter_documents.py", *files))
    texts = [path.read_text() for path in files or ROOT.glob("docs/*.md")]
    words = sum(len(re.findall(r"\w+", text.lower())) for text in texts)
    assert said.count("with SIGKILL") == 1 and said.count(" analysed ") >= 2, said
    assert re.search(r"from the dead replica: [1-9]", said) and f"Words: {words}. " in said, said


def test_scattered_documents_are_reassembled_although_a_replica_is_killed():
    survives_a_kill()


def test_so_are_named_documents_on_servers(servers):
    survives_a_kill(ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))[:5])


def test_each_task_of_the_board_is_done_once_and_in_order_although_a_worker_is_killed(mesh):
    said = "\n".join(run(EXAMPLES / "task_board.py"))
    needs = runpy.run_path(EXAMPLES / "task_board.py")["NEEDS"]
    order = re.findall(r"(?m)^\w+ did (\w+)", said)
    assert sorted(order) == sorted(needs), said
    assert all(order.index(need) < order.index(task) for task in needs for need in needs[task]), said
    before, killed, after = re.split(r"(\w+) was killed with SIGKILL during backend", said)
    assert " did backend" not in before and f"{killed} did" not in after, said
    assert said.endswith("each task done once, and none begun before what it needs."), said


def test_the_example_test_passes_with_no_pytest_settings():
    shutil.copytree(EXAMPLES, "project", ignore=shutil.ignore_patterns("pytest.ini"))
    assert "1 passed" in run("-m", "pytest", "-q", "project")[-1]


def test_it_passes_in_the_clone_too_without_the_plugins_of_our_own_suite():
    without = ["-pno:xdist", "-pno:timeout", "-pno:cacheprovider"]
    assert "1 passed" in run("-m", "pytest", "-q", *without, EXAMPLES / "test_long_job.py")[-1]


def program_in(page, name):
    [source] = re.findall(rf"```python\n(# {name}\n.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    return source


def test_the_program_for_those_who_come_from_celery():
    shutil.copy(EXAMPLES / "words.proto", ".")
    Path("tasks.py").write_text(program_in("from-celery.md", "tasks.py"))
    assert run("tasks.py") == ["3", "5"]


async def test_the_program_for_those_who_come_from_agent_mesh():
    steps = calls(weather={"text": "Oslo?"}), calls(forecast={"text": "Oslo"}), "Sunny.", "Go."
    with ScriptedModel(*steps) as model:
        source = program_in("from-agent-mesh.md", "agents.py")
        Path("agents.py").write_text(source.replace("http://127.0.0.1:11434/v1", model.url))
        async with fabric.connect(runpy.run_path("agents.py")["app"]) as node:
            assert await node.call("A picnic in Oslo?", to="planner") == "Go."
    assert "Sunny in Oslo." in model.requests[2]["messages"][-1]["content"]


def test_the_readmes_code_is_the_example():
    blocks = re.findall(r"```(?:python|proto)\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    examples = (EXAMPLES / "words.proto").read_text() + (EXAMPLES / "count_words.py").read_text()
    assert len(blocks) == 2 and all(block in examples for block in blocks)
