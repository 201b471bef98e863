"""One JSON object a line on stderr. An exception shows its type and frames, and never its message."""

import logging
import re
import sys
import threading
import traceback
from collections import Counter
from datetime import UTC, datetime
from typing import Any

import msgspec

LINES_A_MINUTE = 30

_STANDARD = {*vars(logging.makeLogRecord({})), "message"}
# These two begin a message with fixed words, and may go on to quote a callback's arguments or an error.
_SERVER = ("uvicorn", "asyncio")
_OPENING_WORDS = re.compile(r"[A-Za-z ,.-]*")

log = logging.getLogger("gate.process")


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
        }
        source = record.name.partition(".")[0]
        if source == "gate":
            line["message"] = record.getMessage()
            line |= {
                name: value
                for name, value in vars(record).items()
                if name not in _STANDARD and value is not None
            }
        else:
            opening = _OPENING_WORDS.match(str(record.msg)) if source in _SERVER else None
            line["message"] = opening[0].strip() if opening else "A library's message was withheld."
            line["at"] = f"{record.pathname}:{record.lineno}"
            line |= {"skipped": record.skipped} if hasattr(record, "skipped") else {}
        if record.exc_info and record.exc_info[1]:
            line["exceptions"] = _describe(record.exc_info[1])
        return msgspec.json.encode(line, enc_hook=lambda value: type(value).__name__).decode()


def _describe(error: BaseException) -> list[dict[str, Any]]:
    """The exception, and then those that led to it."""
    chain = [error]
    for each in chain:
        inner = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        behind = (*inner, each.__cause__ or each.__context__)
        chain += [other for other in behind if other is not None and other not in chain][: 16 - len(chain)]
    return [
        {
            "type": f"{type(each).__module__}.{type(each).__qualname__}".removeprefix("builtins."),
            "frames": [
                f"{frame.f_code.co_filename}:{number} in {frame.f_code.co_qualname}"
                for frame, number in traceback.walk_tb(each.__traceback__)
            ][-40:],
        }
        for each in chain
    ]


class Throttle(logging.Filter):
    """Keeps a flood of one kind of line out of the log. The next of that kind says how many were skipped."""

    def __init__(self) -> None:
        super().__init__()
        self._minute = 0
        self._written: Counter[tuple[object, ...]] = Counter()
        self._skipped: Counter[tuple[object, ...]] = Counter()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name == "gate.access":
            return True
        if (minute := int(record.created // 60)) != self._minute:
            self._minute, self._written = minute, Counter()
        kind = (record.pathname, record.lineno, getattr(record, "code", None))
        self._written[kind] += 1
        if self._written[kind] > LINES_A_MINUTE:
            self._skipped[kind] += 1
            return False
        if kind in self._skipped:
            record.skipped = self._skipped.pop(kind)
        return True


def start_logging(level: str) -> None:
    """Everything that this process would print about a failure goes through the formatter."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    handler.addFilter(Throttle())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("gate").setLevel(level.upper())
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # its report prints the record's arguments
    sys.excepthook = lambda kind, error, frames: _uncaught(error)
    sys.unraisablehook = lambda failure: _uncaught(failure.exc_value)
    threading.excepthook = lambda failure: _uncaught(failure.exc_value)


def _uncaught(error: BaseException | None) -> None:
    log.error("An exception was not caught.", exc_info=error)
