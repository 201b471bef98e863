"""Writes each flood of refusals to the log as one event with a count."""

from typing import NoReturn

from gate_service.actions.service import Service
from gate_service.actions.transactions import record
from gate_service.core.callers import Caller
from gate_service.workers.loop import every

INTERVAL = 5


async def record_floods(service: Service) -> None:
    uncounted = service.floods.uncounted
    for flood, count in list(uncounted.items()):
        if count:
            caller = Caller(flood.kind, flood.name)
            await record(service, caller, "refused", code=flood.code, cause=flood.cause, count=count)
            uncounted[flood] -= count


async def count_floods(service: Service) -> NoReturn:
    async def floods() -> None:
        await record_floods(service)

    await every(INTERVAL, floods)
