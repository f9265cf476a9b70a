"""From a controller to the files for one target."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rmpcgen.certificate.guard import make_guard
from rmpcgen.emit.firmware import EXTRAS, firmware_names
from rmpcgen.emit.graph import onnx_model
from rmpcgen.emit.source import c_files
from rmpcgen.errors import InputError
from rmpcgen.network.quantise import quantise
from rmpcgen.problem.interface import make_interface
from rmpcgen.runner.machines import Native
from rmpcgen.runner.tools import require, require_all
from rmpcgen.store.folder import write_file
from rmpcgen.store.record import FILE, Code, Controller, Export, code_of, spec_file
from rmpcgen.target import Target, load_target
from rmpcgen.verification.states import certified_states
from rmpcgen.version import VERSION


@dataclass(frozen=True)
class Delivery:
    target: Target
    fixed: bool
    extras: tuple[str, ...]

    def names(self, name: str) -> list[str]:
        """Every file that the folder will hold."""
        suffixes = ["c", "h", *["cu", "cuh"] * (self.target.runs == "cuda"), "onnx"]
        own = [f"{name}.{suffix}" for suffix in suffixes]
        return [*own, spec_file(name), *firmware_names(name, self.extras), "report.html", "report.json", FILE]


def host_for(target: Target) -> Target:
    """Closed loops and accuracy run natively, on the same files."""
    return target if target.runs == "native" else load_target("host")


def choose_delivery(
    target: str,
    arithmetic: str | None = None,
    extras: Iterable[str] = (),
    cc: str | None = None,
    cflags: str | None = None,
) -> Delivery:
    chosen, extras = load_target(target).using(cc, cflags), tuple(extras)
    if arithmetic not in (None, "float", *["fixed"] * (chosen.runs != "cuda")):
        raise InputError(f'arithmetic is "{arithmetic}": choose "float" or, except for CUDA, "fixed".')
    for extra in set(extras) - set(EXTRAS):
        raise InputError(f'"{extra}" is not among the extras: choose from {", ".join(EXTRAS)}.')
    require_all(host_for(chosen))
    if chosen.runs == "cuda":
        require(host_for(chosen), "c++")
    else:
        require_all(chosen)
    return Delivery(chosen, (arithmetic or chosen.arithmetic) == "fixed", extras)


def make_export(controller: Controller, delivery: Delivery) -> Export:
    problem, guard, integer = controller.problem, controller.guard, None
    if delivery.fixed:
        guard = make_guard(problem, guard.table, make_interface(problem.frame, fixed=True), guard.slack[0])
    if delivery.fixed and controller.yardstick:
        z = certified_states(problem, guard.table, 2000, np.random.default_rng(0))
        z[::4] *= np.linspace(0, 1, len(z[::4]))[:, None]
        integer = quantise(controller.network, guard.interface.arithmetic, z, controller.yardstick)
    return Export(delivery.target.name, VERSION, guard, integer, delivery.target.kernel)


def emitted_files(code: Code, target: Target) -> dict[str, bytes]:
    model = onnx_model(code.name, code.network, make_interface(code.problem.frame))
    return c_files(code, cuda=target.runs == "cuda") | {f"{code.name}.onnx": model}


@contextmanager
def compiled(controller: Controller, export: Export, target: Target) -> Iterator[tuple[Native, Path]]:
    """The files in a scratch folder, and their native build."""
    code = code_of(controller, export)
    with tempfile.TemporaryDirectory(prefix="rmpcgen-") as name:
        for file, content in emitted_files(code, target).items():
            write_file(Path(name, file), content)
        yield Native(code, Path(name), host_for(target)), Path(name)
