"""`train` and `build`: the whole chain."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from rmpcgen.certificate.design import design_tables
from rmpcgen.certificate.guard import make_guard
from rmpcgen.certificate.record import BISECTIONS
from rmpcgen.dataset import make_dataset
from rmpcgen.errors import InputError
from rmpcgen.estimator import without_estimator
from rmpcgen.goal import derived_goal, stated_goal, trains_on_cost
from rmpcgen.network import Network
from rmpcgen.pipeline.affording import Allowance
from rmpcgen.pipeline.assessment import assess
from rmpcgen.pipeline.delivery import Delivery, check_output, choose_delivery, compiled, make_code
from rmpcgen.pipeline.diagnosis import examine
from rmpcgen.pipeline.labelling import checked_seed, labeller
from rmpcgen.pipeline.release import footprint_on, release, reporting_failure
from rmpcgen.problem.interface import make_interface
from rmpcgen.records import Progress, silent
from rmpcgen.report.record import Report
from rmpcgen.runner.calls import Machine
from rmpcgen.spec import Source, SpecLike, load_spec
from rmpcgen.store.folder import FILE, publish, written_files
from rmpcgen.store.record import Controller, spec_file
from rmpcgen.store.saving import dump
from rmpcgen.teacher import Labels, Workers, join
from rmpcgen.training.learn import History, Learned, check_device, learn
from rmpcgen.training.linear import resting_law
from rmpcgen.training.recipes import TrainingTask
from rmpcgen.tuning.choice import tune
from rmpcgen.verification.budget import check_budget
from rmpcgen.verification.safety import check_certificate
from rmpcgen.verification.tracking import led_states
from rmpcgen.verification.verdict import insist


def _with(draft: Controller, learned: Learned) -> Controller:
    return replace(draft, **vars(learned))


def _guard_alone(draft: Controller) -> Machine:
    """With no estimator either, so that it takes the guard's own state. It corrects a move as NAME_step will."""
    delivery, alone = choose_delivery("host"), replace(draft, problem=without_estimator(draft.problem))
    with compiled(replace(make_code(alone, delivery), caller_bisections=BISECTIONS), delivery.target) as (host, _):
        return host


def _with_led_states(draft: Controller, task: TrainingTask) -> TrainingTask:
    """Each set gets up to a third as many states again, from the setpoint changes of the table alone."""
    host, rng = _guard_alone(draft), np.random.default_rng([draft.seed, 3])

    def extended(labels: Labels) -> Labels:
        more = task.label(led_states(host, len(labels) // 3, rng), "Labelling along setpoint changes")
        return join(labels, more[more.solved])

    training, validation, public = map(extended, (task.training, task.validation, task.public))
    return replace(task, training=training, validation=validation, public=public)


def make_controller(
    source: Source, delivery: Delivery, workers: Workers, seed: int, device: str, progress: Progress
) -> Controller:
    spec, trial = source.spec, examine(source, replace(workers, scheduler=None), progress)
    teacher = trial.teacher
    problem, label = teacher.problem, labeller(teacher, workers, progress)
    on_cost = trains_on_cost(spec, problem)
    is_tuned = on_cost or spec.network.hidden == []
    imitates = not is_tuned or bool(stated_goal(spec, problem.m))
    dataset = make_dataset(trial.labelled, label, spec.training.samples, seed, imitates)
    training, private, fresh = map(dataset.feasible, ("training", "private", "fresh"))
    validation, public = map(dataset.feasible, ("validation", "public")) if imitates else (training, training)
    # The matrices are small. Threads gain nothing on them, and on a busy machine they take five times as long.
    with threadpool_limits(1):
        table, *smaller = design_tables(teacher, training, trial.candidates, seed, is_tuned, progress)
    guard = make_guard(problem, table, make_interface(problem.frame))
    goal = stated_goal(spec, problem.m) or derived_goal(problem, guard, training.u, spec.accuracy.mu)
    draft = Controller(
        source=source,
        seed=seed,
        problem=problem,
        table=table,
        network=Network(),
        linear_law=None,
        quantisation=None,
        goal=goal if imitates else None,
        history=History(),
        layouts=dataset.layouts,
        private=private,
        fresh=fresh,
    )
    least = Learned(Network(linear=resting_law(problem), aims_at_goal=True)) if is_tuned else Learned()
    allowance = Allowance([replace(_with(draft, least), table=each) for each in (table, *smaller)], delivery)
    if allowance.draft.table is not table:
        draft = replace(draft, table=allowance.draft.table)
        guard = make_guard(problem, draft.table, guard.interface)
    task = TrainingTask(teacher, training, validation, public, guard, label, goal, spec.training, device, progress)
    if is_tuned:
        return _with(draft, tune(_guard_alone(draft), problem, task, spec.network, allowance.fits, seed))
    if problem.frame.tracking and not problem.frame.measured:
        task = _with_led_states(draft, task)
    return _with(draft, learn(task, spec.network, allowance.fits, seed))


def _check_holds_no_code(out: Path, names: list[str], source: Source) -> None:
    check_output(out, names, source)
    if code := [name for name in written_files(out) if name.endswith(".c") and (out / name).exists()]:
        raise InputError(
            f"{out} holds {code[0]}, which a new controller would leave stale: "
            "run `rmpcgen build` to renew both, or train into another folder."
        )


def train(
    spec: SpecLike,
    out: str | Path,
    target: str = "host",
    *,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    device: str = "cpu",
    progress: Progress = silent,
) -> Report:
    """Label, certify and train, and store the controller. The target matters only to what it can afford."""
    source, delivery, workers, out = load_spec(spec), choose_delivery(target), Workers(jobs, scheduler), Path(out)
    names = [spec_file(source.spec.name), FILE]
    check_device(device)
    _check_holds_no_code(out, names, source)
    with reporting_failure(source.spec.name, out):
        controller = make_controller(source, delivery, workers, checked_seed(seed), device, progress)
        insist(check_certificate(code := make_code(controller, delivery)))
        with compiled(code, delivery.target) as (host, scratch):
            report = replace(assess(controller, host, target), files=tuple(names))
            if (budget := controller.budget).is_stated:
                report.verdicts.extend(check_budget(footprint_on(delivery.target, host, scratch, budget), budget))
        insist(report.verdicts)
        _check_holds_no_code(out, names, source)
        publish(out, dict(zip(names, (source.text.encode(), dump(controller, None)), strict=True)))
    return report


def build(
    spec: SpecLike,
    out: str | Path,
    target: str = "host",
    *,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    device: str = "cpu",
    arithmetic: str | None = None,
    extras: Iterable[str] = (),
    cc: str | None = None,
    cflags: str | None = None,
    progress: Progress = silent,
) -> Report:
    """Label, certify, train, emit and check. `out` changes only if no check fails."""
    source, workers, out = load_spec(spec), Workers(jobs, scheduler), Path(out)
    delivery = choose_delivery(target, arithmetic, extras, cc, cflags)
    check_device(device)
    check_output(out, delivery.names(source.spec.name), source)
    with reporting_failure(source.spec.name, out) as reports:
        controller = make_controller(source, delivery, workers, checked_seed(seed), device, progress)
        return release(controller, delivery, out, reports, progress)
