"""What a thread or a task is in the middle of."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from gate_client.models import Grant

T = TypeVar("T")

grant: ContextVar[Grant | None] = ContextVar("gate_grant", default=None)
token: ContextVar[str | None] = ContextVar("gate_token", default=None)


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    before = variable.set(value)
    try:
        yield
    finally:
        variable.reset(before)
