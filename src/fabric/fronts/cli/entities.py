"""`fabric status`, `cancel` and `entities`"""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from fabric.base.errors import FabricError, Violation
from fabric.contracts.names import entity_id_for
from fabric.coordination.values import present
from fabric.fronts.catalog.errors import Data
from fabric.fronts.cli.invocation import Invocation, Verbs
from fabric.fronts.cli.printing import Printer
from fabric.fronts.cli.times import duration_or_time, local_time
from fabric.runtime.entity import MESH, State

_PAGE = 1000

Id = Annotated[str, typer.Argument(metavar="ID", help="The entity's UUID, or the text that it was given.")]
Owner = Annotated[
    str | None,
    typer.Option("--owner", metavar="OWNER", help="Such as token:shop, if several callers have used the id."),
]
OnlyOf = Annotated[
    str | None, typer.Option("--owner", metavar="OWNER", help="Only those of such as token:shop, or mesh.")
]
Reason = Annotated[
    str | None, typer.Option("--reason", metavar="REASON", help="Only those with this reason.")
]
Processor = Annotated[str | None, typer.Option(metavar="NAME", help="Only those of this processor.")]


def entities(
    cli: Invocation,
    state: Annotated[State | None, typer.Option(help="Only those in this state.")] = None,
    reason: Reason = None,
    processor: Processor = None,
    type: Annotated[
        str | None, typer.Option("--type", metavar="TYPE", help="Only those of this type.")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="Only those submitted in such as the last 2h, or since a time."),
    ] = None,
    owner: OnlyOf = None,
    limit: Annotated[int, typer.Option(min=0, metavar="N", help="At most this many; 0 is all.")] = 50,
) -> None:
    """List entities, newest first."""
    start = duration_or_time(since, "--since")
    if isinstance(start, int | float):
        start = datetime.now(UTC) - timedelta(seconds=start)
    wanted = present(
        state=state,
        reason=reason,
        processor=processor,
        type=type,
        owner=owner,
        since=start and start.isoformat(),
    )
    found = cli.converse(lambda verbs: listed(verbs, "entities", wanted, limit and limit + 1))
    shown = found[: limit or None]
    if cli.printer.as_json:
        cli.printer.json(shown)
    elif shown:
        columns = ("processor", "state", "reason", "attempt", "node", *owner_column(shown))
        rows = ([each["id"], local_time(each["created_at"]), *map(each.get, columns)] for each in shown)
        cli.printer.table(("id", "created", *columns), rows)
    else:
        cli.printer.line("No entity matches.")
    if len(found) > len(shown):
        cli.printer.note(f"These are the newest {limit}. --limit 0 lists all.")


def status(cli: Invocation, id: Id, owner: Owner = None) -> None:
    """Show where an entity stands and why, and its result."""
    print_status(cli.printer, cli.ask("status", **named(id, owner)))


def cancel(cli: Invocation, id: Id, owner: Owner = None) -> None:
    """End an entity that is queued, waiting or running, and its descendants."""
    data = cli.ask("cancel", **named(id, owner))
    if cli.printer.as_json:
        cli.printer.json(data)
    else:
        cli.printer.line(f"Entity {data['id']} is cancelled.")


def named(id: str, owner: str | None) -> Data:
    """A verb's arguments. An id that is too long or odd for one is given as the UUID that it maps to."""
    return present(id=id if len(id) <= 512 and id.isprintable() else entity_id_for(id), owner=owner)


async def listed(verbs: Verbs, verb: str, wanted: Data, limit: int = 0) -> list[Data]:
    """The newest, page after page. A `limit` of 0 is none."""
    found, after = list[Data](), None
    while True:
        size = min(limit - len(found), _PAGE) if limit else _PAGE
        page = await verbs.run(verb, {**wanted, "limit": size, "after": after})
        found += page["items"]
        if not (after := page["next"]) or len(found) == limit:
            return found


def owner_column(statuses: list[Data]) -> tuple[str, ...]:
    return ("owner",) if any(each["owner"] != MESH for each in statuses) else ()


def _tokens(usage: Data) -> str:
    counts = f"{usage['input_tokens']:,} in and {usage['output_tokens']:,} out, turns: {usage['turns']:,}"
    return f"about {counts}" if usage["is_estimate"] else counts


def print_status(printer: Printer, data: Data) -> None:
    if printer.as_json:
        printer.json(data)
        return
    question = data.get("question")
    if question and data["reason"] == "children":  # A question is a child, but not to the one who is asked.
        data = {**data, "detail": f"It waits for an answer, which `fabric answer {data['id']} TEXT` gives."}
    printer.fields(
        {
            **{name: data[name] for name in ("id", "state", "reason", "detail")},
            "owner": None if data["owner"] == MESH else data["owner"],
            "type": data["type_name"],
            **{name: data[name] for name in ("fingerprint", "processor", "node")},
            "attempt": data["attempt"] or None,
            "failures": data["failures"] or None,
            "tokens": _tokens(data["usage"]) if "usage" in data else None,
            "priority": data["priority"] or None,
            "parent": data["parent_id"],
            "scope": data["scope"],
            "created": local_time(data["created_at"]),
            "starts": local_time(data["start_at"]),
            "deadline": local_time(data["deadline"]),
            "next retry": local_time(data["retry_at"]),
            "decided by": data["decided_by"] and f"{data['decided_by']}, {local_time(data['decided_at'])}",
            "ended": local_time(data["ended_at"]),
            "redrive of": data["redrive_of"],
            "redriven as": data["redriven_as"],
            "progress": data.get("progress") and describe_progress(printer, data["progress"]),
            "question": question and f"{question['text']} [{question['id']}]",
            **{
                name: printer.as_text(data[name])
                for name in ("request", "pending", "result")
                if data.get(name) is not None
            },
            "bytes (base64)": data.get("request_base64"),
            "raised": (data["error"] or {}).get("details", {}).get("traceback"),
        }
    )


def describe_progress(printer: Printer, event: Data) -> str:
    share = "" if event["fraction"] is None else f"{event['fraction']:.0%}"
    data = "" if event["data"] is None else printer.as_text(event["data"])
    return " ".join(filter(None, (share, event["text"], data)))


def describe_error(data: Data) -> str:
    violations = [Violation(**each) for each in data.get("violations", ())]
    return str(FabricError(data["message"], remedy=data.get("remedy", ""), violations=violations))
