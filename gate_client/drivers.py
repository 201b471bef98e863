"""The two drivers, which perform a flow's effects. An interruption is thrown into the flow to tidy up."""

import inspect
import time
from typing import Any, TypeVar, cast

from gate_client import context
from gate_client.connections import Connections
from gate_client.exchange import Flow, Send, Sleep

T = TypeVar("T")

_tidying: set[object] = set()  # an event loop keeps only weak references to its tasks


def drive(connections: Connections, flow: Flow[T]) -> T:
    answer: Any = None
    error: BaseException | None = None
    from_tool: StopIteration | None = None
    while True:
        try:
            effect = flow.send(answer) if error is None else flow.throw(error)
        except StopIteration as end:
            return cast(T, end.value)
        except RuntimeError as wrapper:
            # A generator cannot pass on a StopIteration that the tool raised; Python wraps it.
            if isinstance(wrapper.__cause__, StopIteration) and wrapper.__cause__ is from_tool:
                raise wrapper.__cause__ from None
            raise
        answer = error = None
        try:
            if isinstance(effect, Send):
                answer = connections.send(effect)
            elif isinstance(effect, Sleep):
                time.sleep(effect.seconds)
            else:
                with context.setting(context.grant, effect.grant):
                    answer = effect.body()
        except StopIteration as raised:
            error = from_tool = raised
        except BaseException as raised:
            error = raised


async def adrive(connections: Connections, flow: Flow[T], error: BaseException | None = None) -> T:
    import asyncio  # a program that never awaits does not pay for this import

    answer: Any = None
    while True:
        try:
            effect = flow.send(answer) if error is None else flow.throw(error)
        except StopIteration as end:
            return cast(T, end.value)
        answer = error = None
        try:
            if isinstance(effect, Send):
                answer = await (await connections.loop_pool()).send(effect)
            elif isinstance(effect, Sleep):
                await asyncio.sleep(effect.seconds)
            else:
                with context.setting(context.grant, effect.grant):
                    answer = effect.body()
                    if inspect.isawaitable(answer):
                        answer = await answer
        except asyncio.CancelledError as cancellation:
            # In a task of its own, because anyio cancels again at every await.
            tidy = asyncio.create_task(adrive(connections, flow, cancellation))
            _tidying.add(tidy)
            tidy.add_done_callback(_tidying.discard)
            await asyncio.wait([tidy])
            raise
        except GeneratorExit:
            raise
        except BaseException as raised:
            error = raised
