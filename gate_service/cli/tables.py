"""Tables for people. Cells are text, never markup or terminal codes."""

from collections.abc import Iterable, Sequence

import click


def printable(value: object) -> str:
    text = "" if value is None else str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [[heading.upper() for heading in headings], *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        click.secho("  ".join(map(str.ljust, line, widths)).rstrip(), bold=True if number == 0 else None)
