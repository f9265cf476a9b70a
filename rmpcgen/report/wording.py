"""Closed-loop results in words, for the terminal and the report alike."""

from collections.abc import Sequence

import numpy as np

from rmpcgen.problem import Problem
from rmpcgen.problem.describe import listed
from rmpcgen.verification.performance import LINEAR, OURS, Gain, Response
from rmpcgen.verification.schedule import Leg, Scenario, wanted_outputs
from rmpcgen.verification.simulation import Simulation

NO_NETWORK = f'There is no network: the controller, listed as "{OURS}", is itself the linear law behind the guard.'
_NAMED_STARTS = 3  # in one note
_SAME_COST = 5e-4  # a saving under this rounds to nothing


def shown_name(controller: str, controllers: Sequence[str]) -> str:
    """With no network, the controller is the linear law."""
    return LINEAR if controller == OURS and LINEAR not in controllers else controller


def _settling(time: float | None, unit: str) -> str:
    return "not settled" if time is None else f"{time:.7g} {unit}"


def _overshoot(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _offset(offset: float | None) -> str:
    return "diverges" if offset is None else f"{offset:.2g}"


def response_table(responses: Sequence[Response]) -> list[list[str]]:
    """The header, and then the rows. The linear law's row follows the controller's."""
    names, outputs = [each.controller for each in responses], [each.output for each in responses]
    rows = [
        [
            each.output,
            f"{each.setpoint:.7g}",
            f"{each.time:.7g} {each.time_unit}",
            shown_name(each.controller, names),
            _settling(each.settling_time, each.time_unit),
            _overshoot(each.overshoot),
            _offset(each.offset),
        ]
        for each in sorted(responses, key=lambda each: (each.time, outputs.index(each.output)))
    ]
    return [["Output", "Setpoint", "From", "Controller", "Settling time", "Overshoot", "Offset"], *rows]


def _worst(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return max(known) if len(known) == len(values) else None


def worst_responses(responses: Sequence[Response]) -> list[str]:
    """A line for each controller, over all changes of setpoint. The offset is listed by output."""
    names, lines = list(dict.fromkeys(each.controller for each in responses)), []
    for name in names:
        own = [each for each in responses if each.controller == name]
        settling = _settling(_worst([each.settling_time for each in own]), own[0].time_unit)
        overshoot = _overshoot(max((each.overshoot for each in own if each.overshoot is not None), default=None))
        outputs = dict.fromkeys(each.output for each in own)
        offsets = ", ".join(_offset(_worst([e.offset for e in own if e.output == output])) for output in outputs)
        figures = f"settling time {settling}, overshoot {overshoot}, offset [{offsets}]"
        lines.append(f"{shown_name(name, names)}, at worst: {figures}")
    return lines


def _saving(share: float) -> str:
    return "the same" if abs(share) < _SAME_COST else f"{abs(share):.1%} {'less' if share > 0 else 'more'}"


def gain_in_words(gain: Gain) -> str:
    """The end of a sentence about the network."""
    beside = f"{_saving(gain.saving)} {'as' if abs(gain.saving) < _SAME_COST else 'than'} the linear law"
    spread = f" (worst of {gain.runs} runs: {_saving(gain.least_saving)})" if gain.runs > 1 else ""
    return f"costs {beside} on {gain.task}{spread}"


def capped_notes(problem: Problem, legs: Sequence[Leg]) -> list[str]:
    return [
        f"The loop had not settled at {listed(wanted_outputs(problem, leg.setpoint))} after {leg.steps:,} samples, "
        "which is as long as the simulation waits."
        for leg in legs
        if leg.is_capped
    ]


def _uncertified_notes(scenario: Scenario, simulation: Simulation) -> list[str]:
    frame, certified = scenario.problem.frame, simulation.certified
    notes, starts = [], np.unique(scenario.starts[~certified], axis=0)
    if len(starts):
        named = ", ".join(listed(start[: frame.nx]) for start in frame.physical_z(starts[:_NAMED_STARTS]))
        more = f" and {len(starts) - _NAMED_STARTS} more" if len(starts) > _NAMED_STARTS else ""
        subject = f"start {named} is" if len(starts) == 1 else f"starts {named}{more} are"
        notes.append(
            f"The {subject} not certified. The input keeps its hard limits, and nothing else is promised until the "
            "state enters the certified region."
        )
    if left := int(simulation.runs[OURS].uncertified()[:, certified].any(0).sum()):
        notes.append(f"In {left} of {len(certified)} runs the start is certified, and a later state is not.")
    return notes


def simulation_notes(scenario: Scenario, simulation: Simulation) -> list[str]:
    notes = _uncertified_notes(scenario, simulation) + capped_notes(scenario.problem, simulation.legs)
    if missed := len(scenario.schedule) - len(simulation.legs):
        notes.append(f"The run ended with {missed} of the setpoints still to come: raise steps, or omit it.")
    scored, steps = simulation.scores[0].steps, len(simulation.runs[OURS].u)
    if scored < steps:
        notes.append(
            f"The controller ran for {steps:,} samples. The baselines stop after {scored}, so the table of costs "
            f"and broken runs covers the first {scored}."
        )
    if later := simulation.runs[OURS].broken(scenario.problem)[scored:].any(0).sum():
        notes.append(f"After that, the controller is past a hard limit in {later} of {len(simulation.plants)} runs.")
    return notes
