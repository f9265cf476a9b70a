"""Compare NAME_net and NAME.onnx with PyTorch, or in fixed point with the integer model."""

from pathlib import Path

import numpy as np

from rmpcgen.network.integer import counts, integer_law, quantum
from rmpcgen.network.pytorch import evaluate
from rmpcgen.problem.describe import listed
from rmpcgen.problem.interface import Interface, make_interface
from rmpcgen.records import Array
from rmpcgen.runner.calls import Machine, Op
from rmpcgen.store.record import Code
from rmpcgen.verification.states import probes
from rmpcgen.verification.verdict import Verdict


def _reference(code: Code, io: Interface, given: Array) -> tuple[Array, Array]:
    """The move in this interface's arithmetic, and how far compiled code may lie from it.

    A row that is not finite gets exactly the operating input.
    """
    finite, resting = np.isfinite(given).all(1, keepdims=True), io.origin[io.nz :].clip(io.u_low, io.u_high)
    given = np.where(finite, given, 0)
    if io.arithmetic.fixed:
        inputs, moves = quantum(io)
        whole = np.where(
            finite, integer_law(code.network, code.integer, io, counts(given, inputs)), resting / io.arithmetic.unit
        )
        return whole.astype(np.float32) * moves, np.zeros(whole.shape)
    u, tolerance = evaluate(code.network, io, given)
    return np.where(finite, u, resting), tolerance * finite


def expected_net(code: Code, given: Array) -> tuple[Array, Array]:
    """NAME_net, and how far the compiled code may lie from that."""
    return _reference(code, code.guard.interface, given)


def _compare(name: str, given: Array, found: Array, wanted: Array, tolerance: Array) -> Verdict:
    error = np.abs(found - wanted)
    if not (error <= tolerance).all():
        i = (error <= tolerance).all(1).argmin()
        off = f"off by {listed(error[i])} where rounding allows {listed(tolerance[i])}"
        return Verdict(name, "failed", f"at {listed(given[i])} it gives {listed(found[i])}, {off}")
    if not tolerance.any():
        return Verdict(name, "tested", f"{len(given):,} states equal the reference bit for bit")
    used = (error / (tolerance + 1e-300)).max()
    difference = f"largest difference {error.max():.2g}, at most {used:.0%} of the rounding bound"
    return Verdict(name, "tested", f"{len(given):,} states; {difference}")


def _proposes(code: Code) -> bool:
    """Another version's code has only its stored layers."""
    return bool(code.network.operations) if code.foreign else code.network.proposes


def check_network(machine: Machine, count: int) -> list[Verdict]:
    """With no proposer, there is nothing to compare."""
    code, rng = machine.code, np.random.default_rng(0)
    if not _proposes(code):
        return []
    states = probes(code, count, rng)
    given, edges = np.vstack(list(states.values())), np.cumsum([len(each) for each in states.values()])[:-1]
    columns = (np.split(each, edges) for each in (given, machine.net(given), *expected_net(code, given)))
    verdicts = [_compare(f"Network on {kind} states", *parts) for kind, *parts in zip(states, *columns, strict=True)]
    if code.fixed:
        io, finite = code.guard.interface, given[np.isfinite(given).all(1)]
        extreme = rng.choice([-(2**31), 2**31 - 1, -1, 0, 1], (16, given.shape[1]))
        whole = np.vstack([counts(finite[::4], quantum(io)[0]), extreme])
        found, wanted = (
            machine.call(Op.NET_Q, whole)["u"].view("<i4"),
            integer_law(code.network, code.integer, io, whole),
        )
        verdicts.append(_compare("Network on integers", whole, found.astype(float), wanted, 0 * wanted))
    return verdicts


def check_onnx(code: Code, path: Path) -> list[Verdict]:
    """Another version's graph is tried on finite states alone."""
    if not _proposes(code):
        return []
    try:
        import onnxruntime
    except ImportError:
        return [Verdict("ONNX", "not run", "onnxruntime is not installed; rmpcgen's [onnx] extra brings it")]
    given = np.vstack(list(probes(code, 1200, np.random.default_rng(0)).values()))
    given = given[np.isfinite(given).all(1)] if code.foreign else given
    width = code.problem.n + code.problem.frame.nr if code.foreign else None
    try:
        session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
        found = session.run(["u"], {"z": given[:, :width].astype(np.float32)})[0].reshape(len(given), code.problem.m)
    except Exception as error:  # onnxruntime's errors share no narrower base
        return [Verdict("ONNX", "failed", f"{path.name} does not run: {error}")]
    return [_compare("ONNX", given, found, *_reference(code, make_interface(code.problem.frame), given))]
