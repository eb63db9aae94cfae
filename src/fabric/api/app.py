"""A set of processors, and what they need while they run."""

from __future__ import annotations

import inspect
import sys
import typing
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Any, Literal, TypeVar, overload

from google.protobuf.message import Message

from fabric.base.errors import ConfigError
from fabric.contracts import pb
from fabric.contracts.names import check_slug, slugify
from fabric.contracts.schema import Schema, schema_for
from fabric.runtime.context import BlockingContext, Context
from fabric.runtime.processor import Function, Processor

F = TypeVar("F", bound=Function)
L = TypeVar("L", bound=Callable[[], AsyncIterator[Any]])

Kind = Literal["deterministic", "llm", "grpc_service", "opennlp_pipeline", "mesh_node"]

_MAX_NAME_LENGTH = 80
_SHAPE = "Write it like `async def count(doc: words.Document) -> words.Count`, with or without a `ctx`."


class App:
    def __init__(self) -> None:
        self._processors: dict[str, Processor] = {}
        self._lifespan: Callable[[], AbstractAsyncContextManager[Any]] | None = None

    @overload
    def processor(self, handler: F, /) -> F: ...

    @overload
    def processor(
        self,
        /,
        *,
        name: str | None = None,
        concurrency: int = 8,
        max_attempts: int | None = None,
        capabilities: Iterable[str] = (),
        health: Function | None = None,
        kind: Kind = "deterministic",
        provider: str = "",
        model: str = "",
        scale_to_zero: bool = False,
    ) -> Callable[[F], F]: ...

    def processor(
        self,
        handler: Function | None = None,
        /,
        *,
        name: str | None = None,
        concurrency: int = 8,
        max_attempts: int | None = None,
        capabilities: Iterable[str] = (),
        health: Function | None = None,
        kind: Kind = "deterministic",
        provider: str = "",
        model: str = "",
        scale_to_zero: bool = False,
    ) -> Function:
        """Register a handler. Its annotations are its contract, and the function stays as it is."""
        # With postponed annotations, a type that is local to the caller can be found only here.
        scope = sys._getframe(1).f_locals

        def register(handler: Function) -> Function:
            label, accepts, returns, takes_context = _contract(handler, scope)
            processor = Processor(
                name=check_slug(slugify(label) if name is None else name, "processor name", _MAX_NAME_LENGTH),
                handler=handler,
                accepts=accepts,
                returns=returns,
                is_async=any(map(inspect.iscoroutinefunction, _faces(handler))),
                takes_context=takes_context,
                concurrency=_count(concurrency, "concurrency", 10_000),
                max_attempts=None
                if max_attempts is None
                else _count(max_attempts, "max_attempts", 1_000_000),
                health=_health(health),
                kind=_kind(kind),
                capabilities=_capabilities(capabilities),
                provider=_text(provider, "provider", 128),
                model=_text(model, "model", 256),
                scale_to_zero=scale_to_zero,
            )
            if model and not provider:
                raise ConfigError(
                    f"'{processor.name}' has a model and no provider.", remedy="Pass provider= too."
                )
            _add(self._processors, processor)
            return handler

        return register if handler is None else register(handler)

    def lifespan(self, generator: L) -> L:
        """Register an async generator that runs around the processors. What it yields is `ctx.state`."""
        function = inspect.unwrap(generator)  # It may be an `asynccontextmanager` already.
        if not inspect.isasyncgenfunction(function) or _required(function):
            raise ConfigError(
                f"The lifespan {_label(function)} is not an async generator without parameters.",
                remedy="Write an `async def` that opens what it needs, yields it once, and then closes it.",
            )
        if self._lifespan is not None:
            raise ConfigError("This app already has a lifespan.", remedy="Merge the two.")
        self._lifespan = asynccontextmanager(function)
        return generator


def processors_of(apps: Iterable[App]) -> list[tuple[App, Processor]]:
    by_name: dict[str, Processor] = {}
    found = []
    for app in apps:
        if not isinstance(app, App):
            raise ConfigError(
                f"Expected a fabric.App, and got a {type(app).__name__}.", remedy="Pass the app."
            )
        for processor in app._processors.values():
            _add(by_name, processor)
            found.append((app, processor))
    return found


def lifespan_of(app: App) -> AbstractAsyncContextManager[Any]:
    return app._lifespan() if app._lifespan else nullcontext()


def _add(by_name: dict[str, Processor], processor: Processor) -> None:
    if other := by_name.get(processor.name):
        both = f"{_label(other.handler)} and {_label(processor.handler)}"
        raise ConfigError(
            f"Two processors are named '{processor.name}': {both}.",
            remedy="Give one another name, with name=.",
        )
    by_name[processor.name] = processor


