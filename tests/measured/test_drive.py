"""The compiled current loop on a motor that is simulated from the spec alone, with mechanics of its own."""

import re

import numpy as np
import pytest
from support import DRIVE, compiled_from, edit, edit_stored, needs, results, sh

import rmpcgen
from rmpcgen.emit.source import c_files
from rmpcgen.runner.calls import Op
from rmpcgen.runner.status import Answer
from rmpcgen.store.loading import load
from rmpcgen.store.saving import dump
from rmpcgen.target import load_target

VALUES, DT, MOST_CURRENT = DRIVE["plant"]["parameters"], DRIVE["plant"]["dt"], DRIVE["limits"]["x_max"]
ERROR, RATE = (np.array([each[key] for each in DRIVE["measured"].values()]) for key in ("error", "rate"))
RANGES = np.array([VALUES["speed"], VALUES["bus"]]).T
POLE_PAIRS, INERTIA, FRICTION = 4, 6e-5, 1e-3  # with 6 A, it runs up to 907 rad/s


@pytest.fixture(params=["float", "fixed"])
def machine(built, request):
    return compiled_from(built("drive"), request.param)


class Motor:
    """Many runs at once, cold and hot by turns. The columns of x are id, iq, the electrical speed and the bus."""

    def __init__(self, machine, runs, speed, bus, inertia=INERTIA):
        self.machine, self.state, self.rng = machine, machine.fresh_states(runs), np.random.default_rng(0)
        self.x = np.column_stack(np.broadcast_arrays(np.zeros(runs), 0, speed, bus))
        self.R, self.inertia = np.resize(VALUES["R"], runs), inertia

    def call(self, op, x, u=None):
        done = self.machine.call(op, np.broadcast_to(x, (len(self.x), 2)), self.state, u)
        self.state = done["state"]
        return done

    def signs(self):
        """Of an error, less what float32 adds to it."""
        return 0.999 * self.rng.choice([-1, 1], (len(self.x), 2))

    def read(self, off=None):
        return self.call(Op.SET_MEASURED, self.x[:, 2:] + (ERROR * self.signs() if off is None else off))["code"]

    def rates(self, x, u):
        (i_d, i_q, speed, _), L, flux = x.T, VALUES["L"], VALUES["flux"]
        torque = 1.5 * POLE_PAIRS * flux * i_q - FRICTION * speed / POLE_PAIRS
        d, q = (u[:, 0] - self.R * i_d) / L + speed * i_q, (u[:, 1] - self.R * i_q - flux * speed) / L - speed * i_d
        return np.column_stack([d, q, POLE_PAIRS * torque / self.inertia, 0 * d])

    def step(self, proposal=None):
        """The status. The move is checked against the true bus, and then applied for a sample."""
        y = self.x[:, :2] + DRIVE["sensor"]["x_error"] * self.signs()
        done = self.call(Op.STEP if proposal is None else Op.GUARD, y, proposal)
        u, self.peak = done["u"].astype(float), 0
        self.length = np.hypot(*u.T)
        self.filled = self.length / (self.x[:, 3] / np.sqrt(3))
        assert self.filled.max() <= 1
        for _ in range(4):
            self.x = self.x + DT / 4 * self.rates(self.x + DT / 8 * self.rates(self.x, u), u)
            self.peak = max(self.peak, np.abs(self.x[:, :2]).max())
        return done["code"]

    def run(self, samples, bus=None):
        """The statuses and iq, while the bus goes to this voltage as fast as the spec allows."""
        rows = []
        for _ in range(samples):
            self.x[:, 3] += 0 if bus is None else (bus - self.x[:, 3]).clip(-RATE[1], RATE[1])
            assert (self.read() == Answer.OK).all()
            rows.append((self.step(), self.x[:, 1]))
            assert self.peak <= MOST_CURRENT
        return np.swapaxes(rows, 0, 1)


