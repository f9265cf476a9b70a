"""report.html: one page with its figures inside it."""

import base64

from rmpcgen.emit.render import render
from rmpcgen.problem.describe import listed
from rmpcgen.report.plots import law_plot, region_plot
from rmpcgen.report.record import Report
from rmpcgen.report.runs import phase_plot, trajectory_plot
from rmpcgen.report.wording import NO_NETWORK, gain_in_words, response_table
from rmpcgen.runner.calls import Machine
from rmpcgen.store.record import Controller
from rmpcgen.verification.accuracy import errors
from rmpcgen.verification.performance import OURS
from rmpcgen.verification.response import BAND
from rmpcgen.verification.schedule import Rehearsal
from rmpcgen.verification.simulation import Simulation
from rmpcgen.verification.verdict import Verdict


def figures(
    report: Report, host: Machine, controller: Controller, simulation: Simulation, stepped: Rehearsal
) -> dict[str, bytes]:
    problem = controller.problem
    return {
        "region": region_plot(host, report.certificate),
        "law": law_plot(host, controller.goal, errors(host, controller.private)),
        "phase": phase_plot(problem, simulation.runs, simulation.legs),
        "trajectories": trajectory_plot(problem, simulation.runs, simulation.legs),
    } | ({"setpoints": trajectory_plot(problem, stepped.runs, stepped.legs)} if problem.frame.tracking else {})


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
        band=BAND,
        estimates=controller.problem.plant is not controller.problem,
        responses=response_table(report.responses),
        gains=[f"The network {gain_in_words(gain)}." for gain in report.gains],
        no_network=None if controller.network.operations else NO_NETWORK,
        **values,
    )


def failure_page(name: str, verdicts: list[Verdict]) -> bytes:
    """For a run that ended before there was a controller to report on."""
    return render("report/page.html", name=name, verdicts=verdicts)
