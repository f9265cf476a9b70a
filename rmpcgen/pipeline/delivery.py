"""From a controller to the files for one target."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rmpcgen.certificate.guard import make_guard
from rmpcgen.emit.controller import controller_files, controller_names
from rmpcgen.emit.firmware import EXTRAS, firmware_names, fmu_names
from rmpcgen.errors import InputError
from rmpcgen.network import Network
from rmpcgen.network.quantise import quantise
from rmpcgen.problem.interface import make_interface
from rmpcgen.runner.machines import Native
from rmpcgen.runner.tools import require, require_all
from rmpcgen.spec import Source
from rmpcgen.store.folder import FILE, check_free, write_file, written_files
from rmpcgen.store.record import Code, Controller, spec_file
from rmpcgen.target import Target, load_target
from rmpcgen.training.linear import resting_law
from rmpcgen.verification.files import left_over
from rmpcgen.verification.states import certified_states
from rmpcgen.version import VERSION


@dataclass(frozen=True)
class Delivery:
    target: Target
    fixed: bool
    extras: tuple[str, ...]

    def names(self, name: str) -> list[str]:
        """Every file that the folder will hold."""
        own = controller_names(name, self.target.runs == "cuda")
        extras = [*firmware_names(name, self.extras), *fmu_names(name, self.extras)]
        return [*own, spec_file(name), *extras, "report.html", "report.json", FILE]


def check_output(out: Path, names: list[str], source: Source) -> list[str]:
    """Refuse a folder where these files would lose an edit, or lie beside stale code. Returns the edits that stay."""
    kept = check_free(out, names, {spec_file(source.spec.name): source.text.encode()})
    if stale := left_over(out, source.spec.name, [*names, *written_files(out)]):
        raise InputError(
            f"{out / stale[0]} is left over from another controller, and would lie beside the new one: delete it."
        )
    return kept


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
    if "arduino" in extras:  # the library may be built for any board
        chosen = replace(chosen, kernel=replace(chosen.kernel, in_flash=True))
    require_all(host_for(chosen))
    if chosen.runs == "cuda":
        require(host_for(chosen), "c++")
    else:
        require_all(chosen)
    return Delivery(chosen, (arithmetic or chosen.arithmetic) == "fixed", extras)


def make_code(controller: Controller, delivery: Delivery) -> Code:
    problem, integer = controller.problem, None
    guard = make_guard(problem, controller.table, make_interface(problem.frame, delivery.fixed))
    if delivery.fixed and controller.quantisation:
        z = certified_states(problem, guard.table, 2000, np.random.default_rng(0))
        z[::4] *= np.linspace(0, 1, len(z[::4]))[:, None]
        z = controller.quantisation.z if controller.network.window else z  # it meets setpoint changes and loads too
        integer = quantise(controller.network, guard.interface.arithmetic, z, controller.quantisation)
    return Code(controller.source, VERSION, problem, controller.network, guard, integer, delivery.target.kernel)


def linear_code(controller: Controller) -> Code:
    """The yardstick for a network: a clipped linear law behind the same guard, in floats on the host."""
    law = controller.linear_law or resting_law(controller.problem)
    network = Network(linear=law, aims_at_goal=bool(controller.linear_law))
    return make_code(replace(controller, network=network, quantisation=None), choose_delivery("host"))


@contextmanager
def compiled(code: Code, target: Target) -> Iterator[tuple[Native, Path]]:
    """The files in a scratch folder, and their native build."""
    with tempfile.TemporaryDirectory(prefix="rmpcgen-") as name:
        for file, content in controller_files(code, target.runs == "cuda").items():
            write_file(Path(name, file), content)
        yield Native(code, Path(name), host_for(target)), Path(name)
