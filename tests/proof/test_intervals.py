from fractions import Fraction

import numpy as np
import pytest
from scipy.optimize import linprog

from rmpcgen.certificate import Ellipsoid, Polytope
from rmpcgen.intervals import exact
from rmpcgen.proof.support import Body, operator_norm

fractions = np.vectorize(Fraction, otypes=[object])


@pytest.mark.parametrize("seed", range(5))
def test_an_interval_holds_the_exact_result_and_little_more(seed):
    A, B, C = np.random.default_rng(seed).normal(size=(3, 6, 6)) * 10.0 ** np.arange(-3, 3)
    found = abs((exact(A) @ B - C) * A) @ C + 1
    true = abs((fractions(A) @ fractions(B) - fractions(C)) * fractions(A)) @ fractions(C) + 1
    assert ((fractions(found.lower) <= true) & (true <= fractions(found.upper))).all()
    assert (found.radius < 1e-13 * (np.abs(A) @ np.abs(B) * np.abs(A) + 1) @ np.abs(C) + 1e-13).all()
    assert not exact(np.nan).at_most(1)


@pytest.mark.parametrize("seed", range(5))
def test_bounds_over_a_set_hold_and_are_reached(seed):
    rng, box = np.random.default_rng(seed), np.array([[-0.5], [1.0]])
    directions, L, rows = (
        rng.normal(size=(20, 4)),
        np.triu(rng.normal(size=(3, 3))),
        rng.normal(size=(30, 4)) * [1, 1, 1, 0.2],
    )
    corners = [-linprog(-each, rows, np.ones(30), bounds=[(None, None)] * 3 + [(-0.5, 1)]).fun for each in directions]
    closed = 2 * np.linalg.norm(directions[:, :3] @ np.linalg.inv(L), axis=1) + np.maximum(*(directions[:, 3] * box))
    for shape, wanted in ((Polytope(rows, np.ones(30), box), corners), (Ellipsoid(L, np.array([2.0]), box), closed)):
        found = Body(shape, box).support(exact(directions)).upper
        np.testing.assert_allclose(found, wanted, rtol=1e-7)
        assert (found > np.array(wanted) - 1e-13).all()
    assert 0 < operator_norm(exact(L)).upper - np.linalg.norm(L, 2) < 1e-12


def test_an_unbounded_polytope_has_no_extent():
    rows = np.array([[1.0, 0], [-1, 0], [0, 1], [1e-9, -1e-9]])
    assert np.isinf(Body(Polytope(rows, np.ones(4), np.zeros((2, 0))), np.zeros((2, 0))).extent).all()
