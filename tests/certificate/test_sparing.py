"""A polytope with fewer faces is still a certificate, by the independent checker, and loses no state."""

import numpy as np
import pytest
from support import problem_of

from rmpcgen.certificate import InvariantSet, Table
from rmpcgen.certificate.ellipsoids import FIXED_ERROR
from rmpcgen.certificate.guard import make_guard
from rmpcgen.certificate.margins import Margins
from rmpcgen.certificate.polytopes import Work, largest_polytope, small_core
from rmpcgen.certificate.sparing import with_fewer_core_faces, with_fewer_faces
from rmpcgen.problem.interface import make_interface
from rmpcgen.problem.lqr import nominal_lqr
from rmpcgen.proof import violations


@pytest.mark.parametrize("seed", range(3))
def test_the_faces_that_are_left_hold_every_state_and_still_prove(seed):
    rng = np.random.default_rng(seed)
    mass = {"time": "discrete", "A": [[1, 0.1], [0, 1]], "B": [[[0.005], [b]] for b in rng.uniform(0.09, 0.11, 2)]}
    limits = {"u_max": 1, "du_max": rng.uniform(0.3, 0.5), "x_max": [1, rng.uniform(0.6, 1)]}
    spec = {"name": "a", "plant": mass, "cost": {"Q": 1, "R": 1}, "limits": limits, "region": {"x_max": [1, 0.6]}}
    problem = problem_of(spec | {"sensor": {"x_error": 1e-3}})
    margins, F = Margins(problem, make_interface(problem.frame), padding=FIXED_ERROR), nominal_lqr(problem)[1]
    F = F.astype(np.float32).astype(float)
    shape = largest_polytope(margins, F, np.full(problem.n, 4.0), False, 0.2, Work(1e9))
    whole = InvariantSet(shape, F, small_core(margins, F, shape))
    spared = with_fewer_core_faces(margins, with_fewer_faces(margins, whole))
    assert len(spared.shape.rows) < 0.9 * len(shape.rows)
    for before, after in ((whole.shape, spared.shape), (whole.core, spared.core)):
        assert after.levels(before.hull[0]).max() < 1 + 1e-6
        assert (after.extent < 1.0101 * before.extent).all()
    for fixed in (False, True):
        assert violations(problem, make_guard(problem, Table((spared,)), make_interface(problem.frame, fixed))) == []
