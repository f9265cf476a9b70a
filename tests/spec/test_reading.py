import control
import numpy as np
import pytest
from scipy.io import savemat
from support import ROOT, example, problem_of

from rmpcgen import InputError, check
from rmpcgen.spec import load_spec

A, B = np.array([[[1, 0.1], [0, 0.9]], [[1, 0.1], [0, 0.7]]]), np.array([[0], [0.1]])
BASE = {"name": "a", "cost": {"Q": 1, "R": 1}, "limits": {"u_max": 1}, "region": {"x_max": 1}}


def with_plant(**plant):
    return BASE | {"plant": plant}


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"limits": {"u_mx": 1}}, r"limits.u_mx is not a known key. Did you mean limits.u_max"),
        ({"name": "my motor"}, "name is 'my motor': must be a C identifier"),
        ({"plant": {"A": [[0, 1], [0]]}}, r"plant\.A"),
        ({"plant": {"B": [[0], [1], [2]]}}, "plant.B is 3x1: it needs one row for each state, 2 in all"),
        ({"plant": {"A": [[0, 1], [0, "-b/j"]]}}, r"plant.A\[1\]\[1\].*add j to"),
        ({"plant": {"A": [[0, 1], [0, "__import__('os').getpid()"]]}}, "has no real value"),
        ({"plant": {"A": [[0, 1], [0, "9^9^9^9"]]}}, "has no real value"),
        ({"plant": {"parameters": {"J": [-1, 1], "b": 1, "k": 1}}}, "plant.parameters"),
        ({"plant": {"A": np.eye(25), "B": np.ones(25)}}, "25 states: the limit is 24"),
        ({"plant": {"A": np.ones((257, 2, 2))}}, "257 vertices: the limit is 256"),
        ({"cost": {"R": 0}}, r"cost\.R"),
        ({"cost": {"Q": [0, 1]}}, "cost.Q puts no weight"),
        ({"limits": {"u_min": 0}}, r"limits.u_min\[0\] is 0, but the equilibrium is at 0"),
        ({"operating_point": {"u": 1}}, r"limits\.u_min"),
        ({"network": {"hidden": [8, 16]}}, "network.hidden.*same from both ends"),
        ({"network": {"objective": "cost"}, "accuracy": {"eta": 0.1}}, "network.objective"),
        ({"accuracy": {"lipschitz": 2}}, "go together"),
        ({"tracking": {"C": [0, 1], "r_max": 1}}, "tracking.C"),
    ],
)
def test_bad_input_names_its_key(sections, message):
    with pytest.raises(InputError, match=message):
        check(example("starter", **sections))


def test_a_file_as_windows_saves_it_means_the_same(tmp_path):
    clean = ROOT / "examples" / "starter.toml"
    (tmp_path / "a.toml").write_bytes(b"\xef\xbb\xbf" + clean.read_bytes().replace(b"\n", b"\r\n"))
    assert load_spec(tmp_path / "a.toml").digest == load_spec(clean).digest


def test_short_forms_mean_the_same():
    plant = {"B": [0, "k * J**-1"], "inputs": "voltage"}
    short = problem_of(example("starter", plant=plant, limits={"u_max": 2}, region={"x_max": 1}))
    np.testing.assert_allclose(short.AB, problem_of(example("starter")).AB, atol=1e-12)


def test_models_from_files_and_python_control(tmp_path):
    np.savez(tmp_path / "m.npz", A=A, B=B)
    savemat(tmp_path / "m.mat", {"A": np.moveaxis(A, 0, -1), "B": B})
    plants = [{"time": "discrete", "file": tmp_path / name} for name in ("m.npz", "m.mat")]
    plants.append({"system": [control.ss(each, B, np.eye(2), 0, dt=0.1) for each in A]})
    wanted = problem_of(with_plant(time="discrete", A=A, B=B)).AB
    for plant in plants:
        np.testing.assert_array_equal(problem_of(with_plant(**plant)).AB, wanted)
    assert "m.npz" not in load_spec(with_plant(**plants[0])).text
