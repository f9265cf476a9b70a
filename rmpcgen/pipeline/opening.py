"""Open a folder for a command that works on its stored controller."""

from dataclasses import replace
from pathlib import Path

from rmpcgen.pipeline.delivery import choose_delivery, compiled, make_code
from rmpcgen.runner.machines import Native, state_bytes
from rmpcgen.store.loading import load
from rmpcgen.store.record import Controller, Export, Stored
from rmpcgen.target import Target
from rmpcgen.verification.files import check_files, spec_faults
from rmpcgen.verification.safety import check_certificate
from rmpcgen.verification.verdict import Verdict, insist


def load_current(folder: Path) -> Stored:
    """Refuse a controller whose spec was edited since: the user would take its code for that of the new spec."""
    stored = load(folder)
    insist([Verdict("Files", "failed", fault) for fault in spec_faults(folder, stored.controller.source)])
    return stored


def require_proof(export: Export | None) -> None:
    """Before any code is made from them, this version's stored constants must pass as a certificate."""
    if export and not export.code.foreign:
        insist(check_certificate(export.code))


def native_build(export: Export, folder: Path, host: Target) -> Native:
    code = export.code
    if code.foreign:
        code = replace(code, state_bytes=state_bytes(code.name, folder, host))
    return Native(code, folder, host)


def compile_stored(stored: Stored, folder: Path) -> Native:
    """The folder's own C. Where there is only a stored controller, the host's C for it."""
    host = choose_delivery("host")
    if stored.export:
        return native_build(stored.export, folder, host.target)
    with compiled(make_code(stored.controller, host), host.target) as (machine, _):
        return machine


def machine_for(folder: Path) -> tuple[Controller, Native]:
    """The controller and its compiled C, for a folder in which nothing is stale."""
    stored = load(folder)
    require_proof(stored.export)
    insist([check_files(folder, stored)])
    return stored.controller, compile_stored(stored, folder)
