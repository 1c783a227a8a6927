"""What commands print. A table's cell stays text: whoever chose it can neither add a row nor steer the terminal."""

import json
import unicodedata
from collections.abc import Container, Iterable

import click


def show(facts: object, lines: Iterable[str], *, as_json: bool) -> None:
    click.echo(json.dumps(facts, indent=2) if as_json else "\n".join(lines))


def table(rows: Iterable[Iterable[object]], *, numbers: Container[int] = ()) -> list[str]:
    """One line for each row. The columns in `numbers` are aligned right."""
    shown = [[cell if cell.isprintable() else repr(cell)[1:-1] for cell in map(str, row)] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*shown, strict=True)]

    def padded(column: int, cell: str) -> str:
        room = " " * (widths[column] - _width(cell))
        return room + cell if column in numbers else cell + room

    return ["  ".join(padded(*it) for it in enumerate(row)).rstrip() for row in shown]


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(it) else 1 + (unicodedata.east_asian_width(it) in "WF") for it in text)
