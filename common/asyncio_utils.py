"""Helpers for background tasks on an event loop."""

import asyncio
from collections.abc import Callable


class Debouncer:
    """Wakes one background task on demand, coalescing triggers. It does not poll while idle."""

    def __init__(self) -> None:
        self._triggered = asyncio.Event()

    def trigger(self) -> None:
        self._triggered.set()

    async def wait(self, delay_seconds: float) -> None:
        """Return `delay_seconds` after the next trigger, consuming any triggers in that time."""
        await self._triggered.wait()
        await asyncio.sleep(delay_seconds)
        self._triggered.clear()

    async def tick_while(self, is_needed: Callable[[], bool], tick: Callable[[], None]) -> None:
        """After each trigger, call `tick` once a second for as long as `is_needed()` is true."""
        while True:
            await self.wait(0)
            while is_needed():
                await asyncio.sleep(1)
                tick()
