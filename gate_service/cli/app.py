"""Puts the API, the pages and the workers together as one ASGI application."""

import asyncio
import signal
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from types import FrameType
from typing import Any

from fastapi import FastAPI

from gate_service.actions.service import Service
from gate_service.actions.startup import open_service
from gate_service.api import audit, calls, egress, health, runs
from gate_service.api.observe import add_observation
from gate_service.settings import Settings
from gate_service.store.contract import Unavailable
from gate_service.web.app import add_pages
from gate_service.workers.checkpoints import sign_checkpoints
from gate_service.workers.expiry import expire
from gate_service.workers.floods import count_floods, record_floods
from gate_service.workers.keyring import reload_keyring
from gate_service.workers.notices import deliver_notices
from gate_service.workers.reload import reload_policy

Worker = Callable[[Service], Coroutine[Any, Any, Any]]

WORKERS: tuple[Worker, ...] = (
    expire,
    count_floods,
    reload_policy,
    reload_keyring,
    deliver_notices,
    sign_checkpoints,
)


@asynccontextmanager
async def working(service: Service, workers: Sequence[Worker]) -> AsyncIterator[None]:
    tasks = [asyncio.create_task(worker(service)) for worker in workers]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        with suppress(Unavailable):
            await record_floods(service)


def _drain_on_signals(service: Service) -> None:
    """Uvicorn waits for open requests before it tells the app to stop, so long polls must hear first."""
    loop, server_handler = asyncio.get_running_loop(), signal.getsignal(signal.SIGTERM)
    if threading.current_thread() is not threading.main_thread() or not callable(server_handler):
        return

    def drain(number: int, frame: FrameType | None) -> None:
        loop.call_soon_threadsafe(service.drain)
        server_handler(number, frame)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, drain)


def create_app(settings: Settings, *more_workers: Worker) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Service]]:
        async with open_service(settings) as service, working(service, WORKERS + more_workers):
            _drain_on_signals(service)
            yield {"service": service}

    app = FastAPI(
        title="Gate",
        version=version("hmac-gate"),
        summary="Human approval, budgets and an audit log for the tool calls of AI agents.",
        lifespan=lifespan,
        openapi_url=None,
        redirect_slashes=False,
        # FastAPI's telemetry exports exception messages, which could quote an argument.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    for module in (calls, runs, egress, audit):
        module.endpoints.add_to(app)
    health.add_health(app)
    add_pages(app, settings)
    add_observation(app, settings)
    return app
