"""Which column of a CSV file holds which state. A column is found by its name, and never by its place."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from rmpcgen.errors import InputError
from rmpcgen.problem import Frame

# Columns that surely hold no input. The first is the index that a data frame writes.
_BYSTANDERS = (
    "",
    "t",
    "time",
    "timestamp",
    "step",
    "sample",
    "index",
    "id",
    "note",
    "notes",
    "comment",
    "comments",
    "remark",
    "remarks",
)


def label_header(frame: Frame, width: int, with_set: bool) -> list[str]:
    """The header that `label` writes."""
    return [*frame.z_names[:width], "status", "gamma", *frame.inputs, *(["set"] if with_set else [])]


def _as_typed(name: str) -> str:
    """Less a comment sign, and the quote that keeps a spreadsheet from running it."""
    return " ".join(name.lstrip("#' ").replace("_", " ").split())


def _without_unit(name: str) -> str:
    return re.sub(r"\s*(\[[^]]*\]|\(.*\))$", "", _as_typed(name))


def _without_case(name: str) -> str:
    return _as_typed(name).casefold()


def _without_either(name: str) -> str:
    return _without_unit(name).casefold()


def _places(header: Sequence[str], names: Sequence[str]) -> list[int] | None:
    """The one column of each name, if each has its own."""
    readings: tuple[tuple[Callable[[str], str], Callable[[str], str]], ...] = (
        (_as_typed, _as_typed),
        (_without_unit, _as_typed),
        (_without_case, _without_case),
        (_without_either, _without_case),
        (_without_case, _without_either),
    )
    places = []
    for name in names:
        matches = ([i for i, cell in enumerate(header) if ours(name) == theirs(cell)] for theirs, ours in readings)
        found = next(filter(None, matches), [])
        # Beside a state T, a column t is the time.
        if len(found) != 1 or (_without_unit(header[found[0]]), _without_unit(name)) == ("t", "T"):
            return None
        places += found
    return places if len(set(places)) == len(places) else None


def _without_labels(header: list[str], frame: Frame) -> list[str]:
    """The columns that `label` added are set aside first, since a state may be called gamma too."""
    for with_set in (False, True):
        added = list(map(_as_typed, label_header(frame, 0, with_set)))
        if list(map(_as_typed, header[-len(added) :])) == added:
            return header[: -len(added)]
    return header


def find_columns(path: Path, header: list[str], frame: Frame) -> list[int]:
    """The places of the states, and then those of the previous inputs if the file has them."""
    header, numbered = _without_labels(header, frame), [f"x{i + 1}" for i in range(frame.nx)]
    shown, wanted = ", ".join(header), ", ".join(frame.states)
    # x1, x2 ... stand for the states in their order, unless the file means something else by them.
    cells, names = set(map(_without_either, header)), set(map(_without_either, frame.states))
    places = _places(header, frame.states) or (None if cells & (names | {"x0"}) else _places(header, numbered))
    if not places:
        raise InputError(
            f"{path} has the header {shown}: it needs one column for each of {wanted}, under that name. "
            "No title may stand above it."
        )
    places += _places(header, frame.z_names[frame.nx :]) or []
    others = [cell for i, cell in enumerate(header) if i not in places and _without_either(cell) not in _BYSTANDERS]
    if frame.remembers and others:
        previous = ", ".join(frame.z_names[frame.nx :])
        raise InputError(
            f"{path} has the column {others[0]}, which may be meant as a previous input. Beside {wanted}, the names "
            f"that are read are {previous}: give all of those, or remove that column."
        )
    return places
