"""Gives each request an id and an answer, counts it, and logs it if it was refused."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from time import perf_counter
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gate_service.api.endpoints import add_plain
from gate_service.api.metrics import Metrics
from gate_service.settings import Settings
from gate_service.transport.problems import answer_error
from gate_service.transport.requests import request_id, service_of

CLIENT_LEFT = 499

_METHODS = frozenset({"GET", "HEAD", "POST"})
_TRACEPARENT = re.compile(
    rb"(?:(00)|(?!00|ff)[0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}(?(1)|(?:-.*)?)"
)

log = logging.getLogger("gate.http")
access_log = logging.getLogger("gate.access")


class Observed:
    def __init__(self, app: ASGIApp, metrics: Metrics, log_everything: bool) -> None:
        self._app, self._metrics, self._log_everything = app, metrics, log_everything

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = perf_counter(), CLIENT_LEFT

        def send_with_id(message: Message) -> Awaitable[None]:
            nonlocal status
            if "status" in message:
                status = message["status"]
                header = (b"x-request-id", request_id(scope).encode())
                message["headers"] = [*message.get("headers", ()), header]
            return send(message)

        try:
            await self._app(scope, receive, send_with_id)
        except Exception as error:
            response = await answer_error(scope, error)
            if status != CLIENT_LEFT:  # an answer has begun, so all that is left is to break it off
                raise
            await response(scope, receive, send_with_id)
        finally:
            seconds, code = perf_counter() - started, scope.get("gate.code", "")
            # The route's pattern, never the path: a client chooses that, and it may hold a user's words.
            route = getattr(scope.get("route"), "path", "other")
            method = scope["method"] if scope["method"] in _METHODS else "other"
            self._metrics.count(method, route, status, code, seconds)
            if code or self._log_everything:
                (access_log if self._log_everything else log).log(
                    logging.WARNING if status >= 500 else logging.INFO,
                    "Refused." if code else "Answered.",
                    extra={
                        "request": request_id(scope),
                        "method": method,
                        "route": route,
                        "status": status,
                        "code": code or None,
                        "ms": round(seconds * 1000, 1),
                        **trace_of(scope["headers"]),
                    },
                )


def trace_of(headers: list[tuple[bytes, bytes]]) -> dict[str, str]:
    """The W3C trace context, if there is exactly one and it is valid."""
    values = [value for name, value in headers if name == b"traceparent"]
    match = _TRACEPARENT.fullmatch(values[0]) if len(values) == 1 else None
    return {"trace_id": match[2].decode(), "parent_id": match[3].decode()} if match else {}


def add_observation(app: FastAPI, settings: Settings) -> None:
    """This takes the place of FastAPI's own middleware, five layers that every request would pay for."""
    metrics, inner_lifespan = Metrics(settings.worker_tallies), app.router.lifespan_context

    async def scrape(request: Request) -> Response:
        """For Prometheus. It needs no key, and names no person, agent or tool."""
        return Response(await metrics.render(service_of(request.scope)), media_type=CONTENT_TYPE_LATEST)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[Any]:
        async with inner_lifespan(app) as state:
            saving = asyncio.create_task(metrics.keep_saving(service_of({"state": state})))
            try:
                yield state
            finally:
                saving.cancel()
                await asyncio.wait([saving])

    add_plain(app, "/metrics", scrape)
    app.router.lifespan_context = lifespan
    app.middleware_stack = Observed(app.router, metrics, settings.access_log)
