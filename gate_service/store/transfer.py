"""A whole store as a stream of pages, the same for every kind of store.

A later row replaces an earlier one of the same name, so a store that is being written can follow its scan
with what has changed since.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator

import msgspec

PAGE_ROWS = 2_000
PAGE_BYTES = 2 << 20

Record = tuple[str, bytes, int]  # name, value or ABSENT, expiry or 0


class Page(msgspec.Struct, omit_defaults=True, gc=False):
    records: list[Record] = []
    counters: list[tuple[str, str, int]] = []  # name, units in decimal, expiry or 0
    entries: list[tuple[str, str, bool]] = []  # index, entry, whether it is present
    steps: list[tuple[str, int]] = []  # run, its last step
    events: list[tuple[int, int, bytes]] = []  # seq, step, body
    last_seq: int | None = None


class Source(ABC):
    @abstractmethod
    def records(self) -> AsyncIterator[list[Record]]:
        """Every record that exists from start to end, at least once."""

    @abstractmethod
    def snapshot(self) -> AsyncGenerator[Page, None]:
        """The store as it was at one moment during the call. Writers are not held up."""


class Target(ABC):
    @abstractmethod
    async def load(self, pages: AsyncIterator[Page]) -> None:
        """Fill an empty store and give it a new epoch. Until all is in, it cannot be opened."""
