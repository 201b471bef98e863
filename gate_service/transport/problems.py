"""Every failure becomes a recorded refusal, and then an RFC 9457 problem document."""

import logging
from http import HTTPStatus

from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Scope

from gate_client.models import Problem
from gate_service.actions.transactions import record_refusal
from gate_service.core.callers import Caller
from gate_service.core.refusals import Refusal
from gate_service.core.sealing import SealError
from gate_service.store.contract import Unavailable
from gate_service.transport.requests import request_id, service_of

log = logging.getLogger("gate.http")

_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}


async def to_refusal(scope: Scope, error: Exception, caller: Caller | None = None) -> Refusal:
    """Records the refusal if that is still to do. Without its record, the answer is `unavailable`."""
    match error:
        case Refusal():
            refusal = error
        case Unavailable():
            refusal = Refusal("unavailable")
        case SealError():
            log.error("%s", error, extra={"request": request_id(scope)})
            refusal = Refusal("unavailable", str(error), cause="integrity")
        case HTTPException(status_code=404 | 405):
            refusal = Refusal("not_found" if error.status_code == 404 else "method_not_allowed")
        case _:
            log.error("A request failed.", exc_info=error, extra={"request": request_id(scope)})
            refusal = Refusal("internal")
    service, caller = service_of(scope), caller or Caller("anonymous", request_id=request_id(scope))
    try:
        if not isinstance(error, Unavailable):
            await record_refusal(service, caller, refusal)
    except (Unavailable, SealError, Refusal):
        refusal = Refusal("unavailable")
    if refusal.code == "unavailable" and not refusal.recorded:
        service.floods.tally(caller, refusal)  # it reaches the log when the store is back
    scope["gate.code"] = refusal.code
    error.__traceback__ = None  # its frames hold the arguments, often in a cycle
    return refusal


def problem_response(refusal: Refusal) -> Response:
    problem = Problem(
        title=HTTPStatus(refusal.status).phrase,
        status=refusal.status,
        code=refusal.code,
        detail=refusal.detail,
        call=refusal.call,
        cause=refusal.cause,
        arguments=refusal.arguments,
    )
    return Response(
        problem.model_dump_json(exclude_none=True),
        refusal.status,
        _HEADERS.get(refusal.status),
        "application/problem+json",
    )


async def answer_error(scope: Scope, error: Exception, caller: Caller | None = None) -> Response:
    response = problem_response(await to_refusal(scope, error, caller))
    if isinstance(error, HTTPException):
        response.headers.update(error.headers or {})
    return response
