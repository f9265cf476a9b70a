"""The promises, on the compiled step, against networks and plants that do their worst."""

from dataclasses import replace

import numpy as np
import pytest
from support import random_spec

import rmpcgen
from rmpcgen.emit.source import c_files
from rmpcgen.network import Network
from rmpcgen.pipeline.delivery import choose_delivery, make_code
from rmpcgen.runner.calls import Answer, Op
from rmpcgen.runner.machines import Native
from rmpcgen.store.loading import load
from rmpcgen.verification.crosscheck import check_machine
from rmpcgen.verification.loop import Compiled, close_loop, mixed_plants
from rmpcgen.verification.region import final_set
from rmpcgen.verification.states import certified_states, on_edge


def spoiled(network, how):
    rng, last = np.random.default_rng(0), network.core[-1]
    change = {"random": lambda a: 3 * rng.normal(size=a.shape), "negative": np.negative, "nan": lambda a: a * np.nan}[
        how
    ]
    new = replace(last, weight=change(last.weight).astype("f4"), bias=change(last.bias).astype("f4"))
    return Network(tuple(new if each is last else each for each in network.operations))


def machine_of(controller, folder, how=None, arithmetic="float", edit=lambda text: text):
    controller = replace(controller, network=spoiled(controller.network, how)) if how else controller
    delivery = choose_delivery("host", arithmetic)
    code = make_code(controller, delivery)
    for name, content in c_files(code).items():
        (folder / name).write_text(edit(content.decode().replace("nanf", '__builtin_nanf("")')))
    return Native(code, folder, delivery.target)


def breaches(machine, runs, steps):
    """Counts of steps that break a hard limit, that leave the region, and that are behind the proved rate."""
    problem, guard = machine.code.problem, machine.code.guard
    table, edge = (
        guard.table,
        on_edge(problem, guard.table, certified_states(problem, guard.table, runs, np.random.default_rng(0))),
    )
    starts = edge[Compiled(machine, edge)(edge)[1] <= Answer.SOFTENED]
    assert len(starts) > runs / 2
    done = close_loop(problem, Compiled(machine, starts), starts, mixed_plants(problem, len(starts)), steps)
    strict = done.status <= Answer.FALLBACK
    lapsed = (np.maximum.accumulate(strict) & ~strict) | (strict & done.broken(problem, soft_too=True))
    late = 0
    if not problem.sensor.any():  # the rate is proved for the measured state
        t = table.values(done.z.reshape(-1, problem.n)).reshape(steps + 1, len(starts), -1)[:, strict[0], : table.hard]
        W = np.where(t <= 1.0001 * table.size[: table.hard], t, np.inf).min(2)
        bound = guard.slack[0] * W[0] * guard.rate[0] ** np.arange(steps + 1)[:, None]
        late = ((1.0001 * bound < W) & ~(t <= 1.0001 * guard.core[: table.hard]).any(2)).sum()
    return int(done.broken(problem).sum()), int((done.uncertified() | lapsed).sum()), int(late)


@pytest.mark.parametrize("how", ["random", "negative", "nan"])
def test_a_million_steps_under_a_hostile_network_keep_the_promises(built, tmp_path, how):
    assert breaches(machine_of(load(built("cart_pole")).controller, tmp_path, how), 2600, 400) == (0, 0, 0)


def test_the_same_test_fails_without_the_guard(built, tmp_path):
    def unguarded(text):
        return text.replace("if (is_safe(s, y, &at))", "if (is_safe(s, y, &at) || 1)")

    assert (
        min(breaches(machine_of(load(built("cart_pole")).controller, tmp_path, "negative", edit=unguarded), 200, 200))
        > 0
    )


@pytest.mark.parametrize("seed", range(6))
def test_the_promises_hold_on_random_plants(tmp_path, seed):
    rmpcgen.train(random_spec(seed), tmp_path / "trained")
    controller = load(tmp_path / "trained").controller
    for how, arithmetic in (("random", "float"), ("negative", "fixed")):
        machine = machine_of(controller, tmp_path, how, arithmetic)
        assert breaches(machine, 300, 120) == (0, 0, 0)
        assert [each for each in check_machine(machine, machine, 1200) if each.failed] == []


@pytest.mark.parametrize("arithmetic", ["float", "fixed"])
def test_a_disturbed_state_ends_in_the_reported_set(built, tmp_path, arithmetic):
    machine = machine_of(load(built("paper")).controller, tmp_path, "negative", arithmetic)
    problem = machine.code.problem
    starts = certified_states(problem, machine.code.guard.table, 90, np.random.default_rng(0))
    done = close_loop(problem, Compiled(machine, starts), starts, mixed_plants(problem, 90), 1500)
    assert (
        np.abs(problem.frame.physical_z(done.z[-200:])) <= final_set(machine.code.problem, machine.code.guard)
    ).all()
    assert (final_set(machine.code.problem, machine.code.guard) < [0.05, 0.5]).all()


def test_it_recovers_after_a_kick_and_a_bad_sample(built, tmp_path):
    machine = machine_of(load(built("motor")).controller, tmp_path)
    state, statuses = machine.fresh_states(1), []
    for x in ([1e-3, 0], [0.5, 0], [0, 40], [0.5, 0], [np.nan, 0], [0.5, 0]):
        done = machine.call(Op.STEP, np.array([x]), state)
        state = done["state"]
        statuses.append(done["code"][0])
    assert statuses == [Answer.OK, Answer.OK, Answer.OUTSIDE, Answer.OK, Answer.BAD_INPUT, Answer.OK]
