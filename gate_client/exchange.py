"""One request without I/O: what to send, when to send it again, and what its answer means.

A flow is a generator. It yields effects, and a driver performs them and sends back what came of each.
"""

import json
import os
import random
import sys
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel

from gate_client import errors
from gate_client.models import Grant, Problem
from gate_client.session import Session

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

FIRST_PAUSE, LONGEST_PAUSE = 0.05, 2.0
LAST_WORD_TIMEOUT = 2.0
LONGEST_RETRY = 300  # the service knows an `Idempotency-Key` for ten minutes
MAX_BODY = 2 << 20  # the service would hang up on the upload, which looks like an outage


class Send(NamedTuple):
    method: str
    path: str
    headers: dict[str, str]
    body: bytes
    timeout: float
    long_poll: bool = False

    def __repr__(self) -> str:
        return f"Send({self.method} {self.path})"


class Sleep(NamedTuple):
    seconds: float


class Invoke(NamedTuple):
    """Run the tool, with `grant` as the current call."""

    body: Callable[[], Any]
    grant: Grant


class Reply(NamedTuple):
    status: int
    body: bytes


class NoReply(Exception):
    """The network failed. The request may or may not have arrived."""


Flow = Generator[Send | Sleep | Invoke, Any, T]

_REFUSALS: dict[str, type[errors.Refused]] = {
    "blocked": errors.Blocked,
    "too_many_open_calls": errors.Blocked,
    "storage_limit": errors.Blocked,
    "denied": errors.Denied,
    "pending": errors.Pending,
    "expired": errors.Expired,
    "cancelled": errors.Cancelled,
    "already_used": errors.AlreadyUsed,
    "bad_token": errors.InvalidToken,
    "token_expired": errors.InvalidToken,
    "wrong_tool": errors.InvalidToken,
    "wrong_args": errors.InvalidToken,
    "bad_arguments": errors.BadArguments,
    "too_large": errors.BadArguments,
    "rate_limited": errors.Unavailable,
    "too_slow": errors.Unavailable,
    "unavailable": errors.Unavailable,
    "internal": errors.Unavailable,
}
_WORTH_RETRYING = {408, 429, 502, 503, 504}


def get(session: Session, path: str, *, held_for: float = 0) -> Send:
    return Send("GET", path, _headers(session), b"", session.timeout + held_for, held_for > 0)


def post(session: Session, path: str, **fields: Any) -> Send:
    """A step with its own `Idempotency-Key`: sending it twice does it once."""
    given = {name: value for name, value in fields.items() if value is not None}
    body = json.dumps(given, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
    if len(body) > MAX_BODY:
        raise errors.BadArguments("The request is larger than 2 MiB.", code="too_large")
    headers = _headers(session)
    headers["content-type"] = "application/json"
    headers["idempotency-key"] = os.urandom(16).hex()
    return Send("POST", path, headers, body, session.timeout)


def _headers(session: Session) -> dict[str, str]:
    headers = {"authorization": session.authorization}
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        # Not the global propagator, which would add the application's baggage.
        TraceContextTextMapPropagator().inject(headers)
    return headers


def pauses() -> Iterator[float]:
    """Doubling pauses with jitter, so that clients which failed together do not return together."""
    ceiling = FIRST_PAUSE
    while True:
        yield random.uniform(ceiling / 2, ceiling)
        ceiling = min(ceiling * 2, LONGEST_PAUSE)


def ask(session: Session, request: Send, answer: type[M], *, retry_for: float | None = None) -> Flow[M]:
    """Send `request` until it is answered, or until it has been failing for `retry_for` seconds."""
    give_up_at = None
    backoff = pauses()
    while True:
        try:
            reply: Reply = yield request
        except NoReply as failure:
            error: errors.GateError = errors.Unavailable(f"No answer from {session.url}: {failure}")
        else:
            if reply.status == 200 and (parsed := _parse(answer, reply)) is not None:
                return parsed
            error = _error(session, reply)
            if not isinstance(error, errors.Unavailable) or reply.status not in _WORTH_RETRYING:
                raise error
        now = time.monotonic()
        if give_up_at is None:
            patience = session.retry_for if retry_for is None else retry_for
            give_up_at = now + (min(patience, LONGEST_RETRY) if request.method == "POST" else patience)
        if now >= give_up_at:
            raise error
        yield Sleep(min(next(backoff), give_up_at - now))


def last_word(session: Session, request: Send, answer: type[M]) -> Flow[M | None]:
    """One short try, for a caller that has been interrupted and wants to leave."""
    try:
        brief = request._replace(timeout=min(session.timeout, LAST_WORD_TIMEOUT))
        return (yield from ask(session, brief, answer, retry_for=0))
    except errors.GateError:
        return None


def _parse(answer: type[M], reply: Reply) -> M | None:
    try:
        # Through json, whose integers keep every digit. A validation error is dropped: it may quote input.
        return answer.model_validate(json.loads(reply.body))
    except (ValueError, RecursionError):
        return None


def _error(session: Session, reply: Reply) -> errors.GateError:
    problem = _parse(Problem, reply)
    if problem is None:
        return errors.Unavailable(f"{session.url} answered {reply.status}, but not as Gate does.")
    kind = _REFUSALS.get(problem.code)
    if kind is None:
        return errors.RequestError(problem.detail, code=problem.code, call=problem.call, status=reply.status)
    refusal = kind(problem.detail, code=problem.code, call=problem.call)
    if isinstance(refusal, errors.Blocked):
        refusal.cause = problem.cause
    if isinstance(refusal, errors.InvalidToken):
        refusal.arguments = tuple(problem.arguments or ())
    return refusal
