"""What an engineer would look at, on the compiled C against plants that are written out here."""

import numpy as np
import pytest
import torch
from scipy.linalg import expm
from support import example, quick

import rmpcgen
from rmpcgen.pipeline.building import _guard_alone
from rmpcgen.pipeline.opening import machine_for
from rmpcgen.runner.calls import Op
from rmpcgen.runner.status import Answer
from rmpcgen.tuning.choice import _proposer
from rmpcgen.tuning.guarded import Guarded
from rmpcgen.tuning.linear import _Contest, first_gain
from rmpcgen.verification.loop import Compiled


@pytest.fixture(scope="module")
def nozzle(tmp_path_factory):
    spec = example("nozzle", network={"hidden": []}, training={"samples": 100, "effort": 0.01})
    report = rmpcgen.train(spec, folder := tmp_path_factory.mktemp("nozzle"))
    return machine_for(folder)[1], report


def heat(machine, C, h, x, r, steps, glitches=()):
    """The sensor's temperature, the power, the status and the load. `glitches` stand in for the last samples."""
    rates = [[-h / C, 0, 1 / C, 20 * h / C], [0.22, -0.22, 0, 0], [0] * 4, [0] * 4]
    step, rows = expm(0.16 * np.array(rates))[:2], []
    state = machine.call(Op.SET_REFERENCE, np.array([[r]]), machine.fresh_states(1))["state"]
    for glitch in [None] * steps + list(glitches):
        done = machine.call(Op.STEP, np.array([x if glitch is None else [glitch] * 2]), state)
        state, x = done["state"], step @ np.r_[x, done["u"][0], 1]
        rows.append([x[1], done["u"][0, 0], done["code"][0], state["load"][0, 0]])
    return np.array(rows).T


@pytest.mark.parametrize(("C", "h", "r"), [(18.5, 0.09, 250), (15, 0.06, 200), (15, 0.09, 25)])
def test_a_cold_nozzle_heats_at_full_power_with_no_overshoot_and_no_offset(nozzle, C, h, r):
    temperature, _, status, _ = heat(nozzle[0], C, h, [20, 20], r, 2000)
    at_full_power = -C / h * np.log(1 - (r - 20) * h / 40) / 0.16
    assert status.max() <= Answer.FALLBACK
    assert np.argmax(temperature > r - 1) < 1.05 * at_full_power + 80  # the sensor lags by about 30 samples
    assert temperature.max() < r + 0.3
    assert temperature[-1] == pytest.approx(r, abs=2e-3)
    assert nozzle[1].certificate.final_set.max() < 2


def test_a_failing_sensor_holds_the_input_that_the_load_needs(nozzle):
    _, power, status, load = heat(nozzle[0], 15, 0.09, [200, 200], 200, 900, glitches=[np.nan, 0, np.nan])
    assert (status[-3], power[-3]) == (Answer.BAD_INPUT, pytest.approx(0.09 * 180, abs=0.02))
    load = np.append(load[-4:], heat(nozzle[0], 15, 0.09, [200, 200], 200, 900, glitches=[0])[3, -1])
    assert (load == load[0]).all()


def test_the_loop_that_is_trained_is_the_loop_that_is_emitted(built):
    """With the network, the load estimate, a rate limit and the guard. The job's runs get the same measured states."""
    controller, machine = machine_for(built("cruise"))
    code, guarded = machine.code, Guarded(_guard_alone(controller), machine.code.problem, "cpu", 0)
    cases = guarded.judged[:32]
    cases.load.zero_()
    runs = guarded.run(_proposer(code.network, code.problem.n), cases)
    policy, tracking = Compiled(machine, cases.z.double().numpy()), code.problem.frame.tracking
    policy.set_reference(tracking.r0 + cases.goal.numpy() * code.guard.interface.aim.scale[:1])
    moves = torch.tensor(np.array([policy(z.double().numpy())[0] for z in runs.z[:40]]))
    assert runs.load.abs().max() > 0.05
    assert (moves - runs.u[:40]).abs().amax((0, 2)).quantile(0.7) < 1e-3


def test_rival_gains_meet_the_same_noise(built):
    machine = machine_for(built("delay"))[1]
    guarded = Guarded(machine, machine.code.problem, "cpu", 0)
    gain = first_gain(guarded)
    first, copy, other = _Contest(guarded, gain).scores([gain, gain, 0.9 * gain], guarded.judged[:16])
    assert guarded.problem.sensor.any()
    assert first == pytest.approx(copy, abs=1e-5) != other


def test_a_network_that_gains_nothing_is_not_shipped(tmp_path):
    """Where no limit binds and the plant is exact, LQR is the best law there is."""
    spec = quick("antenna", network={"objective": "cost"}, training={"samples": 100, "effort": 0.05})
    spec["plant"] = {"time": "discrete", "A": [[1, 0.1], [0, 0.9]], "B": [0, 0.1]}
    spec["limits"] = {"u_max": 1e4}
    report = rmpcgen.train(spec, tmp_path)
    assert report.network.hidden == []
    assert any("None was found" in note for note in report.notes)


def test_a_network_learns_each_side_of_a_lopsided_limit(tmp_path):
    """A mass that can brake only gently must start to brake early one way, and late the other."""
    spec = {
        "name": "lopsided",
        "plant": {"time": "continuous", "dt": 0.25, "A": [[0, 1], [0, 0]], "B": [0, 1]},
        "cost": {"Q": [1, 0], "R": 1e-3},
        "limits": {"u_min": -0.3, "u_max": 2},
        "region": {"x_max": [4, 1]},
        "training": {"samples": 200, "effort": 0.2},
    }
    assert 0 < max(rmpcgen.train(spec, tmp_path).network.hidden) < 16  # the width that the search starts from
    toward_the_weak_brake, toward_the_strong = machine_for(tmp_path)[1].net(np.array([[-1.6, 1], [1.6, -1]]))[:, 0]
    assert toward_the_weak_brake < 0
    assert toward_the_strong < 0
