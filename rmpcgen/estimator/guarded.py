"""The guard's problem, for a plant with outputs.

Without a tube it is the plant with no dead time, measured to within the prediction's error. With one it is the model
alone, inside limits that are tightened by the tube. Either way the range is one more hard limit.
"""

from dataclasses import replace

import numpy as np

from rmpcgen.errors import CheckError
from rmpcgen.estimator.bound import ErrorBound, prediction_error
from rmpcgen.estimator.loop import Wiring
from rmpcgen.estimator.response import UnboundedError
from rmpcgen.estimator.terms import Terms
from rmpcgen.estimator.tube import TubeBound
from rmpcgen.intervals import exact
from rmpcgen.problem import Choices, Frame, Limits, Problem
from rmpcgen.problem.assemble import assemble
from rmpcgen.problem.interface import EPS, fixed_point, rate_slack, rest_travel
from rmpcgen.problem.limits import scaled_limits
from rmpcgen.problem.loads import estimated_loads
from rmpcgen.problem.matrices import augment
from rmpcgen.problem.observer import Observer, ObserverChoices, Tube
from rmpcgen.problem.record import Between, Estimator
from rmpcgen.problem.setpoints import setpoint_range
from rmpcgen.records import Array
from rmpcgen.spec import Spec

_SAME = 1e-10  # a range that is this near a limit is that limit
_INWARD = 1 - 1e-9  # covers the doubles in which a tightened limit is restated
_SPARE = 1.001  # on the model's remainder: it covers the doubles in which that is summed


def rest_box(frame: Frame) -> Array:
    """The least scaled (x, u) among the setpoints' rests, and the greatest."""
    if not frame.tracking:
        return np.zeros((2, len(frame.origin)))
    moved = np.array([frame.tracking.rest_map * end for end in setpoint_range(frame.tracking)]) / frame.scale[:, None]
    return np.array([moved.min(0).sum(1), moved.max(0).sum(1)])


def _limits(names: list[str], rows: Array, low: Array, high: Array, soft: Array, unit: Array) -> Limits:
    if not ((low < 0) & (high > 0)).all():
        raise UnboundedError(f"the estimate's error leaves no room in the limit on {names[(low * high).argmax()]}")
    found = scaled_limits([(names, rows, _INWARD * low, _INWARD * high, False)])
    return replace(found, soft=soft, unit=found.unit * unit)


def _tightened(limits: Limits, by: Array, kept: Array, box: tuple[list[str], Array, Array, Array]) -> Limits:
    """The `kept` rows, each tightened so much on both sides, and then hard ones: (names, rows, ends, units)."""
    names, rows, (low, high), unit = box
    return _limits(
        [*np.array(limits.names, object)[kept], *names],
        np.vstack([limits.rows[kept], rows]),
        np.concatenate([(limits.low + by)[kept], low]),
        np.concatenate([(limits.high - by)[kept], high]),
        np.concatenate([limits.soft[kept], np.zeros(len(names), bool)]),
        np.concatenate([limits.unit[kept], unit]),
    )


def spec_box(plant: Problem) -> Array:
    """The least and the greatest scaled (x, u) that the hard limits on single states and the clip allow."""
    frame, states, nx = plant.frame, plant.states, plant.frame.nx
    room = np.array([[-np.inf], [np.inf]]).repeat(nx, axis=1)
    for row, low, high in zip(*(each[~states.soft] for each in (states.rows, states.low, states.high)), strict=True):
        if np.count_nonzero(row) == 1 and row[i := row.argmax()] > 0:
            room[:, i] = max(room[0, i], low / row[i]), min(room[1, i], high / row[i])
    travel = frame.measured.travel[nx:] if frame.measured else 0
    return np.hstack([room + rest_box(frame)[:, :nx], frame.scaled_limits()[0] + travel * np.array([[-1], [1]])])


