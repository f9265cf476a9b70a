"""The tables of the observer, the predictor and any tube."""

import numpy as np

from rmpcgen.emit.tables import CTable, Maker, floats
from rmpcgen.problem import Problem
from rmpcgen.problem.interface import Interface, make_interface
from rmpcgen.problem.record import Estimator
from rmpcgen.records import Array


def output_interface(estimator: Estimator, io: Interface) -> tuple[Array, Array, Array]:
    """In working units: the outputs at the operating point, the box that samples are clamped to, and their scale."""
    outputs, observer, number = estimator.outputs, estimator.observer, io.arithmetic
    scale = np.ones_like(outputs.scale) if number.fixed else outputs.scale
    origin = number.signal(outputs.origin / outputs.scale * scale)
    return origin, number.signal(origin + (observer.farthest.max() + 10) * scale * [[-1], [1]]), scale


def observer_tables(problem: Problem, io: Interface) -> list[CTable]:
    if not (estimator := problem.estimator):
        return []
    make, observer, own = (
        Maker(io.arithmetic),
        estimator.observer,
        make_interface(problem.plant.frame, io.arithmetic.fixed),
    )
    origin, (low, high), scale = output_interface(estimator, io)
    tables = [
        make.signal(
            "Y_ORIGIN", origin, "The measured outputs at the operating point, and the box they are clamped to."
        ),
        make.signal("Y_LOW", low),
        make.signal("Y_HIGH", high),
        make.factors("MODEL", observer.model, "The middle plant, what it measures, and the observer's gain."),
        make.factors("OUTPUT", observer.C),
        make.factors("OBSERVER", observer.gain),
        make.factors("RESTART", observer.first_gain, "The gain for a first sample, and for the one after a lost one."),
        make.factors("DECAY", observer.decay[:, None], "The next bound is DECAY bound + GROWTH . sizes."),
        make.factors("GROWTH", observer.growth),
        make.signal("NOISE", observer.noise, "The estimate is off by at most NOISE + ENVELOPE . bound."),
        make.factors("ENVELOPE", observer.envelope),
        make.signal("FIRST_BOUND", observer.first_bound, "At the start, after a lost sample, and at most to certify."),
        make.signal("LOST_BOUND", observer.lost_bound),
        make.signal("MOST_BOUND", observer.most_bound),
        make.signal("LOST_ERROR", observer.lost_error, "What NAME_estimate gives while there is no sample to go by."),
        make.signal("FARTHEST", observer.farthest, "An estimate that lies farther out counts as lost."),
        make.signal("RANGE_LOW", observer.range[0, : len(observer.noise)], "The states of a certified run."),
        make.signal("RANGE_HIGH", observer.range[1, : len(observer.noise)]),
        make.signal("ENTRY_LOW", observer.entry[0], "The estimates and inputs with which one may start."),
        make.signal("ENTRY_HIGH", observer.entry[1]),
        make.signal("SPEC_U_LOW", own.u_low, "The spec's own hard input and rate limits, rounded inward."),
        make.signal("SPEC_U_HIGH", own.u_high),
        make.signal("SPEC_DU_LOW", own.du_low, wide=True),
        make.signal("SPEC_DU_HIGH", own.du_high, wide=True),
    ]
    if not estimator.outputs.is_state:
        tables.append(
            make.factors("SURPRISE", observer.surprise, "The most that a sample differs from its prediction.")
        )
    if tube := observer.tube:
        tables += [
            make.factors("TUBE", tube.gain, "The gain that holds the plant near the model, and the most between them."),
            make.signal("MOST_GAP", tube.most_gap),
        ]
    if not io.arithmetic.fixed:
        tables += [floats("PER_Y", 1 / scale, "Powers of two."), floats("UNSCALE", io.scale)]
    return [each for each in tables if each.values.size]


def observer_macs(problem: Problem, limit_test: int) -> int:
    """The most that the estimator adds to a step, where one test of the limits takes so many."""
    if not problem.estimator:
        return 0
    observer, lag = problem.estimator.observer, problem.frame.lag
    tables = observer.C, observer.gain, observer.decay, observer.growth, observer.envelope, observer.surprise
    tube = observer.tube.gain.size + observer.model.size if observer.tube else 0
    return sum(each.size for each in tables) + (1 + 2 * lag) * observer.model.size + lag * limit_test + tube
