"""For load balancers. These need no key and tell nothing else."""

from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse

from gate_service.actions.ring import follow_ring
from gate_service.api.endpoints import add_plain
from gate_service.core.sealing import SealError
from gate_service.store.contract import Unavailable
from gate_service.transport.requests import service_of


def add_health(app: FastAPI) -> None:
    add_plain(app, "/healthz", alive)
    add_plain(app, "/readyz", ready, 503)


async def alive(request: Request) -> Response:
    """The process answers."""
    return PlainTextResponse("ok\n")


async def ready(request: Request) -> Response:
    """The store takes writes, and this replica has its keys and is not shutting down."""
    service = service_of(request.scope)
    try:
        await service.store.sync()
        await follow_ring(service)
    except SealError:
        return PlainTextResponse("this replica lacks a key\n", 503)
    except Unavailable:
        return PlainTextResponse("the store is unavailable\n", 503)
    return PlainTextResponse("draining\n", 503) if service.draining else PlainTextResponse("ok\n")