def _confined(plant: Problem, box: Array, widths: Array, on_states: Array, on_moves: Array) -> Problem:
    """With the limits tightened, and with (x, u) kept `widths` inside the box."""
    frame, nx, nz = plant.frame, plant.frame.nx, plant.frame.nz
    inside = box + widths * [[1], [-1]]
    room, axes = inside - rest_box(frame), np.eye(nz + frame.nu)
    # Where the range is the spec's own limit, that limit's row keeps it.
    added = np.flatnonzero((np.abs(box) < (1 - _SAME) * np.abs(spec_box(plant)))[:, :nx].any(0))
    names = [f"range of {frame.states[i]}" for i in added]
    every = np.ones(len(on_states), bool)
    states = _tightened(plant.states, on_states, every, (names, axes[added, :nz], room[:, added], frame.scale[added]))
    is_rate = plant.moves.rows[:, :nz].any(1)
    inputs = [f"range of {name}" for name in frame.inputs], axes[nz:], room[:, nx:], frame.scale[nx:]
    moves = plant.moves if frame.measured else _tightened(plant.moves, on_moves, is_rate | plant.moves.soft, inputs)

    # A rate limit's row is on one input, which it reads with the factor  scale / unit.
    rate_margin = (on_moves * plant.moves.unit)[is_rate] @ (plant.moves.rows[is_rate, nz:] != 0)
    # The spec's own clip keeps a distance from the rate limits that grows with its range. It must never act.
    rate_margin = rate_margin + rate_slack(frame, fixed_point(frame).unit * frame.scale[nx:])
    u_min, u_max = frame.physical_u(inside[:, nx:])
    narrowed = replace(
        frame,
        u_min=np.maximum(u_min, frame.u_min),
        u_max=np.minimum(u_max, frame.u_max),
        du_min=frame.du_min + rate_margin,
        du_max=frame.du_max - rate_margin,
    )
    between = plant.between
    if between:
        factor = (plant.states.unit / states.unit[: len(on_states)])[between.limit]
        AB, D, remainder = (factor[:, None] * each for each in (between.AB, between.D, between.remainder))
        between = Between(
            between.limit, AB, D, remainder, factor * between.remainder_floor, between.jumps, between.chosen
        )
    return replace(plant, frame=narrowed, states=states, moves=moves, between=between)


def _on_the_estimate(terms: Terms, observer: Observer) -> Problem:
    plant, box = terms.plant, observer.chosen.range
    confined = _confined(plant, box, 0 * box[0], 0 * plant.states.low.clip(0), 0 * plant.moves.low.clip(0))
    error = prediction_error(terms, box, observer.most_error)
    return replace(confined, sensor=np.pad(error, (0, plant.n - len(error))))


def _on_the_model(tube: TubeBound, observer: Observer) -> Problem:
    terms, plant, frame, box = tube.terms, tube.terms.plant, tube.frame, observer.chosen.range
    nx, nz, between, error = frame.nx, frame.nz, plant.between, observer.most_error
    entries, state_rows = tube.half_widths(box, error), np.pad(plant.states.rows, ((0, 0), (0, frame.nu)))
    # The guard's limits also test the predictions over the dead time, when a run starts.
    predicted = np.pad(prediction_error(terms, box, error), (0, len(entries) - nx))

    def widths(rows: Array) -> Array:
        return np.asarray(np.maximum(tube.half_widths(box, error, rows), (exact(np.abs(rows)) @ predicted).upper))

    on_states = widths(state_rows)
    if between:
        within = widths(between.AB) + between.remainder @ np.maximum(entries, predicted)
        np.maximum.at(on_states, between.limit, within)
    # The last clip, to the spec's own limits, is rounded inward. It must never act in a certified run.
    rounded = 8 * EPS * (terms.origin + np.abs(box).max(0))[nx:] + 4 * terms.formats.unit
    on_moves = widths(plant.moves.rows) + np.abs(plant.moves.rows[:, nz:]) @ rounded
    around = np.concatenate([np.maximum(entries, predicted)[:nx], entries[nz:] + rounded])
    confined = _confined(plant, box, around, on_states, on_moves)

    # The model's state is itself computed. It misses the middle plant's next state by rounding alone.
    model, rests = augment(frame, terms.model), frame.on_z_and_u(rest_travel(frame) / frame.scale)
    remainder = np.abs(model - plant.middle) + augment(frame, terms.model_error.upper[:, :-1], memory=0)
    remainder_floor = remainder @ rests + np.pad(terms.model_error.upper[:, -1], (0, nz - nx))
    if tracking := frame.tracking:
        rest_map = frame.on_z_and_u(tracking.rest_map / frame.scale[:, None])
        remainder_floor += (
            abs(plant.middle @ exact(rest_map) - rest_map[:nz]) @ np.abs(setpoint_range(tracking)).max(0)
        ).upper
    A, B = np.hsplit(plant.middle, [nz])
    return replace(
        confined,
        A=A[None],
        B=B[None],
        D=0 * plant.D[:1],
        remainder=_SPARE * remainder,
        remainder_floor=_SPARE * remainder_floor,
    )


