"""Results and thoughts on their way to the record: cut to size, and never the cause of a failure."""

import json
from typing import Any

from pydantic import BaseModel

from gate_client.arguments import Unfaithful, simpler
from gate_client.models import MAX_RESULT


def clip(text: str, limit: int) -> str:
    return text[:limit].encode(errors="replace").decode()


def jsonable(value: object) -> object:
    """A `default` for json. It names what it cannot show, and so never drains an iterator or a file."""
    if isinstance(value, BaseModel):
        return value.model_dump()
    if isinstance(value, set | frozenset):
        return list(value)
    try:
        return simpler(value)
    except Unfaithful:
        return f"<{type(value).__name__}>"


_encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=jsonable)


def recordable(result: object) -> Any:
    """The result as JSON if that fits the record, else the start of its JSON as text."""
    if result is None:
        return None
    if isinstance(result, str):
        return clip(result, MAX_RESULT)
    text = ""
    try:
        if isinstance(result, BaseException):
            result = {"error": type(result).__name__, "message": str(result)}
        for piece in _encoder.iterencode(result):
            text += piece
            if len(text) > MAX_RESULT:
                return clip(text, MAX_RESULT)
        return json.loads(clip(text, MAX_RESULT))
    except Exception:
        return f"<{type(result).__name__}>"
