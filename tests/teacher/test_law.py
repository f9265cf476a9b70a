import json

import numpy as np
import pytest
from scipy.linalg import solve_discrete_are
from support import ROOT, example, problem_of

import rmpcgen
from rmpcgen.dataset import uniform
from rmpcgen.teacher import label_batch, prepare

REFERENCE = json.loads((ROOT / "tests" / "data" / "labels.json").read_text())["plants"]


@pytest.mark.parametrize("name", REFERENCE)
def test_labels_match_an_independent_solver(name):
    x, gamma, u = (np.array([label[key] for label in REFERENCE[name]]) for key in ("x", "gamma", "u"))
    found = rmpcgen.label(example(name), x)
    assert set(found.status) == {"optimal"}
    np.testing.assert_allclose(found.gamma, gamma, rtol=2e-5)
    assert (np.abs(found.u - u) <= 1e-3 * np.abs(u).max(1, keepdims=True)).all()


def test_one_plant_with_no_active_limit_gives_lqr():
    spec = example("soft_limits")
    A, B = np.array(spec["plant"]["A"]), np.array(spec["plant"]["B"])
    P = solve_discrete_are(A, B, np.eye(2), np.eye(1))
    x = np.random.default_rng(0).normal(size=(12, 2)) * np.geomspace(1e-12, 0.1, 12)[:, None]
    found = rmpcgen.label(spec, x)
    np.testing.assert_allclose(found.gamma, (x @ P * x).sum(1), rtol=1e-6)
    np.testing.assert_allclose(found.u, -x @ np.linalg.solve(1 + B.T @ P @ B, B.T @ P @ A).T, rtol=2e-3)


@pytest.mark.parametrize(("x_unit", "u_unit"), [([1e6, 1e-6], 1.0), ([1e-6, 1.0], 1e6), ([1e6, 1e6], 1e-6)])
def test_units_do_not_matter(x_unit, u_unit):
    spec, s = example("antenna"), np.array(x_unit)
    x = np.random.default_rng(1).uniform(-1, 1, (16, 2))
    other = example(
        "antenna",
        plant={"A": np.array(spec["plant"]["A"]) * s[:, None] / s, "B": spec["plant"]["B"] * s[:, None] / u_unit},
        cost={"Q": spec["cost"]["Q"] / s**2, "R": spec["cost"]["R"][0] / u_unit**2},
        limits={"u_max": 2 * u_unit},
        region={"x_max": s},
    )
    plain, scaled = rmpcgen.label(spec, x), rmpcgen.label(other, x * s)
    np.testing.assert_allclose(scaled.gamma, plain.gamma, rtol=1e-5)
    np.testing.assert_allclose(scaled.u / u_unit, plain.u, atol=1e-3)


def test_the_law_is_odd_and_zero_at_rest():
    x = np.random.default_rng(2).uniform(-1, 1, (8, 2))
    u = rmpcgen.label(example("antenna"), np.vstack([x, -x, 0 * x[:1]])).u
    np.testing.assert_array_equal(u, np.vstack([u[:8], -u[:8], [0]]))


def test_soft_limits_cover_the_region_and_leave_easy_labels_alone():
    x = np.random.default_rng(3).uniform(-5, 5, (300, 2))
    soft, hard = (rmpcgen.label(example("soft_limits", limits={"soft": kinds}), x) for kinds in (["x"], []))
    assert set(soft.status) == {"optimal", "softened"}
    assert np.abs(soft.u).max() <= 1
    assert 0.3 < (hard.status == "infeasible").mean() < 0.7
    assert (soft.status[hard.status == "infeasible"] == "softened").all()
    easy = soft.status == "optimal"
    np.testing.assert_allclose(soft.gamma[easy], hard.gamma[easy], rtol=1e-5)


def test_the_soft_law_is_continuous_where_softening_starts():
    problem = problem_of(example("soft_limits"))
    teacher, ends, jumps = prepare(problem), problem.frame.scaled_z(np.array([[1.0, 1], [5, 3]])), []
    for _ in range(2):  # the second time, between the two labels that differ most
        labels = label_batch(teacher, np.linspace(*ends, 200))
        assert labels.solved.all()
        steps = np.abs(np.diff(np.log(labels.gamma))) + np.abs(np.diff(labels.u[:, 0]))
        ends, jumps = labels.z[steps.argmax() :][:2], [*jumps, steps.max()]
    assert jumps[1] < jumps[0] / 30


def test_many_limit_rows_are_split_and_all_kept():
    rows = np.random.default_rng(0).normal(size=(48, 2))
    problem = problem_of(example("antenna", limits={"Psi": rows.tolist(), "psi_max": 2}))
    labels = label_batch(prepare(problem), uniform(problem, 32, np.random.default_rng(0)))
    z, u = labels.z[labels.solved], labels.u[labels.solved]
    used = np.abs(problem.frame.physical_z(problem.successors(z, u).reshape(-1, 2)) @ rows.T).max() / 2
    assert 0.8 < used <= 1
