"""`verify` and `crosscheck`."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from rmpcgen.emit.source import usual_macs
from rmpcgen.errors import CheckError, InputError
from rmpcgen.pipeline.assessment import assess
from rmpcgen.pipeline.delivery import host_for
from rmpcgen.pipeline.opening import compile_stored, native_build, require_proof
from rmpcgen.report.junit import junit
from rmpcgen.report.record import Report
from rmpcgen.runner.machines import Board, Cuda, Native
from rmpcgen.runner.tools import require_all
from rmpcgen.store.folder import write_file
from rmpcgen.store.loading import load
from rmpcgen.store.record import Export
from rmpcgen.target import Target, load_target
from rmpcgen.verification.crosscheck import check_machine
from rmpcgen.verification.files import check_files, export_again
from rmpcgen.verification.network import check_network, check_onnx
from rmpcgen.verification.safety import check_certificate, check_wild_inputs
from rmpcgen.verification.verdict import Verdict, VerdictError, insist

_CALLS = 3000  # of each kind, where they are cheap


def _unproved(export: Export, folder: Path) -> Verdict:
    code = export.code
    tested = f"version {code.version} wrote {code.name}.c, so it is only tested, through its public interface"
    return Verdict("Proof", "unknown", f"{tested}. To have it proved, {export_again(folder, export)}")


def verify(folder: str | Path) -> Report:
    """Check the certificate against the spec, and the files against both. Nothing is solved, trained or written."""
    folder = Path(folder)
    stored = load(folder)
    require_proof(export := stored.export)
    insist(verdicts := [check_files(folder, stored)])
    host = compile_stored(stored, folder)
    if not export:
        insist(check_certificate(host.code))
    elif export.code.foreign:
        verdicts += [_unproved(export, folder), check_wild_inputs(host), *check_network(host, _CALLS)]
    report = assess(stored.controller, host, export.target if export else "host")
    report = replace(report, verdicts=[*verdicts, *report.verdicts])
    insist(report.verdicts)
    return report


def _cuda_verdicts(host: Native, folder: Path, target: Target) -> list[Verdict]:
    def checked(machine: Cuda, where: str) -> list[Verdict]:
        return [replace(each, name=f"{each.name} ({where})") for each in check_machine(machine, host, _CALLS)]

    card = Cuda(host.code, folder, target, host, on_cpu=False) if shutil.which(target.compiler) else None
    if card and not card.obstacle:
        return checked(card, "on the GPU")
    state = f"compiled, not run: {card.obstacle}" if card else f"not compiled: {target.compiler} is not on PATH"
    on_cpu = checked(Cuda(host.code, folder, target, host, on_cpu=True), "CUDA source on the CPU")
    return [*on_cpu, Verdict("CUDA", "not run", state)]


def cross_verdicts(host: Native, folder: Path, target: Target) -> list[Verdict]:
    code = host.code
    if target.runs == "cuda":
        verdicts = _cuda_verdicts(host, folder, target)
    elif target.runs == "native":
        verdicts = check_machine(host, host, _CALLS)
    else:
        count = int(np.clip((1e5 if target.counts == "cycles" else 2e7) // usual_macs(code), 48, 1200))
        verdicts = check_machine(Board(code, folder, target), host, count)
    return [*verdicts, *check_onnx(code, folder / f"{code.name}.onnx")]


def _crosscheck(folder: Path, target: str | None, cc: str | None, cflags: str | None) -> tuple[str, list[Verdict]]:
    """A name for the run, and its verdicts. Stale files are still run, since that shows what an edit has done."""
    stored = load(folder)
    if not (export := stored.export):
        raise InputError(f"{folder} holds a controller but no code: `rmpcgen export` writes that.")
    chosen = load_target(target or export.target).using(cc, cflags)
    require_all(chosen)
    require_proof(export)
    verdicts = [check_files(folder, stored)]
    if export.code.foreign and not verdicts[0].failed:
        verdicts.append(_unproved(export, folder))
    if all((folder / f"{export.code.name}.{suffix}").is_file() for suffix in "ch"):
        try:
            verdicts += cross_verdicts(native_build(export, folder, host_for(chosen)), folder, chosen)
        except CheckError as error:
            verdicts.append(Verdict("Compile and run", "failed", str(error)))
    return f"{export.code.name}.{chosen.name}", verdicts


def crosscheck(
    folder: str | Path,
    target: str | None = None,
    *,
    junit_file: str | Path | None = None,
    cc: str | None = None,
    cflags: str | None = None,
) -> list[Verdict]:
    """Compile the folder's files as they are, run them, and compare. The target defaults to the one they are for."""
    try:
        name, verdicts = _crosscheck(Path(folder), target, cc, cflags)
    except CheckError as error:
        name = Path(folder).name
        verdicts = error.verdicts if isinstance(error, VerdictError) else [Verdict("Certificate", "failed", str(error))]
    if junit_file:
        write_file(Path(junit_file), junit(name, verdicts))
    insist(verdicts)
    return verdicts
