"""Tool names, and globs over them with `*` and `?`."""

import fnmatch
from collections.abc import Mapping
from typing import Generic, TypeVar

T = TypeVar("T")

TOOL_PATTERN = r"^[A-Za-z0-9_.:/*?-]{1,128}$"


def is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def covers(pattern: str, other: str) -> bool:
    """Whether `pattern` matches the name `other`, or surely every name that the glob `other` matches."""
    return fnmatch.fnmatchcase(other, pattern.replace("?", "[!*]")) if is_glob(pattern) else pattern == other


class GlobTable(Generic[T]):
    """An exact name wins, then the first glob."""

    def __init__(self, entries: Mapping[str, T]) -> None:
        self.entries = entries
        self.globs = [pattern for pattern in entries if is_glob(pattern)]

    def find(self, name: str) -> T | None:
        if name in self.entries:
            return self.entries[name]
        return next((self.entries[glob] for glob in self.globs if covers(glob, name)), None)
