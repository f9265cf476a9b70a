"""`simulate`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from rmpcgen.errors import InputError
from rmpcgen.pipeline.delivery import compiled, linear_code
from rmpcgen.pipeline.opening import machine_for
from rmpcgen.pipeline.scenario import read_scenario, unseen_starts
from rmpcgen.problem import Problem
from rmpcgen.problem.lqr import settling_steps
from rmpcgen.records import Progress, silent
from rmpcgen.report.record import as_json
from rmpcgen.report.runs import phase_plot, trajectory_plot
from rmpcgen.report.sheets import sheet
from rmpcgen.report.wording import NO_NETWORK, simulation_notes
from rmpcgen.runner.calls import Machine
from rmpcgen.runner.status import Answer
from rmpcgen.store.folder import check_free, publish
from rmpcgen.store.record import Controller
from rmpcgen.target import load_target
from rmpcgen.verification.loop import HOSTILE, PUSHING, RANDOM, mixed_plants
from rmpcgen.verification.performance import LINEAR, OURS, responses
from rmpcgen.verification.response import outputs
from rmpcgen.verification.schedule import Leg, Scenario, rehearse, wanted_outputs
from rmpcgen.verification.simulation import Simulation, simulate_all

FILES = "simulation.csv", "simulation.json", "trajectories.png", "phase.png"
_LONGEST_IN_REPORT = 2000  # samples: hostile plants are slow to simulate


def with_linear_law(controller: Controller, host: Machine) -> dict[str, Machine]:
    """The controller, and where it has a network, the linear law behind the same guard."""
    if not controller.network.operations:
        return {OURS: host}
    with compiled(linear_code(controller), load_target("host")) as (linear, _):
        return {OURS: host, LINEAR: linear}


def standard_simulation(
    controller: Controller, machines: Mapping[str, Machine], steps: int, progress: Progress
) -> Simulation:
    """The report's returns to the operating point. They last for `steps`, or else the nominal settling time."""
    problem, starts = controller.problem.plant, unseen_starts(controller, machines[OURS])
    scenario = Scenario(problem, starts, mixed_plants(problem, len(starts)))
    leg = Leg(None, 0, max(settling_steps(problem), min(steps, _LONGEST_IN_REPORT)))
    return simulate_all(machines, scenario, [leg], progress)


def _table(problem: Problem, simulation: Simulation, has_setpoints: bool) -> bytes:
    frame, kinds = problem.frame, {RANDOM: "random", HOSTILE: "hostile", PUSHING: "hostile to limits"}
    statuses, shown = [answer.name.lower() for answer in Answer], frame.nr * has_setpoints
    wanted = [wanted_outputs(problem, leg.setpoint)[:shown] for leg in simulation.legs]
    setpoints = np.repeat(wanted, [leg.steps for leg in simulation.legs], axis=0).tolist()

    def rows() -> Iterator[list[object]]:
        for name, runs in simulation.runs.items():
            values = np.concatenate([frame.physical_z(runs.z[:-1])[:, :, : frame.nx], frame.physical_u(runs.u)], axis=2)
            for run, plant in enumerate(simulation.plants.tolist()):
                kind, own = kinds.get(plant, f"vertex {plant}"), runs.status[:, run].tolist()
                for step, row in enumerate(values[:, run].tolist()):
                    yield [name, run, kind, step, *row, statuses[own[step]], *setpoints[step]]

    added = [f"setpoint of {name}" for name in outputs(frame).names[:shown]]
    return sheet(["controller", "run", "plant", "step", *frame.states, *frame.inputs, "status", *added], rows())


def _figures(simulation: Simulation) -> bytes:
    """An entry for each controller. The first also holds what concerns the whole simulation."""
    entries = [
        asdict(score) | {"responses": [each for each in simulation.responses if each.controller == score.controller]}
        for score in simulation.scores
    ]
    entries[0] |= {"gains": simulation.gains, "certified": simulation.certified, "notes": simulation.notes}
    return as_json(entries)


def simulate(
    folder: str | Path,
    x0: ArrayLike | None = None,
    out: str | Path | None = None,
    *,
    steps: int | None = None,
    reference: ArrayLike | None = None,
    times: Sequence[float | None] | None = None,
    parameters: Mapping[str, float] | None = None,
    progress: Progress = silent,
) -> Simulation:
    """Close the loop with the compiled C, beside the baselines. `out` names a folder for the CSV file and plots.

    `reference` is one setpoint, or a list of them. Each comes at its entry of `times`, or for None once the loop has
    settled. `parameters` fixes ranged parameters of the plant. With no `steps`, the run ends once the loop has settled.
    """
    if out:
        check_free(Path(out), FILES)
        if Path(out, "controller.json").exists():
            raise InputError(f"out is {out}, which holds a controller: choose a folder for the simulation alone.")
    controller, host = machine_for(Path(folder))
    scenario, notes = read_scenario(controller, host, x0, steps, reference, times, parameters or {})
    problem, machines = controller.problem.plant, with_linear_law(controller, host)
    progress("Simulating", 0, 1)
    rehearsal = rehearse(machines, scenario)
    result = simulate_all(machines, scenario, rehearsal.legs, progress)
    notes += simulation_notes(scenario, result) + [NO_NETWORK] * (LINEAR not in machines)
    result = replace(result, responses=tuple(responses(problem, rehearsal)), notes=tuple(notes))
    if out:
        plots = (draw(problem, result.runs, result.legs) for draw in (trajectory_plot, phase_plot))
        contents = _table(problem, result, scenario.has_setpoints), _figures(result), *plots
        publish(Path(out), dict(zip(FILES, contents, strict=True)))
    return result
