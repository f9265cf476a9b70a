import control
import numpy as np
import pytest
from scipy import sparse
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
        ({"cost": {"Q": [0, 1]}}, r"cost.Q puts no weight on angle \(state 0\)"),
        *[({"name": name}, f'name is "{name}", and .*choose another') for name in ("x", "math", "Arduino", "AUX")],
        ({"cost": {"dR": -1}}, r"cost\.dR is -1"),
        (
            {"operating_point": {"x": [1e6, 0]}, "region": {"x_min": [1e6 - 1, -1], "x_max": [1e6 + 1, 1]}},
            r"point.x\[0\].*angle",
        ),
        ({"limits": {"u_min": 0}}, r"limits.u_min\[0\] is 0, but the equilibrium is at 0"),
        ({"operating_point": {"u": 1}, "plant": {"coordinates": "deviations"}}, r"limits\.u_min"),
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


def test_sparse_matrices_are_read(tmp_path):
    cells = np.empty(2, object)
    cells[:] = [sparse.csc_array(each) for each in A]
    savemat(tmp_path / "m.mat", {"A": cells, "B": sparse.csc_array(B)})
    wanted = problem_of(with_plant(time="discrete", A=A, B=B)).AB
    for plant in ({"file": tmp_path / "m.mat"}, {"A": list(cells), "B": sparse.csr_array(B)}):
        np.testing.assert_array_equal(problem_of(with_plant(time="discrete", **plant)).AB, wanted)


@pytest.mark.parametrize(
    ("held", "message"),
    [
        ({"Ad": A[0], "B": B}, r"lacks A\. It holds Ad, B\. .*-v7.*ssdata"),
        ({"A": "text", "B": B}, "A does not hold real numbers"),
        ({"A": A[0], "B": 1j * B}, "B does not hold real numbers"),
        ({"A": A[0], "B": B, "C": np.dstack([k * np.eye(2) for k in (6, -6)])}, r"C is \[\[6.0, .* in system 0"),
        (b"# Created by Octave\n# name: A\n" * 9, r"cannot be read.*-v7"),
        (b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM", r"cannot be read.*-v7\.3"),
        (b"", "cannot be read"),
    ],
)
def test_a_mat_file_that_holds_no_plant_is_explained(tmp_path, held, message):
    path = tmp_path / "m.mat"
    path.write_bytes(held) if isinstance(held, bytes) else savemat(path, held)
    with pytest.raises(InputError, match=message):
        load_spec(with_plant(time="discrete", file=path))


def test_a_mat_file_that_crashes_its_reader_is_refused(tmp_path):
    savemat(path := tmp_path / "m.mat", {"A": A[0], "B": B})
    damaged = bytearray(path.read_bytes())
    damaged[177] = 119  # the type of A's entries, which scipy uses as an index
    path.write_bytes(damaged)
    with pytest.raises(InputError, match="cannot be read"):
        load_spec(with_plant(time="discrete", file=path))


@pytest.mark.parametrize("suffix", ["mat", "npz"])
def test_a_model_file_that_was_cut_short_is_refused(tmp_path, suffix):
    path = tmp_path / f"m.{suffix}"
    savemat(path, {"A": A[0], "B": B}, do_compression=True) if suffix == "mat" else np.savez_compressed(path, A=A, B=B)
    whole = path.read_bytes()
    for length in range(1, len(whole) - 8, 50):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"plant.file"):
            load_spec(with_plant(time="discrete", file=path))


@pytest.mark.parametrize(
    ("plant", "disagree"),
    [
        ({"A": -1, "B": "k", "parameters": {"k": [1, 2]}}, True),
        ({"A": [[[-1]], [[-2]]], "B": 1}, True),
        ({"A": -1, "B": "cos(k)", "parameters": {"k": [-1, 1]}}, True),
        ({"A": "-k", "B": "k", "parameters": {"k": [1, 2]}}, False),
        ({"A": -2, "B": 1}, False),
    ],
)
def test_coordinates_are_required_where_the_plants_have_no_common_rest(plant, disagree):
    about = {"operating_point": {"x": 3, "u": 3}, "limits": {}, "region": {"x_min": 2, "x_max": 4}}
    plant = plant | {"time": "continuous", "dt": 0.1}
    stated = problem_of(with_plant(coordinates="deviations", **plant) | about)
    if disagree:
        with pytest.raises(InputError, match=r'(?s)coordinates is missing.*row of x1.*"absolute".*"deviations"'):
            problem_of(with_plant(**plant) | about)
    else:
        np.testing.assert_array_equal(problem_of(with_plant(**plant) | about).AB, stated.AB)
