"""Declares API routes. FastAPI routes and documents them; one short function authenticates and parses.

FastAPI's own handler is replaced because it reads a body of any size, takes the last of two duplicate
keys, echoes input in its errors, and costs more than the rest of a request.
"""

import json
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, NamedTuple, TypeVar, get_type_hints
from urllib.parse import parse_qsl

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic import BaseModel
from starlette.routing import request_response
from starlette.types import ASGIApp, Receive, Scope, Send

from gate_service.actions.keys import authenticate
from gate_service.actions.service import Service
from gate_service.core.arguments import parse_json
from gate_service.core.callers import Caller
from gate_service.core.refusals import CODES, Code, Refusal
from gate_service.transport.problems import answer_error, problem_response
from gate_service.transport.requests import read_body, request_id, service_of, validate

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[BaseModel]])

_ALWAYS: tuple[Code, ...] = (
    "bad_request",
    "unauthenticated",
    "forbidden",
    "not_found",
    "unavailable",
    "internal",
)
_WITH_BODY: tuple[Code, ...] = ("bad_json", "too_large", "too_slow")
_IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "Send a fresh one with each step, and the same one only to retry that step.",
    "schema": {"type": "string", "maxLength": 255},
}
_ANSWER_HEADERS = [(b"content-type", b"application/json"), (b"cache-control", b"no-store")]


class Context(NamedTuple):
    service: Service
    caller: Caller
    key: str


Authenticated = Annotated[Context, Depends(HTTPBearer(scheme_name="ApiKey"))]


class Endpoints:
    """A handler takes `context`, and any of: path parameters, a `query` model and a `body` model."""

    def __init__(self) -> None:
        self._declared: list[tuple[str, str, tuple[Code, ...], Callable[..., Any]]] = []

    def get(self, path: str, *codes: Code) -> Callable[[Handler], Handler]:
        return self._declare("GET", path, codes)

    def post(self, path: str, *codes: Code) -> Callable[[Handler], Handler]:
        return self._declare("POST", path, codes + _WITH_BODY)

    def _declare(self, method: str, path: str, codes: tuple[Code, ...]) -> Callable[[Handler], Handler]:
        def keep(handler: Handler) -> Handler:
            self._declared.append((method, path, codes + _ALWAYS, handler))
            return handler

        return keep

    def add_to(self, app: FastAPI) -> None:
        for method, path, codes, handler in self._declared:
            serve = _serve(handler)
            app.add_api_route(
                path,
                handler,
                methods=[method],
                operation_id=handler.__name__,
                responses=_document_refusals(codes),
                openapi_extra={"parameters": [_IDEMPOTENCY_KEY]} if method == "POST" else None,
            )
            _replace_handler(app, serve)


def add_plain(
    app: FastAPI, path: str, handler: Callable[[Request], Awaitable[Response]], *errors: int
) -> None:
    """A route that needs no key and answers in plain text."""
    app.add_api_route(
        path,
        handler,
        operation_id=path.lstrip("/"),
        response_class=PlainTextResponse,
        responses={status: {"content": {"text/plain": {}}} for status in errors},
    )
    _replace_handler(app, request_response(handler))


def _replace_handler(app: FastAPI, handler: ASGIApp) -> None:
    route = app.routes[-1]
    assert isinstance(route, APIRoute)
    route.app = handler


def _serve(handler: Callable[..., Awaitable[BaseModel]]) -> ASGIApp:
    hints = get_type_hints(handler)
    body_model, query_model = hints.get("body"), hints.get("query")
    for model in filter(None, (body_model, query_model, hints["return"])):
        model.model_rebuild()  # the SDK's models put this off, to import quickly

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        caller = None
        try:
            context = await _identify(scope)
            caller, parameters = context.caller, scope["path_params"]
            if query_model:
                query = dict(parse_qsl(scope["query_string"].decode("latin-1")))
                parameters["query"] = validate(query_model, query)
            if body_model:
                parameters["body"] = validate(
                    body_model, parse_json(await read_body(scope, receive) or b"{}")
                )
            answer = await handler(context=context, **parameters)
            body = answer.__pydantic_serializer__.to_json(answer, exclude_none=True)
        except Exception as error:
            response = await answer_error(scope, error, caller)
            await response(scope, receive, send)
        else:
            headers = [*_ANSWER_HEADERS, (b"content-length", b"%d" % len(body))]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": body})

    return app


async def _identify(scope: Scope) -> Context:
    headers = dict(scope["headers"])
    scheme, _, text = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
    service, text = service_of(scope), text.strip() if scheme.lower() == "bearer" else ""
    key = await authenticate(service, text)
    retry = headers.get(b"idempotency-key", b"").decode("latin-1") or None
    if retry and len(retry) > 255:
        raise Refusal("bad_request", "`Idempotency-Key` is longer than 255 characters.")
    caller = Caller(key.kind, key.name, "key", request_id(scope), retry, key.id, key.roles, key.tools)
    return Context(service, caller, text)


def _document_refusals(codes: tuple[Code, ...]) -> dict[int | str, dict[str, Any]]:
    responses: dict[int | str, dict[str, Any]] = {}
    for status in sorted({CODES[code][0] for code in codes}):
        refusals = [Refusal(code) for code in codes if CODES[code][0] == status]
        schema = {
            "allOf": [{"$ref": "#/components/schemas/Problem"}],
            "properties": {"code": {"enum": [refusal.code for refusal in refusals]}},
        }
        example = json.loads(bytes(problem_response(refusals[0]).body))
        responses[status] = {
            "description": "\n".join(f"- `{refusal.code}`: {refusal.detail}" for refusal in refusals),
            "content": {"application/problem+json": {"schema": schema, "example": example}},
        }
    return responses