def _contract(handler: Function, scope: Mapping[str, Any]) -> tuple[str, Schema, Schema, bool]:
    """A handler's label, request and result, and whether it takes a context."""
    if not callable(handler):
        raise ConfigError(f"{handler!r} is not a function.", remedy="To name a processor, pass name=.")
    label = _label(handler)

    def refusal(cause: str) -> ConfigError:
        return ConfigError(f"The handler {label} {cause}.", remedy=_SHAPE)

    function = inspect.unwrap(getattr(handler, "func", handler))
    if inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function):
        raise refusal("yields, and must return one message")
    try:
        signature = inspect.signature(handler)
    except (TypeError, ValueError):
        raise refusal("has no signature") from None

    def resolve(annotation: object, what: str) -> object:
        if annotation is signature.empty:
            raise refusal(f"has no annotation on {what}")
        try:
            holder = type("Holder", (), {"__annotations__": {"it": annotation}})
            return typing.get_type_hints(holder, getattr(function, "__globals__", {}), dict(scope))["it"]
        except (NameError, AttributeError, TypeError, SyntaxError) as error:
            raise refusal(f"has an annotation on {what} that cannot be resolved: {error}") from None

    def schema(annotation: object, what: str) -> Schema:
        cls = resolve(annotation, what)
        if not (isinstance(cls, type) and issubclass(cls, Message)) or cls is Message:
            raise refusal(
                f"declares {what} as {getattr(cls, '__name__', cls)}, which is no protobuf message class"
            )
        return schema_for(cls.DESCRIPTOR)

    positional = [each for each in signature.parameters.values() if each.kind < each.VAR_POSITIONAL]
    if not positional:
        raise refusal("takes no request")
    request, context = positional[0], positional[1] if len(positional) > 1 else None
    if context and context.annotation is not signature.empty:
        declared = resolve(context.annotation, f"'{context.name}'")
        context = context if {Context, BlockingContext} & {declared, *typing.get_args(declared)} else None
    elif context and context.default is not signature.empty and context.name != "ctx":
        context = None
    if extra := [each.name for each in _required(handler) if each not in (request, context)]:
        raise refusal(f"needs '{extra[0]}', which is neither its request nor a fabric.Context")
    accepts = schema(request.annotation, f"'{request.name}'")
    return label, accepts, schema(signature.return_annotation, "its result"), context is not None


def _faces(handler: Function) -> tuple[object, ...]:
    """A handler may be wrapped by a decorator, or be an object that can be called."""
    return handler, inspect.unwrap(handler), type(handler).__call__


def _label(function: object) -> str:
    return str(getattr(getattr(function, "func", function), "__name__", type(function).__name__))


def _required(function: Function) -> list[inspect.Parameter]:
    parameters = inspect.signature(function).parameters.values()
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return [each for each in parameters if each.default is each.empty and each.kind not in variadic]


def _count(value: int, name: str, most: int) -> int:
    if type(value) is not int or not 1 <= value <= most:
        raise ConfigError(
            f"{name}={value!r} is not valid.", remedy=f"Pass a whole number from 1 to {most:,}."
        )
    return value


def _text(value: str, name: str, most: int) -> str:
    if not isinstance(value, str) or len(value) > most or not value.isprintable():
        raise ConfigError(
            f"{name}={value!r} is not valid.", remedy=f"Pass up to {most} printable characters."
        )
    return value


def _health(check: Function | None) -> Function | None:
    if check is not None and (not callable(check) or len(_required(check)) > 1):
        raise ConfigError(
            f"health={check!r} is not valid.",
            remedy="Pass a function that takes nothing, or the lifespan's state.",
        )
    return check


def _kind(kind: str) -> pb.ProcessorKind:
    kinds = typing.get_args(Kind)
    word = str(kind).lower().replace("-", "_")
    if word not in kinds:
        raise ConfigError(f"kind={kind!r} is not valid.", remedy=f"Pass one of {', '.join(kinds)}.")
    value: pb.ProcessorKind = getattr(pb, f"PROCESSOR_KIND_{word.upper()}")
    return value


def _capabilities(names: Iterable[str]) -> tuple[str, ...]:
    unique = tuple(dict.fromkeys([names] if isinstance(names, str) else names))
    if len(unique) > 64:
        raise ConfigError(f"{len(unique)} capabilities are too many.", remedy="List at most 64.")
    return tuple(check_slug(name, "capability") for name in unique)
