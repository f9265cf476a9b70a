"""The bound that the guard remembers under sensor error, against errors and moves that do their worst."""

import numpy as np
import pytest
from support import example, random_spec

import rmpcgen
from rmpcgen.pipeline.opening import machine_for
from rmpcgen.runner.calls import Answer, Op
from rmpcgen.verification.loop import Compiled
from rmpcgen.verification.region import final_set
from rmpcgen.verification.states import certified_states, on_edge

# In one sample, full power moves this room by a tenth of the sensor's error.
ROOM = {
    "name": "room",
    "plant": {"time": "continuous", "dt": 1, "A": "-1e-3*k", "B": "2e-3*k", "parameters": {"k": [0.8, 1.2]}},
    "cost": {"Q": 1, "R": 1},
    "limits": {"u_max": 5, "x_max": 4},
    "sensor": {"x_error": 0.1},
}
SPECS = {"room": ROOM, "delay": example("current_loop"), "soft": random_spec(2), "offset": random_spec(3)}


@pytest.fixture(params=[(name, kind) for name in SPECS for kind in ("float", "fixed")], ids="-".join)
def machine(request, tmp_path):
    name, arithmetic = request.param
    spec = SPECS[name] | {"network": {"hidden": []}, "training": {"samples": 200}}
    rmpcgen.build(spec, tmp_path, arithmetic=arithmetic)
    return machine_for(tmp_path)[1]


def test_the_true_state_stays_within_the_remembered_bound(machine):
    problem, guard, rng, count = machine.code.problem, machine.code.guard, np.random.default_rng(0), 300
    runs, unit = np.arange(count), guard.interface.arithmetic.unit if machine.code.fixed else 1
    seen = on_edge(problem, guard.table, certified_states(problem, guard.table, count, rng))
    seen *= np.minimum(1, 10 ** rng.uniform(-2, 1, (count, 1)))
    z, size = seen + problem.sensor * np.sign(seen), problem.frame.scale[problem.frame.nx :]
    pushes = 10 ** rng.uniform(-2, 0.5, (count, 1)) * size * rng.choice([-1, 1], (count, problem.m))
    policy = Compiled(machine, seen, lambda given: machine.net(given) + pushes * (rng.random((count, 1)) < 0.7))
    tightest, kept = 0, 0
    for _ in range(1500):
        u, status = policy(seen)
        assert status.max() <= Answer.SOFTENED
        kept += (status == Answer.OK).sum()
        k, L = policy.state["known"], guard.table.L[policy.state["known"]]
        w = rng.choice([-1.0, 1.0], (count, len(problem.w_max)))
        following = problem.successors(z, u) + np.einsum("gij,nj->ngi", problem.D, w)
        values = np.linalg.norm(following @ L.mT, axis=2)
        z = following[runs, values.argmax(1)]
        tightest = max(tightest, (values.max(1) / (policy.state["bound"] * unit + guard.blur[k] / 2)).max())
        assert problem.within_limits(z).all()
        # A third of the sensors hide the distance, a third overstate it, and a third jump about.
        outward = np.sign(np.einsum("nij,nik,nk->nj", L, L, z))
        seen = z + problem.sensor * np.choose(runs[:, None] % 3, [-outward, outward, rng.choice([-1, 1], z.shape)])
    assert 0.97 < tightest <= 1
    assert kept > count


def test_a_slow_plant_with_a_noisy_sensor_ends_within_a_few_errors(tmp_path):
    rmpcgen.train(ROOM | {"network": {"hidden": [4]}, "training": {"samples": 200, "effort": 0.1}}, tmp_path)
    machine = machine_for(tmp_path)[1]
    assert final_set(machine.code.problem, machine.code.guard)[0] < 0.8
    state, statuses = machine.fresh_states(1), []
    for x in (0.05, 0.05, 3.0, 3.0):  # a kick voids the bound at once
        done = machine.call(Op.STEP, np.array([[x]]), state)
        state = done["state"]
        statuses.append(done["code"][0])
    assert statuses == [Answer.OK] * 4


@pytest.mark.parametrize("arithmetic", ["float", "fixed"])
def test_only_another_input_voids_the_bound(tmp_path, arithmetic):
    limits = {"u_min": 45, "u_max": 55, "du_max": 2, "x_max": 4}
    spec = ROOM | {
        "plant": ROOM["plant"] | {"coordinates": "deviations"},
        "operating_point": {"u": 50},
        "limits": limits,
        "network": {"hidden": []},
    }
    rmpcgen.build(spec | {"training": {"samples": 200}}, tmp_path, arithmetic=arithmetic)
    machine = machine_for(tmp_path)[1]
    done = machine.call(Op.STEP, np.linspace(-2, 2, 200)[:, None], machine.fresh_states(200))
    same, other = (machine.call(Op.SET_INPUT, state=done["state"], u=done["u"] + more) for more in (0, 0.01))
    assert same["state"]["known"].min() >= 0 > other["state"]["known"].max()
