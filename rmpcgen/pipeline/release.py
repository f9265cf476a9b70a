"""`export`: emit, check everything, and only then write."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from rmpcgen.emit.firmware import firmware_files, fmu_names
from rmpcgen.errors import CheckError, InputError
from rmpcgen.pipeline.assessment import assess
from rmpcgen.pipeline.checks import cross_verdicts
from rmpcgen.pipeline.delivery import Delivery, check_output, choose_delivery, compiled, host_for, make_code
from rmpcgen.pipeline.fmu import fmu
from rmpcgen.pipeline.opening import load_current
from rmpcgen.pipeline.simulating import standard_simulation, with_linear_law
from rmpcgen.records import Progress, silent
from rmpcgen.report.page import failure_page, figures, report_page
from rmpcgen.report.record import Report, as_json
from rmpcgen.report.wording import capped_notes
from rmpcgen.runner.calls import Machine
from rmpcgen.spec import load_spec
from rmpcgen.spec.schema import Budget
from rmpcgen.store.folder import FAILED_REPORTS, FILE, digest, has_digest, publish, write_file, written_files
from rmpcgen.store.record import Controller, Export, spec_file
from rmpcgen.store.saving import dump
from rmpcgen.target import Target
from rmpcgen.verification.budget import Footprint, check_budget, measure_footprint, time_notes
from rmpcgen.verification.golden import golden_vectors
from rmpcgen.verification.performance import gains, responses, standard_steps
from rmpcgen.verification.safety import check_certificate
from rmpcgen.verification.schedule import Rehearsal, rehearse
from rmpcgen.verification.simulation import Simulation
from rmpcgen.verification.tracking import setpoint_runs
from rmpcgen.verification.verdict import Verdict, VerdictError, insist


@contextmanager
def reporting_failure(name: str, out: Path) -> Iterator[dict[str, bytes]]:
    """Put a failed or interrupted run's report beside the last good output. The run may supply a full one."""
    reports: dict[str, bytes] = {}
    try:
        yield reports
    except (CheckError, KeyboardInterrupt) as error:
        verdicts = (
            error.verdicts
            if isinstance(error, VerdictError)
            else [Verdict("Run", "failed", str(error) or "interrupted")]
        )
        if isinstance(error, KeyboardInterrupt) or not reports:
            reports |= {"json": as_json({"name": name, "verdicts": verdicts}), "html": failure_page(name, verdicts)}
        with suppress(InputError):  # a full disk must not hide the first error
            for file in FAILED_REPORTS:
                write_file(out / file, reports[file.rpartition(".")[2]])
            error.add_note(f"The report is {out / FAILED_REPORTS[1]}. No other file was changed.")
        raise


def footprint_on(target: Target, host: Machine, folder: Path, budget: Budget) -> Footprint:
    """For CUDA, that of its C on the host."""
    return measure_footprint(host, folder, host_for(target) if target.runs == "cuda" else target, budget)


def _with_closed_loops(
    report: Report, controller: Controller, host: Machine, progress: Progress
) -> tuple[Report, Simulation, Rehearsal]:
    """The report with its costs, step figures and gains, and the runs that they come from."""
    problem, machines, scenario = controller.problem.plant, with_linear_law(controller, host), standard_steps(host)
    stepped = rehearse(machines, scenario)
    simulation = standard_simulation(
        controller, machines, 0 if scenario.has_setpoints else stepped.legs[0].steps, progress
    )
    gained = (gains(scenario, stepped.runs, stepped.rests) if scenario.has_setpoints else []) + simulation.gains
    report.notes.extend(capped_notes(problem, stepped.legs))
    found = tuple(responses(problem, stepped))
    return replace(report, costs=tuple(simulation.scores), responses=found, gains=tuple(gained)), simulation, stepped


def release(
    controller: Controller, delivery: Delivery, out: Path, reports: dict[str, bytes], progress: Progress
) -> Report:
    target, name, stage = delivery.target, controller.name, f"Checking the code for {delivery.target.name}"
    progress(stage, 0, 3)
    code = make_code(controller, delivery)
    insist(check_certificate(code))
    with compiled(code, target) as (host, scratch):
        files = {path.name: path.read_bytes() for path in scratch.iterdir()}
        report = assess(controller, host, target.name)
        progress(stage, 1, 3)
        report.verdicts.extend(cross_verdicts(host, scratch, target))
        progress(stage, 2, 3)
        footprint = footprint_on(target, host, scratch, controller.budget)
    tracked = setpoint_runs(host) if controller.problem.frame.tracking else None
    report.verdicts.extend(filter(None, [tracked, *check_budget(footprint, controller.budget)]))
    report.notes.extend(time_notes(footprint, controller.budget))
    progress(stage, 3, 3)
    report, simulation, stepped = _with_closed_loops(report, controller, host, progress)
    kept = check_output(out, delivery.names(name), controller.source)
    report.notes.extend(f"You edited {each}, so it is kept as it is." for each in kept)
    report = replace(report, footprint=footprint, files=tuple(delivery.names(name)))
    reports |= {
        "json": as_json(report),
        "html": report_page(report, controller, figures(report, host, controller, simulation, stepped), simulation),
    }
    insist(report.verdicts)
    golden = golden_vectors(host) if "selftest" in delivery.extras else np.zeros(0)
    files |= firmware_files(code, files, delivery.extras, golden)
    files |= {file: fmu(code, files) for file in fmu_names(name, delivery.extras)}
    export = Export(target.name, code, golden, {file: digest(content) for file, content in sorted(files.items())})
    files |= {f"report.{kind}": content for kind, content in reports.items()}
    publish(out, files | {spec_file(name): controller.source.text.encode(), FILE: dump(controller, export)})
    return report


def _with_new_comments(controller: Controller, folder: Path) -> Controller:
    """Comments that were added to the folder's spec go along with it."""
    file = spec_file(controller.name)
    if not (folder / file).exists() or has_digest(folder / file, written_files(folder).get(file)):
        return controller
    source = load_spec(folder / file)
    stands_alone = source.spec.plant.coordinates or not controller.problem.frame.origin.any()
    return replace(controller, source=source) if stands_alone else controller


def export(
    folder: str | Path,
    out: str | Path,
    target: str = "host",
    *,
    arithmetic: str | None = None,
    extras: Iterable[str] = (),
    cc: str | None = None,
    cflags: str | None = None,
    progress: Progress = silent,
) -> Report:
    """Emit a stored controller for a target, with no new training, and check it there."""
    delivery, folder, out = choose_delivery(target, arithmetic, extras, cc, cflags), Path(folder), Path(out)
    controller = _with_new_comments(load_current(folder).controller, folder)
    check_output(out, delivery.names(controller.name), controller.source)
    with reporting_failure(controller.name, out) as reports:
        return release(controller, delivery, out, reports, progress)
