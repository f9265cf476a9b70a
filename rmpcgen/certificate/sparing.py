"""Leave out each face of a polytope that its invariance and the limits can spare. Every face costs cycles in each test.

Cutting planes leave many such faces: later cuts come so near an early one that the corner which it took off no longer
breaks anything. Leaving a face out only adds states, so whatever the polytope held, it still holds.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.spatial import QhullError

from rmpcgen.certificate.fitting import contracts, is_sound
from rmpcgen.certificate.margins import Margins
from rmpcgen.certificate.record import InvariantSet
from rmpcgen.certificate.shapes import Polytope
from rmpcgen.records import Array

_BATCHES = 12  # in which the faces are tried. More of them spare a few more faces, and take longer
_KEPT_CONTRACTION = 0.5  # of the least by which any face had contracted. It is what a coarser arithmetic lives on
_GROWTH = 1.01  # of the extent. A core's extent is the final set's


def _only(shape: Polytope, kept: Array) -> Polytope:
    return Polytope(shape.rows[kept], shape.bound[kept], shape.setpoints)


def _cuts(whole: Polytope, kept: Array, out: Array, conditions: Array) -> Array:
    """For each condition that the kept faces break, the one of those left `out` that cuts deepest at its worst corner.

    Conditions are maps from (s, 1) that must not be positive. A roomy box keeps the corners finite.
    """
    if not len(conditions):
        return out[:0]
    axes = np.eye(whole.n, whole.rows.shape[1])
    rows = np.vstack([whole.rows[kept], axes, -axes])
    boxed = Polytope(rows, np.append(whole.bound[kept], np.tile(2 * whole.extent[: whole.n], 2)), whole.setpoints)
    corners = boxed.farthest(conditions[:, :-1])
    broken = corners[(conditions[:, :-1] * corners).sum(1) + conditions[:, -1] > 0]
    return np.asarray(out[(whole.measures(broken) / whole.bound)[:, out].argmax(1)])


def _spared(margins: Margins, whole: Polytope, F: Array, limits: Array, holds: Callable[[Polytope], bool]) -> Polytope:
    """Each batch of faces is left out, and those that some condition calls for are put back. `holds` then decides."""
    axes = np.vstack([np.eye(margins.n, margins.d), -np.eye(margins.n, margins.d)])
    box = np.column_stack([axes, -_GROWTH * whole.support(axes)])
    steps = margins.image_conditions(whole, F)
    steps[..., -1] -= (1 - _KEPT_CONTRACTION * (1 - (margins.image(whole, F) / whole.bound).max())) * whole.bound
    tested = margins.sampled(whole) if margins.problem.vouches_after_kicks else whole
    assert isinstance(tested, Polytope)

    def needed(kept: Array, out: Array) -> Array:
        own = np.vstack([steps[:, :, kept].reshape(-1, margins.d + 1), box])
        return np.append(_cuts(whole, kept, out, own), _cuts(tested, kept, out, limits))

    faces = np.arange(len(whole.rows))
    for batch in reversed(range(_BATCHES)):
        out = faces[faces % _BATCHES == batch]
        with suppress(QhullError, np.linalg.LinAlgError):
            while len(out) and len(back := needed(np.setdiff1d(faces, out), out)):
                out = np.setdiff1d(out, back)
            if len(out) and holds(_only(whole, kept := np.setdiff1d(faces, out))):
                faces = kept
    return _only(whole, faces)


def with_fewer_faces(margins: Margins, given: InvariantSet) -> InvariantSet:
    """The set itself. It stays invariant and inside the limits."""
    if not isinstance(given.shape, Polytope):
        return given
    limits = margins.limit_conditions(margins.sampled(given.shape), given.F, given.soft)
    holds = partial(is_sound, margins, F=given.F, soft=given.soft)
    return replace(given, shape=_spared(margins, given.shape, given.F, limits, holds))


def with_fewer_core_faces(margins: Margins, given: InvariantSet) -> InvariantSet:
    """Its core, from which a terminal set is grown. That is tested in every step at rest."""
    if not isinstance(given.core, Polytope):
        return given
    holds = partial(contracts, margins, F=given.F)
    return replace(given, core=_spared(margins, given.core, given.F, np.zeros((0, margins.d + 1)), holds))
