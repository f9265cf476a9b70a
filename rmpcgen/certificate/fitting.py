"""Fit one set to an arithmetic: its size to the limits, its core to the errors, and a terminal set about that core."""

from dataclasses import replace

import numpy as np

from rmpcgen.certificate.margins import SPARE, Margins
from rmpcgen.certificate.record import InvariantSet
from rmpcgen.certificate.shapes import Ellipsoid, Shape, box_support
from rmpcgen.records import Array

LARGEST_RADIUS = 40.0  # with sensor error a threshold is up to 1.5 times this, and fixed-point norms saturate at 64
# Of the region. A smaller final set is of no use, and a proposer would take longer to reach it.
SMALLEST_TERMINAL = 3e-5
_STRICT = 1 - 1e-8  # of each bound, that the next state must stay under
# A terminal set is this many times the least that would do, if that holds. More leaves a proposer freer near rest.
_TERMINAL_GROWTHS = 1.3, 1.1, 1.01
_WIDE_TERMINAL = 0.3  # of the region: past this, a smaller final set matters more than that freedom
_SNUG_GROWTHS, _SNUG = (1.03, 1.1, 1.2), 0.85  # the same for a snug one, and its most over the usual one
_CHORDS = 6
_CORE_GROWTHS = 1, 2, 4, 16, 64  # for a polytope's core, where this arithmetic's errors exceed those it was made for
# No more chords are taken once one keeps this share of the radius, or if the first keeps less than that one.
_CONVERGED, _TINY_CORE = 0.995, 0.01
_SLACK = 1e-6  # of a bound: left unused, so that the checker's own rounding does not fail a condition that is just met
_TINY_RADIUS = 1e-6  # of an ellipsoid's: where the chord starts by which it is shrunk into the limits


def contracts(margins: Margins, shape: Shape, F: Array) -> bool:
    return bool((margins.image(shape, F) < _STRICT * shape.bound).all())


def is_sound(margins: Margins, shape: Shape, F: Array, soft: bool) -> bool:
    largest = LARGEST_RADIUS if isinstance(shape, Ellipsoid) else margins.io.arithmetic.largest / 2
    if not (shape.bound.min() > 0 and shape.bound.max() < largest):
        return False
    observable = (2 * margins.epsilon(shape) < shape.bound).all()
    return bool(observable and (margins.limit_excess(shape, F, soft) <= 0).all()) and contracts(margins, shape, F)


def _inside_limits(margins: Margins, shape: Ellipsoid, F: Array, soft: bool) -> Ellipsoid:
    """Each excess is convex in the radius, so it is negative where its chord from a tiny radius is."""
    excess = margins.limit_excess(shape, F, soft)
    if (excess <= 0).all():
        return shape
    least = margins.limit_excess(shape.within(_TINY_RADIUS * shape.bound), F, soft)[excess > 0]
    share = (least / (least - excess[excess > 0])).min() if (least < 0).all() else 0
    return shape.within(shape.bound * share * (1 - _SLACK))


def _core(margins: Margins, given: InvariantSet, shape: Shape) -> Shape | None:
    if not isinstance(shape, Ellipsoid):
        cores = (given.core.within(growth * given.core.bound) for growth in _CORE_GROWTHS)
        return next((core for core in cores if contracts(margins, core, given.F)), None)
    # The image is convex in the radius too. It is under the radius wherever its chord is.
    # One vertex may push hardest and another contract least. A chord to the radius just found then gives a smaller one.
    pushed, core = margins.image(shape.within(0 * shape.bound), given.F), shape
    for turn in range(_CHORDS):
        share = pushed / (pushed + _STRICT * core.bound - margins.image(core, given.F))
        core = core.within(core.bound * np.minimum(1, SPARE * share + 1e-12))
        if share > _CONVERGED or (share < _TINY_CORE and not turn):
            break
    return core


def fitted(margins: Margins, given: InvariantSet) -> InvariantSet | None:
    """The set as it holds in this arithmetic, if it does."""
    shape = given.shape
    if isinstance(shape, Ellipsoid):
        shape = _inside_limits(margins, shape, given.F, given.soft)
    if not is_sound(margins, shape, given.F, given.soft) or not (core := _core(margins, given, shape)):
        return None
    return replace(given, shape=shape, core=core)


def measures_over(shape: Shape, inner: Shape) -> Array:
    """The most that each of a shape's measures reaches over another set."""
    if not isinstance(shape, Ellipsoid):
        return inner.support(shape.rows)
    if isinstance(inner, Ellipsoid):
        return np.asarray(np.linalg.norm(shape.rows @ inner.inverse, 2) * inner.bound)
    # The checker lists no corners. It takes the box about the polytope, in the ellipsoid's own coordinates.
    rows = np.pad(shape.rows, ((0, 0), (0, inner.rows.shape[1] - shape.n)))
    return shape.of_errors(np.maximum(inner.support(rows), inner.support(-rows)))


