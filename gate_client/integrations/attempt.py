"""What the agent frameworks' integrations share: one tool call of a model, on its way through Gate."""

import copy
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from gate_client import AsyncGate, Call, ConfigError, Gate, Pending, Refused, run_id, snapshot

T = TypeVar("T")
Values = dict[str, Any]
Outcome = Callable[[Any], tuple[Literal["succeeded", "failed"], object]]


class NotRun(Exception):
    """Gate refused this very call. A `Refused` from inside a tool's body does not mean that."""

    def __init__(self, tool: str, refusal: Refused) -> None:
        super().__init__(refusal.code)
        refusal.tool = tool
        self.for_model = refusal.for_model
        self.pause = _pause(refusal) if isinstance(refusal, Pending) else None


def _pause(pending: Pending) -> dict[str, Any]:
    """What a paused run tells its application. Frameworks store it, so it is plain JSON with no secret."""
    return {
        "version": 1,
        "gate_call": pending.call,
        "tool": pending.tool,
        "url": pending.url,
        "expires_at": pending.expires_at and pending.expires_at.isoformat(),
    }


def refuse_decorated(tool: str, *functions: object) -> None:
    if any(hasattr(function, "gate_tool") for function in functions):
        raise ConfigError(f"{tool} has a Gate decorator too, so it would ask twice and spend twice.")


@dataclass
class Attempt:
    """`values` are the arguments after the framework's validation. The body gets private copies of them."""

    gate: Gate | AsyncGate
    tool: str
    values: Mapping[str, Any] = field(repr=False)
    call_id: str | None
    conversation: object = None
    thought: str | None = field(default=None, repr=False)
    _started: bool = field(default=False, init=False)

    def run(self, body: Callable[[Values], T], wait: float, outcome: Outcome | None = None) -> T:
        with self._refusals():
            shown, start = self._freeze(body)
            return self.gate.sync.execute(
                self.tool, shown, start, wait=wait, outcome=outcome, **self._names()
            )

    async def arun(
        self, body: Callable[[Values], Awaitable[T]], wait: float, outcome: Outcome | None = None
    ) -> T:
        with self._refusals():
            shown, start = self._freeze(body)
            return await self.gate.aio.execute(
                self.tool, shown, start, wait=wait, outcome=outcome, **self._names()
            )

    async def propose(self) -> Call:
        return await self.gate.aio.propose(self.tool, self.values, **self._names())

    def _names(self) -> dict[str, Any]:
        run = self.gate.current_run() or (None if self.conversation is None else run_id(self.conversation))
        return {"run": run, "call_id": self.call_id, "thought": self.thought or None}

    def _freeze(self, body: Callable[[Values], T]) -> tuple[Values, Callable[[Values], T]]:
        shown = snapshot(self.values)
        frozen = copy.deepcopy(dict(self.values))  # the history may share a list with them, and change it

        def start(_: Values) -> T:
            self._started = True
            return body(frozen)

        return shown, start

    @contextmanager
    def _refusals(self) -> Iterator[None]:
        try:
            yield
        except Refused as refusal:
            if self._started:
                raise
            raise NotRun(self.tool, refusal) from None
