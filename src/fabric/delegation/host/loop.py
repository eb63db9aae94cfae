"""Watch, ask the model, save its commands, run them, and move on.

A reply is saved before any of it runs, so no turn is asked for twice once it could have had an effect.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import dataclass

from fabric.base.clock import Clock
from fabric.base.errors import ConfigError, ProcessorFailed, Unavailable
from fabric.base.tasks import Tasks
from fabric.delegation.host import events, obligations, prompts, turns
from fabric.delegation.host.asking import Answer, ask
from fabric.delegation.host.events import Json, Task
from fabric.delegation.host.flags import with_flags
from fabric.delegation.host.following import Follower
from fabric.delegation.host.obligations import Occasion
from fabric.delegation.host.presence import Presence
from fabric.delegation.host.replies import BadReply
from fabric.delegation.host.state import StateFile
from fabric.delegation.host.verbs import Verbs
from fabric.processors.providers.interface import Busy, Declined, Provider, ProviderFailed, Rejected

log = logging.getLogger("fabric")

_PAUSES_S = (1, 2, 4, 8, 16)
_FAILURES_BEFORE_NARROWING = 2


@dataclass(frozen=True, slots=True)
class Terms:
    provider: str
    model: str = ""
    objective: str = ""
    poll_s: float = 30
    max_events: int = 64
    lease_s: int | None = None
    """For an offer that names none."""
    once: bool = False


class AgentHost:
    def __init__(self, terms: Terms, file: StateFile, verbs: Verbs, provider: Provider, clock: Clock) -> None:
        self._terms = terms
        self._file = file
        self._verbs = verbs
        self._provider = provider
        self._clock = clock
        self._party = file.now.party
        self._presence = Presence(file, verbs, clock, terms.provider, terms.model)
        self._follower = Follower(file, self._presence, clock, terms.poll_s)
        self._has_begun = False
        self._quiet_since_s: dict[str, float] = {}
        self._failed_turns = 0
        self._stalls = 0
        self._was_rejected = False

    async def run(self) -> None:
        """Until it is cancelled or, with `once`, until a turn is carried out or none has come up."""
        tasks, outages = Tasks(), 0
        give_up_at = self._clock.monotonic() + self._terms.poll_s
        tasks.spawn(self._presence.keep(), "Keeping the leases")
        try:
            while True:
                place = self._place()
                try:
                    has_acted = await self._step()
                except Unavailable as error:
                    if self._terms.once and error.remedy:
                        raise
                    outages = outages + 1 if self._place() == place else 1
                    await self._back_off(str(error), outages)
                    continue
                outages = 0
                is_idle = self._clock.monotonic() >= give_up_at and not self._was_rejected
                if self._terms.once and (has_acted or is_idle):
                    return
        finally:
            await tasks.close()

    def _place(self) -> object:
        return self._has_begun, self._file.now.turn

    async def _back_off(self, cause: str, failures: int, at_least_s: float = 0) -> None:
        if self._terms.once:
            raise Unavailable(cause, remedy="Run the host again.")
        pause_s = max(_PAUSES_S[min(failures, len(_PAUSES_S)) - 1], at_least_s)
        log.warning("%s Trying again in %g s.", cause, pause_s)
        await self._clock.sleep(pause_s)

    async def _begin(self) -> None:
        log.info("Waiting for the provider to answer.")
        try:
            await self._provider.check()
        except ProviderFailed as error:
            raise (ConfigError if isinstance(error, Rejected) else Unavailable)(_said(error)) from None
        await self._follower.verify()
        await self._presence.connect()
        # One provider's session means nothing to another.
        if self._file.now.provider != self._terms.provider:
            self._file.save(provider=self._terms.provider, provider_session="")
        self._has_begun = True
        log.info("The %s '%s' goes on from cursor %d.", *self._party, self._file.now.cursor)

    async def _step(self) -> bool:
        if not self._has_begun:
            await self._begin()
        if self._file.now.turn is None:
            occasion, cursor = await self._next_occasion()
            if occasion.is_empty:
                turns.advance(self._file, cursor)
            else:
                await self._decide(occasion, cursor)
        if self._file.now.turn is None:
            return False
        await turns.carry_out(self._file, self._presence)
        self._failed_turns = self._failed_turns + 1 if self._file.now.refusals else 0
        if 1 < self._failed_turns <= len(_PAUSES_S):
            await self._back_off("The model's commands were refused again.", self._failed_turns)
        return True

    async def _next_occasion(self) -> tuple[Occasion, int]:
        terms, state = self._terms, self._file.now
        objective = (
            terms.objective if terms.objective and not state.has_offered and await self._workers() else ""
        )
        wait_s = 0 if objective or state.refusals else min([terms.poll_s, *self._reminders_in_s().values()])
        page = await self._follower.read(state.cursor, max(wait_s, 0))
        tasks = self._file.now.tasks
        # One event that the model cannot cope with must not take its neighbours down with it.
        is_narrow = self._was_rejected or self._failed_turns >= _FAILURES_BEFORE_NARROWING
        page = events.batch(page, tasks, self._party, 1 if is_narrow else terms.max_events)
        due = [id for id, in_s in self._reminders_in_s().items() if in_s <= 0]
        due += [
            id
            for id, task in tasks.items()
            if task.is_stranded and state.cursor < task.worker_came_at <= page.cursor
        ]
        reminders = [id for id in due if all(event.task_id != id for event in page.events)]
        return Occasion(self._party, tasks, page.events, state.refusals, reminders, objective), page.cursor

    def _reminders_in_s(self) -> dict[str, float]:
        now_s, held = self._clock.monotonic(), self._presence.held()
        self._quiet_since_s = {id: self._quiet_since_s.get(id, now_s) for id in held}
        return {
            id: self._quiet_since_s[id] + obligations.quiet_s(task, self._terms.poll_s) - now_s
            for id, task in held.items()
        }

    async def _workers(self) -> list[Json]:
        listed = (await self._verbs.call("delegation-worker-list", {})).get("workers", [])
        return [each for each in listed if each.get("admitted") and each.get("connected")]

    async def _decide(self, occasion: Occasion, cursor: int) -> None:
        """Saves a turn, unless there is reason to look at the transcript again first."""
        if idle := obligations.idle(occasion):
            return self._release(idle)
        if self._failed_turns > len(_PAUSES_S):
            return self._give_up(occasion, cursor)
        try:
            answer = await self._ask(occasion)
        except (BadReply, ProviderFailed) as error:
            return await self._bear(error, occasion)
        if answer is None:
            return log.info("Stopped the model's turn, since its task is over.")
        self._was_rejected, self._stalls = False, 0
        self._file.save(
            turn=turns.turn_of(answer.commands, cursor, occasion.concerned, self._terms.lease_s),
            refusals=(),
            provider_session=answer.session,
            history=answer.history,
            tasks=obligations.reminded(self._file.now.tasks, occasion.reminders),
        )
        for id in occasion.concerned:
            self._quiet_since_s.pop(id, None)

    async def _ask(self, occasion: Occasion) -> Answer | None:
        workers = await self._workers() if self._party.role == "coordinator" else None
        question = prompts.question(occasion, workers, self._clock.now())
        log.info("Asking the model about %s.", ", ".join(occasion.concerned) or "its objective or messages")
        asking = ask(self._provider, self._file, occasion, question, afresh=self._was_rejected)
        return await self._follower.during(asking, occasion.is_overtaken)

    async def _bear(self, error: BadReply | ProviderFailed, occasion: Occasion) -> None:
        is_models = isinstance(error, BadReply | Declined)
        cause = "The model gave a bad reply twice." if isinstance(error, BadReply) else _said(error)
        log.debug("The turn failed: %s", error)
        if isinstance(error, Rejected) and not is_models:
            if self._was_rejected:
                raise ConfigError(cause)
            self._was_rejected = True
            return log.warning("%s Trying once more, with a shorter conversation.", cause)
        if is_models or self._party.role == "worker":
            self._failed_turns += 1
        else:  # A coordinator holds no lease, so it can sit out any outage.
            self._stalls += 1
        if self._failed_turns <= len(_PAUSES_S):
            asked_s = (error.retry_after_s or 0) if isinstance(error, Busy) else 0
            pause = self._back_off(cause, self._failed_turns + self._stalls, asked_s)
            await self._follower.during(pause, occasion.is_overtaken)

    def _release(self, idle: Mapping[str, Task]) -> None:
        reason = f"The worker's model had nothing new to show after {obligations.MAX_REMINDERS} reminders."
        log.warning("%s Giving up %s.", reason, ", ".join(idle))
        commands, state = obligations.giving_up(idle, "blocked", reason), self._file.now
        others = tuple(each for each in state.refusals if each.command.task_id not in idle)
        self._file.save(turn=turns.turn_of(commands, state.cursor, idle), refusals=others)

    def _give_up(self, occasion: Occasion, cursor: int) -> None:
        failures, self._failed_turns = self._failed_turns, 0
        reason = f"The {self._party.role}'s model gave no usable reply in {failures} turns."
        if occasion.objective:
            raise ProcessorFailed(
                reason, remedy="--debug shows why. Reword the objective, or change the model."
            )
        log.error("%s Giving up %s.", reason, ", ".join(occasion.concerned) or "its events")
        held = occasion.concerned if self._party.role == "worker" else {}
        commands = obligations.giving_up(held, "failed", reason)
        self._file.save(turn=turns.turn_of(commands, cursor, held), refusals=())


def _said(error: ProviderFailed) -> str:
    return f"The provider failed: {with_flags(str(error)).rstrip('.')}."
