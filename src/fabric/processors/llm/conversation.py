"""Takes a model from a request to a result that passes the gate.

Every attempt goes through the conversation from its start. Finished turns and finished tool calls come from
the ledger, so it arrives where the last one stopped, and must decide nothing by chance or by the time.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from google.protobuf.message import Message

from fabric.base.errors import InvalidEntity
from fabric.contracts.schema import Schema
from fabric.processors.endings import failed, rejected
from fabric.processors.llm.model import Model
from fabric.processors.llm.prompts import KEEP_APART, opening
from fabric.processors.llm.replies import Envelope, Form, correction
from fabric.processors.llm.toolbox import Toolbox
from fabric.processors.llm.transcript import Transcript
from fabric.processors.providers.interface import Prompt, Said
from fabric.runtime.context import Context
from fabric.runtime.inlet import Refused
from fabric.runtime.retries import bad_output


class Brief(NamedTuple):
    instructions: str
    opening: Said
    returns: Schema
    tools: Sequence[str]


async def answer(request: Message, ctx: Context) -> Message:
    """The handler of every LLM processor."""
    inlet, setting = ctx._attempt.inlet, ctx.state.setting
    try:
        said = opening(request, is_remote=inlet.recipient.is_remote)
    except InvalidEntity as error:
        raise rejected(error) from None
    return await converse(ctx, Brief(setting.instructions, said, inlet.processor.returns, setting.tools))


async def converse(ctx: Context, brief: Brief) -> Message:
    model: Model = ctx.state
    mesh, setting = ctx._attempt.mesh, model.setting
    toolbox = await Toolbox.open(ctx, model.offerings(mesh), brief.tools)
    needs_envelope = toolbox.tools and not model.provider.calls_tools
    form = (Envelope if needs_envelope else Form)(brief.returns, toolbox.tools)
    transcript = await Transcript.open(ctx, model, streams=setting.stream and _may_stream(ctx))
    rules = "\n\n".join(filter(None, (brief.instructions, KEEP_APART, form.rules())))
    messages, repairs = [Said("system", rules), brief.opening], 0
    name = re.sub(r"\W", "_", brief.returns.descriptor.name)[:64]

    for number in range(1, setting.max_turns + 1):
        # An endpoint holds a model to the schema only in a turn that has no tools.
        tools = () if repairs or number == setting.max_turns else form.tools
        reply = await transcript.turn(number, Prompt(tuple(messages), form.schema, name, tools))
        try:
            if isinstance(read := form.read(reply), Message):
                mesh.gate.admit_message(read, brief.returns)
                return read
        except InvalidEntity as error:
            mesh.meter.refused("result", error.code)
            if (repairs := repairs + 1) > setting.max_repairs or number == setting.max_turns:
                raise _never_valid(model, brief.returns, repairs, error) from None
            messages += correction(reply, error)
        else:
            if number < setting.max_turns:  # Or no turn is left to read the results.
                results = await toolbox.run(number, read)
                messages += [Said("assistant", reply.text, reply.calls), *form.answers(read, results)]
    raise _never_done(model)


def _may_stream(ctx: Context) -> bool:
    """Progress crosses the broker and reaches the caller at once, which some contracts do not allow."""
    inlet = ctx._attempt.inlet
    return not (
        inlet.approves_result or any(it.is_private for it in (*inlet.schemas, inlet.processor.returns))
    )


def _never_valid(model: Model, returns: Schema, replies: int, error: InvalidEntity) -> Refused:
    count = f"{replies} repl{'y' if replies == 1 else 'ies'}"
    cause = f"no valid {returns.type_name} in {count}. The last broke its contract:"
    ending = bad_output(f"The model of '{model.name}'", "invalid-result", cause, error)
    ending.error.remedy = "Describe the fields in comments, raise `max_repairs`, or use a stronger model."
    return Refused(ending)


def _never_done(model: Model) -> Refused:
    return failed(
        "turns-exhausted",
        f"The model of '{model.name}' was still calling tools in turn {model.setting.max_turns}, its last.",
        "Ask for less, or raise `max_turns`.",
    )
