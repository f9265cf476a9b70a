"""`verify` and `crosscheck`."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from rmpcgen.errors import CheckError, InputError
from rmpcgen.pipeline.delivery import choose_delivery, compiled, host_for, make_export
from rmpcgen.pipeline.diagnosis import limit_notes
from rmpcgen.problem.describe import assumptions, resolved_limits
from rmpcgen.records import Array
from rmpcgen.report.record import Report
from rmpcgen.runner.calls import Machine
from rmpcgen.runner.machines import Board, Cuda, Native
from rmpcgen.runner.tools import require_all
from rmpcgen.store.folder import write_file
from rmpcgen.store.record import Controller, code_of, load
from rmpcgen.target import Target, load_target
from rmpcgen.verification.accuracy import measure_accuracy
from rmpcgen.verification.complexity import measure_complexity
from rmpcgen.verification.crosscheck import check_machine, check_onnx, check_tables, junit
from rmpcgen.verification.safety import attack, check_certificate, check_code, measure_certified
from rmpcgen.verification.verdict import Verdict, insist


def _notes(controller: Controller, final_set: Array) -> list[str]:
    layout, problem, frame = controller.layouts[0], controller.problem, controller.problem.frame
    notes = limit_notes(problem, layout.feasible / layout.drawn)
    region = (np.maximum(problem.region_max, -problem.region_min) * frame.scale[: problem.n])[: frame.nx]
    if wide := [name for name, is_wide in zip(frame.states, final_set > region, strict=True) if is_wide]:
        notes.append(
            f"The proved final set is wider than the region in {', '.join(wide)}. It holds for any network under the "
            "worst errors. `rmpcgen simulate` shows where this one settles."
        )
    if frame.tracking and frame.tracking.headroom.any():
        notes.append("The cost includes the input that the integrator spends on offsets. The baselines have none.")
    if controller.history.ringing:
        notes.append("Under some plants the network may ring near rest, inside the final set: try another seed.")
    if not controller.network.operations:
        notes.append("There is no network: every move comes from the guard's table.")
    elif not controller.goal:
        notes.append(
            "The network was trained on closed-loop cost, so eta does not apply. The costs stand in its place."
        )
    return notes


def assess(controller: Controller, host: Machine, target: str) -> Report:
    """All that follows from the stored controller and the compiled code, with no solver."""
    code, problem = host.code, controller.problem
    insist(proof := check_code(code))
    tests = np.vstack([controller.private.z, controller.fresh.z])
    certificate = measure_certified(host, tests)
    accuracy = (
        measure_accuracy(host, controller.goal, controller.private, controller.fresh) if controller.goal else None
    )
    return Report(
        name=code.name,
        version=code.version,
        digest=code.digest,
        seed=controller.seed,
        target=target,
        arithmetic="fixed point" if code.fixed else "float32",
        verdicts=[*proof, attack(host), *([accuracy.verdict] if accuracy else [])],
        assumptions=assumptions(problem),
        limits=[str(limit) for limit in resolved_limits(problem)],
        enclosure=problem.enclosure,
        notes=_notes(controller, certificate.final_set),
        certificate=certificate,
        network=measure_complexity(code, tests),
        accuracy=accuracy,
        dataset=controller.layouts,
        training=controller.history,
    )


def machine_for(folder: Path) -> tuple[Controller, Native, str]:
    """The folder's own C, compiled. Where there is only a stored controller, the host's C for it."""
    stored, host = load(folder), choose_delivery("host")
    controller = stored.controller
    # Before any code is made from them, the constants must pass as a certificate.
    insist(check_certificate(controller.problem, controller.guard))
    if stored.export:
        insist(check_code(code := code_of(controller, stored.export)))
        return controller, Native(code, folder, host.target), stored.export.target
    with compiled(controller, make_export(controller, host), host.target) as (machine, _):
        return controller, machine, host.target.name


def verify(folder: str | Path) -> Report:
    """Check the certificate, and measure eta, mu and the regions again. Nothing is solved, trained or written."""
    controller, host, target = machine_for(Path(folder))
    report = assess(controller, host, target)
    report.verdicts.append(check_tables(host))
    insist(report.verdicts)
    return report


def _cuda_verdicts(host: Native, folder: Path, target: Target, count: int) -> list[Verdict]:
    def checked(machine: Cuda, where: str) -> list[Verdict]:
        return [replace(each, name=f"{each.name} ({where})") for each in check_machine(machine, host, count)]

    card = Cuda(host.code, folder, target, host, on_cpu=False) if shutil.which(target.compiler) else None
    if card and card.available:
        return checked(card, "on the GPU")
    state = "compiled, not run: there is no GPU" if card else f"not compiled: {target.compiler} is not on PATH"
    on_cpu = checked(Cuda(host.code, folder, target, host, on_cpu=True), "CUDA source on the CPU")
    return [*on_cpu, Verdict("CUDA", "not run", state)]


def cross_verdicts(host: Native, folder: Path, target: Target) -> list[Verdict]:
    code = host.code
    if target.runs == "cuda":
        verdicts = _cuda_verdicts(host, folder, target, 3000)
    elif target.runs == "native":
        verdicts = check_machine(host, host, 3000)
    else:
        count = int(np.clip((1e5 if target.counts == "cycles" else 2e7) // (code.network.macs + 400), 48, 1200))
        verdicts = check_machine(Board(code, folder, target), host, count)
    return [*verdicts, check_onnx(code, folder / f"{code.name}.onnx")]


def crosscheck(
    folder: str | Path,
    target: str | None = None,
    *,
    junit_file: str | Path | None = None,
    cc: str | None = None,
    cflags: str | None = None,
) -> list[Verdict]:
    """Compile the folder's files as they are, run them, and compare. The target defaults to the one they are for."""
    folder = Path(folder)
    stored = load(folder)
    if not stored.export:
        raise InputError(f"{folder} holds a controller but no code: `rmpcgen export` writes that.")
    code = code_of(stored.controller, stored.export)
    chosen = load_target(target or stored.export.target).using(cc, cflags)
    require_all(chosen)
    try:
        insist(check_code(code))
        verdicts = cross_verdicts(Native(code, folder, host_for(chosen)), folder, chosen)
    except CheckError as error:
        verdicts = [Verdict("Compile and run", "failed", str(error))]
    if junit_file:
        write_file(Path(junit_file), junit(f"{code.name}.{chosen.name}", verdicts))
    insist(verdicts)
    return verdicts
