from pathlib import Path

import control
import numpy as np
import pytest
from scipy import signal
from scipy.io import savemat

from rmpcgen import InputError
from rmpcgen.problem.family import read_family
from rmpcgen.spec import load_spec, parse_spec

LAGS = [control.tf([k], [tau, 1 + tau, 1]) for k, tau in ((2, 3), (3, 4))]
A, B = np.array([[[0, 1], [-2, -b]] for b in (1.0, 2.0)]), np.array([[0], [3.0]])
SPRINGS = [control.ss(each, B, [2, 0], 0) for each in A]
TWO_OUTPUTS = [[1, 0], [1, 1]]


def source_of(plant, **sections):
    keys = {"name": "a", "cost": {"Q": 1, "R": 1}, "limits": {"u_max": 1}, "region": {"x_max": 1}}
    return load_spec(keys | sections | {"plant": {"dt": 0.1} | plant})


def assert_responds_as(source, systems):
    family, spec, points = read_family(source.spec), source.spec, 0.3 + 1j * np.logspace(-2, 1, 9)
    for plant, system in zip(family.corners.astype(float), systems, strict=True):
        found = control.ss(plant[:, : family.n], plant[:, [family.n]], spec.sensor.C or 1, 0)
        np.testing.assert_allclose(found(points), system(points), rtol=1e-9)
    assert parse_spec(source.text, Path("a.toml")).spec == spec


@pytest.mark.parametrize(
    "systems",
    [
        LAGS,
        LAGS[:1],
        [control.c2d(each, 0.1) for each in LAGS],
        [control.zpk([-1], [-2, 1j - 1, -1j - 1], 3)],
        [LAGS[0], control.ss(LAGS[1])],
        [control.ss(each) for each in LAGS],
        [control.ss(control.tf(k, [1, 1])) for k in (60, -60)],
    ],
)
def test_transfer_functions_and_systems_that_differ_in_c_keep_their_responses(systems):
    source = source_of({"system": systems if systems[1:] else systems[0]})
    assert source.spec.plant.time == ("discrete" if systems[0].dt else "continuous")
    assert_responds_as(source, systems)


def test_scipy_s_transfer_functions_are_read():
    assert_responds_as(source_of({"system": signal.lti([2], [3, 4, 1]), "time": "continuous"}), LAGS[:1])


@pytest.mark.parametrize(
    "sections",
    [
        {"cost": {"Q": [1], "R": 1}},
        {"region": {"x_max": [1]}},
        {"sensor": {"y_error": 0.1}},
        {"tracking": {"r_max": 0.1}},
        {"disturbance": {"w_max": 0.1}},
    ],
)
def test_a_spec_for_the_one_output_takes_the_system_as_a_transfer_function(sections):
    source = source_of({"system": SPRINGS}, **sections)
    assert source.spec.sensor.C == [[1, 0]]
    assert_responds_as(source, SPRINGS)


@pytest.mark.parametrize("Q", [1, [1, 2], np.eye(2)])
@pytest.mark.parametrize(("C", "D"), [([2, 0], 0), ([2, 0], 1), (np.eye(2), 0), (TWO_OUTPUTS, 0)])
def test_a_spec_for_measured_states_does_not_read_c(C, D, Q):
    sections = {"cost": {"Q": Q, "R": 1}, "sensor": {"x_error": 0.1}}
    source = source_of({"system": [control.ss(each, B, C, D) for each in A]}, **sections)
    assert source.digest == source_of({"time": "continuous", "A": A, "B": [B, B]}, **sections).digest


def test_one_state_is_not_rescaled_by_c():
    spec = source_of({"system": control.ss(-1, 1, 5, 0)}, cost={"Q": [1], "R": 1}).spec
    assert spec.plant.B == [[[1]]]


@pytest.mark.parametrize(("C", "Q"), [(TWO_OUTPUTS, 1), ([[2, 0]], [1, 1])])
def test_a_common_c_is_the_sensor_where_the_spec_bounds_its_error(C, Q):
    systems = [control.ss(each, B, C, 0) for each in A]
    spec = source_of({"system": systems}, sensor={"y_error": 0.1}, cost={"Q": Q, "R": 1}).spec
    assert (C, A.tolist()) == (spec.sensor.C, spec.plant.A)
    assert source_of({"system": systems}, sensor={"y_error": 0.1, "C": [0, 1]}).spec.sensor.C == [0, 1]


