"""Gathers settings. Arguments beat the environment, which beats `.env`, which beats `fabric.yaml`."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from dotenv.parser import parse_stream
from pydantic import BaseModel, ValidationError
from pydantic_settings import EnvSettingsSource

from fabric.api.settings import Settings
from fabric.base.errors import ConfigError, suggestion
from fabric.base.text import read_text

Config = str | os.PathLike[str] | Mapping[str, Any] | None

_PREFIX = "FABRIC_"
_PLACES = ("state_dir", "store.url", "blobs.url")

_Values = dict[str, tuple[Any, str]]
"""By dotted name: a value, and where it came from."""


def _names(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from _names(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name


NAMES = tuple(_names(Settings))
_VARIABLES = {_PREFIX + name.upper().replace(".", "__"): name for name in NAMES}


def load_settings(config: Config = None, arguments: Mapping[str, Any] | None = None) -> Settings:
    """`config` is a YAML file, or a mapping that stands in for one. Arguments of None are not given."""
    if isinstance(config, Mapping):
        values = _flatten(config, "the config")
    else:
        path = _nearest("fabric.yaml", "fabric.yml") if config is None else Path(config).expanduser()
        values = _anchored(_flatten(_read_yaml(path), str(path)), path) if path else {}
    if dotenv := _nearest(".env"):
        values |= _anchored(_from_variables(_read_dotenv(dotenv), str(dotenv)), dotenv)
    values |= _from_variables(os.environ, "the environment")
    return _validate(values | _flatten(arguments or {}, "the arguments"))


def settings_from(mapping: Mapping[str, Any]) -> Settings:
    """Settings that owe nothing to files or the environment."""
    return _validate(_flatten(mapping, "the config"))


def _nearest(*names: str) -> Path | None:
    """In the current folder or, inside a repository, in a folder above it."""
    folders = [Path.cwd(), *Path.cwd().parents]
    top = next((index for index, folder in enumerate(folders) if (folder / ".git").exists()), 0)
    return next(
        (path for folder in folders[: top + 1] for name in names if (path := folder / name).is_file()), None
    )


class _Loader(yaml.BaseLoader):
    """Leaves each scalar as text for its setting to interpret, so a namespace `no` or `010` stays so."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"'{key.value}' is given twice", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value in ("", "~", "null") else node.value


def _read_yaml(path: Path) -> Mapping[str, Any]:
    try:
        document = yaml.load(read_text(path), _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        # The parser's own text quotes the line, which may hold the key.
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or getattr(error, "reason", "it nests too deeply")
        place = f"{path}:{mark.line + 1}" if mark else path
        raise ConfigError(f"{place}: this is not valid YAML: {cause}.", remedy="Correct the file.") from None
    if not isinstance(document, dict | None):
        raise ConfigError(f"{path} holds no settings.", remedy="Write one `name: value` on each line.")
    return document or {}


def _read_dotenv(path: Path) -> dict[str, str]:
    """Other programs' lines may be anything."""
    variables = {}
    for binding in parse_stream(io.StringIO(read_text(path))):
        text = binding.original.string
        if binding.key and binding.value is not None:
            variables[binding.key] = binding.value
        elif (binding.error or binding.key) and _PREFIX in text.upper():
            line = binding.original.line + text[: len(text) - len(text.lstrip())].count("\n")
            raise ConfigError(f"{path}:{line}: this line cannot be read.", remedy="Write it as NAME=value.")
    return variables


def _from_variables(variables: Mapping[str, str], origin: str) -> _Values:
    ours = {name.upper(): value for name, value in variables.items() if name.upper().startswith(_PREFIX)}
    for name in ours.keys() - _VARIABLES.keys():
        raise _unknown(name, origin, suggestion(name, _VARIABLES))
    source = EnvSettingsSource(Settings)
    source.env_vars = {name.lower(): value for name, value in ours.items() if value}
    return _flatten(source(), origin)


def _flatten(mapping: Mapping[str, Any], origin: str, prefix: str = "") -> _Values:
    values: _Values = {}
    for key, value in mapping.items():
        name = prefix + re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", str(key)).lower()
        members = [each for each in NAMES if each.startswith(f"{name}.")]
        if name not in NAMES and not members:
            known = {*NAMES, *(each.partition(".")[0] for each in NAMES)}
            raise _unknown(prefix + str(key), origin, suggestion(name, known))
        if value is None:
            continue
        if members and not isinstance(value, Mapping):
            raise ConfigError(f"'{name}' in {origin} is a group.", remedy=f"Set {' or '.join(members)}.")
        found = _flatten(value, origin, f"{name}.") if members else {name: (value, origin)}
        for repeated in found.keys() & values.keys():
            raise ConfigError(f"'{repeated}' is given twice in {origin}.", remedy="Keep one.")
        values |= found
    return values


def _anchored(values: _Values, file: Path) -> _Values:
    """A relative path in a file starts at that file, wherever the program is run from."""
    for name in values.keys() & _PLACES:
        value, origin = values[name]
        if isinstance(value, str) and ":" not in value:
            values[name] = (file.absolute().parent / Path(value).expanduser(), origin)
    return values


def _validate(values: _Values) -> Settings:
    nested: dict[str, Any] = {}
    for name, (value, _) in values.items():
        group, _, member = name.rpartition(".")
        (nested.setdefault(group, {}) if group else nested)[member] = value
    try:
        return Settings(**nested)
    except ValidationError as error:
        # A value is never quoted, since it may be a secret.
        first = error.errors()[0]
        name = ".".join(part for part in first["loc"] if isinstance(part, str))
        origin = next(
            (origin for each, (_, origin) in values.items() if each.startswith(name)), "the settings"
        )
        cause = first["msg"].removeprefix("Value error, ").replace("Input should", "it must")
        raise ConfigError(
            f"The setting '{name}' in {origin} is not valid: {cause}.", remedy="Correct it."
        ) from None


def _unknown(name: str, origin: str, hint: str) -> ConfigError:
    return ConfigError(f"'{name}' in {origin} is not a setting.", remedy=hint or "Remove it.")
