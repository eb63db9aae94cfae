"""What Codex and ACP agents have in common: one text for a prompt, and only words for a failure."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path

from fabric.processors.children import Child, child, environment, locate
from fabric.processors.providers.interface import (
    Busy,
    Declined,
    Json,
    Listener,
    Prompt,
    ProviderFailed,
    Rejected,
    Said,
    within,
)
from fabric.processors.providers.settings import ProviderSetting

MAX_STREAM_BYTES = 4 << 20

_WAIT = re.compile(r"(?:try again in|retry after) (\d{1,6}(?:\.\d+)?) ?(ms|s|m|h)", re.IGNORECASE)
_UNITS_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_MAX_WAIT_S = 3600
_STATUS = r"(?:status|code|http)\W{1,3}"
_FAULTS: tuple[tuple[str, type[ProviderFailed], str], ...] = (
    (r"quota exceeded|insufficient.quota", Rejected, "has used up its quota. Check the account's plan"),
    (rf"{_STATUS}429\b|too many requests|(?:rate|usage).limit", Busy, "has met a rate limit"),
    (rf"{_STATUS}5(?:03|29)\b|overloaded|at capacity|high demand", Busy, "says that its model is overloaded"),
    (r"content.filter|flagged (?:as|for)|usage polic", Declined, "says that a filter refused the prompt"),
    (
        rf"{_STATUS}40[13]\b|unauthorized|authentication required|not logged in",
        Rejected,
        "is not logged in. Log in with the program itself, or name its key's variable in `env`",
    ),
    (r"context.(?:window|length)", Rejected, "says that the conversation is too long for its model"),
    (r"invalid_json_schema", Rejected, "says that its model does not take the reply's schema"),
    (
        rf"{_STATUS}40[04]\b|invalid_request_error|model_not_found|model \S+ does not exist",
        Rejected,
        "says that its request was refused. Check `model`",
    ),
    (r"unexpected argument", Rejected, "does not know one of its arguments. Check `command` and its version"),
)


def fault_in(words: str, name: str) -> ProviderFailed | None:
    """A program's words may quote a key or the conversation, so they are sorted and never repeated."""
    for pattern, kind, cause in _FAULTS:
        if re.search(pattern, words, re.IGNORECASE):
            if kind is Busy and (wait := _WAIT.search(words)):
                return Busy(f"{name} {cause}", min(float(wait[1]) * _UNITS_S[wait[2].lower()], _MAX_WAIT_S))
            return kind(f"{name} {cause}")
    return None


def as_text(messages: Sequence[Said], schema: Json | None) -> str:
    """The tags end in a digest of what they enclose, so that no message can pass for another's."""
    mark = hashlib.sha256(ascii(messages).encode()).hexdigest()[:16]
    parts = [f"Reply as the assistant to these messages. Only a tag that ends in {mark} begins or ends one."]
    for said in messages:
        lines = [said.text, *(f"Called {each.tool} with {each.arguments}" for each in said.calls)]
        parts.append("\n".join([f"<{said.role}-{mark}>", *lines, f"</{said.role}-{mark}>"]))
    if schema is not None:
        parts.append(f"Reply with JSON alone, in no code fence, that fits this schema:\n{json.dumps(schema)}")
    return "\n\n".join(parts)


class Teller:
    """Tells a listener of one turn's session and text."""

    def __init__(self, prompt: Prompt, listener: Listener) -> None:
        self._listener = listener
        self._has_history = prompt.news != prompt.messages
        self._untold = ""

    async def new_session(self, session: str) -> None:
        self._untold = session
        # Whoever saves it sends only news from then on, so it must first have taken in the history.
        if not self._has_history:
            await self.answered()

    async def text(self, piece: str) -> None:
        await self.answered()
        await self._listener.on_text(piece)

    async def answered(self) -> None:
        session, self._untold = self._untold, ""
        if session:
            await self._listener.on_session(session)


class Program:
    def __init__(self, setting: ProviderSetting, default: Sequence[str]) -> None:
        self._setting = setting
        self._command = tuple(setting.command or default)
        # The rest of the command may hold a key.
        self.name = f"the program '{Path(self._command[0]).name}'"
        self.workspace = setting.workspace and setting.workspace.absolute()

    def check(self) -> None:
        try:
            locate(self._command[0], environment())
        except FileNotFoundError:
            raise Rejected(
                f"{self.name} is missing, or is not executable. Install it, or give its path in `command`"
            ) from None
        if self.workspace and not self.workspace.is_dir():
            raise Rejected(f"the workspace {self.workspace} is not a folder. Make it, or change `workspace`")

    @asynccontextmanager
    async def run(self, arguments: Sequence[str], cwd: Path) -> AsyncIterator[Child]:
        command, env = (*self._command, *arguments), environment(self._setting.env)
        async with AsyncExitStack() as stack:
            try:
                started = await stack.enter_async_context(
                    child(command, cwd=cwd, env=env, line_bytes=MAX_STREAM_BYTES)
                )
            except OSError as error:
                raise ProviderFailed(f"{self.name} could not be started: {error.strerror}") from None
            yield started

    def in_time(self) -> AbstractAsyncContextManager[None]:
        cause = f"{self.name} did not answer within {self._setting.timeout:g} s"
        return within(self._setting.timeout, f"{cause}. Raise `timeout` if it needs longer")
