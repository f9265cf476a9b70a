"""The checker must pass what the design makes, and fail it when any one term is left out of the design."""

from dataclasses import replace

import numpy as np
import pytest
from support import designed

from rmpcgen.certificate import margins
from rmpcgen.certificate.design import with_polytopes
from rmpcgen.certificate.guard import make_guard
from rmpcgen.problem.interface import make_interface
from rmpcgen.proof import violations

SPEC = {
    "name": "a",
    "plant": {
        "time": "continuous",
        "dt": 0.2,
        "A": [[0, 1], ["-k^2", -0.3]],
        "B": [0, "1/k"],
        "parameters": {"k": [0.8, 1.1]},
    },
    "cost": {"Q": 1, "R": 1},
    "limits": {"u_min": -1, "u_max": 2, "x_min": [-1, -1], "x_max": [1.5, 1]},
    "disturbance": {"Ec": [0, 0.01], "w_max": 1},
    "sensor": {"x_error": 0.002},
    "tracking": {"C": [1, 0], "r_max": 0.05},
}


@pytest.fixture(scope="module")
def design():
    problem, ellipsoids = designed(SPEC, -1)
    table = with_polytopes(problem, ellipsoids, 0)
    assert {each.shape.kind for each in table.sets} == {"ellipsoid", "polytope"}
    return problem, table


@pytest.fixture(scope="module", params=[False, True], ids=["float", "fixed"])
def proof(design, request):
    problem, table = design
    return problem, make_guard(problem, table, make_interface(problem.frame, request.param))


def with_set(guard, kind, **changes):
    k = max(k for k, each in enumerate(guard.sets) if each.exact.shape.kind == kind)
    changed = replace(guard.sets[k], **{field: change(guard.sets[k]) for field, change in changes.items()})
    return replace(guard, sets=(*guard.sets[:k], changed, *guard.sets[k + 1 :]))


def test_a_designed_guard_passes(proof):
    assert violations(*proof) == []


@pytest.mark.parametrize("term", ["D", "sensor", "remainder", "remainder_floor"])
def test_a_term_that_the_design_forgets_is_found(design, monkeypatch, term):
    (problem, table), restate = design, margins.dynamics_of
    problem = replace(problem, remainder_floor=problem.remainder_floor + 1e-4)
    monkeypatch.setattr(
        margins, "dynamics_of", lambda each: replace(restate(each), **{term: 0 * getattr(restate(each), term)})
    )
    assert violations(problem, make_guard(problem, table, make_interface(problem.frame)))


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("term", ["test_error", "sample_error", "_factor_error"])
def test_rounding_that_the_design_forgets_is_found(design, monkeypatch, term, fixed):
    problem, table = design
    # Without sensor error and disturbance, whose margins have a thousandth to spare.
    problem = replace(problem, sensor=0 * problem.sensor, D=problem.D * [0, 1], between=None)
    whole = getattr(margins.Margins, term)
    monkeypatch.setattr(margins.Margins, term, lambda *given: (-1 if term == "_factor_error" else 0) * whole(*given))
    assert violations(problem, make_guard(problem, table, make_interface(problem.frame, fixed)))


@pytest.mark.parametrize("kind", ["ellipsoid", "polytope"])
@pytest.mark.parametrize(
    ("field", "change", "condition"),
    [
        ("enter", lambda each: each.keep, "(a)"),
        ("keep", lambda each: each.enter, "(a)"),
        ("keep", lambda each: 1.5 * each.keep, "(c)"),
        ("next", lambda each: each.enter, "(e)"),
        ("spread", lambda each: each.spread / 2, "(e)"),
        ("F", lambda each: -each.F, "(b)"),
        ("rows", lambda each: each.rows / 2, "(a)"),
        ("rows", lambda each: each.rows * np.nan, ""),
        ("successor", lambda _: 99, "(d)"),
        ("exact", lambda each: replace(each.exact, core=each.exact.core.within(each.exact.core.bound / 1000)), "(b)"),
        ("exact", lambda each: replace(each.exact, core=each.exact.shape), "(d)"),
        ("next", lambda each: each.next[1:], "full size"),
    ],
)
def test_a_spoiled_set_fails_its_condition(proof, kind, field, change, condition):
    problem, guard = proof
    assert any(condition in each for each in violations(problem, with_set(guard, kind, **{field: change})))


