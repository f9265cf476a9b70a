"""`simulate`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from rmpcgen.errors import InputError
from rmpcgen.pipeline.labelling import given_states
from rmpcgen.pipeline.opening import machine_for
from rmpcgen.problem import Frame
from rmpcgen.problem.lqr import settling_steps
from rmpcgen.records import Array, Progress, silent
from rmpcgen.report.plots import phase_plot, trajectory_plot
from rmpcgen.report.record import as_json
from rmpcgen.report.sheets import sheet
from rmpcgen.runner.calls import Answer, Machine
from rmpcgen.store.folder import check_free, publish
from rmpcgen.store.record import Controller
from rmpcgen.teacher.workers import entries
from rmpcgen.verification.loop import HOSTILE, PUSHING, RANDOM, mixed_plants
from rmpcgen.verification.simulation import Simulation, simulate_all
from rmpcgen.verification.states import certified_states

FILES = "simulation.csv", "simulation.json", "trajectories.png", "phase.png"
_MOST_STEPS = 1_000_000  # over all runs


def unseen_starts(controller: Controller, host: Machine) -> Array:
    """Fewer where the online LMI is slow."""
    problem, table, z = controller.problem, host.code.guard.table, controller.fresh.z
    count = int(np.clip(2e7 // (entries(problem) * settling_steps(problem)), 3, 24))
    spare = certified_states(problem, table, count, np.random.default_rng(3))
    return np.vstack([z[table.covers(problem, z)], spare])[:count]


def standard_simulation(controller: Controller, host: Machine, progress: Progress) -> Simulation:
    problem, starts = controller.problem, unseen_starts(controller, host)
    return simulate_all(host, starts, mixed_plants(problem, len(starts)), settling_steps(problem), None, progress)


def _rows(frame: Frame, simulation: Simulation) -> Iterator[list[object]]:
    kinds = {RANDOM: "random", HOSTILE: "hostile", PUSHING: "hostile to limits"}
    for name, runs in simulation.runs.items():
        values = np.concatenate([frame.physical_z(runs.z[:-1])[:, :, : frame.nx], frame.physical_u(runs.u)], axis=2)
        for run, plant in enumerate(simulation.plants.tolist()):
            for step, (row, status) in enumerate(
                zip(values[:, run].tolist(), runs.status[:, run].tolist(), strict=True)
            ):
                yield [name, run, kinds.get(plant, f"vertex {plant}"), step, *row, Answer(status).name.lower()]


def simulate(
    folder: str | Path,
    x0: ArrayLike | None = None,
    out: str | Path | None = None,
    *,
    steps: int | None = None,
    reference: Sequence[float] | None = None,
    progress: Progress = silent,
) -> Simulation:
    """Close the loop with the compiled C, beside the baselines. `out` names a folder for the CSV file and plots.

    Each given start meets fixed, random and hostile plants.
    """
    if out:
        check_free(Path(out), FILES)
        if Path(out, "controller.json").exists():
            raise InputError(f"out is {out}, which holds a controller: choose a folder for the simulation alone.")
    controller, host = machine_for(Path(folder))
    problem, frame = controller.problem, controller.problem.frame
    if x0 is None:
        starts = unseen_starts(controller, host)
        plants = mixed_plants(problem, len(starts))
    else:
        given = frame.scaled_z(given_states("x0", x0, frame))
        kinds = [*range(min(4, len(problem.A))), RANDOM, HOSTILE, PUSHING]
        starts, plants = given.repeat(len(kinds), axis=0), np.tile(kinds, len(given))
    steps = settling_steps(problem) * (1 if reference is None else 5) if steps is None else steps
    if not 0 < steps * len(starts) <= _MOST_STEPS:
        raise InputError(
            f"steps is {steps}: for {len(starts)} runs it must be from 1 to {_MOST_STEPS // len(starts):,}."
        )
    if reference is not None and (len(reference) != frame.nr or not frame.nr or not np.isfinite(reference).all()):
        raise InputError(
            f"reference is {reference}: it needs a finite number for each of the {frame.nr} rows of tracking.C."
        )
    result = simulate_all(
        host, starts, plants, steps, None if reference is None else np.array(reference, float), progress
    )
    if out:
        table = sheet(
            ["controller", "run", "plant", "step", *frame.states, *frame.inputs, "status"], _rows(frame, result)
        )
        contents = (
            table,
            as_json(result.scores),
            trajectory_plot(problem, result.runs),
            phase_plot(problem, result.runs),
        )
        publish(Path(out), dict(zip(FILES, contents, strict=True)))
    return result