def guarded_problem(plant: Problem, chosen: ObserverChoices, load_gain: float | None) -> Problem:
    """All that the proof rests on is derived here, from the plant and the choices. Raises UnboundedError."""
    assert plant.outputs
    if (chosen.range / spec_box(plant) > 1 + _SAME).any():
        raise UnboundedError("the range passes a limit")
    is_narrowed = (chosen.range / spec_box(plant) < 1 - _SAME)[:, plant.frame.nx :].any()
    if plant.frame.measured and (is_narrowed or chosen.tube_gain is not None):
        raise UnboundedError("a clip that moves can be neither narrowed nor put in a tube")
    bound = ErrorBound(Terms(plant, chosen.directions), chosen.gain)
    observer = bound.observer(chosen)
    if chosen.tube_gain is None:
        problem = _on_the_estimate(bound.terms, observer)
    else:
        tube = TubeBound(bound, chosen.tube_gain)
        observer = replace(observer, tube=Tube(tube.gain, tube.most_gap(chosen.range, observer.most_error)))
        problem = _on_the_model(tube, observer)
    problem = replace(
        problem, outputs=None, estimator=Estimator(plant, plant.outputs, observer), vouches_after_kicks=False
    )
    if (tracking := problem.frame.tracking) and tracking.loads:
        tracking = replace(tracking, loads=Wiring.of(problem).loads(load_gain))
    return replace(problem, frame=replace(problem.frame, tracking=tracking))


def restored_problem(spec: Spec, choices: Choices) -> Problem:
    """The guard's problem, with the choices of an earlier design."""
    plant = assemble(spec, choices)
    if bool(plant.outputs) != bool(choices.observer):
        raise ValueError("the observer does not go with the spec")
    try:
        return guarded_problem(plant, choices.observer, choices.load_gain) if choices.observer else plant
    except UnboundedError as error:
        raise CheckError(
            f"The stored observer does not hold for the stored spec, since {error}: build again."
        ) from error


def without_estimator(problem: Problem) -> Problem:
    """The guard's problem as if its state were measured. Proposers are trained on this."""
    if not problem.estimator:
        return problem
    alone, tracking = replace(problem, estimator=None), problem.frame.tracking
    alone = replace(alone, bank=alone.bank and replace(alone.bank, outputs=None))
    if tracking and tracking.loads:
        tracking = replace(tracking, loads=estimated_loads(alone, tracking.loads.gain))
    return replace(alone, frame=replace(alone.frame, tracking=tracking))


def tube_final_set(problem: Problem, settled: Array) -> Array:
    """What a tube adds to each scaled state, where the model's (x, u) ends within `settled` of a setpoint's rest."""
    assert problem.estimator
    plant, observer = problem.plant, problem.estimator.observer
    chosen = observer.chosen
    assert chosen.tube_gain is not None
    tube = TubeBound(ErrorBound(Terms(plant, chosen.directions), chosen.gain), chosen.tube_gain)
    box = rest_box(plant.frame) * (1 + 1e-9) + settled * [[-1], [1]]
    return tube.final_half_widths(chosen.range, observer.most_error, box)[: plant.frame.nx]
