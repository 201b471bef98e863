"""Reading a request within limits, without ever echoing it."""

import itertools
import secrets
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from starlette.types import Receive, Scope

from gate_client.arguments import MAX_BYTES
from gate_client.models import Narrowing
from gate_service.actions.service import Service
from gate_service.core.refusals import Refusal
from gate_service.transport.room import SMALL_BODY, Share

Model = TypeVar("Model", bound=BaseModel)

# A client that escapes every character that is not ASCII sends three bytes for one.
MAX_BODY = 3 * MAX_BYTES + (128 << 10)
BODY_SECONDS = 20
OUT_OF_TIME = "gate.out_of_time"  # the connection sets this, which spares each request a timer

_process = secrets.token_hex(6)
_request_numbers = itertools.count(1)


def service_of(scope: Scope) -> Service:
    return scope["state"]["service"]  # type: ignore[no-any-return]


def request_id(scope: Scope) -> str:
    if "gate.request_id" not in scope:
        scope["gate.request_id"] = f"{_process}-{next(_request_numbers)}"
    return scope["gate.request_id"]  # type: ignore[no-any-return]


async def read_body(scope: Scope, receive: Receive, limit: int = MAX_BODY) -> bytes:
    for name, value in scope["headers"]:
        if name == b"content-length" and int(value) > limit:
            raise _too_large(limit)
    body, share, more = bytearray(), None, True
    try:
        while more:
            message = await receive()
            if message["type"] != "http.request":
                raise Refusal("bad_json", "The connection closed before the body was complete.")
            if OUT_OF_TIME in scope:
                raise Refusal("too_slow", f"The body did not arrive within {BODY_SECONDS} seconds.")
            body += message.get("body", b"")
            if len(body) > limit:
                raise _too_large(limit)
            if len(body) > SMALL_BODY:
                share = share or Share(service_of(scope))
                share.grow_to(len(body))
            more = message.get("more_body", False)
        if share:
            await share.take_turn()
        return bytes(body)
    finally:
        body.clear()  # a refusal's traceback keeps this frame until the next collection


def validate(model: type[Model], data: dict[str, Any]) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as invalid:
        error = invalid.errors(include_input=False, include_url=False)[0]
        known = {*model.model_fields, *Narrowing.model_fields}
        place = [str(part) for part in error["loc"][:2] if part in known]
        if error["type"] == "extra_forbidden":
            fields = (Narrowing if len(error["loc"]) > 1 else model).model_fields
            raise Refusal("bad_request", f"There is an unknown field. Known: {', '.join(fields)}.") from None
        raise Refusal("bad_request", f"`{'.'.join(place)}`: {error['msg']}.") from None


def _too_large(limit: int) -> Refusal:
    return Refusal("too_large", f"The body is larger than {limit} bytes.")
