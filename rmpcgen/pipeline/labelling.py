"""`label`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rmpcgen.dataset import Labeller, make_dataset
from rmpcgen.errors import InputError
from rmpcgen.pipeline.diagnosis import teacher_for
from rmpcgen.problem import Frame
from rmpcgen.records import Array, Progress, silent
from rmpcgen.report.columns import label_header
from rmpcgen.report.sheets import read_states, sheet
from rmpcgen.spec import Source, SpecLike, load_spec
from rmpcgen.store.folder import check_writable, write_file, written_files
from rmpcgen.teacher import Status, Teacher, Workers, join, label_states


@dataclass(frozen=True)
class Labelled:
    """In physical units. gamma and u are NaN unless the status is "optimal" or "softened"."""

    states: Array
    status: Array
    gamma: Array
    u: Array


def labeller(teacher: Teacher, workers: Workers, progress: Progress) -> Labeller:
    return lambda z, stage: label_states(teacher, z, workers, progress, stage)


def checked_seed(seed: int) -> int:
    if not 0 <= seed < 2**63:
        raise InputError(f"seed is {seed}: it must be from 0 to 2^63 - 1.")
    return seed


def given_states(key: str, states: Any, frame: Frame, source: Source) -> Array:
    """One state, or one a row. Where the controller remembers its input, that may follow. Rows are never regrouped.

    For a transfer function, the output alone stands for a rest there: the hidden states are then zero.
    """
    try:
        flat = np.isscalar(states) or all(map(np.isscalar, states))
        rows = [np.array(row, float, ndmin=1) for row in ([states] if flat else states)]
    except (TypeError, ValueError) as error:
        raise InputError(f"{key} must be rows of numbers: {error}.") from error
    if source.written.plant.den is not None:
        rows = [np.pad(row, (0, frame.nx - 1)) if row.shape == (1,) else row for row in rows]
    for row in rows:
        if row.shape not in ((frame.nx,), (frame.nz,)) or not np.isfinite(row).all():
            previous = f", and may go on with {', '.join(frame.z_names[frame.nx :])}" if frame.remembers else ""
            raise InputError(
                f"{key} has the row {row.tolist()!s:.80}: each needs one finite number for each of "
                f"{', '.join(frame.states)}{previous}."
            )
    width = max(map(len, rows))
    return np.array([np.concatenate([row, frame.origin[len(row) : width]]) for row in rows])


def label(
    spec: SpecLike,
    states: str | Path | ArrayLike | None = None,
    out: str | Path | None = None,
    *,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> Labelled:
    """The teacher at the states of a CSV file or an array, or without them on the dataset. `out` names a CSV file."""
    source, workers = load_spec(spec), Workers(jobs, scheduler)
    for path in (each for each in (spec, states) if isinstance(each, str | Path)):
        if out and Path(out).resolve() == Path(path).resolve():
            raise InputError(f"out is {out}, which this command reads: choose another file.")
    if out and Path(out).name in written_files(Path(out).parent):
        raise InputError(f"out is {out}, which belongs to that folder's output: choose another file.")
    if out and not Path(out).exists():
        check_writable(Path(out).parent)
    teacher = teacher_for(source, progress)
    frame, solve, sets = teacher.problem.frame, labeller(teacher, workers, progress), []
    if states is None:
        parts = make_dataset(teacher.problem, solve, source.spec.training.samples, checked_seed(seed)).sets
        labels, sets = join(*parts.values()), [[name for name, part in parts.items() for _ in part.z]]
        given = frame.physical_z(labels.z)
    else:
        given = (
            read_states(Path(states), frame)
            if isinstance(states, str | Path)
            else given_states("states", states, frame, source)
        )
        labels = solve(frame.scaled_z(given), "Labelling")
    result = Labelled(
        given, np.array([each.name.lower() for each in Status])[labels.status], labels.gamma, frame.physical_u(labels.u)
    )
    if out:
        header = label_header(frame, given.shape[1], with_set=bool(sets))
        columns = [*given.T.tolist(), result.status.tolist(), result.gamma.tolist(), *result.u.T.tolist(), *sets]
        write_file(Path(out), sheet(header, zip(*columns, strict=True)))
    return result
