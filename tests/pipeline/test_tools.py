"""The controller in an engineer's own tools: Python, python-control and FMI."""

import sys
import zipfile

import control
import fmpy
import numpy as np
import pytest
from fmpy.fmi1 import FMICallException
from fmpy.validation import validate_fmu
from support import DRIVE, ENCODER, ROOT, results, sh

import rmpcgen
from rmpcgen.pipeline.opening import machine_for
from rmpcgen.problem.ports import Ports
from rmpcgen.runner.calls import Op
from rmpcgen.runner.status import Answer

DT = ENCODER["plant"]["dt"]
CAR = control.c2d(control.ss(-45 / 1000, 1 / 1000, 1, 0, inputs="force", outputs="speed", name="car"), 0.1)


def test_a_loaded_controller_is_the_compiled_c(built):
    loaded, machine = rmpcgen.load(built("cruise")), machine_for(built("cruise"))[1]
    state = machine.call(Op.SET_INPUT, state=machine.fresh_states(1), u=np.array([[900]]))["state"]
    state = machine.call(Op.SET_REFERENCE, np.array([[24]]), state)["state"]
    loaded.set_input(900)
    assert loaded.set_reference(24) == Answer.OK
    for op, y, proposal in ((Op.STEP, 20, 0), (Op.GUARD, 20.02, 1e5), (Op.STEP, np.nan, 0)):
        done = machine.call(op, np.array([[y]]), state, np.array([[proposal]]))
        u, status = loaded.step(y) if op == Op.STEP else loaded.guard([y], [proposal])
        assert (u.tolist(), status) == (done["u"][0].tolist(), done["code"][0])
        state = done["state"]
    loaded.reset()
    assert loaded.step(20) == (1000, Answer.OK)


def test_it_loads_without_torch_and_from_the_first_release(built):
    folders = [str(built("drive")), str(ROOT / "tests" / "data" / "format-1" / "cruise-float")]
    script = (
        f"import sys, rmpcgen; drive, old = map(rmpcgen.load, {folders}); drive.set_measured([0, 24]);"
        "print(drive.step([0, 0])[1].name, old.step(20)[0][0], 'torch' in sys.modules)"
    )
    assert sh(sys.executable, "-c", script) == "OK 1000.0 False\n"


def test_the_estimate_comes_with_its_bound(built):
    loaded = rmpcgen.load(built("encoder"))
    statuses = [loaded.step(0)[1] for _ in range(30)]
    x, error = loaded.estimate()
    assert (statuses[0], statuses[-1]) == (Answer.STARTING, Answer.OK)
    assert (np.abs(x) < error).all()
    assert error[0] < 0.01


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda each: each.step([1, 2, 3]), "y has 3 values.*angle, rate"),
        (lambda each: each.guard([0, 0], "full"), "u must be numbers"),
        (lambda each: each.set_reference(1), r"no \[tracking\]"),
        (lambda each: each.set_measured(1), r"no \[measured\]"),
        (lambda each: each.estimate(), "estimates nothing"),
        (lambda _: rmpcgen.load(ROOT), "holds no controller.json"),
        (lambda _: rmpcgen.load(ROOT / "tests" / "data" / "format-1" / "controller-alone"), "rmpcgen export"),
    ],
)
def test_a_wrong_call_is_refused_with_its_cause(built, call, words):
    with pytest.raises(rmpcgen.InputError, match=words):
        call(rmpcgen.load(built("motor")))


def test_python_control_closes_the_loop_with_the_same_moves(built):
    loaded = rmpcgen.load(built("cruise"))
    loop = control.interconnect([CAR, loaded.system()], inputs="speed_setpoint", outputs=["speed", "force", "status"])
    speed, force, status = control.input_output_response(loop, 0.1 * np.arange(150), 23, [20, 0]).outputs
    loaded.set_reference(23)
    assert force.tolist() == [loaded.step(each)[0][0] for each in speed]
    assert status.max() <= Answer.FALLBACK
    assert speed[-1] == pytest.approx(23, abs=0.05)


def test_ports_with_one_name_are_told_apart():
    assert Ports((), ("a", "status"), ("a",), (), ("a_2",)).signals == (["a", "status", "a_2"], ["a_2_2", "status_2"])


def instance(folder, name, tmp_path):
    unpacked = fmpy.extract(str(folder / f"{name}.fmu"), tmp_path)
    unit = fmpy.instantiate_fmu(unpacked, description := fmpy.read_model_description(unpacked))
    unit.setupExperiment(startTime=5)
    unit.enterInitializationMode()
    unit.exitInitializationMode()
    return unit, {each.name: each.valueReference for each in description.modelVariables}


@pytest.mark.parametrize("name", ["encoder", "drive"])
def test_the_fmu_is_valid_and_holds_the_folders_c(built, name):
    (path,) = built(name).glob("*.fmu")
    assert validate_fmu(str(path)) == []
    assert zipfile.ZipFile(path).read(f"sources/{path.stem}.c") == path.with_suffix(".c").read_bytes()


@pytest.mark.parametrize("parts", [1, 4])
def test_the_fmu_closes_a_loop_with_the_cs_moves(built, tmp_path, parts):
    (unit, ports), loaded = instance(built("encoder"), "encoder", tmp_path), rmpcgen.load(built("encoder"))
    values, (move,) = {key: np.mean(each) for key, each in ENCODER["plant"]["parameters"].items()}, loaded.ports.u
    x, applied = np.zeros(2), 0.0
    loaded.set_reference(1)
    for k in range(150 * parts):
        unit.setReal([ports[loaded.ports.y[0]], ports[loaded.ports.r[0]]], [x[0], 1])
        if k % parts == 0:
            u, status = loaded.step(x[0])
            for _ in range(20):
                x += (
                    DT
                    / 20
                    * np.array(
                        [x[1], (values["torque_constant"] * applied - values["friction"] * x[1]) / values["inertia"]]
                    )
                )
            applied = u[0]
        assert (unit.getReal([ports[move]]), unit.getInteger([ports["status"]])) == ([u[0]], [status])
        unit.doStep(5 + k * DT / parts, DT / parts)
        assert unit.getReal([ports[move]]) == [u[0]]
    assert x[0] == pytest.approx(1, abs=0.02)
    with pytest.raises(FMICallException):
        unit.doStep(5 + 150 * DT, 2 * DT)


def test_the_fmu_takes_measured_parameters(built, tmp_path):
    (unit, ports), loaded = instance(built("drive"), DRIVE["name"], tmp_path), rmpcgen.load(built("drive"))
    unit.setReal([ports[each] for each in ("speed", "bus", "iq_setpoint")], [600, 15, 2])
    loaded.set_reference([0, 2])
    loaded.set_measured([600, 15])
    assert unit.getReal([ports["vd"], ports["vq"]]) == loaded.step([0, 0])[0].tolist()


def test_a_changed_fmu_fails(copy):
    (folder := copy("drive")).joinpath("motor_drive.fmu").write_bytes(b"other")
    with pytest.raises(rmpcgen.CheckError, match=r"motor_drive\.fmu is not what was written") as error:
        rmpcgen.verify(folder)
    assert results(error.value.verdicts) == {"Files": "failed"}
