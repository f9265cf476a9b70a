"""Compare the compiled files with the stored constants, with PyTorch, and with the guard's rules."""

import numpy as np

from rmpcgen.emit.source import tables
from rmpcgen.emit.tables import output_quantum
from rmpcgen.network.integer import counts, quantum
from rmpcgen.problem.describe import listed
from rmpcgen.records import Array
from rmpcgen.runner.calls import Machine, Op, make_calls
from rmpcgen.runner.machines import Board, Native
from rmpcgen.verification.coverage import Coverage, cover
from rmpcgen.verification.loop import Compiled, close_loop, mixed_plants, sampled
from rmpcgen.verification.network import check_network
from rmpcgen.verification.rules import broken_rules
from rmpcgen.verification.safety import attack, check_wild_inputs
from rmpcgen.verification.states import WILD, certified_states, on_edge
from rmpcgen.verification.verdict import Verdict

_BOARD_RUNS, _BOARD_STEPS = 24, 6  # each step of a closed loop on a board is one run of the emulator


def check_tables(machine: Machine) -> Verdict:
    """A weight of a unit that is rarely active would slip through any test on states."""
    expected = tables(machine.code)
    calls = make_calls(machine.code, Op.TABLE, np.zeros((len(expected), 0)))
    calls["code"] += np.arange(len(expected), dtype=np.uint32)
    wrong = [
        table.name for table, found in zip(expected, machine.run(calls)["code"], strict=True) if found != table.checksum
    ]
    if wrong:
        return Verdict("Constants", "failed", f"these tables differ from the stored controller: {', '.join(wrong)}")
    return Verdict(
        "Constants",
        "tested",
        f"all {sum(table.values.size for table in expected):,} equal the stored ones, by checksum",
    )


def recorded_calls(host: Machine, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Calls from closed loops: those of ordinary runs, and those with hostile moves, kicks and bad samples."""
    code, steps = host.code, 24
    problem, frame, table, runs = code.problem, code.problem.frame, code.guard.table, max(12, count // 48)
    starts = certified_states(problem, table, runs, rng)
    span = np.minimum(frame.u_max - frame.u_min, 4 * frame.scale[frame.nx :])

    def unruly(given: Array) -> Array:
        return np.asarray(
            host.net(given) + span * rng.normal(size=(runs, frame.nu)) * 10 ** rng.uniform(-3, 0, (runs, 1))
        )

    logs = []
    for z, propose in ((starts, None), (on_edge(problem, table, starts) * rng.uniform(0.9, 1.02, (runs, 1)), unruly)):
        z[: runs // 6] *= 10 ** rng.uniform(-6, 0, (runs // 6, 1))
        policy = Compiled(host, z, propose, knows_start=bool(propose))
        if tracking := frame.tracking:
            policy.set_reference(
                tracking.r_min + (tracking.r_max - tracking.r_min) * rng.uniform(-0.1, 1.1, (runs, frame.nr))
            )
        starting = problem.estimator.observer.starting_samples if problem.estimator and not propose else 0
        close_loop(problem, policy, z, mixed_plants(problem, runs), steps + min(starting, 100))
        logs.append(np.concatenate(policy.log))
    ordinary, hostile = (log[np.sort(rng.permutation(len(log))[: count // 2])] for log in logs)
    wild, is_step = [], np.isin(logs[1]["code"], (Op.STEP, Op.GUARD))
    last = logs[1][is_step][-runs:]
    if frame.n_measured:
        wild = [rng.choice(last, len(WILD))]
        wild[0]["code"], wild[0]["x"][:, 0] = Op.SET_MEASURED, WILD
    for op, field in ((Op.STEP, "x"), (Op.GUARD, "u"), (Op.SET_INPUT, "u"), (Op.SET_REFERENCE, "x"), (Op.INIT, "x")):
        calls = rng.choice(last, len(WILD))
        calls["code"], calls[field][:, 0] = op, WILD
        wild += [calls] * (op != Op.SET_REFERENCE or frame.nr > 0)
    kicked = rng.choice(logs[0][-runs:], 8)
    kicked["x"][:, : problem.ny] = sampled(problem, on_edge(problem, table, starts[-8:]) * rng.uniform(1, 3, (8, 1)))
    if problem.estimator:
        wild.append(make_calls(code, Op.ESTIMATE, state=rng.choice(hostile, 8)["state"]))
    return ordinary, np.concatenate([hostile, kicked, *wild])


def check_steps(machine: Machine, recorded: Array, coverage: Coverage) -> Verdict:
    code, name, calls = machine.code, "Guarded steps", np.concatenate([coverage.calls, recorded])
    done = machine.run(calls)
    broken, clear = broken_rules(code, calls, done)
    if code.fixed:
        steps = (calls["code"] == Op.STEP) & np.isfinite(calls["x"]).all(1)
        io, some = code.guard.interface, np.flatnonzero(steps)[::4]
        y, moves = counts(calls["x"][some, : code.problem.ny], output_quantum(code.problem, io)), quantum(io)[1]
        whole = machine.call(Op.STEP_Q, y, calls["state"][some])
        same = (whole["u"].view("<i4").astype(np.float32) * moves == done["u"][some]).all(1)
        same &= whole["code"] == done["code"][some]
        broken += [("step_q equals step", calls[some[same.argmin()]])] * (not same.all())
    if broken:
        rule, call = broken[0]
        where = f"{Op(int(call['code'])).name.lower()} at y = {listed(call['x'][: code.problem.ny])}"
        return Verdict(name, "failed", f'the rule "{rule}" is broken by {where}')
    return Verdict(
        name,
        "tested",
        f"{len(calls):,} calls follow the guard's rules, {clear:,} of them clear of every threshold. They bring about "
        f"{coverage.reached.sum()} of the {len(coverage.reached)} outcomes of its tests, "
        f"and {coverage.decisive.sum()} decide an answer",
    )


def check_machine(machine: Machine, host: Native, count: int) -> list[Verdict]:
    code, network = machine.code, check_network(machine, count)
    if code.foreign:
        hostile = attack(machine, _BOARD_RUNS, _BOARD_STEPS) if isinstance(machine, Board) else attack(machine)
        return [*network, check_wild_inputs(machine), hostile]
    recorded = np.concatenate(recorded_calls(host, count // 2, np.random.default_rng(0)))
    coverage = cover(code, host.target.compiler)
    return [check_tables(machine), *network, check_steps(machine, recorded, coverage), *coverage.verdicts]
