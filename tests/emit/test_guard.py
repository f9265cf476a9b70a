"""The promises, on the compiled step, against proposers, plants and sensors that do their worst."""

import re
from dataclasses import replace

import numpy as np
import pytest
from adversary import World
from support import SPRING, random_spec

import rmpcgen
from rmpcgen.emit.source import c_files
from rmpcgen.pipeline.delivery import choose_delivery, make_code
from rmpcgen.proof import final_set
from rmpcgen.runner.calls import Op
from rmpcgen.runner.machines import Native
from rmpcgen.runner.status import Answer
from rmpcgen.store.loading import load
from rmpcgen.verification.crosscheck import check_machine
from rmpcgen.verification.loop import Compiled, close_loop, mixed_plants
from rmpcgen.verification.states import certified_states, on_edge


def spoiled(network, how):
    rng, last = np.random.default_rng(0), network.mlp[-1]
    change = {"random": lambda a: 3 * rng.normal(size=a.shape), "negative": np.negative, "nan": lambda a: a * np.nan}
    new = replace(last, weight=change[how](last.weight).astype("f4"), bias=change[how](last.bias).astype("f4"))
    return replace(network, operations=tuple(new if each is last else each for each in network.operations))


def machine_of(controller, folder, how=None, arithmetic="float", edit=lambda text: text):
    controller = replace(controller, network=spoiled(controller.network, how)) if how else controller
    delivery = choose_delivery("host", arithmetic)
    code = make_code(controller, delivery)
    for name, content in c_files(code).items():
        (folder / name).write_text(edit(content.decode().replace("nanf", '__builtin_nanf("")')))
    return Native(code, folder, delivery.target)


def trained(spec, folder):
    rmpcgen.train(spec, folder / "trained")
    return load(folder / "trained").controller


@pytest.mark.parametrize("seed", range(8))
def test_the_adversary_breaks_nothing_on_random_plants(tmp_path, seed):
    spec = random_spec(seed)
    controller = trained(spec, tmp_path)
    for arithmetic in ("float", "fixed"):
        machine = machine_of(controller, tmp_path, "random", arithmetic)
        world = World(spec, machine, 150)
        assert world.attack(60) == set()
        assert world.kept > 100
        assert [each for each in check_machine(machine, machine, 600) if each.failed] == []


@pytest.mark.parametrize(
    "limits",
    [{"u_max": 0.1, "x_max": 1, "soft": "u"}, {"u_max": 1, "x_max": 1, "Psi": [[2]], "psi_max": 0.6, "soft": "psi"}],
)
def test_a_soft_limit_gives_way_only_under_its_status(tmp_path, limits):
    """From x = 0.8 the unstable plant is lost with |u| <= 0.1, and one sample cannot bring it under 0.3."""
    plant = {"time": "discrete", "A": [[[1.05]], [[1.06]]], "B": [[[0.2]]] * 2}
    spec = SPRING | {"plant": plant, "cost": {"Q": 1, "R": 1}, "limits": limits, "region": {"x_max": 1}}
    machine = machine_of(trained(spec, tmp_path), tmp_path)
    far, near = machine.call(Op.STEP, np.array([[0.8], [0.1]]), machine.fresh_states(2))
    assert (far["code"], near["code"] <= Answer.FALLBACK) == (Answer.SOFTENED, True)
    assert 1.06 * 0.8 + 0.2 * far["u"][0] < 0.8
    assert World(spec, machine, 100).attack(30) == set()


def test_limits_hold_between_samples_and_the_adversary_sees_it_if_they_do_not(built, tmp_path):
    controller = load(built("spring")).controller
    world = World(SPRING, machine_of(controller, tmp_path), 300)
    assert world.attack(40) == set()
    assert world.nearest > 0.93
    unguarded = machine_of(controller, tmp_path, edit=lambda text: re.sub(r"!(\w+_keeps_limits)", r"0 && !\1", text))
    assert "between samples" in World(SPRING, unguarded, 300).attack(40)


