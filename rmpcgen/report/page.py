"""report.html: one page with its figures inside it."""

import base64

from rmpcgen.emit.render import render
from rmpcgen.problem.describe import listed
from rmpcgen.report.plots import law_plot, phase_plot, region_plot, trajectory_plot
from rmpcgen.report.record import Report
from rmpcgen.runner.calls import Machine
from rmpcgen.store.record import Controller
from rmpcgen.verification.accuracy import errors
from rmpcgen.verification.loop import Runs
from rmpcgen.verification.simulation import OURS, Simulation
from rmpcgen.verification.verdict import Verdict


def figures(host: Machine, controller: Controller, simulation: Simulation, setpoints: Runs | None) -> dict[str, bytes]:
    problem = controller.problem
    return {
        "region": region_plot(host),
        "law": law_plot(host, controller.goal, errors(host, controller.private)),
        "phase": phase_plot(problem, simulation.runs),
        "trajectories": trajectory_plot(problem, simulation.runs),
    } | ({"setpoints": trajectory_plot(problem, {OURS: setpoints})} if setpoints else {})


def report_page(report: Report, controller: Controller, images: dict[str, bytes], simulation: Simulation) -> bytes:
    encoded = {name: base64.b64encode(image).decode() for name, image in images.items()}
    steps, runs = simulation.runs[OURS].status.shape
    values = {"report": report, "frame": controller.problem.frame, "spec": controller.source.text, "images": encoded}
    return render(
        "report/report.html",
        name=report.name,
        verdicts=report.verdicts,
        listed=listed,
        steps=steps,
        runs=runs,
        **values,
    )


def failure_page(name: str, verdicts: list[Verdict]) -> bytes:
    """For a run that ended before there was a controller to report on."""
    return render("report/page.html", name=name, verdicts=verdicts)