def test_a_setpoint_that_a_sagging_bus_cannot_hold_is_outside_and_is_regained_with_no_wind_up(machine):
    motor = Motor(machine, 4, speed=800, bus=20)
    motor.call(Op.SET_REFERENCE, [0, 6])
    status, current = motor.run(300)
    assert status.max() <= Answer.FALLBACK
    assert current[-50:] == pytest.approx(6, abs=0.1)
    speed = motor.x[:, 2].copy()
    assert speed.min() > 820

    status, current = motor.run(500, bus=12)
    assert (status[-300:] == Answer.OUTSIDE).all()
    assert 3 < current[-300:].min() < current[-300:].max() < 5.5
    assert motor.filled.min() > 0.98
    assert (motor.x[:, 2] < speed).all()

    status, current = motor.run(200, bus=20)
    assert status[-100:].max() <= Answer.FALLBACK
    assert current.max() < 6.15
    assert current[-100:] == pytest.approx(6, abs=0.1)


def test_a_good_reading_does_not_hide_a_wild_one_from_the_step(machine):
    motor = Motor(machine, 2, speed=500, bus=20, inertia=np.inf)
    motor.run(3)
    assert (motor.read([0, 3]) == Answer.OUTSIDE).all()
    assert (motor.read([0, 3]) == Answer.OUTSIDE).all()
    assert (motor.step() == Answer.OUTSIDE).all()


def test_hostile_moves_nearly_fill_the_circle_and_take_the_current_near_its_limit_and_never_past(machine):
    rng, runs = np.random.default_rng(1), 200
    motor, filled, peak = Motor(machine, runs, *rng.uniform(*RANGES, (runs, 2)).T, inertia=np.inf), 0, 0
    motor.call(Op.SET_REFERENCE, [0, 0.7])  # not held at every speed, so the guard keeps the limits and no more
    for k in range(240):
        if k % 60 == 0:
            angle, way = rng.uniform(0, 2 * np.pi, runs), rng.choice([-1, 1], (runs, 2))
            proposal = 10 ** rng.uniform(1, 6, (runs, 1)) * np.column_stack([np.cos(angle), np.sin(angle)])
        motor.x[:, 2:] = (motor.x[:, 2:] + RATE * way).clip(*RANGES)
        assert (motor.read() == Answer.OK).all()
        assert motor.step(proposal).max() <= Answer.FALLBACK
        filled, peak = max(filled, motor.filled.max()), max(peak, motor.peak)
    assert filled > 0.9995
    assert 0.9 * MOST_CURRENT < peak <= MOST_CURRENT


@pytest.mark.parametrize(
    ("off", "said"),
    [
        (None, Answer.BAD_INPUT),
        ([np.nan, 0], Answer.BAD_INPUT),
        ([0, np.inf], Answer.BAD_INPUT),
        ([0, 1e30], Answer.OUTSIDE),
        ([-3000, 0], Answer.OUTSIDE),
        ([0, 0.3], Answer.OUTSIDE),
        ([15, 0], Answer.OUTSIDE),
    ],
    ids=["missing", "NaN", "infinite", "huge", "out of range", "bus too fast", "speed too fast"],
)
def test_a_reading_that_is_not_good_is_said_and_gets_the_tightest_limit_and_the_loop_recovers(machine, off, said):
    motor, tightest = Motor(machine, 8, speed=900, bus=24, inertia=np.inf), VALUES["bus"][0] / np.sqrt(3)
    motor.call(Op.SET_REFERENCE, [0, 5])
    motor.run(40)
    assert motor.length.min() > 1.05 * tightest
    if off is not None:
        assert (motor.read(off) == said).all()
    assert (motor.step() == said).all()
    assert 0.98 * tightest < motor.length.min() <= motor.length.max() <= tightest
    for _ in range(5):  # a good reading may be at odds with the wild one
        motor.read()
        motor.step()
    status, current = motor.run(40)
    assert status.max() <= Answer.FALLBACK
    assert current[-10:] == pytest.approx(5, abs=0.15)