@pytest.fixture(scope="module")
def pushed(tmp_path_factory):
    spec = SPRING | {
        "plant": {"time": "discrete", "A": [[[1.0]]], "B": [[[0.2]]]},
        "cost": {"Q": 1, "R": 1},
        "limits": {"u_max": 1, "x_max": 1},
        "region": {"x_max": 1},
        "disturbance": {"E": 0.11, "w_max": 1},
        "sensor": {"x_error": 0.05},
    }
    return spec, trained(spec, tmp_path_factory.mktemp("pushed"))


@pytest.mark.parametrize("arithmetic", ["float", "fixed"])
def test_a_hostile_proposer_is_brought_to_the_final_set_and_never_leaves_it_from_rest(pushed, tmp_path, arithmetic):
    spec, controller = pushed
    machine = machine_of(controller, tmp_path, arithmetic=arithmetic)
    final, world = final_set(machine.code.problem, machine.code.guard)[0], World(spec, machine, 40)
    world.to_edge()
    world.x[::2], farthest = 0, []
    for _ in range(machine.code.guard.patience + 200):
        world.step(np.sign(world.x + 1e-9))
        farthest.append(np.abs(world.x[:, 0]))
    assert 0.9 * final < np.max(farthest[-100:]) <= final < 0.5 < np.max(farthest[20:40])
    assert np.max(farthest, axis=0)[::2].max() <= final
    assert world.broken == set()


def breaches(machine, runs, steps):
    """Counts of steps that break a hard limit, and that leave the region."""
    problem, table = machine.code.problem, machine.code.guard.table
    starts = on_edge(problem, table, certified_states(problem, table, runs, np.random.default_rng(0)))
    done = close_loop(problem, Compiled(machine, starts), starts, mixed_plants(problem, runs), steps)
    return int(done.broken(problem).sum()), int(done.uncertified().sum())


@pytest.mark.parametrize("how", ["random", "negative", "nan"])
def test_a_hostile_network_keeps_the_promises(built, tmp_path, how):
    assert breaches(machine_of(load(built("cart_pole")).controller, tmp_path, how), 600, 300) == (0, 0)


def test_the_same_test_fails_without_the_guard(built, tmp_path):
    def unguarded(text):
        return text.replace("if (offered && cart_pole_is_safe(", "if (offered || cart_pole_is_safe(")

    assert (
        min(breaches(machine_of(load(built("cart_pole")).controller, tmp_path, "negative", edit=unguarded), 200, 200))
        > 0
    )


@pytest.mark.parametrize("arithmetic", ["float", "fixed"])
def test_a_disturbed_state_ends_in_the_reported_set(built, tmp_path, arithmetic):
    machine = machine_of(load(built("paper")).controller, tmp_path, "negative", arithmetic)
    problem, guard = machine.code.problem, machine.code.guard
    starts = certified_states(problem, guard.table, 90, np.random.default_rng(0))
    done = close_loop(problem, Compiled(machine, starts), starts, mixed_plants(problem, 90), 2 * guard.patience + 200)
    assert (np.abs(problem.frame.physical_z(done.z[-100:])) <= final_set(problem, guard)).all()
    assert (final_set(problem, guard) < [0.05, 0.5]).all()


def test_it_recovers_after_a_kick_and_a_bad_sample(built, tmp_path):
    machine = machine_of(load(built("motor")).controller, tmp_path)
    state, statuses = machine.fresh_states(1), []
    for x in ([1e-3, 0], [0.5, 0], [0, 40], [0.5, 0], [np.nan, 0], [0.5, 0]):
        done = machine.call(Op.STEP, np.array([x]), state)
        state = done["state"]
        statuses.append(done["code"][0])
    assert statuses == [Answer.OK, Answer.OK, Answer.OUTSIDE, Answer.OK, Answer.BAD_INPUT, Answer.OK]


def test_noise_that_the_spec_leaves_out_does_not_switch_the_network_off(built, tmp_path):
    machine, rng = machine_of(load(built("motor")).controller, tmp_path), np.random.default_rng(0)
    problem, z = machine.code.problem, np.zeros((1, 2))
    policy, statuses = Compiled(machine, z), []
    for _ in range(3 * machine.code.guard.patience):
        u, status = policy(z)
        z = problem.successors(z, u)[:, 0] + 3e-3 * rng.normal(size=2)
        statuses.append(status[0])
    assert max(statuses) <= Answer.FALLBACK
    assert np.mean(np.array(statuses) == Answer.OK) > 0.98
