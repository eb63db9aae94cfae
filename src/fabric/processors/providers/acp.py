"""Kimi, or any other agent that speaks the Agent Client Protocol. All sessions share one process."""

from __future__ import annotations

import asyncio
import os
import stat
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from acp import RequestError, schema

from fabric.base.tasks import Tasks
from fabric.processors.children import GRACE_S
from fabric.processors.providers.acp_process import MAX_ANSWER_CHARS, AgentProcess, Answer, Broken
from fabric.processors.providers.interface import (
    Declined,
    Listener,
    Prompt,
    ProviderFailed,
    Rejected,
    Reply,
)
from fabric.processors.providers.programs import Program, Teller, as_text
from fabric.processors.providers.settings import ProviderSetting

# An agent keeps every session that it has opened in memory.
_SESSIONS_PER_PROCESS = 256
_MAX_ID_CHARS = 1024
_INVALID_PARAMS, _NOT_FOUND = -32602, -32002


class AcpAgent:
    calls_tools = False

    def __init__(self, setting: ProviderSetting) -> None:
        self._setting = setting
        self._program = Program(setting, ["kimi", "acp"])
        self._process: AgentProcess | None = None
        self._tasks = Tasks()
        self._is_closed = False

    async def turn(self, prompt: Prompt, listener: Listener) -> Reply:
        async def on_session(session: str) -> None:
            nonlocal prompt
            prompt = prompt._replace(session=session)
            await listener.on_session(session)

        noting = listener._replace(on_session=on_session)
        async with self._program.in_time():
            with suppress(Broken):
                return await self._attempt(prompt, noting)
            return await self._attempt(prompt, noting)

    async def check(self) -> None:
        async with self._using() as process:
            await process.ready()

    async def close(self) -> None:
        self._is_closed = True
        await self._tasks.close()

    @asynccontextmanager
    async def _using(self) -> AsyncIterator[AgentProcess]:
        if self._is_closed:
            raise ProviderFailed(f"{self._program.name} was stopped, since its provider is closed")
        if self._process is None or self._process.is_retired:
            self._program.check()
            cwd = self._program.workspace or _empty_folder()
            self._process = AgentProcess(self._program, cwd, self._setting.permissions, self._tasks)
        process = self._process
        process.users += 1
        try:
            yield process
        except Broken:
            process.is_retired = True
            raise
        finally:
            process.users -= 1
            if process.is_retired and not process.users:
                await process.end()

    async def _attempt(self, prompt: Prompt, listener: Listener) -> Reply:
        teller = Teller(prompt, listener)
        async with self._using() as process:
            await process.ready()
            try:
                session, is_new = await self._open(process, prompt.session)
            except (asyncio.CancelledError, Rejected):
                # It may hang, or hold a session that nobody knows of. And it reads a new login as it starts.
                process.is_retired = True
                raise
            if is_new:
                await teller.new_session(session)
            text = as_text(prompt.messages if is_new else prompt.news, prompt.schema)
            answer, response = await self._prompt(process, session, text, teller)
            reply = self._reply(answer, response, session)
        await teller.answered()
        return reply

    async def _open(self, process: AgentProcess, saved: str) -> tuple[str, bool]:
        """A session, and whether it is new."""
        if saved in process.sessions:
            return saved, False
        opened: schema.LoadSessionResponse | schema.NewSessionResponse | None = None
        session, cwd = saved, str(process.cwd)
        if saved and process.loads_sessions:
            try:
                opened = await process.ask(process.agent.load_session(cwd, saved, mcp_servers=[]))
            except Broken as failure:
                if not _is_unknown(failure.error, saved):
                    raise
        if is_new := opened is None:
            opened = made = await process.ask(process.agent.new_session(cwd, mcp_servers=[]))
            session = made.session_id
            if not (0 < len(session) <= _MAX_ID_CHARS and session.isprintable()):
                raise Broken(f"{self._program.name} gave a session an id that cannot be saved")
        assert opened
        await self._choose_model(process, session, opened)
        process.sessions.add(session)
        process.is_retired |= len(process.sessions) >= _SESSIONS_PER_PROCESS
        return session, is_new

    async def _choose_model(
        self,
        process: AgentProcess,
        session: str,
        opened: schema.LoadSessionResponse | schema.NewSessionResponse,
    ) -> None:
        model = self._setting.model
        choice = next((each for each in opened.config_options or () if each.category == "model"), None)
        if model and choice and choice.current_value != model:
            try:
                await process.ask(process.agent.set_config_option(choice.id, session, model))
            except Broken as failure:
                if failure.error is None:
                    raise
                raise Rejected(f"{self._program.name} refuses the model '{model}'. Check `model`") from None

    async def _prompt(
        self, process: AgentProcess, session: str, text: str, teller: Teller
    ) -> tuple[Answer, schema.PromptResponse]:
        if session in process.answers:
            raise ProviderFailed(f"{self._program.name} is still in another turn of this session")
        block = schema.TextContentBlock(type="text", text=text)
        answer = process.answers[session] = Answer()
        asking = asyncio.create_task(process.ask(process.agent.prompt(session, [block])))
        asking.add_done_callback(lambda done: done.cancelled() or done.exception())
        asking.add_done_callback(lambda _: answer.changed.set())
        told = 0
        try:
            while True:
                answer.changed.clear()
                if answer.chars > MAX_ANSWER_CHARS:
                    raise ProviderFailed(
                        f"{self._program.name} answered with more than {MAX_ANSWER_CHARS} characters"
                    )
                if told < len(answer.pieces):
                    await teller.text(answer.pieces[told])
                    told += 1
                elif asking.done():
                    return answer, asking.result()
                else:
                    await answer.changed.wait()
        finally:
            del process.answers[session]
            if not asking.done():
                await _cancel(process, session, asking)

    def _reply(self, answer: Answer, response: schema.PromptResponse, session: str) -> Reply:
        name, text = self._program.name, "".join(answer.pieces)
        if response.stop_reason == "refusal":
            raise Declined(f"{name} refuses to answer")
        if response.stop_reason == "cancelled":
            raise ProviderFailed(f"{name} gave up the turn, perhaps for want of a right. See `permissions`")
        is_truncated = response.stop_reason != "end_turn"
        if not (text.strip() or is_truncated):
            raise ProviderFailed(f"{name} gave an empty answer. Its own log may say why")
        return Reply(text, usage=answer.usage, session=session, is_truncated=is_truncated)


async def _cancel(process: AgentProcess, session: str, asking: asyncio.Task[schema.PromptResponse]) -> None:
    """One that works on is killed, at the price of the other sessions' turns, which are then tried again."""
    try:
        with suppress(TimeoutError, OSError):
            async with asyncio.timeout(GRACE_S):
                await process.agent.cancel(session)
                await asyncio.wait([asking])
    finally:
        if asking.cancel():
            await process.end()


def _is_unknown(error: RequestError | None, session: str) -> bool:
    """Any other failure to load may pass, and a new session would lose what the old one knows."""
    if error is None:
        return False
    is_named = str(error).removeprefix("Invalid params: ") == f"Unknown sessionId: {session}"
    return (error.code == _INVALID_PARAMS and is_named) or error.code == _NOT_FOUND


def _empty_folder() -> Path:
    """Always the same, since an agent files its sessions by folder. Read-only, since they all share it."""
    folder = Path(tempfile.gettempdir(), f"fabric-empty-{os.getuid()}")
    with suppress(OSError):
        folder.mkdir(0o500, exist_ok=True)
        found = folder.lstat()
        if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077:
            return folder
    raise Rejected(f"{folder} cannot be made, or is open to another user. Remove it, or give a `workspace`")
