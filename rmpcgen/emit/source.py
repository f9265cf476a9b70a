"""NAME.c and NAME.h, and the CUDA files that include them."""

from typing import Any

import numpy as np

from rmpcgen.certificate import Guard
from rmpcgen.emit.layers import core_layers
from rmpcgen.emit.render import render
from rmpcgen.emit.tables import CTable, guard_tables
from rmpcgen.network.integer import BASIS_BITS, quantum
from rmpcgen.network.operations import TINY
from rmpcgen.problem.describe import assumptions, resolved_limits
from rmpcgen.problem.interface import SIGNAL_BITS
from rmpcgen.store.record import Code


def _halvings(guard: Guard) -> int:
    """How often the way to a setpoint may be halved: until the whole range is a sixteenth of some ellipsoid's room."""
    io, table, steering = guard.interface, guard.table, guard.steering
    if not steering:
        return 0
    across = (io.shift * (io.v_high - io.v_low) / io.scale[:, None])[: io.nz]
    rooms = np.linalg.norm(table.L[: table.hard] @ across, axis=1).sum(1) / np.sqrt(steering.room_squared)
    return int(np.clip(np.ceil(np.log2(16 * rooms.min() + 1e-30)), 7, 30))


def tables(code: Code) -> list[CTable]:
    return [*guard_tables(code.guard), *core_layers(code.network, code.integer, code.kernel)[1]]


def context(code: Code) -> dict[str, Any]:
    """What every template of code may use."""
    frame, guard, io = code.problem.frame, code.guard, code.guard.interface
    return {
        "name": code.name,
        "code": code,
        "frame": frame,
        "guard": guard,
        "fixed": code.fixed,
        "fraction": io.arithmetic.fraction,
        "q": "_q" if code.fixed else "",
        "rated": bool(len(io.du_low)),
        "noisy": guard.noisy,
        "offset": bool(io.origin.any()),
        "integral": bool(guard.steering and guard.steering.headroom.any()),
        "soft": guard.table.hard < len(guard.table),
        "tables": tables(code),
    }


def c_files(code: Code, cuda: bool = False) -> dict[str, bytes]:
    values = context(code) | {
        "layers": core_layers(code.network, code.integer, code.kernel)[0],
        "polar": code.network.polar,
        "quanta": [each.tolist() for each in quantum(code.guard.interface)],
        "assumptions": assumptions(code.problem),
        "limits": resolved_limits(code.problem),
        "signal_bits": SIGNAL_BITS,
        "basis_bits": BASIS_BITS,
        "halvings": _halvings(code.guard),
        "tiny": TINY,
    }
    templates = {"h": "c/header.h", "c": "c/source.c"}
    if cuda:
        templates |= {"cuh": "cuda/batch.cuh", "cu": "cuda/batch.cu"}
    return {f"{code.name}.{suffix}": render(template, **values) for suffix, template in templates.items()}


def guard_macs(code: Code) -> int:
    """A bound on the multiply-adds that one step spends outside the network. Every loop has a fixed longest count."""
    problem, guard = code.problem, code.guard
    n, m, G, K, nr = problem.n, problem.m, len(problem.A), len(guard.table), problem.frame.nr
    norm, centre = n * (n + 3) // 2, n * (nr + 1)
    tested = G * n * (n + m + len(guard.rows)) + n + m + K * (G * norm + 1)
    tries = 6 + _halvings(guard).bit_length()  # three to recapture, the whole way, the bisection, two to integrate
    steered = tries * (centre + K * norm + nr) + nr * (2 * n + 1) if nr else 0
    recalled = 40 if guard.noisy else 0  # the root and squares that compare a sample with the remembered bound
    return centre + K * norm + recalled + max(tested, K * (norm + 1)) + m * n + 3 * m * (nr + 1) + steered + 5
