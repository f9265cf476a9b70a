import numpy as np
import pytest

from rmpcgen.sdp import Candidate, Program, check, diagonal, lmi, solve_batched, solve_reference, variable


def largest_eigenvalue(seed, count=11, n=5):
    S = np.random.default_rng(seed).normal(size=(count, n, n))
    t = variable("t")
    return Program(t, [lmi([diagonal([t] * n) - (S + S.mT)])]), np.linalg.eigvalsh(S + S.mT)[:, -1]


@pytest.mark.parametrize("solve", [solve_batched, solve_reference])
@pytest.mark.parametrize("seed", range(3))
def test_both_solvers_find_the_closed_form(solve, seed):
    program, wanted = largest_eigenvalue(seed)
    found = solve(program)
    np.testing.assert_allclose(found.y[:, 0], wanted, rtol=1e-7)
    assert (check(program, found).gap < 1e-6).all()


@pytest.mark.parametrize("factor", [0.99, 1.01, np.nan])
def test_the_check_rejects_an_infeasible_or_suboptimal_point(factor):
    program, _ = largest_eigenvalue(0)
    found = solve_batched(program)
    outcome = check(program, Candidate(found.y * factor, found.X))
    assert (outcome.gap > 1e-3).all()
    assert not outcome.infeasible.any()


def test_infeasibility_comes_with_evidence():
    t, upper = variable("t"), np.array([0.5, 2.0])[:, None, None]
    program = Program(t, [lmi([t - np.ones((1, 1))]), lmi([upper - t])])
    assert check(program, solve_batched(program)).infeasible.tolist() == [True, False]
