"""One running ACP agent, and the protocol that is spoken with it."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

import acp
from acp import schema
from acp.client import ClientSideConnection

from fabric.base.tasks import Tasks
from fabric.processors.children import Child, read_tail
from fabric.processors.providers.interface import Json, ProviderFailed, Rejected, Usage
from fabric.processors.providers.programs import MAX_STREAM_BYTES, Program, fault_in

T = TypeVar("T")

MAX_ANSWER_CHARS = 256 << 10
_VERSION = 1
_NEEDS_LOGIN = -32000
_START_S = 60
_COMPLAINT_CHARS = 2000


class Broken(ProviderFailed):
    """A fresh process may do better."""

    def __init__(self, cause: str, error: acp.RequestError | None = None) -> None:
        super().__init__(cause)
        self.error = error


class Answer:
    """It is taken in at once, so that a slow listener holds up no other session."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.chars = 0
        self.request_id: object = None
        self.usage: Usage | None = None
        self.changed = asyncio.Event()

    def add(self, text: str) -> None:
        self.chars += len(text)
        if text and self.chars <= MAX_ANSWER_CHARS:
            self.pieces.append(text)
        self.changed.set()


def choose(options: Sequence[schema.PermissionOption], permissions: str) -> str | None:
    """Nothing is ever granted for good, and among several grants none is guessed at."""
    if permissions == "reject":
        return next((each.option_id for each in options if each.kind == "reject_once"), None)
    grants = [each.option_id for each in options if each.kind == "allow_once"]
    return grants[0] if len(grants) == 1 else None


class AgentProcess:
    agent: ClientSideConnection

    def __init__(self, program: Program, cwd: Path, permissions: str, tasks: Tasks) -> None:
        self.cwd = cwd
        self.loads_sessions = False
        self.sessions: set[str] = set()
        self.answers: dict[str, Answer] = {}
        """Of the prompts under way. What other sessions say, such as a replay of history, is dropped."""
        self.users = 0
        self.is_retired = False
        """It takes no new turn, and ends with its last."""
        self._program = program
        self._permissions = permissions
        self._wire: _Wire | None = None
        self._failure: ProviderFailed | None = Broken(f"{program.name} was stopped as it started")
        self._settled = asyncio.Event()
        self._life = tasks.spawn(self._live(), "An ACP agent")
        self._life.add_done_callback(lambda _: self._settled.set())

    async def ready(self) -> None:
        await self._settled.wait()
        if self._failure:
            raise self._failure

    async def end(self) -> None:
        self.is_retired = True
        if not self._life.cancelling():
            self._life.cancel()
        await asyncio.wait([self._life])

    async def ask(self, request: Awaitable[T]) -> T:
        name = self._program.name
        try:
            return await request
        except acp.RequestError as error:
            words = f"code {error.code}: {error} {error.data}"[:_COMPLAINT_CHARS]
            code = error.code if isinstance(error.code, int) else "that has no number"
            unsorted = Broken(f"{name} answered with error {code}. Its own log may say why", error)
            needs_login = fault_in("authentication required", name) if code == _NEEDS_LOGIN else None
            raise fault_in(words, name) or needs_login or unsorted from None
        except OSError:
            self.is_retired = True
            how = self._wire.ending if self._wire else ""
            raise Broken(f"{name} {how or 'ended before it answered. Run it by hand to see why'}") from None
        except ValueError:
            raise Broken(f"{name} answered with something that is not ACP. Check `command`") from None

    async def request_permission(
        self, session_id: str, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        chosen = choose(options, self._permissions) if session_id in self.answers else None
        if chosen is None:
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        outcome = schema.AllowedOutcome(outcome="selected", option_id=chosen)
        return schema.RequestPermissionResponse(outcome=outcome)

    async def _live(self) -> None:
        tasks = Tasks()
        try:
            async with self._program.run((), self.cwd) as started:
                tasks.spawn(read_tail(started.stderr, 1), "An ACP agent's errors")
                self._wire = _Wire(started, self.answers)
                self.agent = acp.connect_to_agent(cast(acp.Client, self), self._wire)
                try:
                    await self._initialize()
                    self._failure = None
                    self._settled.set()
                    await self._wire.ended.wait()
                finally:
                    self.is_retired = True
                    await self.agent.close()
        except ProviderFailed as failure:
            self._failure = failure
        finally:
            self.is_retired = True
            await tasks.close()

    async def _initialize(self) -> None:
        name, files = self._program.name, schema.FileSystemCapabilities
        nothing = schema.ClientCapabilities(
            fs=files(read_text_file=False, write_text_file=False), terminal=False
        )
        try:
            async with asyncio.timeout(_START_S):
                hello = await self.ask(self.agent.initialize(_VERSION, nothing))
        except TimeoutError:
            raise Broken(f"{name} said nothing for {_START_S} s. Check that `command` speaks ACP") from None
        if hello.protocol_version != _VERSION:
            raise Rejected(f"{name} speaks version {hello.protocol_version} of ACP. Use one that speaks 1")
        self.loads_sessions = bool(hello.agent_capabilities and hello.agent_capabilities.load_session)


class _Wire:
    """In place of the library's, which takes a line of any length."""

    def __init__(self, started: Child, answers: dict[str, Answer]) -> None:
        self.ended = asyncio.Event()
        self.ending = ""
        self._child = started
        self._answers = answers

    async def send(self, message: Json) -> None:
        match message:
            case {"method": "session/prompt", "params": {"sessionId": session}} if session in self._answers:
                self._answers[session].request_id = message["id"]
        self._child.stdin.write(json.dumps(message).encode() + b"\n")
        await self._child.stdin.drain()

    async def receive(self) -> Json | None:
        while line := await self._line():
            try:
                message = json.loads(line)
            except (ValueError, RecursionError):  # Some print a banner.
                continue
            match message:
                # The library would give each update a task, and log in full those that it does not know.
                case {"method": "session/update"}:
                    self._hear(message.get("params"))
                case {"error": error} if not isinstance(error, dict):
                    return {**message, "error": {}}
                case dict():
                    self._count(message)
                    return cast(Json, message)
        self.ended.set()
        return None

    async def close(self) -> None:
        self._child.stdin.close()

    async def _line(self) -> bytes:
        try:
            return await self._child.stdout.readline()
        except ValueError:
            self.ending = f"wrote a message of more than {MAX_STREAM_BYTES >> 20} MiB"
            return b""

    def _count(self, message: object) -> None:
        """`usage` is no stable part of the protocol, so some releases of the library drop it."""
        match message:
            case {"id": asked, "result": {"usage": {"inputTokens": int(read), "outputTokens": int(made)}}}:
                for answer in self._answers.values():
                    if answer.request_id == asked:
                        answer.usage = Usage(max(read, 0), max(made, 0))

    def _hear(self, notice: object) -> None:
        match notice:
            case {
                "sessionId": str(session),
                "update": {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}},
            } if session in self._answers:
                self._answers[session].add(text)