def setpoint_slopes(margins: Margins, shape: Shape) -> Array:
    """How each row's product changes with v, where the physical state stays."""
    n = margins.n
    return np.asarray(
        -shape.rows[:, :n] @ margins.plant.rest[:n] + (0 if isinstance(shape, Ellipsoid) else shape.rows[:, n:])
    )


def most_slopes(margins: Margins, shape: Shape) -> Array:
    """The most that each measure changes, if each entry of v does by one. Measured parameters add to that."""
    spread = np.abs(shape.rows[:, : margins.n]) @ margins.plant.rest_spread
    return shape.of_errors((np.abs(setpoint_slopes(margins, shape)) + spread).sum(1))


def entry_slack(margins: Margins, core: Shape, shape: Shape) -> Array:
    """Where this is positive, every sample of a state in the core is under the set's `enter`."""
    return np.asarray(
        (1 - _SLACK) * shape.bound - 2 * SPARE * margins.epsilon(shape) - 2 * margins.unit - measures_over(shape, core)
    )


def _terminal_slack(margins: Margins, core: Shape, shape: Shape) -> Array:
    """The wanted setpoint's own rest must be under `enter` too, though the applied one is rounded."""
    rows, plant = shape.rows[:, : margins.n], margins.plant
    off_rest = (np.abs(rows @ plant.rest[: margins.n]) + np.abs(rows) @ plant.rest_spread) @ margins.setpoint_error
    return np.asarray(entry_slack(margins, core, shape) - shape.of_errors(off_rest))


def setpoint_step(margins: Margins, core: Shape, shape: Shape) -> float:
    """A change of the scaled v, in each entry, that takes a quarter of the slack. The proof allows for twice that."""
    slopes = most_slopes(margins, shape)
    return float((_terminal_slack(margins, core, shape) / (4 * slopes + 1e-100)).min())


def offset_free_growth(margins: Margins, shape: Shape) -> float:
    """The factor on a set's bound at which the guard lets the state stay at each rest that has no offset."""
    if not len(margins.offset_free):
        return 0.0
    taken = shape.bound - margins.next_thresholds(shape, margins.plant.M)[0]
    return float(((shape.measures(margins.offset_free).max(0) + taken) / shape.bound).max())


def snug_terminal(margins: Margins, given: InvariantSet) -> InvariantSet | None:
    """A smaller terminal set than `given`. A sample at rest shows the state to be in it, if not one from the core.

    It spares the final set most of twice the sensor's error. That pays where the error is seldom near its bound.
    """
    core = given.core
    at_rest = 0 if isinstance(core, Ellipsoid) else box_support(core.rows[:, margins.n :], core.setpoints)
    seen = ((at_rest + 2 * SPARE * margins.epsilon(core)) / core.bound).max()
    needed = max(1, seen, offset_free_growth(margins, core))
    for shape in (core.within(growth * needed * core.bound) for growth in _SNUG_GROWTHS):
        is_smaller = shape.extent[: margins.n].max() < _SNUG * given.shape.extent[: margins.n].max()
        if is_smaller and is_sound(margins, shape, given.F, soft=False):
            return replace(given, shape=shape)
    return None


def terminal_for(margins: Margins, given: InvariantSet, least_step: float) -> InvariantSet | None:
    """The core, grown until samples tell that the state has entered it. Failing that, the whole set.

    A settled state cannot leave it. So if it can, it also holds the rests that have no offset.
    """
    core = given.core
    slopes = most_slopes(margins, core)
    size = core.extent[: margins.n].max()
    lacking = 4 * least_step * slopes - _terminal_slack(margins, core, core)
    entered, offset_free = (1 + lacking / core.bound).max(), offset_free_growth(margins, core)

    def grown(needed: float) -> list[Shape]:
        growths = _TERMINAL_GROWTHS[1:] if needed * size > _WIDE_TERMINAL else _TERMINAL_GROWTHS
        return [core.within(max(growth * needed, SMALLEST_TERMINAL / size) * core.bound) for growth in growths]

    shapes = [*grown(entered), given.shape]
    if offset_free > entered:
        shapes = [*grown(offset_free), *[given.shape] * (offset_free_growth(margins, given.shape) < 1), *shapes]
    for shape in shapes:
        if setpoint_step(margins, core, shape) > least_step and is_sound(margins, shape, given.F, soft=False):
            return InvariantSet(shape, given.F, core)
    return None
