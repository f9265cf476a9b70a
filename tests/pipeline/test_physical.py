"""The compiled C against exactly sampled plants from inside the ranges, written out here anew."""

import numpy as np
import pytest
from scipy.linalg import expm
from support import quick

import rmpcgen
from rmpcgen.pipeline.opening import machine_for
from rmpcgen.runner.calls import Op
from rmpcgen.runner.status import Answer


def drive(folder, A, B, dt, x, steps, r=None, load=0.0, delay=False, noise=0.0):
    """A and B act on x and u themselves, as physics is written."""
    machine, n = machine_for(folder)[1], len(A)
    origin, rng = machine.code.problem.frame.origin, np.random.default_rng(0)
    sampled = expm(dt * np.block([[np.array(A), np.array(B)], [np.zeros((1, n + 1))]]))[:n]
    state, applied, rows = machine.fresh_states(1), origin[n:], []
    if r is not None:
        state = machine.call(Op.SET_REFERENCE, np.array([[r]]), state)["state"]
    for _ in range(steps):
        done = machine.call(Op.STEP, np.array([x]) + noise * rng.choice([-1, 1], n), state)
        state, u = done["state"], done["u"][0].astype(float)
        x, applied = sampled @ np.r_[x, applied if delay else u] + load, u
        rows.append([*x, *u, done["code"][0]])
    return np.array(rows).T


@pytest.mark.parametrize("JL", [15, 22, 40])
def test_the_servo_crosses_its_range_within_the_torque_limit(built, JL):
    k, N, JM = 1280.2, 20, 0.5
    A = [[0, 1, 0, 0], [-k / JL, -25 / JL, k / N / JL, 0], [0, 0, 0, 1], [k / N / JM, 0, -k / N**2 / JM, -5.1 / JM]]
    load, _, motor, _, u, status = drive(built("servo"), A, [[0], [0], [0], [1]], 0.1, [-1.57, 0, -31.4, 0], 400, 1.57)
    assert np.abs(k * load - k / N * motor).max() <= 78.5398
    assert np.abs(u).max() <= 220
    assert status.max() <= Answer.FALLBACK
    assert load[-1] == pytest.approx(1.57, abs=1e-3)


@pytest.mark.parametrize("arithmetic", ["float", "fixed"])
@pytest.mark.parametrize(
    ("m", "b", "start", "r", "slope"), [(900, 60, 25, 15, 1), (900, 60, 15, 25, -1), (1400, 40, 14.5, 25, -1)]
)
def test_the_car_holds_its_speed_on_a_slope(built, arithmetic, m, b, start, r, slope):
    speed, force, status = drive(
        built("cruise", arithmetic), [[-b / m]], [[1 / m]], 0.1, [start], 1500, r, 0.01 * slope
    )
    assert np.abs(speed[-100:] - r).max() < 0.01
    assert np.abs(np.diff(np.r_[1000, force])).max() <= 300
    assert -1500 <= force.min() <= force.max() <= 3000
    assert status.max() <= Answer.FALLBACK


def test_the_current_loop_needs_its_delay_in_the_spec(built, tmp_path):
    rmpcgen.train(quick("current_loop", plant={"delay": 0}), tmp_path)
    plant = [[-0.1 / 0.82e-3]], [[1 / 0.82e-3]], 1e-4, [5.0], 300
    aware, ignorant = (drive(each, *plant, delay=True, noise=0.02)[0] for each in (built("delay"), tmp_path))
    assert np.abs(aware[-100:]).max() < 0.2
    assert np.abs(ignorant[-100:]).max() > 2
    assert np.abs(drive(tmp_path, *plant, noise=0.02)[0][-100:]).max() < 0.2
