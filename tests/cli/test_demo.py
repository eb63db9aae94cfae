import os
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from fabric.fronts.demo.files import PIECE_BYTES
from tests.waiting import until

TEXTS = {
    "plain.txt": b"one two\nthree\n",
    "no final newline": b"a\nb",
    "empty": b"",
    "sub/crlf \u00e9.txt": b"a b\r\nc\r\n",
    os.fsdecode(b"latin-\xe9"): b"caf\xe9 au lait\n",
    "word across pieces": b"x" * (PIECE_BYTES + 1) + b" y\n",
    "space ends a piece": b"x" * (PIECE_BYTES - 1) + b" y\n",
    "space starts a piece": b"x" * PIECE_BYTES + b" y\n",
    "larger than a request": b"some words on a line\n" * 500_000,
}


def write(files):
    for name, content in files.items():
        path = Path("texts", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def test_counts_agree_with_wc_and_what_is_skipped_is_named(fabric):
    write({**TEXTS, "image": b"\x89PNG\0\n", "wide": "a\n".encode("utf-16"), ".git/HEAD": b"ref\n"})
    Path("texts/loop").symlink_to(".")
    os.mkfifo("texts/pipe")
    report = fabric("demo", ".", "--json", cwd="texts").json

    lines = int(subprocess.check_output(["wc", "-l"], input=b"".join(TEXTS.values())))
    words = sum(len(each.split()) for each in TEXTS.values())
    assert (report["files"], report["lines"], report["words"]) == (len(TEXTS), lines, words)
    skipped = [each["path"] for each in report["skipped"]]
    assert skipped == [".fabric", ".git", "image", "loop", "pipe", "wide"]
    assert report["duplicate"]["joined"] and report["duplicate"]["attempts"] == 1
    assert report["bad_request"]["violations"][0]["rule_id"] == "string.min_len"
    assert report["drifted_schema"]["error"] == "schema-mismatch"


def test_a_second_run_counts_only_the_changed_file(fabric):
    write({"a": b"one\n", "b": b"two\n", "twin": b"two\n", "data.bin": b"\0"})
    assert fabric("demo", "texts", "--json").json["counted"] == 3
    write({"b": b"t\nw\n"})
    shown = fabric("demo", "texts").stdout
    assert "3 (1 counted now, 2 known from an earlier run)" in shown and "lines   4\n" in shown
    assert "data.bin" in shown and "`string language = 5` was added" in shown


def completed():
    try:
        with closing(sqlite3.connect("file:.fabric/fabric.db?mode=ro", uri=True)) as store:
            return store.execute("SELECT count(*) FROM entities WHERE state = 'completed'").fetchone()[0]
    except sqlite3.OperationalError:
        return 0


async def test_killed_and_started_again_it_does_only_what_is_left(fabric, start):
    write({f"{number}.txt": b"a b\n" for number in range(3000)})
    first = start("demo", "texts")
    await until(lambda: completed() > 100)
    first.kill()
    first.wait()
    done = completed()

    report = fabric("demo", "texts", "--json").json
    assert (report["files"], report["lines"], report["words"]) == (3000, 3000, 6000)
    assert report["reused"] == done and sum(report["replicas"].values()) == 3000 - done


def test_both_replicas_get_work(fabric):
    write({f"{number}.txt": b"a\n" for number in range(300)})
    shares = fabric("demo", "texts", "--json").json["replicas"]
    assert len(shares) == 2 and min(shares.values()) > 0 and sum(shares.values()) == 300


def test_an_empty_folder_counts_nothing_and_a_missing_one_is_refused(fabric):
    assert "absent is not a folder" in fabric("demo", "absent", status=1).stderr
    Path("empty").mkdir()
    assert fabric("demo", "empty", "--json").json["files"] == 0