@pytest.mark.parametrize(
    ("field", "factor"),
    [
        ("M", 2),
        ("limit_low", 2),
        ("limit_high", 2),
        ("limit_rows", 0.5),
        ("limit_spread", 0.5),
        ("miss", 0.5),
        ("miss_spread", 0.5),
        ("hard_limits", 0),
        ("terminal", 0),
        ("patience", 0),
    ],
)
def test_a_spoiled_constant_fails(proof, field, factor):
    problem, guard = proof
    assert violations(problem, replace(guard, **{field: getattr(guard, field) * factor}))


@pytest.mark.parametrize(
    ("field", "factor"), [("u_high", 2), ("z_low", 0.5), ("v_high", 2), ("rest_map", 2), ("v_high", 0)]
)
def test_a_spoiled_interface_fails(proof, field, factor):
    problem, guard = proof
    io = replace(guard.interface, **{field: getattr(guard.interface, field) * factor})
    assert violations(problem, replace(guard, interface=io))


@pytest.mark.parametrize(("field", "factor"), [("step", 0), ("step", 64), ("r_high", 0), ("r_low", 2), ("halvings", 9)])
def test_a_spoiled_governor_fails(proof, field, factor):
    problem, guard = proof
    governor = replace(guard.governor, **{field: getattr(guard.governor, field) * factor})
    assert violations(problem, replace(guard, governor=governor))


@pytest.mark.parametrize(("field", "more"), [("r0", 1), ("r0", 1e-60), ("r_unit", 1)])
def test_wrong_terms_for_the_setpoints_fail(proof, field, more):
    problem, guard = proof
    io = replace(guard.interface, **{field: getattr(guard.interface, field) + more})
    assert violations(problem, replace(guard, interface=io))


def with_shortcuts(guard, part, field, change):
    """A field of the shortcuts themselves, of their limits, or of every tree."""
    cuts = guard.shortcuts

    def changed(record):
        return record and replace(record, **{field: change(getattr(record, field))})

    parts = {"limits": lambda: changed(cuts.limits), "trees": lambda: tuple(map(changed, cuts.trees))}
    return replace(guard, shortcuts=replace(cuts, **{part: parts[part]()}) if part else changed(cuts))


@pytest.mark.parametrize(
    ("part", "field", "change", "condition"),
    [
        ("limits", "width", lambda each: each / 2, "(g)"),
        ("limits", "high", lambda each: 2 * each, "(g)"),
        ("limits", "low", lambda each: 2 * each, "(g)"),
        ("limits", "middle", lambda each: each / 2, "(g)"),
        ("limits", "order", lambda each: 0 * each, "well formed"),
        ("", "blur", lambda each: each / 2, "(h)"),
        ("", "least_blur", lambda each: 0 * each, "(h)"),
        ("", "mean", lambda each: each / 2, "(h)"),
        ("trees", "norm", lambda each: each / 2, "(h)"),
        ("trees", "reach", lambda each: each / 2, "(i)"),
        ("trees", "whitening", lambda each: each / 2, "(i)"),
        ("trees", "least_size", lambda each: 0 * each, "(i)"),
        ("trees", "order", lambda each: np.roll(each, 1), "(i)"),
        ("trees", "below", lambda each: np.arange(len(each))[::-1], "(i)"),
        ("trees", "below", lambda each: each + 1, "well formed"),
        ("trees", "least_size", lambda each: -each, "well formed"),
        ("trees", "norm", lambda each: -each, "well formed"),
        ("trees", "whitening", lambda each: 64 * each, "saturate"),
    ],
)
def test_a_spoiled_shortcut_fails_its_condition(proof, part, field, change, condition):
    problem, guard = proof
    assert any(condition in each for each in violations(problem, with_shortcuts(guard, part, field, change)))


def test_a_face_vouches_only_for_faces_that_hold_and_spares_most_of_them(proof):
    problem, guard = proof
    rng, n = np.random.default_rng(0), problem.n
    for each, tree in (pair for pair in zip(guard.sets, guard.shortcuts.trees, strict=True) if pair[1]):
        points = each.exact.shape.farthest(rng.normal(size=(2000, n + 1)))
        points[:, :n] = (points[:, :n] + np.roll(points[:, :n], 1, 0)) * rng.uniform(0, 0.8, (len(points), 1))
        slack = (each.keep - points @ each.rows.T)[:, tree.order]
        size = tree.least_size + np.abs(points[:, :n] @ tree.whitening.T).sum(1)
        skipped = np.zeros(slack.shape, bool)
        for face, below in enumerate(tree.below):
            skipped[:, face + 1 : face + 1 + below] |= (slack[:, face] >= tree.reach[face] * size)[:, None]
        assert (slack < 0).any()
        assert (slack[skipped] > 0).all()
        assert skipped.mean() > 0.5 or len(tree.order) < 20
