"""Brings a broker into line with a layout: `survey` reads, `plan` decides, and `apply` writes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from fabric.broker.solace.layout import IDENTITY, Attributes, Item
from fabric.broker.solace.semp import Semp, path_of

_LISTS = {
    "aclProfiles": ("publishTopicExceptions", "subscribeTopicExceptions"),
    "queues": ("subscriptions",),
}


@dataclass(frozen=True, slots=True)
class Step:
    action: Literal["create", "update", "delete", "keep"]
    """`keep` is for a topic that the layout does not ask for, and that stays."""
    item: Item
    settings: Attributes = field(default_factory=dict)
    sets_password: bool = False


async def survey(semp: Semp, wanted: Iterable[Item]) -> list[Item]:
    """Those of the wanted objects that exist, as they are, with all the topics that they list."""
    found = []
    for item in wanted:
        if item.parent is None and (settings := await semp.get(item.path)):
            found.append(Item(item.kind, item.identity, settings))
            for kind in _LISTS.get(item.kind, ()):
                for member in await semp.members(f"{item.path}/{kind}"):
                    found.append(Item(kind, tuple(member[name] for name in IDENTITY[kind]), parent=item))
    return found


def plan(
    wanted: Iterable[Item], found: Iterable[Item], *, prune: bool = False, reset_passwords: bool = False
) -> list[Step]:
    """A password cannot be read back, so it is set only for a new username, or on request."""
    steps, left = [], {each.path: each for each in found}
    for item in wanted:
        is_login = item.kind == "clientUsernames"
        if (present := left.pop(item.path, None)) is None:
            steps.append(Step("create", item, item.settings, is_login))
            continue
        changes = {
            name: value for name, value in item.settings.items() if present.settings.get(name) != value
        }
        sets_password = is_login and reset_passwords
        if changes or sets_password:
            steps.append(Step("update", item, changes, sets_password))
    return steps + [Step("delete" if prune else "keep", item) for item in left.values()]


async def apply(semp: Semp, step: Step, passwords: Mapping[str, str]) -> None:
    """`passwords` is by username."""
    item = step.item
    settings = {**step.settings, **({"password": passwords[item.name]} if step.sets_password else {})}
    if step.action == "create":
        await semp.create(
            item.collection, dict(zip(IDENTITY[item.kind], item.identity, strict=True)) | settings
        )
    elif step.action == "update":
        await semp.update(item.path, settings)
    elif step.action == "delete":
        await semp.delete(item.path)


async def cautions(semp: Semp) -> list[str]:
    """What undoes a namespace's set-up, but belongs to the whole message VPN and so is left alone."""
    vpn = await semp.message_vpn()
    default = await semp.get(path_of("clientUsernames", "default")) or {}
    checks = {
        "The message VPN is disabled.": not vpn.get("enabled"),
        "The message VPN has no spool: raise its maxMsgSpoolUsage.": vpn.get("maxMsgSpoolUsage") == 0,
        "The message VPN ignores these passwords: its authenticationBasicType is not internal.": (
            vpn.get("authenticationBasicEnabled", True) and vpn.get("authenticationBasicType") != "internal"
        ),
        "The username 'default' is enabled, and no ACL set here binds it. Disable it.": default.get(
            "enabled"
        ),
    }
    return [caution for caution, applies in checks.items() if applies]
