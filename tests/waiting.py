import asyncio
import inspect
import time


async def until(predicate, timeout=30):
    """Poll a sync or async predicate, and return its first truthy value."""
    give_up_at = time.monotonic() + timeout
    while True:
        value = predicate()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        assert time.monotonic() < give_up_at, f"still {value!r} after {timeout} s"
        await asyncio.sleep(0.005)
