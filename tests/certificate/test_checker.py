from dataclasses import replace

import numpy as np
import pytest
from support import certified, random_spec

from rmpcgen.certificate.checker import violations


@pytest.fixture(scope="module", params=[False, True], ids=["float", "fixed"])
def proof(request):
    return certified(random_spec(3), request.param)


def test_a_designed_guard_passes(proof):
    assert violations(*proof) == []


def test_each_gain_contracts_its_ellipsoid_by_substitution(proof):
    problem, guard = proof
    z = np.random.default_rng(0).normal(size=(500, problem.n))
    for L, F in zip(guard.table.L, guard.table.F, strict=True):
        after = np.linalg.norm(problem.successors(z, z @ F.T) @ L.T, axis=2).max(1)
        assert (after < guard.rate[0] * np.linalg.norm(z @ L.T, axis=1)).all()


@pytest.mark.parametrize(
    ("field", "factor"),
    [
        *[(field, 2.0) for field in ("size_squared", "row_high", "row_low", "pace", "rate", "AB", "blur")],
        *[(field, 0.5) for field in ("delta", "core", "core_squared", "slack", "rows", "blur")],
    ],
)
def test_a_spoiled_constant_fails(proof, field, factor):
    problem, guard = proof
    assert violations(problem, replace(guard, **{field: getattr(guard, field) * factor}))


@pytest.mark.parametrize(("field", "factor"), [("F", -1.0), ("F", 0.0), ("L", 0.5), ("L", 0.0), ("L", np.nan)])
def test_a_spoiled_table_fails(proof, field, factor):
    problem, guard = proof
    table = replace(guard.table, **{field: getattr(guard.table, field) * factor})
    assert violations(problem, replace(guard, table=table))


@pytest.mark.parametrize("field", ["rows", "row_low", "delta", "pace", "slack", "blur"])
def test_a_short_table_fails(proof, field):
    problem, guard = proof
    assert violations(problem, replace(guard, **{field: getattr(guard, field)[:-1]}))


def test_a_second_rate_or_a_pace_that_rounding_undoes_fails():
    problem, guard = certified(random_spec(3), fixed=True)
    assert violations(problem, replace(guard, rate=np.append(guard.rate, 2.0**28)))
    slow = np.array([1 - 2.0**-29])
    assert "by a count" in violations(problem, replace(guard, rate=slow, pace=slow + 0 * guard.pace))[0]
