"""What every send shares: a result that holds no secret, and libraries that log none."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Each of these logs URLs, headers or bodies. A filter sees only its own logger, not that one's children.
_TALKATIVE = (
    *("apprise", "apprise.xmpp", "httpx", "httpcore.connection", "httpcore.http11", "httpcore.proxy"),
    *("urllib3.connection", "urllib3.connectionpool", "urllib3.poolmanager", "urllib3.util.retry"),
    *("requests_oauthlib.oauth1_auth", "oauthlib.oauth1.rfc5849"),
)
_HTTP_STATUS = re.compile(r"\b(?:error|code|status)[=: ]+([345]\d\d)\b", re.IGNORECASE)

_clues: ContextVar[list[str] | None] = ContextVar("clues", default=None)


class NotSent(Exception):
    """The message says why, in Gate's own words: never a URL, a link or what the other side wrote."""


def _withhold(record: logging.LogRecord) -> bool:
    clues = _clues.get()
    if clues is not None and record.levelno >= logging.WARNING:
        if status := _HTTP_STATUS.search(record.getMessage()):
            clues.append(f"HTTP {status[1]}")
        elif error := sys.exception():
            clues.append(type(error).__name__)
    return clues is None


@contextmanager
def unlogged() -> Iterator[list[str]]:
    """Drop this task's or thread's library logs. The list gets the status or error class of each warning."""
    for name in _TALKATIVE:
        logging.getLogger(name).addFilter(_withhold)
    token = _clues.set(clues := list[str]())
    try:
        yield clues
    finally:
        _clues.reset(token)
