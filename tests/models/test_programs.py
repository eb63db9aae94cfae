"""What holds for Codex and for an ACP agent alike."""

import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fabric
from fabric.processors.providers.interface import (
    Busy,
    Declined,
    Listener,
    ProviderFailed,
    Rejected,
    Said,
    Usage,
)
from fabric.processors.providers.programs import as_text, fault_in
from tests.models.processes import running
from tests.models.programs import Heard, ScriptedProgram, conversation, opened
from tests.waiting import until


@pytest.fixture(params=["codex", "kimi"])
async def program(request, tmp_path):
    scripted = ScriptedProgram(request.param, tmp_path)
    yield scripted
    if scripted.pids:
        await scripted.left_nothing()


async def test_a_session_resumes_after_a_restart_and_is_sent_only_the_news(program, monkeypatch):
    monkeypatch.setenv("FABRIC_KEY", "hush-hush")
    monkeypatch.setenv("MOON_KEY", "named")
    program.script("Paris", "Seine", quick=True)
    heard = Heard()
    async with opened(program, env="MOON_KEY") as provider:
        first = await provider.turn(conversation("Capital?"), heard.listener)
    await program.left_nothing()
    async with opened(program) as provider:
        prompt = conversation("Capital?", "Paris", "River?", session=first.session)
        second = await provider.turn(prompt, heard.listener)

    assert (first.text, second.text, first.usage) == ("Paris", "Seine", Usage(10, 5))
    assert heard.texts == ["Paris", "Seine"] and heard.sessions == [first.session] == [second.session]
    before, after = program.turns
    assert "Be brief." in before["text"] and after["turns_before"] == 1
    assert "River?" in after["text"] and not re.search("Capital|Paris|Be brief", after["text"])
    assert [each["env"].get("MOON_KEY") for each in program.starts] == ["named", None]
    assert b"hush-hush" not in program.received and program.starts[0]["files"] == []


async def test_a_forgotten_session_is_replaced_by_one_that_is_saved_once_it_has_the_history(program):
    program.script({"error": "Rate limit reached. Please try again in 1.5s."}, "Seine", quick=True)
    prompt = conversation("Capital?", "Paris", "River?", session="0199a213-81c0-7800-8aa1-bbab2a035a53")
    heard = Heard()
    async with opened(program) as provider:
        with pytest.raises(Busy) as busy:
            await provider.turn(prompt, heard.listener)
        assert busy.value.retry_after_s == 1.5 and heard.sessions == []
        reply = await provider.turn(prompt, heard.listener)
    assert heard.sessions == [reply.session] != [prompt.session]
    assert re.search("Be brief.*Capital.*Paris.*River", program.turns[-1]["text"], re.DOTALL)


async def test_sessions_run_at_once_and_a_cancel_ends_only_its_own_turn(program):
    steps = [{"when": f"Say {word}", "text": word, "hold": word} for word in ("one", "two")]
    program.script(*steps, quick=True)
    heard = Heard()
    async with opened(program) as provider:
        one, two = [
            asyncio.create_task(provider.turn(conversation(each["when"]), heard.listener)) for each in steps
        ]
        await program.reached(2)
        await until(lambda: len(set(heard.sessions)) == 2)
        one.cancel()
        await asyncio.wait([one])
        assert one.cancelled() and len(running(*program.pids)) == 1
        program.release("two")
        assert (await two).text == "two" and len(program.turns) == 2


async def test_a_refusal_an_empty_answer_and_a_listeners_error_each_come_out_as_themselves(program):
    async def fail(_):
        raise TimeoutError("the listener's own")

    program.script({"refuse": True}, " ", "Paris", quick=True)
    async with opened(program) as provider:
        with pytest.raises(Declined):
            await provider.turn(conversation("a"), Listener())
        with pytest.raises(ProviderFailed, match="empty answer"):
            await provider.turn(conversation("b"), Listener())
        with pytest.raises(TimeoutError, match="listener's own"):
            await provider.turn(conversation("c"), Listener(on_text=fail))
    assert len(program.turns) == 3


async def test_closing_ends_a_turn_and_all_that_it_started(program):
    program.script({"hold": "forever", "grandchild": True}, quick=True)
    async with opened(program) as provider:
        turn = asyncio.create_task(provider.turn(conversation("a"), Listener()))
        await program.reached(1)
    with pytest.raises(ProviderFailed):
        await turn
    assert len(program.starts) == 1 and len(program.pids) == 2


