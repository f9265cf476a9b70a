"""The operating point, and whether the spec must say how its matrices are to be read about it."""

import numpy as np

from rmpcgen.errors import InputError
from rmpcgen.problem.family import Family
from rmpcgen.records import Array
from rmpcgen.spec import Spec, arrays

_DRAWS = 64  # parameter values from inside the ranges, since an entry such as cos(p) can be equal at both ends
_AGREE = 1e-9  # of the terms' magnitudes: a spread under this is rounding


def _as_disturbance(spec: Spec) -> str:
    drift = "A x0 + B u0" if spec.plant.time == "continuous" else "A x0 + B u0 - x0"
    return f'write coordinates = "deviations", and add {drift} as a column of disturbance.Ec, with w_max = 1'


def _require_agreement(spec: Spec, family: Family, origin: Array, states: tuple[str, ...]) -> None:
    """Where A x0 + B u0 is the same for every plant, one constant term makes the operating point a rest of them all.

    Where it is not, matrices that act on x and u give each plant its own rest, and matrices that act on deviations give
    them a common one. Only the user knows which is meant.
    """
    values = np.random.default_rng(0).uniform(family.box[:, 0], family.box[:, 1], (_DRAWS, len(family.box)))
    terms = family.unsampled(np.vstack([values, *family.box.T]))[..., : len(origin)] * origin
    sums = terms.sum(-1).reshape(-1, family.n)
    disagree = np.ptp(sums, axis=0) > _AGREE * np.abs(terms).sum(-1).max((0, 1))
    if disagree.any():
        rows = ", ".join(name for name, differs in zip(states, disagree, strict=True) if differs)
        raise InputError(
            f"plant.coordinates is missing, and the plants disagree about A x0 + B u0 in the row of {rows}. "
            "So it matters what A and B act on:\n"
            '- "deviations": on x - x0 and u - u0. The operating point is then a rest of every plant, as when each was '
            'linearised about it. If that is true of your machine, write coordinates = "deviations" in [plant].\n'
            '- "absolute": on x and u, as physics is written. Each plant then has its own rest, and no one input holds '
            f"them all at x0. This version cannot read that form: {_as_disturbance(spec)}."
        )


def read_operating_point(spec: Spec, family: Family, states: tuple[str, ...]) -> Array:
    """The states x0, then the inputs u0."""
    point = spec.operating_point
    x0 = arrays.vector("operating_point.x", 0 if point.x is None else point.x, family.n, "state")
    u0 = arrays.vector("operating_point.u", 0 if point.u is None else point.u, family.m, "input")
    origin = np.concatenate([x0, u0])
    if spec.plant.coordinates == "absolute":
        raise InputError(
            f'plant.coordinates is "absolute", which this version cannot read. The same plant can be stated about its '
            f"operating point: {_as_disturbance(spec)}."
        )
    if spec.plant.coordinates is None and origin.any():
        _require_agreement(spec, family, origin, states)
    return origin
