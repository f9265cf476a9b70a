"""CSV files, in and out."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from rmpcgen.errors import InputError
from rmpcgen.problem import Frame
from rmpcgen.records import Array
from rmpcgen.report.columns import find_columns
from rmpcgen.spec import read_text


def _text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def sheet(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(map(_text, header))
    writer.writerows(["" if cell != cell else cell for cell in row] for row in rows)
    return out.getvalue().encode()


def _number(cell: str, delimiter: str) -> float | None:
    cell = cell.replace("\u2212", "-")
    try:
        return float(cell if delimiter == "," else cell.replace(",", "."))
    except ValueError:
        return None


def read_states(path: Path, frame: Frame) -> Array:
    """Cells are parted by commas, or by semicolons or tabs, and then a comma is a decimal mark."""
    text = re.sub(r"\Asep=.\n", "", read_text(path))
    lines = text.strip(" \n").splitlines() or [""]
    delimiter = next((each for each in ";\t" if each in lines[0] and each in lines[-1]), ",")
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}.") from error
    for _, row in rows:
        while not row[-1]:
            row.pop()
    width = len(rows[0][1]) if rows else 0
    titled = bool(rows) and all(_number(cell, delimiter) is None for cell in rows[0][1])
    columns = find_columns(path, rows.pop(0)[1], frame) if titled else list(range(width))
    if not rows:
        raise InputError(f"{path} holds no states: give one a row.")
    if len(columns) not in (frame.nx, frame.nz):
        rule = f"it needs one for each of {', '.join(frame.states)}"
        raise InputError(f"{path} has {width} columns in its first row: {rule}.")

    def number(line: int, row: list[str], column: int) -> float:
        if len(row) > width or column >= len(row):
            raise InputError(
                f"{path}, line {line} has {len(row)} cells, but the first row has {width}: fill in every state."
            )
        if (value := _number(row[column], delimiter)) is not None and math.isfinite(value):
            return value
        raise InputError(f"{path}, line {line}, column {column + 1} is {row[column]!r}: it must be a finite number.")

    return np.array([[number(line, row, column) for column in columns] for line, row in rows])
