"""For load balancers. These need no key and tell nothing else."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse

from gate_service.actions.ring import follow_ring
from gate_service.core.sealing import SealError
from gate_service.store.contract import Unavailable
from gate_service.transport.requests import service_of

router = APIRouter(default_response_class=PlainTextResponse)


@router.get("/healthz", operation_id="healthz")
async def alive() -> str:
    """The process answers."""
    return "ok\n"


@router.get("/readyz", operation_id="readyz", responses={503: {"content": {"text/plain": {}}}})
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
