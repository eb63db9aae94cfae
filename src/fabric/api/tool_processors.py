"""Makes a processor of a declared function or of a program in the settings."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from google.protobuf.message import Message
from pydantic import ValidationError

from fabric.api import parts
from fabric.api.app import App
from fabric.api.handlers import place_of
from fabric.api.setting_files import FILE_NAMES
from fabric.api.settings import Settings
from fabric.api.tools import Declared
from fabric.api.validation import cause_of
from fabric.base.errors import ConfigError
from fabric.base.variables import nearest
from fabric.contracts import pb
from fabric.contracts.names import TOOL_WORKER
from fabric.processors.children import locate
from fabric.processors.tools.function import FunctionRunner
from fabric.processors.tools.program import Program
from fabric.processors.tools.sandbox import Site, environment_for, open_sandbox
from fabric.processors.tools.scratch import base_in
from fabric.processors.tools.settings import ProgramSetting, Terms
from fabric.runtime.context import Context
from fabric.runtime.processor import Processor
from fabric.store.blobs import FileBlobs

_BOOT = """import json, sys
sys.path[:], arguments = json.loads(sys.argv.pop())
from fabric.api.tool_child import main
main(*arguments)"""


def from_function(declared: Declared, apps: Sequence[App], settings: Settings) -> Processor:
    function, options, module, file = declared
    if getattr(sys.modules.get(function.__module__), function.__name__, None) is not function:
        raise ConfigError(
            f"The tool {place_of(function)} is not what its module has under that name.",
            remedy="Put @app.tool above its other decorators, and use the name for nothing else.",
        )
    terms = _terms_of(declared)
    given: dict[str, Any] = {name: it for name, it in options.items() if name not in Terms.model_fields}
    (app := App()).processor(**given)(function)
    [plain] = app._processors.values()

    @asynccontextmanager
    async def lifespan() -> AsyncIterator[FunctionRunner]:
        async with open_sandbox(plain.name, terms, _site(apps, settings, terms), is_python=True) as sandbox:
            places = str(Path.cwd()), str(sandbox.compiled)
            arguments = [module, str(file), function.__name__, *places, terms.memory_mb]
            search_path = [str(Path.cwd() / each) for each in sys.path]
            command = [sys.executable, "-I", "-X", "utf8", "-c", _BOOT, json.dumps([search_path, arguments])]
            async with FunctionRunner(sandbox, command, plain.accepts, plain.returns).opened() as runner:
                yield runner

    return _as_tool(replace(plain, lifespan=lifespan), terms, settings)


def from_program(name: str, setting: ProgramSetting, apps: Sequence[App], settings: Settings) -> Processor:
    accepts = setting.input.load(f"the input of the tool '{name}'")
    returns = setting.output.load(f"the output of the tool '{name}'")

    @asynccontextmanager
    async def lifespan() -> AsyncIterator[Program]:
        command, files = _located(name, setting, settings)
        terms = setting.model_copy(update={"read": (*files, *setting.read)})
        async with open_sandbox(name, terms, _site(apps, settings, terms), is_python=False) as sandbox:
            yield Program(sandbox, command, returns)

    plain = Processor(
        name=name,
        handler=_run_tool,
        accepts=accepts,
        returns=returns,
        is_async=True,
        takes_context=True,
        concurrency=setting.concurrency,
        max_attempts=None,
        health=None,
        kind=pb.PROCESSOR_KIND_DETERMINISTIC,
        capabilities=(),
        provider="",
        model="",
        scale_to_zero=False,
        description=setting.description,
        lifespan=lifespan,
    )
    return _as_tool(plain, setting, settings)


async def _run_tool(request: Message, ctx: Context) -> Message:
    runner: FunctionRunner | Program = ctx.state
    return await runner.call(request, ctx)


def _as_tool(plain: Processor, terms: Terms, settings: Settings) -> Processor:
    worker = settings.tools.worker
    return replace(
        plain,
        handler=_run_tool,
        is_async=True,
        takes_context=True,
        concurrency=terms.concurrency,
        max_attempts=terms.max_attempts,
        capabilities=tuple(dict.fromkeys((TOOL_WORKER + worker, *terms.capabilities))),
        remote=terms.network if terms.remote is None else terms.remote,
        tool_worker=worker,
    )


def _terms_of(declared: Declared) -> Terms:
    """A relative path starts at the tool's file."""
    try:
        terms = Terms.model_validate({k: v for k, v in declared.options.items() if k in Terms.model_fields})
    except ValidationError as error:
        first = error.errors()[0]
        raise ConfigError(
            f"{first['loc'][0]}= of the tool {place_of(declared.function)} is not valid: {cause_of(first)}.",
            remedy="Correct it.",
        ) from None
    read, write = (tuple(declared.file.parent / it for it in each) for each in (terms.read, terms.write))
    return terms.model_copy(update={"read": read, "write": write})


def _located(name: str, setting: ProgramSetting, settings: Settings) -> tuple[list[str], list[Path]]:
    """The command, and the files that it names: the program, and each word that starts with `./`."""
    project = settings.origin.folder or Path.cwd()
    config = settings.origin.file or nearest(project, *FILE_NAMES)
    folder = config.parent if config and config.is_file() else project
    beside = {word: folder / word for word in setting.command if word.startswith("./")}
    program, *arguments = (str(beside.get(word, word)) for word in setting.command)
    try:
        program = locate(program, environment_for(setting))
    except OSError:
        raise ConfigError(
            f"The tool '{name}' runs {program!r}, which is not found or is not executable.",
            remedy="Install it, or give its path. One that starts with ./ is beside the settings' file.",
        ) from None
    _check_interpreter(name, program)
    return [program, *arguments], [Path(program), *beside.values()]


def _check_interpreter(name: str, program: str) -> None:
    """The kernel would say only that the script itself is missing."""
    with suppress(OSError), Path(program).open("rb") as file:
        if (named := re.match(rb"#!\s*(\S+)", file.readline(256))) and not os.access(named[1], os.X_OK):
            raise ConfigError(
                f"The tool '{name}' runs {program}, whose interpreter {os.fsdecode(named[1])!r} is missing.",
                remedy="Install it, or correct the script's first line.",
            )


def _site(apps: Sequence[App], settings: Settings, terms: Terms) -> Site:
    scratch = base_in(settings.tools.scratch)
    hidden = frozenset(each.resolve() for each in (scratch, *_secrets(apps, settings, terms)) if each)
    return Site(settings.tools.bubblewrap, scratch, hidden)


def _secrets(apps: Sequence[App], settings: Settings, terms: Terms) -> Iterator[Path | None]:
    state, broker = parts.folder_of(settings), settings.broker
    yield from (state, settings.origin.file)
    yield from (state / name for name in ("key", "entrypoint-key", "link-key", "broker.sock"))
    yield from (broker.cert, broker.cert_key, broker.token_file, broker.credentials_file)
    yield settings.entrypoint.tls_key
    yield from (each.cert_key for each in (*settings.services.values(), *settings.outside_nodes.values()))
    yield from (each.cert_key for app in apps for each in app._services.values())
    if store := parts.store_path_of(settings):
        yield from (store.with_name(store.name + end) for end in ("", "-wal", "-shm", "-hosts"))
    if isinstance(blobs := parts.blobs_for(settings), FileBlobs):
        yield blobs._root
    project = settings.origin.folder or Path.cwd()
    for folder in (project, *project.parents, *terms.read, *terms.write):
        yield folder / ".fabric"
        # A `.env` that is a folder is a venv.
        yield from filter(os.path.isfile, (folder / name for name in (".env", *FILE_NAMES)))