def test_a_bus_that_collapses_at_once_is_followed(machine):
    motor = Motor(machine, 8, speed=900, bus=26, inertia=np.inf)
    motor.call(Op.SET_REFERENCE, [0, 6])
    motor.run(30)
    motor.x[:, 3] = 12
    assert (motor.read() == Answer.OUTSIDE).all()
    assert (motor.step() == Answer.OUTSIDE).all()
    motor.call(Op.SET_REFERENCE, [0, -2])
    status, current = motor.run(60)
    assert status[-30:].max() <= Answer.FALLBACK
    assert current[-10:] == pytest.approx(-2, abs=0.15)


def test_readings_that_jump_within_their_error_restart_nothing(machine):
    """If they did, a hostile proposer would never run out of time."""
    motor = Motor(machine, 8, speed=500, bus=20, inertia=np.inf)
    proposal, clocks = np.tile([20.0, 0], (8, 1)), []
    motor.x[:, 0] = 2.5
    for k in range(20):
        motor.x[:, 2:] += RATE
        assert (motor.read(0.999 * ERROR * (-1) ** k) == Answer.OK).all()
        assert motor.step(proposal).max() <= Answer.FALLBACK
        assert (motor.state["sure"] != 0).all()
        clocks.append(motor.state["clock"])
    assert (np.diff(clocks, axis=0) == -1).all()


@pytest.mark.parametrize("name", ["cortex-m0", "avr"])
def test_the_c_has_no_warnings_and_calls_no_library(machine, tmp_path, name):
    target = load_target(name)
    needs(target.compiler)
    for file, content in c_files(machine.code).items():
        (tmp_path / file).write_bytes(content)
    strict = "-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wvla", "-Wdouble-promotion"
    sh(target.compiler, *target.flags, *strict, "-c", "motor_drive.c", cwd=tmp_path)
    assert not re.search("mem|sqrt", sh(f"{target.binutils}nm", "-u", tmp_path / "motor_drive.o"))


@pytest.mark.parametrize("table", [None, "MOVED"])
def test_the_self_test_passes_unless_the_feedforward_is_changed(copy, table):
    folder = copy("drive")
    if table:
        edit(folder / "motor_drive.c", rf"= (MOTOR_DRIVE_SPARSE_DOT\(MOTOR_DRIVE_{table})", r"= 0.9f * \1")
    call, verdict = "motor_drive_selftest", "< 3" if table else "!= 0"
    (folder / "main.c").write_text(f"int {call}(void);\nint main(void) {{ return {call}() {verdict}; }}\n")
    sh("cc", "-Wall", "-Wextra", "-Werror", *folder.glob("*.c"), "-o", folder / "app")
    assert sh(folder / "app") == ""


def test_the_folder_reopens_whole(built):
    stored = load(built("drive"))
    assert dump(stored.controller, stored.export) == (built("drive") / "controller.json").read_bytes()
    found = results(rmpcgen.verify(built("drive")).verdicts)
    assert (found["Hard limits"], found["Convergence"]) == ("proved", "proved")


@pytest.mark.parametrize(("key", "factor"), [("rest", 0.5), ("radius", 2), ("held", 8)])
def test_a_changed_fit_fails(copy, key, factor):
    def spoil(data):
        data["polynomials"][key] = (factor * np.array(data["polynomials"][key])).tolist()

    edit_stored(folder := copy("drive"), spoil)
    with pytest.raises((rmpcgen.CheckError, rmpcgen.InputError)):
        rmpcgen.verify(folder)


def test_a_spec_with_nothing_measured_has_no_such_code(built):
    names = r"_(take_reading|follow|confine|MOVED|TIGHTEST)\b|_set_measured\("
    assert len(set(re.findall(names, (built("drive") / "motor_drive.c").read_text()))) == 6
    for path in built("delay").glob("*.[ch]"):
        assert re.findall(names, path.read_text()) == []
