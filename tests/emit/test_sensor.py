"""The set that the guard remembers under sensor error, against errors and moves that do their worst."""

import platform

import numpy as np
import pytest
from support import compiled_from

import rmpcgen
from rmpcgen.certificate import Table
from rmpcgen.proof import final_set
from rmpcgen.runner.calls import Op
from rmpcgen.runner.status import Answer
from rmpcgen.verification.loop import Compiled
from rmpcgen.verification.states import certified_states, on_edge

# In one sample, full power moves this room by a tenth of the sensor's error.
ROOM = {
    "name": "room",
    "plant": {"time": "continuous", "dt": 1, "A": "-1e-3*k", "B": "2e-3*k", "parameters": {"k": [0.8, 1.2]}},
    "cost": {"Q": 1, "R": 1},
    "limits": {"u_max": 5, "x_max": 4},
    "sensor": {"x_error": 0.1},
}


@pytest.fixture(scope="module")
def room(tmp_path_factory):
    spec = ROOM | {"network": {"hidden": [4]}, "training": {"samples": 200, "effort": 0.1}}
    rmpcgen.train(spec, folder := tmp_path_factory.mktemp("room"))
    return folder


@pytest.fixture(params=[(name, kind) for name in ("room", "delay") for kind in ("float", "fixed")], ids="-".join)
def machine(request, built):
    name, arithmetic = request.param
    return compiled_from(request.getfixturevalue("room") if name == "room" else built(name), arithmetic)


def test_the_true_state_stays_within_the_remembered_set(machine):
    problem, guard, rng, count = machine.code.problem, machine.code.guard, np.random.default_rng(0), 300
    runs, exact = np.arange(count), Table(tuple(each.exact for each in guard.sets))
    seen = on_edge(problem, guard.table, certified_states(problem, guard.table, count, rng))
    seen *= np.minimum(1, 10 ** rng.uniform(-2, 1, (count, 1)))
    z, size = seen + problem.sensor * np.sign(seen), problem.frame.scale[problem.frame.nx :]
    pushes = 10 ** rng.uniform(-2, 0.5, (count, 1)) * size * rng.choice([-1, 1], (count, problem.m))
    policy = Compiled(machine, seen, lambda given: machine.net(given) + pushes * (rng.random((count, 1)) < 0.7))
    tightest, kept = 0, 0
    for _ in range(500):
        u, status = policy(seen)
        assert status.max() <= Answer.SOFTENED
        kept += (status == Answer.OK).sum()
        following = problem.successors(z, u)
        levels = np.column_stack([exact.levels(each)[runs, policy.state["set"]] for each in following.swapaxes(0, 1)])
        z, tightest = following[runs, levels.argmax(1)], max(tightest, levels.max())
        assert problem.within_limits(z).all()
        # A third of the sensors hide the distance, a third overstate it, and a third jump about.
        seen = z + problem.sensor * np.choose(
            runs[:, None] % 3, [-np.sign(z), np.sign(z), rng.choice([-1, 1], z.shape)]
        )
    assert 0.97 < tightest <= 1
    assert kept > count


def test_a_slow_plant_with_a_noisy_sensor_ends_within_a_few_errors(room):
    machine = compiled_from(room, "float")
    assert final_set(machine.code.problem, machine.code.guard)[0] < 0.8
    state, statuses = machine.fresh_states(1), []
    for x in (0.05, 0.05, 3.0, 3.0):  # a kick voids the memory at once
        done = machine.call(Op.STEP, np.array([[x]]), state)
        state = done["state"]
        statuses.append(done["code"][0])
    assert statuses == [Answer.OK] * 4


def test_only_another_input_voids_the_memory(tmp_path):
    limits = {"u_min": 45, "u_max": 55, "du_max": 2, "x_max": 4}
    spec = ROOM | {
        "plant": ROOM["plant"] | {"coordinates": "deviations"},
        "operating_point": {"u": 50},
        "limits": limits,
        "network": {"hidden": []},
    }
    rmpcgen.train(spec | {"training": {"samples": 200}}, tmp_path)
    wider_registers = "-mfpmath=387 -std=gnu99" if platform.machine() == "x86_64" else ""
    for arithmetic in ("float", "fixed"):
        machine = compiled_from(tmp_path, arithmetic, wider_registers)
        done = machine.call(Op.STEP, np.linspace(-2, 2, 200)[:, None], machine.fresh_states(200))
        same, other = (machine.call(Op.SET_INPUT, state=done["state"], u=done["u"] + more) for more in (0, 0.01))
        assert same["state"]["sure"].min() > other["state"]["sure"].max()
