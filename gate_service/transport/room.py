"""The memory that large bodies take together, however many clients send them at once."""

import asyncio
from collections import deque
from weakref import WeakKeyDictionary

from gate_service.actions.service import Service
from gate_service.core.refusals import Refusal

SMALL_BODY = 8 << 10  # these are not counted, so large ones can never keep them out
MAX_RECEIVED = 96 << 20
MAX_PARSED = 3 << 20  # once parsed, a body can take fifty times its size


class _Room:
    def __init__(self) -> None:
        self.received = self.parsed = 0
        self.line: deque[tuple[Share, asyncio.Future[None]]] = deque()

    def call_next(self) -> None:
        while self.line and (not self.parsed or self.parsed + self.line[0][0].size <= MAX_PARSED):
            share, turn = self.line.popleft()
            if not turn.cancelled():
                share.parsed = share.size
                self.parsed += share.size
                turn.set_result(None)


_rooms: WeakKeyDictionary[Service, _Room] = WeakKeyDictionary()


class Share:
    """One request's part of the room. It is given back when the request's task ends."""

    def __init__(self, service: Service) -> None:
        self.size = self.parsed = 0
        self._room = _rooms.setdefault(service, _Room())
        task = asyncio.current_task()
        assert task
        task.add_done_callback(self._leave)

    def grow_to(self, size: int) -> None:
        if self._room.received + size - self.size > MAX_RECEIVED:
            raise Refusal("unavailable", "Too many large requests are arriving. Try again.", cause="busy")
        self._room.received += size - self.size
        self.size = size

    async def take_turn(self) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._room.line.append((self, turn))
        self._room.call_next()
        await turn

    def _leave(self, task: object) -> None:
        self._room.received -= self.size
        self._room.parsed -= self.parsed
        self._room.call_next()
