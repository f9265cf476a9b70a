"""NAME.c and NAME.h, and the CUDA files that include them."""

from typing import Any

import numpy as np

from rmpcgen.certificate.record import BISECTIONS
from rmpcgen.emit.facts import facts
from rmpcgen.emit.layers import mlp_layers
from rmpcgen.emit.moving import is_narrowed, moving_tables
from rmpcgen.emit.observer import observer_macs, observer_tables
from rmpcgen.emit.render import render
from rmpcgen.emit.state import Phase, Reading, state_fields
from rmpcgen.emit.symbols import prefixed, without_macros
from rmpcgen.emit.tables import CTable, guard_tables, output_quantum, proposer_tables
from rmpcgen.network.integer import BASIS_BITS, quantum
from rmpcgen.network.operations import TINY
from rmpcgen.problem.describe import assumptions, limits_in_words
from rmpcgen.problem.interface import SIGNAL_BITS
from rmpcgen.problem.observer import MOST_ERROR
from rmpcgen.records import Array
from rmpcgen.store.record import Code


def tables(code: Code) -> list[CTable]:
    return [
        *guard_tables(code.guard, code.problem),
        *moving_tables(code.problem.frame, code.guard.interface),
        *observer_tables(code.problem, code.guard.interface),
        *proposer_tables(code.network, code.problem, code.guard.interface),
        *mlp_layers(code.network, code.integer, code.kernel)[1],
    ]


def _spans(rows: Array) -> list[tuple[int, int]]:
    """For each row: its first entry that is not zero, and how many from there to its last."""
    return [(int(used[0]), int(np.ptp(used)) + 1) if len(used) else (0, 1) for used in map(np.flatnonzero, rows)]


def context(code: Code) -> dict[str, Any]:
    """What every template of code may use."""
    frame, guard, io = code.problem.frame, code.guard, code.guard.interface
    return {
        "name": code.name,
        "code": code,
        "frame": frame,
        "guard": guard,
        "estimator": code.problem.estimator,
        "fixed": code.fixed,
        "fraction": io.arithmetic.fraction,
        "q": "_q" if code.fixed else "",
        "rated": bool(len(io.du_low)),
        "offset": bool(io.origin.any()),
        "tables": tables(code),
    }


def c_files(code: Code, cuda: bool = False, private_prefix: bool = True) -> dict[str, bytes]:
    """With no `private_prefix`, NAME.c keeps the templates' own names."""
    kinds, frame = {each.exact.shape.kind for each in code.guard.sets}, code.problem.frame
    aims = {"a setpoint": frame.nr, "a load": frame.loads, "the readings": frame.n_measured}
    values = context(code) | {
        "layers": mlp_layers(code.network, code.integer, code.kernel)[0],
        "polar": code.network.polar,
        "window": code.network.window,
        "quanta": [each.tolist() for each in quantum(code.guard.interface)],
        "y_quanta": output_quantum(code.problem, code.guard.interface).tolist(),
        "aims": [name for name, is_there in aims.items() if is_there],
        "narrowed": is_narrowed(code.guard.interface),
        "sampler": "sample_as_read" if frame.measured else "sample" if code.problem.estimator else "control",
        "verdicts": [each.name for each in Reading],
        "phases": [each.name for each in Phase],
        "most_error": int(MOST_ERROR),
        "assumptions": assumptions(code.problem),
        "limits": limits_in_words(code.problem),
        "signal_bits": SIGNAL_BITS,
        "basis_bits": BASIS_BITS,
        "state_fields": state_fields(code),
        "ellipsoids": "ellipsoid" in kinds,
        "polytopes": "polytope" in kinds,
        "limits_tested": bool(len(code.guard.limit_rows)),
        "hard_limits": code.guard.shortcuts.limits.first.tolist().index(code.guard.hard_limits),
        "spans": _spans(code.guard.M.any(0)),
        "feature_spans": _spans(code.network.layers[0].weight.T) if code.network.window else [],
        "bisections": BISECTIONS,
        "tiny": TINY,
        "cuda": cuda,
        "in_flash": code.kernel.in_flash,
        "unrolls": not code.fixed or code.kernel.pairs,
        "facts": facts(code),
    }
    templates = {"h": "c/header.h", "c": "c/source.c"}
    if cuda:
        templates |= {"cuh": "cuda/batch.cuh", "cu": "cuda/batch.cu"}
    texts = {suffix: render(template, **values).decode() for suffix, template in templates.items()}
    source = without_macros(texts["c"], cuda, code.kernel.in_flash, bool(values["unrolls"]))
    texts["c"] = prefixed(source, texts["h"], code.name, private_prefix)
    return {f"{code.name}.{suffix}": text.encode() for suffix, text in texts.items()}


def guard_macs(code: Code) -> int:
    """A bound on the multiply-adds that NAME_step spends outside the network, should every shortcut fail."""
    guard, nr = code.guard, code.problem.frame.nr
    (G, n, width), m, K = guard.M.shape, code.problem.m, len(guard.sets)
    # A face's words have room for one of REACH and NORM. The other, and the whitening, are at most as many again.
    all_sets = sum(each.exact.shape.words * (1 + (each.exact.shape.kind == "polytope")) for each in guard.sets)
    centre, limits = (n + m) * (nr + 1), len(guard.limit_rows) + 3 * len(guard.shortcuts.limits.low)
    test = centre + ((G + 1) * n + limits + 2 * K) * width + (G + 1) * all_sets
    entries = 2  # the remembered set, and the earlier ones
    if guard.governor:
        entries += 2 * (2 * nr + 1) + guard.governor.halvings.bit_length() + 2  # to recapture, and to approach
    if moving := guard.interface.moving:
        centre, test = 2 * centre, test + centre + m
        entries += -(-(moving.rest.size + moving.clip.size) // (K * centre + all_sets))
    tests = (1 + BISECTIONS) * (1 + bool(nr))  # each may be made about another v too
    guarded = entries * (K * centre + all_sets) + tests * test + 2 * centre + m * n + nr * (n + 1)
    return int(guarded + observer_macs(code.problem, centre + (n + limits) * width))


def usual_macs(code: Code) -> int:
    """About what a call under a hostile move takes, with the network. It sets how many calls a check can afford."""
    return code.network.macs + guard_macs(code) // 24 + 500