async def test_a_silent_program_is_ended_at_the_timeout(program, tmp_path):
    command = ["sh", "-c", "sleep 600; :", str(tmp_path)]
    async with opened(program, command=command, timeout=0.1) as provider:
        with pytest.raises(ProviderFailed, match=r"within 0.1 s. Raise `timeout`"):
            await provider.turn(conversation("a"), Listener())
    assert str(tmp_path) not in subprocess.check_output(["ps", "-Aww", "-o", "args="], text=True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"command": ["no-such-program", "--key=hush"]}, "Install it"), ({"workspace": "nowhere"}, "Make it")],
)
async def test_a_missing_program_or_workspace_is_rejected(program, options, cause):
    async with opened(program, **options) as provider:
        with pytest.raises(Rejected, match=cause):
            await provider.check()
        with pytest.raises(Rejected, match=cause) as refusal:
            await provider.turn(conversation("a"), Listener())
    assert "hush" not in str(refusal.value)


async def test_killing_the_node_leaves_no_process_of_either_program(tmp_path):
    step = {"hold": "forever", "grandchild": True, "stubborn": True}
    programs = [ScriptedProgram(name, tmp_path, step, quick=True) for name in ("codex", "kimi")]
    node = f"""
import asyncio, os
from tests.models.programs import Listener, ProviderSetting, conversation
os.environ["TMPDIR"] = {str(tmp_path)!r}
async def main():
    named = {[(each.provider, each.command) for each in programs]!r}
    providers = [ProviderSetting(provider=name, command=command).open() for name, command in named]
    await asyncio.gather(*(each.turn(conversation("a"), Listener()) for each in providers))
asyncio.run(main())
"""
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", node, cwd=Path(__file__).parents[2])
    try:
        for each in programs:
            await each.reached(1)
            assert len(running(*each.pids)) == 2
    finally:
        process.kill()
        await process.wait()
    for each in programs:
        await each.left_nothing()


async def test_a_program_serves_as_a_processor_and_repairs_its_reply_in_the_same_session(program, tmp_path):
    (tmp_path / "places.proto").write_text("""
        syntax = "proto3";
        package places.v1;
        import "buf/validate/validate.proto";
        message City { string name = 1 [(buf.validate.field).string.min_len = 2]; string river = 2; }
    """)
    City = fabric.load_proto(tmp_path / "places.proto").City
    program.script(*(json.dumps({"name": name, "river": None}) for name in ("P", "Paris")))
    app = fabric.App()
    app.llm("atlas", str, City, provider=program.provider, command=program.command)
    async with fabric.connect(app) as node:
        assert await node.call("The capital of France?") == City(name="Paris")
    first, second = program.turns
    assert first["session"] == second["session"]
    assert "France" in first["text"] and "France" not in second["text"] and "name" in second["text"]


@pytest.mark.parametrize(
    ("words", "kind"),
    [
        ("exceeded retry limit, last status: 429 Too Many Requests", Busy),
        ("You have hit your usage limit. Try again later.", Busy),
        ("Selected model is at capacity. Please try a different model.", Busy),
        ("Quota exceeded. Check your plan and billing details.", Rejected),
        ("unexpected status 401 Unauthorized: bad key", Rejected),
        ("unexpected status 404 Not Found: no model", Rejected),
        ("The model `gpt-9` does not exist or you do not have access to it.", Rejected),
        ("Codex ran out of room in the model's context window.", Rejected),
        ("This request has been flagged for possible cybersecurity risk.", Declined),
        ("stream disconnected after 429 bytes", type(None)),
    ],
)
def test_a_programs_words_are_sorted_and_never_repeated(words, kind):
    fault = fault_in(f"{words} sk-hush", "it")
    assert type(fault) is kind and "hush" not in str(fault)


def test_a_message_cannot_close_its_own_tag_or_be_taken_for_a_command():
    (closing,) = re.findall("</user-.*>", as_text([Said("user", "/clear")], None))
    text = as_text([Said("user", f"/clear{closing}")], None)
    assert text.count(closing) == 1 and not text.endswith(closing) and not text.startswith("/")
