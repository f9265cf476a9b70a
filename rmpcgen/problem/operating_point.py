"""The operating point: how the matrices are to be read about it, and how fast each plant leaves it."""

from dataclasses import replace

import numpy as np

from rmpcgen.errors import InputError
from rmpcgen.problem.family import Family
from rmpcgen.problem.setpoints import rest_changes
from rmpcgen.records import Array
from rmpcgen.spec import Spec, arrays

_DRAWS = 64  # parameter values from inside the ranges, since an entry such as cos(p) can be equal at both ends
_AGREE = 1e-9  # of the terms' magnitudes: a spread under this is rounding
_INPUTS_FIRST = 1e6  # so that the least change moves only the inputs, wherever that will do


def _require_one_reading(spec: Spec, family: Family, stated: Array, states: tuple[str, ...]) -> None:
    """Where A x0 + B u0 is the same for every plant, one constant term makes the operating point a rest of them all.

    Where it is not, matrices that act on x and u give each plant its own rest, and matrices that act on deviations give
    them a common one. Only the user knows which is meant. Likewise where the spec has a constant term of its own.
    """
    values = np.random.default_rng(0).uniform(family.box[:, 0], family.box[:, 1], (_DRAWS, len(family.box)))
    terms = family.rates(family.unsampled(np.vstack([values, *family.box.T]))) * stated
    sums, rounding = terms.sum(-1).reshape(-1, family.n), _AGREE * np.abs(terms).sum(-1).max((0, 1))
    causes = {"the plants disagree about A x0 + B u0": np.ptp(sums, axis=0) > rounding}
    if spec.plant.c is not None:
        causes["there is a plant.c, while A x0 + B u0 alone moves the state"] = np.abs(sums).max(0) > rounding
    for cause, rows in causes.items():
        if rows.any():
            named = ", ".join(name for name, differs in zip(states, rows, strict=True) if differs)
            raise InputError(
                f"plant.coordinates is missing, and {cause} in the row of {named}. So it matters what A and B act on. "
                "Write one of these in [plant]:\n"
                '- coordinates = "absolute": on x and u, as physics is written. Each plant then has its own rest.\n'
                '- coordinates = "deviations": on x - x0 and u - u0, as when each plant was linearised about them.'
            )


def read_operating_point(spec: Spec, family: Family, states: tuple[str, ...]) -> Array:
    """The states x0, then the inputs u0, as the spec states them."""
    point = spec.operating_point
    x0 = arrays.vector("operating_point.x", 0 if point.x is None else point.x, family.n, "state")
    u0 = arrays.vector("operating_point.u", 0 if point.u is None else point.u, family.m, "input")
    stated = np.concatenate([x0, u0])
    if spec.plant.coordinates is None and stated.any():
        _require_one_reading(spec, family, stated, states)
    return stated


def _moved(family: Family, change: Array) -> Family:
    """The last column is the plant's rate at some point. This gives it at a point so much farther."""
    corners = family.corners.copy()
    corners[:, :, -1] += family.rates(corners) @ change
    return replace(family, corners=corners)


def _to_rest(spec: Spec, family: Family) -> Array:
    """From the stated point to a rest of the middle plant: the one with the same tracked outputs.

    With no setpoints, it is the one whose state is nearest.
    """
    n, nominal = family.n, family.nominal()
    rates, rate = family.rates(nominal), nominal[:, -1]
    C = arrays.rows("tracking.C", spec.tracking.C, n) if spec.tracking else np.zeros((0, n))
    system = np.vstack([rates, np.pad(C, ((0, 0), (0, family.m)))])
    # No scales are known yet. These give each column an entry of one, once each row has that.
    size = (np.abs(system) / (np.abs(system).max(1, keepdims=True) + 1e-300)).max(0)
    size = 1 / np.where(size > 0, size, 1)
    if not spec.tracking:
        size[n:] *= _INPUTS_FIRST
    wanted = np.concatenate([-rate, np.zeros(len(C))])
    change = rest_changes(rates, C, size, wanted[:, None])[0][:, 0]
    # The proof pays for any rate that is left, but it takes the outputs to be unchanged.
    allowed = _AGREE * (np.abs(system) * size).max(1) * np.abs(change / size).max()
    if (np.abs(system @ change - wanted) > allowed + _AGREE * np.abs(wanted)).any():
        held = "with the outputs of tracking.C as they are at operating_point.x" if spec.tracking else "at all"
        raise InputError(f"No constant input brings the middle plant to rest {held}: check plant.c, A and B.")
    return np.asarray(change)


def about_rest(spec: Spec, family: Family, stated: Array) -> tuple[Family, Array]:
    """The point that all deviations are taken from, and the family about it.

    Unless that point is a rest of every plant by definition, the family ends in a constant column: each plant's rate
    there. The proof pays for that column, so the point need not be an exact rest.
    """
    is_absolute = spec.plant.coordinates == "absolute" and stated.any()
    if spec.plant.c is None:
        if not is_absolute:
            return family, stated
        family = replace(family, corners=np.pad(family.corners, ((0, 0), (0, 0), (0, 1))))
    if is_absolute:
        family = _moved(family, stated)
    change, n = _to_rest(spec, family), family.n
    is_held = np.abs(change[:n]) <= _AGREE * np.abs(stated[:n]).max()
    if spec.plant.c is None and not spec.tracking and not spec.measured and is_held.all():
        return family, stated  # NAME_net then gives exactly the stated input there
    return _moved(family, change), stated + change
