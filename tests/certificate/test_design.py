"""The sets beside closed forms and a published benchmark, and on plants that are plainly controllable."""

import numpy as np
import pytest
from support import certified, designed, example

from rmpcgen.certificate.guard import make_guard
from rmpcgen.problem.interface import make_interface
from rmpcgen.proof import final_set, violations

BASE = {"name": "a", "cost": {"Q": 1, "R": 1}, "region": {"x_max": 1}}


def share(problem, guard):
    z = np.random.default_rng(1).uniform(problem.region_min, problem.region_max, (20_000, problem.n))
    return (guard.table.levels(z) <= 1).any(1).mean()


def test_a_lopsided_input_keeps_both_its_sides():
    # x+ = 2 x + u + w can be kept from  -(u_max - w_max)  to  -u_min - w_max,  and no farther.
    spec = {"plant": {"time": "discrete", "A": 2, "B": 1}, "limits": {"u_min": -0.2, "u_max": 0.9}}
    problem, guard = certified(BASE | spec | {"disturbance": {"E": 0.02, "w_max": 1}})
    assert 0.98 < share(problem, guard) / ((0.88 + 0.18) / 2) <= 1.01
    assert 0.02 < final_set(problem, guard)[0] < 0.06


def test_the_published_benchmark_is_covered_with_a_small_final_set(monkeypatch, full_polytope_work):
    monkeypatch.setattr("rmpcgen.certificate.design._WORK", full_polytope_work)
    # Any controller can keep 77% of this region: `python -m benchmarks regions` finds that set.
    problem, guard = certified(example("uncertain_pair"))
    assert 0.96 < share(problem, guard) / 0.77 < 1.01
    assert final_set(problem, guard).max() < 2.4
    assert violations(problem, guard) == []


@pytest.mark.parametrize(
    "sections",
    [
        {
            "plant": {"time": "continuous", "dt": 1e-4, "A": -1, "B": [[[0.9]], [[1.1]]]},
            "limits": {"u_max": 3, "du_max": 0.001},
        },
        {
            "plant": {"time": "continuous", "dt": 1, "A": np.eye(3, k=1), "B": [0, 0, 1]},
            "cost": {"Q": [1e4, 0, 0], "R": 1e-6},
            "limits": {"u_max": 1},
        },
    ],
    ids=["fast sampling", "deadbeat weights"],
)
def test_a_controllable_plant_has_a_certificate_in_both_arithmetics(sections):
    problem, table = designed(BASE | sections)
    for fixed in (False, True):
        guard = make_guard(problem, table, make_interface(problem.frame, fixed))
        assert violations(problem, guard) == []
        assert share(problem, guard) > 0.7
        assert final_set(problem, guard).max() < 0.02