@pytest.mark.parametrize("suffix", ["mat", "npz"])
def test_files_give_their_c(tmp_path, suffix):
    def plant(**held):
        path = tmp_path / f"m.{suffix}"
        last = {key: np.moveaxis(each, 0, -1) if np.ndim(each) == 3 else each for key, each in held.items()}
        savemat(path, last) if suffix == "mat" else np.savez(path, **held)
        return {"time": "continuous", "file": path}

    sensor = {"y_error": 0.1}
    assert_responds_as(source_of(plant(A=A, B=B, C=[2, 0], D=0), sensor=sensor), SPRINGS)
    gains = np.array([[[2, 0]], [[-3, 1]]])
    assert_responds_as(source_of(plant(A=A[0], B=B, C=gains)), [control.ss(A[0], B, C, 0) for C in gains])
    assert source_of(plant(A=A, B=B, C=TWO_OUTPUTS), sensor=sensor).spec.sensor.C == TWO_OUTPUTS
    assert source_of(plant(A=A, B=B, C="a capacitor")).spec.sensor.C is None
    for held, message in [
        ({"C": [2, 0], "D": 0.5}, r"plant.file is .*: D is .*0.5.* must be zero"),
        ({"C": [2, 0, 0]}, "A, B and C are 2x2, 2x1, 1x3"),
        ({"C": "a capacitor"}, "C.* must be a finite number"),
        ({"C": np.ones((3, 1, 2))}, "have 2, 1, 3 vertices"),
    ]:
        with pytest.raises(InputError, match=message):
            source_of(plant(A=A, B=B, **held), sensor=sensor)


@pytest.mark.parametrize(
    ("plant", "sections", "message"),
    [
        ({"system": [control.ss(-1, 1, 1, d) for d in (0, 1)]}, {}, r"D is \[\[1.0\]\] in system 1.*must be zero"),
        ({"system": control.ss(-1, 1, 1, 2)}, {"sensor": {"y_error": 1}}, "D is .*must be zero"),
        ({"system": [LAGS[0], control.ss(A[0], B, [1, 0], 2)]}, {}, "D is .*must be zero"),
        ({"system": control.tf([1, 1], [1, 2])}, {}, "strictly proper"),
        ({"system": control.tf([[[1], [2]]], [[[1, 1], [1, 2]]])}, {}, "several inputs or outputs"),
        ({"system": control.tf([[[1]], [[2]]], [[[1, 1]], [[1, 2]]])}, {}, "several inputs or outputs"),
        ({"system": [LAGS[0], control.tf(1, [1, 1])]}, {}, "has order 1"),
        ({"system": [LAGS[0], control.c2d(LAGS[0], 0.1)]}, {}, "mixes sample times"),
        ({"system": LAGS, "num": 1}, {}, "plant.num contradicts plant.system"),
        ({"system": control.frd([1, 2], [1, 2])}, {}, "plant.system must be"),
        (
            {"system": [control.ss(each) for each in LAGS]},
            {"cost": {"Q": [1, 1], "R": 1}},
            r"C is .* in system 0, but .* in system 1.*cost.Q is written for their states",
        ),
        ({"system": [control.ss(each) for each in LAGS], "c": 1}, {}, "plant.c is written for their states"),
        ({"system": [control.ss(A[0], B, k * np.eye(2), 0) for k in (1, 2)]}, {}, "several inputs or outputs"),
        (
            {"system": [control.ss([[-k, 1], [0, -k]], B, [1, 0], 0) for k in (1, 2)]},
            {"sensor": {"y_error": 0.1}},
            "not those between their transfer functions",
        ),
    ],
)
def test_a_model_whose_output_cannot_be_used_is_refused(plant, sections, message):
    with pytest.raises(InputError, match=message):
        source_of(plant, **sections)
