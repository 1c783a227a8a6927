"""Tables for a terminal. A cell stays text: whoever chose it can neither add a row nor steer the terminal."""

import unicodedata
from collections.abc import Container, Sequence


def table(rows: Sequence[Sequence[str]], *, numbers: Container[int] = ()) -> list[str]:
    """One line for each row. The columns in `numbers` are aligned right."""
    shown = [[cell if cell.isprintable() else repr(cell)[1:-1] for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*shown, strict=True)]

    def padded(column: int, cell: str) -> str:
        room = " " * (widths[column] - _width(cell))
        return room + cell if column in numbers else cell + room

    return ["  ".join(padded(*it) for it in enumerate(row)).rstrip() for row in shown]


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(it) else 1 + (unicodedata.east_asian_width(it) in "WF") for it in text)
