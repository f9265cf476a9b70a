"""Compare the compiled files with PyTorch, with the stored constants, and with the guard's rules."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from rmpcgen.emit.source import tables
from rmpcgen.network.integer import counts, integer_law, quantum
from rmpcgen.network.pytorch import evaluate
from rmpcgen.problem.describe import listed
from rmpcgen.problem.interface import make_interface
from rmpcgen.records import Array
from rmpcgen.runner.calls import Machine, Op, make_calls
from rmpcgen.store.record import Code
from rmpcgen.verification.loop import Compiled, close_loop, mixed_plants
from rmpcgen.verification.rules import broken_rules, expected_net
from rmpcgen.verification.states import certified_states, on_edge, probes
from rmpcgen.verification.verdict import Verdict

_WILD = np.nan, np.inf, -np.inf, 3e38, -1e25, 1e-42, 0.0


def _compare(name: str, given: Array, found: Array, wanted: Array, tolerance: Array) -> Verdict:
    error = np.abs(found - wanted)
    if not (error <= tolerance).all():
        i = (error <= tolerance).all(1).argmin()
        off = f"off by {listed(error[i])} where rounding allows {listed(tolerance[i])}"
        return Verdict(name, "failed", f"at {listed(given[i])} it gives {listed(found[i])}, {off}")
    if not tolerance.any():
        return Verdict(name, "tested", f"{len(given):,} states equal the integer model bit for bit")
    used = (error / (tolerance + 1e-300)).max()
    return Verdict(
        name,
        "tested",
        f"{len(given):,} states; largest difference {error.max():.2g}, at most {used:.0%} of the rounding bound",
    )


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


def check_network(machine: Machine, states: dict[str, Array]) -> list[Verdict]:
    code, given = machine.code, np.vstack(list(states.values()))
    edges = np.cumsum([len(each) for each in states.values()])[:-1]
    columns = (np.split(each, edges) for each in (given, machine.net(given), *expected_net(code, given)))
    verdicts = [_compare(f"Network on {kind} states", *parts) for kind, *parts in zip(states, *columns, strict=True)]
    if code.fixed:
        io, rng = code.guard.interface, np.random.default_rng(0)
        extreme = rng.choice([-(2**31), 2**31 - 1, -1, 0, 1], (16, given.shape[1]))
        whole = np.vstack([counts(given[::4], quantum(io)[0]), extreme])
        found, wanted = machine.call(Op.NET_Q, whole)["u"].view("<i4"), integer_law(code.integer, io, whole)
        verdicts.append(_compare("Network on integers", whole, found.astype(float), wanted, 0 * wanted))
    return verdicts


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
        policy = Compiled(host, z, propose)
        if tracking := frame.tracking:
            policy.set_reference(
                tracking.r_min + (tracking.r_max - tracking.r_min) * rng.uniform(-0.1, 1.1, (runs, frame.nr))
            )
        close_loop(problem, policy, z, mixed_plants(problem, runs), steps)
        logs.append(np.concatenate(policy.log))
    ordinary, hostile = (log[np.sort(rng.permutation(len(log))[: count // 2])] for log in logs)
    wild = []
    for op, field in ((Op.STEP, "x"), (Op.GUARD, "u"), (Op.SET_INPUT, "u"), (Op.SET_REFERENCE, "x"), (Op.INIT, "x")):
        calls = rng.choice(logs[1][-runs:], len(_WILD))
        calls["code"], calls[field][:, 0] = op, _WILD
        wild += [calls] * (op != Op.SET_REFERENCE or frame.nr > 0)
    kicked = rng.choice(logs[0][-runs:], 8)
    kicked["x"] = frame.net_input(on_edge(problem, table, starts[-8:]) * rng.uniform(1, 3, (8, 1)))
    return ordinary, np.concatenate([hostile, kicked, *wild])


def check_steps(machine: Machine, calls: Array) -> Verdict:
    code, name = machine.code, "Guarded steps"
    done = machine.run(calls)
    broken, clear = broken_rules(code, calls, done)
    if code.fixed:
        steps = (calls["code"] == Op.STEP) & np.isfinite(calls["x"]).all(1)
        (inputs, moves), some = quantum(code.guard.interface), np.flatnonzero(steps)[::4]
        whole = machine.call(Op.STEP_Q, counts(calls["x"][some], inputs), calls["state"][some])
        same = (whole["u"].view("<i4").astype(np.float32) * moves == done["u"][some]).all(1)
        same &= whole["code"] == done["code"][some]
        broken += [("step_q equals step", calls[some[same.argmin()]])] * (not same.all())
    if broken:
        rule, call = broken[0]
        where = f"{Op(int(call['code'])).name.lower()} at x = {listed(call['x'][: code.problem.frame.nx])}"
        return Verdict(name, "failed", f'the rule "{rule}" is broken by {where}')
    return Verdict(
        name,
        "tested",
        f"{len(calls):,} calls from closed loops follow the guard's rules, {clear:,} of them clear of every threshold",
    )


def check_machine(machine: Machine, host: Machine, count: int) -> list[Verdict]:
    code, rng = machine.code, np.random.default_rng(0)
    states = probes(code.problem, code.guard.table, count, rng)
    calls = np.concatenate(recorded_calls(host, count, rng))
    return [check_tables(machine), *check_network(machine, states), check_steps(machine, calls)]


def check_onnx(code: Code, path: Path) -> Verdict:
    try:
        import onnxruntime
    except ImportError:
        return Verdict("ONNX", "not run", "onnxruntime is not installed; rmpcgen's [onnx] extra brings it")
    given = np.vstack(list(probes(code.problem, code.guard.table, 1200, np.random.default_rng(0)).values()))
    try:
        session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
        found = session.run(["u"], {"z": given.astype(np.float32)})[0].reshape(len(given), code.problem.m)
    except Exception as error:  # onnxruntime's errors share no narrower base
        return Verdict("ONNX", "failed", f"{path.name} does not run: {error}")
    return _compare("ONNX", given, found, *evaluate(code.network, make_interface(code.problem.frame), given))


def junit(name: str, verdicts: list[Verdict]) -> bytes:
    results = [verdict.result for verdict in verdicts]
    tally = {
        "tests": len(results),
        "failures": results.count("failed"),
        "errors": 0,
        "skipped": results.count("not run"),
    }
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", {key: str(value) for key, value in tally.items()}, name=name)
    for verdict in verdicts:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=verdict.name)
        detail = "".join(letter for letter in verdict.detail if letter.isprintable() or letter == "\n")
        if tag := {"failed": "failure", "not run": "skipped"}.get(verdict.result):
            ElementTree.SubElement(case, tag, message=detail)
        else:
            ElementTree.SubElement(case, "system-out").text = detail
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))
