"""What the controller takes on a target: memory from the compiler's output, and time from a run."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rmpcgen.records import Array
from rmpcgen.runner.calls import Op, layout
from rmpcgen.runner.cortex import ARGUMENTS, Cortex
from rmpcgen.runner.machines import Board
from rmpcgen.runner.tools import compile_c, execute
from rmpcgen.store.record import Code
from rmpcgen.target import Target

_HELPER_STACK = 48  # bytes allowed for the compiler's arithmetic routines, which -fstack-usage does not see


@dataclass(frozen=True)
class Memory:
    """In bytes. `flash` includes the compiler's arithmetic routines; `ram` is data, the state and the stack."""

    flash: int
    ram: int
    stack: int


@dataclass(frozen=True)
class Count:
    mean: float
    worst: int


def measure_memory(code: Code, folder: Path, target: Target) -> Memory:
    """Nothing recurses, so the stack is at most the sum of the frames that one call can reach."""
    with tempfile.TemporaryDirectory(prefix="rmpcgen-") as name:
        built, linked = Path(name, "controller.o"), Path(name, "linked.o")
        red_zone = 128 if target.runs == "native" else 0
        compile_c(target, "-fstack-usage", "-fno-lto", "-c", folder.resolve() / f"{code.name}.c", "-o", built)
        compile_c(target, "-nostdlib", "-r", built, *target.libraries, "-o", linked)
        text, data, bss = map(int, execute(target, f"{target.binutils}size", linked).splitlines()[1].split()[:3])
        public = execute(target, f"{target.binutils}nm", "--extern-only", built).split()
        lines = [line.rsplit("\t", 2) for line in built.with_suffix(".su").read_text().splitlines()]
    frames = [(where.rsplit(":", 1)[1].split(".")[0], int(size)) for where, size, _ in lines]
    entries = sorted(size for function, size in frames if function in public)
    layers = [size for function, size in frames if function.startswith(f"{code.name}_layer_")]
    # One entry point calls at most one other, and no layer calls another.
    stack = sum(size for _, size in frames) - sum(entries[:-2]) - sum(sorted(layers)[:-1]) + _HELPER_STACK + red_zone
    return Memory(text + data, data + bss + layout(code)["state"].itemsize + stack, stack)


def count_calls(board: Board, calls: Array) -> Array:
    """The instructions, or cycles, of each call, less those of calling an empty function."""
    empty = calls[:1].copy()
    empty["code"] = Op.NOTHING
    ticks = board.run(np.concatenate([empty, empty, calls]))["ticks"].astype(float)
    return np.asarray(np.rint((ticks[2:] - ticks[1]) / board.target.ticks_per_count) + 1)


def model_calls(code: Code, folder: Path, target: Target, calls: Array) -> Array:
    """The instructions and the modelled cycles of each call of NAME_step, NAME_guard or NAME_net, as two rows."""
    assert target.core
    with tempfile.TemporaryDirectory(prefix="rmpcgen-") as name:
        source, program = folder.resolve() / f"{code.name}.c", Path(name, "program")
        compile_c(target, "-fno-lto", "-nostdlib", "-Wl,--entry=0", source, *target.libraries, "-o", program)
        core = Cortex(program, target.core)
    state, x, u = (ARGUMENTS + layout(code).fields[key][1] for key in ("state", "x", "u"))  # type: ignore[index]
    work = []
    for call in calls:
        op = Op(int(call["code"]))
        core.write(ARGUMENTS, call.tobytes())
        work.append(core.call(f"{code.name}_{op.name.lower()}", *((x, u) if op == Op.NET else (state, x, u))))
    return np.transpose(work)
