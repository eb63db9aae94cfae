import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("project")

APP = ("--app", "shop.py")


def orders(*quantities):
    return "".join(json.dumps({"itemName": "tea", "quantity": each}) + "\n" for each in quantities)


def test_only_the_result_goes_to_stdout_and_it_shows_zeros(fabric):
    done = fabric("submit", "Order", '{"item_name": "thé"}', *APP)
    assert done.stdout == '{"itemName": "thé", "total": 0}\n' and done.stderr == "selling\nin a child\n"


def test_a_running_worker_is_reached_with_no_local_contract(fabric, serve):
    serve("shop.py")
    Path("shop.proto").unlink()
    first, again = (fabric("submit", "shop.v1.Order", orders(2), "--id", "a", "--json").json for _ in "12")
    assert first["result"] == {"itemName": "tea", "total": 6} and not first["joined"]
    assert again == {**first, "joined": True}
    assert fabric("submit", "Order", orders(3), "--id", "a", "--json", status=1).json["error"] == "conflict"
    assert "Did you mean 'shop.v1.Order'?" in fabric("submit", "Ordre", "{}", status=1).stderr


def test_a_batch_keeps_its_order_and_a_repeat_joins_it(fabric):
    Path("in.jsonl").write_text(orders(*range(150)))
    first = fabric("submit", "Order", "--file", "in.jsonl", "--id", "batch", "--json", *APP).lines
    assert [each["result"]["total"] for each in first] == [3 * each for each in range(150)]
    assert fabric("status", "batch/150", "--json").json["id"] == first[-1]["id"]

    Path("in.jsonl").write_text(orders(0, 7, 2))
    again = fabric("submit", "Order", "-f", "in.jsonl", "--id", "batch", "--json", *APP, status=1)
    assert [each["state"] for each in again.lines] == ["completed", "refused", "completed"]
    assert "Error at line 2" in again.stderr and "selling" not in again.stderr


def test_a_file_that_grows_from_one_line_keeps_that_lines_id(fabric):
    for quantities, joined in (([1], [False]), ([1, 2], [True, False])):
        Path("in.jsonl").write_text(orders(*quantities))
        done = fabric("submit", "Order", "-f", "in.jsonl", "--id", "g", "--json", *APP)
        assert [each["joined"] for each in done.lines] == joined
    assert "no entity with the id 'g'" in fabric("status", "g", status=1).stderr


def test_one_failure_leaves_the_others_their_results(fabric):
    done = fabric(
        "submit", "Order", "-", *APP, input=b'[{"itemName": "broken"}, {"itemName": "a"}]', status=1
    )
    assert done.lines == [{"itemName": "a", "total": 0}]
    assert "line 1, item 1" in done.stderr and "no broken today" in done.stderr
    assert done.stderr.endswith("1 failed, 1 completed.\n")


def test_one_bad_line_submits_nothing(fabric):
    Path("in.jsonl").write_text(orders(1) + '\n{"itemName": ""}\n{"quantity": "many"}\n')
    error = fabric("submit", "Order", "--file", "in.jsonl", "--json", *APP, status=1).json
    assert [(each["field"], each["message"][3:9]) for each in error["violations"]] == [
        ("item_name", "line 3"),
        ("quantity", "line 4"),
    ]
    assert not Path(".fabric").exists()


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["Order", "{", *APP], 1, "line 1, column 2"),
        (["Ordre", "{}", *APP], 1, "Did you mean 'shop.v1.Order'?"),
        (["Order", "--file", "absent.json"], 1, "Cannot read absent.json"),
        (["Order", "{}"], 1, "fabric run APP"),
        (["Order"], 2, "--file"),
        (["Order", "shop.proto"], 2, "is a file"),
        (["Order", "{}", "--timeout", "soon"], 2, "such as 250ms"),
        (["Order", "{}", "--deadline", "2030-13-01"], 2, "no time"),
        (["Order", "{}", "--detach", *APP], 2, "only while this command waits"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing_behind(fabric, arguments, status, cause):
    assert cause in fabric("submit", *arguments, status=status).stderr
    assert not Path(".fabric").exists()


def test_work_can_be_left_for_a_processor_that_has_never_run(fabric, serve):
    request = ("submit", "Order", orders(5), "--proto", "shop.proto")
    assert fabric(*request, "--json", status=1).json["error"] == "no-processor"
    id = fabric(*request, "--wait", "--detach").stdout.strip()
    assert "awaits a processor for shop.v1.Order" in fabric("status", id).stdout
    serve("shop.py")
    assert fabric(*request, "--id", id).json["total"] == 15


def test_a_drifted_contract_is_refused_with_the_field(fabric, serve):
    serve("shop.py")
    Path("shop.proto").write_text(Path("shop.proto").read_text().replace("int32 quantity", "int64 quantity"))
    done = fabric("submit", "Order", orders(1), "--proto", "shop.proto", status=1)
    assert "`int32 quantity = 2` is now `int64 quantity = 2`" in done.stderr


def test_a_timeout_ends_the_wait_and_a_deadline_the_entity(fabric, serve):
    serve("shop.py")
    held = ("submit", "Order", '{"itemName": "held"}', "--json")
    waited = fabric(*held, "--timeout", "50ms", status=1).json
    assert waited["error"] == "wait-timeout" and waited["state"] in ("queued", "running")
    assert fabric(*held, "--deadline", "0.3", status=1).json["error"] == "deadline-exceeded"
    assert "already passed" in fabric(*held, "--deadline", "2001-01-01T00:00Z", status=1).stderr


def test_an_interrupted_wait_leaves_the_entity_running(fabric, serve, start):
    serve("shop.py")
    waiting = start("submit", "Order", '{"itemName": "held"}', "--id", "h")
    assert waiting.stderr.readline() == "50% holding\n"
    waiting.send_signal(signal.SIGINT)
    assert waiting.wait() == 130 and "It stays submitted" in waiting.stderr.read()
    status = fabric("status", "h", "--json").json
    assert (status["state"], status["progress"]["text"]) == ("running", "holding")


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "fabric", "submit", "Order", '{"itemName": "held"}', *APP]
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=environment) as process:
        os.close(theirs)
        drawn = b""
        try:
            while not all(each.encode() in drawn for each in ("━", "50%", "holding")):
                drawn += os.read(ours, 4096)
        finally:
            Path("released").touch()
        assert json.loads(process.stdout.read())["itemName"] == "held"
    os.close(ours)


def test_text_stays_text_and_json_stays_json_on_any_stdout(fabric):
    name = "broken \x1b[2J[bold]é\x9b"
    failed = fabric("submit", "Order", json.dumps({"itemName": name}), *APP, status=1)
    assert "broken \\x1b[2J[bold]é\\x9b" in failed.stderr
    Path("mended").touch()
    for encoding in ("utf-8", "ascii"):
        environment = {**os.environ, "PYTHONIOENCODING": encoding}
        done = fabric("submit", "Order", json.dumps({"itemName": name}), *APP, env=environment)
        assert done.json["itemName"] == name and done.stdout.isascii()
