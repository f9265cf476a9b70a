"""The report on a controller: all that follows from what is stored and from the compiled code, with no solver."""

import numpy as np

from rmpcgen.pipeline.diagnosis import limit_notes
from rmpcgen.problem.describe import assumptions, estimate_notes, held_notes, limits_in_words
from rmpcgen.report.record import Report
from rmpcgen.runner.calls import Machine
from rmpcgen.store.record import Controller
from rmpcgen.tuning.choice import LEAST_GAIN
from rmpcgen.verification.accuracy import Accuracy, measure_accuracy
from rmpcgen.verification.complexity import measure_complexity
from rmpcgen.verification.region import Certified, measure_certified
from rmpcgen.verification.safety import attack, check_estimate, check_recovery, promises


def _wide_final_set(controller: Controller, certified: Certified) -> list[str]:
    if certified.final_set is None:
        return []
    problem, frame = controller.problem, controller.problem.frame
    region = (np.maximum(problem.region_max, -problem.region_min) * frame.scale[: problem.n])[: frame.nx]
    wide = [name for name, is_wide in zip(frame.states, certified.final_set > region, strict=True) if is_wide]
    note = (
        f"The final set is wider than the region in {', '.join(wide)}. It holds for any network under the worst "
        "errors. `rmpcgen simulate` shows where this one settles."
    )
    return [note] if wide else []


def _notes(controller: Controller, certified: Certified, accuracy: Accuracy | None) -> list[str]:
    spec, layout, tracking = controller.source.spec, controller.layouts[0], controller.problem.frame.tracking
    notes = limit_notes(spec, controller.problem, layout.feasible / layout.drawn)
    notes += (
        held_notes(controller.problem.frame)
        + estimate_notes(controller.problem)
        + _wide_final_set(controller, certified)
    )
    if tracking and tracking.loads:
        notes.append("The cost includes the input that the load estimate spends on offsets. The baselines have none.")
    if controller.history.ringing:
        notes.append("Under some plants the network may ring near rest, inside the final set: try another seed.")
    if accuracy and not accuracy.goal.required and not accuracy.met:
        notes.append(
            "The network falls short of the derived eta. The proof does not rest on that. "
            "To make accuracy a requirement, state accuracy.eta."
        )
    if not controller.network.proposes:
        notes.append("There is no network: every move comes from the guard's table.")
    elif not controller.network.operations:
        why = "" if spec.network.hidden == [] else f" None was found that fits and lowers its cost by {LEAST_GAIN:.0%}."
        notes.append(f"There is no network: a clipped linear law proposes every move.{why}")
    elif not controller.goal:
        notes.append(
            "The network was trained on closed-loop cost, so eta does not apply. The costs stand in its place."
        )
    return notes


def assess(controller: Controller, host: Machine, target: str) -> Report:
    """The code's certificate must have passed its check. Of foreign code, no promise is listed."""
    code, problem, goal = host.code, controller.problem, controller.goal
    tests = np.vstack([controller.private.z, controller.fresh.z])
    certified = measure_certified(host, tests)
    accuracy = measure_accuracy(host, goal, controller.private, controller.fresh) if goal else None
    verdicts = [attack(host)] if code.foreign else [*promises(code), attack(host)]
    if problem.estimator:
        verdicts += [check_estimate(host), check_recovery(host)]
    if accuracy and accuracy.goal.required:
        verdicts.append(accuracy.verdict)
    return Report(
        name=code.name,
        version=code.version,
        digest=code.digest,
        seed=controller.seed,
        target=target,
        arithmetic="fixed point" if code.fixed else "float32",
        states=problem.frame.states,
        verdicts=verdicts,
        assumptions=assumptions(problem),
        limits=limits_in_words(problem),
        enclosure=problem.enclosure,
        notes=_notes(controller, certified, accuracy),
        certificate=certified,
        network=measure_complexity(code, tests),
        accuracy=accuracy,
        dataset=controller.layouts,
        training=controller.history,
    )
