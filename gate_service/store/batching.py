"""Requests that arrive while one round trip is under way share the next."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_ITEMS = 256
MAX_BYTES = 8 << 20


class Batcher(Generic[Item, Result]):
    def __init__(self, send: Callable[[Sequence[Item]], Awaitable[Sequence[Result]]]) -> None:
        self._send = send
        self._queue: deque[tuple[Item, int, asyncio.Future[Result]]] = deque()
        self._sender: asyncio.Task[None] | None = None

    def submit(self, item: Item, size: int = 0) -> asyncio.Future[Result]:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Result] = loop.create_future()
        self._queue.append((item, size, future))
        if self._sender is None:
            self._sender = loop.create_task(self._drain())
        return future

    def _take(self) -> tuple[list[Item], list[asyncio.Future[Result]]]:
        items: list[Item] = []
        futures, room = [], MAX_BYTES
        while self._queue and room > 0 and len(items) < MAX_ITEMS:
            item, size, future = self._queue.popleft()
            items.append(item)
            futures.append(future)
            room -= size
        return items, futures

    async def _drain(self) -> None:
        try:
            while self._queue:
                items, futures = self._take()
                try:
                    results = await self._send(items)
                except Exception as error:
                    # Those behind would each wait out the same outage, so they hear of it now.
                    while self._queue:
                        futures += self._take()[1]
                    for future in futures:
                        if not future.done():
                            future.set_exception(error)
                else:
                    for future, result in zip(futures, results, strict=True):
                        if not future.done():
                            future.set_result(result)
        finally:
            self._sender = None
