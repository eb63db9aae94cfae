"""The node for scripts and notebooks. It runs the async one on a thread, and adds nothing of its own."""

from __future__ import annotations

import asyncio
import inspect
import os
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from functools import cache, wraps
from typing import Any, ParamSpec

from fabric.api.connect import connect
from fabric.api.handle import Handle
from fabric.api.node import Directory, Node
from fabric.base.errors import ConfigError, Unavailable

P = ParamSpec("P")


class Blocking:
    """A `Node`, a part of it or a `Handle`, whose calls block and whose async iterators are plain ones."""

    def __init__(self, target: object, loop: asyncio.AbstractEventLoop) -> None:
        self._target = target
        self._loop = loop
        self._pid = os.getpid()

    def __repr__(self) -> str:
        return f"Blocking({self._target!r})"

    def __dir__(self) -> list[str]:
        return dir(self._target)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._target, name)
        if not inspect.ismethod(member):
            return self._wrap(member)

        async def on_loop(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            value = member(*arguments, **{name: _unwrapped(each) for name, each in keywords.items()})
            return await value if inspect.iscoroutine(value) else value

        @wraps(member)
        def call(*arguments: Any, **keywords: Any) -> Any:
            return self._wrap(self._run(on_loop(arguments, keywords)))

        return call

    def _wrap(self, value: object) -> Any:
        # Imported here so that `import fabric` stays quick.
        from fabric.coordination.agents import Agents
        from fabric.coordination.board import Board

        if isinstance(value, Node | Handle | Directory | Board | Agents):
            return Blocking(value, self._loop)
        if type(value) is list and value and isinstance(value[0], Handle):
            return [self._wrap(each) for each in value]
        return self._iterate(value) if isinstance(value, AsyncGenerator) else value

    def _iterate(self, items: AsyncGenerator[Any]) -> Iterator[Any]:
        async def step() -> Any:
            return await anext(items, None)

        # If this is abandoned, the loop closes the async generator once that is collected.
        while (item := self._run(step())) is not None:
            yield item

    def _run(self, work: Coroutine[Any, Any, Any]) -> Any:
        if os.getpid() != self._pid:  # The loop's thread did not come along, so nothing would ever answer.
            work.close()
            raise ConfigError(
                "The node was opened before this process was forked.",
                remedy="Open one in each process after the fork, and none before it.",
            )
        if self._loop.is_closed():
            work.close()
            raise Unavailable("The node is closed.", remedy="Use it inside its `fabric.connect_sync` block.")
        if asyncio._get_running_loop() is self._loop:
            work.close()
            raise ConfigError("An async handler cannot block on its own node.", remedy="Make it a plain def.")
        running = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return running.result()
        except KeyboardInterrupt:
            running.cancel()
            raise


def _unwrapped(argument: object) -> object:
    """A handle that is passed back, as `after`, is used on the loop, where it must not block."""
    return argument._target if isinstance(argument, Blocking) else argument


def _require_own_thread(caller: int) -> None:
    if threading.get_native_id() == caller:
        raise ConfigError(
            "A node needs real threads, and this process has green ones, as gevent and eventlet make.",
            remedy="Use real ones, such as those of `gunicorn --threads`.",
        )


@contextmanager
def _explaining_shutdown() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if threading.main_thread().is_alive():
            raise
        raise ConfigError(
            "A node cannot open once the main thread has ended, since Python then starts no thread pool.",
            remedy="Join this thread before the main one ends, and open none in an `atexit` function.",
        ) from error


@cache
def _closed_at_exit() -> set[Callable[[], None]]:
    """How to close each open node, as a web worker keeps its own until the process ends.

    A node needs thread pools to close, and Python stops those before `atexit`, in a hook of `threading`.
    Such hooks run last to first, so the pools' module is imported before ours is added.
    """
    import concurrent.futures.thread  # noqa: F401

    closers: set[Callable[[], None]] = set()

    def close_all() -> None:
        for close in closers.copy():
            close()

    threading._register_atexit(close_all)  # type: ignore[attr-defined]
    os.register_at_fork(after_in_child=closers.clear)
    return closers


def _blocking(opener: Callable[P, AbstractAsyncContextManager[Node]]) -> Callable[P, Any]:
    @contextmanager
    def connect_sync(*arguments: P.args, **keywords: P.kwargs) -> Iterator[Blocking]:
        """`fabric.connect` without `async`: the same arguments, and the same calls without `await`."""
        opened: Future[Blocking] = Future()
        leave: Future[None] = Future()
        closed: Future[None] = Future()

        async def host() -> None:
            async with opener(*arguments, **keywords) as node:
                opened.set_result(Blocking(node, asyncio.get_running_loop()))
                await asyncio.wrap_future(leave)

        def main() -> None:
            try:
                _require_own_thread(caller)
                asyncio.run(host())
                closed.set_result(None)
            except BaseException as error:  # noqa: BLE001 (it is raised in the caller's thread)
                (closed if opened.done() else opened).set_exception(error)

        def close() -> None:
            with suppress(InvalidStateError):
                leave.set_result(None)
            thread.join()

        thread = threading.Thread(target=main, name="fabric-node", daemon=True)
        pid, caller = os.getpid(), threading.get_native_id()
        with _explaining_shutdown():
            closers = _closed_at_exit()
            thread.start()
        closers.add(close)
        try:
            with _explaining_shutdown():
                node = opened.result()
            yield node
        finally:
            closers.discard(close)
            if os.getpid() == pid:  # A forked child leaves the node to its parent.
                close()
        if closed.done():
            closed.result()

    return connect_sync


connect_sync = _blocking(connect)
