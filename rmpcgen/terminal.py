"""What the command line shows: progress and errors on stderr, and results on stdout."""

import gc
import signal
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from rmpcgen.errors import RmpcgenError

if TYPE_CHECKING:
    from rmpcgen.pipeline.diagnosis import Diagnosis
    from rmpcgen.records import Progress
    from rmpcgen.report.record import Report
    from rmpcgen.verification.simulation import Score, Simulation
    from rmpcgen.verification.verdict import Verdict

_COLOURS = {"proved": "green", "tested": "blue", "failed": "red", "unknown": "yellow", "not run": "yellow"}


@contextmanager
def running() -> Iterator[Progress]:
    """Show each stage as it runs, and turn an error into a message and an exit code."""
    from rich import console, progress

    errors, seen = console.Console(stderr=True), set()
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    bar = progress.Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal)
    task = bar.add_task("Starting", total=None)

    def show(stage: str, done: int, total: int) -> None:
        bar.update(task, description=stage, completed=done, total=total + 1e-9)
        if stage not in seen and not errors.is_terminal:
            typer.echo(f"{stage}...", err=True)
        seen.add(stage)

    # Importing PyTorch and the rest makes a million objects that never die. Seldom collecting saves over a second.
    gc.set_threshold(100_000)
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with bar if errors.is_terminal else progress.Progress(disable=True, console=console.Console(quiet=True)):
            yield show
    except (RmpcgenError, OSError, KeyboardInterrupt) as error:
        show_verdicts(getattr(error, "verdicts", ()))
        interrupted = isinstance(error, KeyboardInterrupt)
        typer.echo(
            "\n".join(["Interrupted." if interrupted else f"Error: {error}", *getattr(error, "__notes__", ())]),
            err=True,
        )
        raise typer.Exit(130 if interrupted else getattr(error, "exit_code", 2)) from error
    finally:
        signal.signal(signal.SIGTERM, previous)


def _line(title: str, text: str) -> None:
    typer.echo(
        textwrap.fill(
            text,
            118,
            initial_indent=f"{title:<12} ",
            subsequent_indent=" " * 13,
            break_long_words=False,
            break_on_hyphens=False,
        )
    )


def show_verdicts(verdicts: Iterable[Verdict]) -> None:
    for verdict in verdicts:
        result = typer.style(f"{verdict.result:<8}", fg=_COLOURS[verdict.result])
        typer.echo(f"{result}{verdict.name}: {verdict.detail.splitlines()[0]}")


def _show_scores(scores: Iterable[Score]) -> None:
    typer.echo(f"{'':<20}{'mean cost':>12}{'over LMI':>10}{'worst':>10}{'broken runs':>13}{'us a step':>11}")
    for each in scores:
        ratios = "".join(
            f"{'' if ratio is None else f'{ratio:.3g}':>10}" for ratio in (each.mean_ratio, each.worst_ratio)
        )
        timing = f"{each.microseconds:>11.2f}  {each.timed_as}"
        typer.echo(f"{each.controller:<20}{each.mean_cost:>12.5g}{ratios}{each.broken_runs:>13}{timing}")


def show_simulation(result: Simulation) -> None:
    from rmpcgen.report.wording import gain_in_words, response_table

    _show_scores(result.scores)
    typer.echo()
    table = response_table(result.responses)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        typer.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    typer.echo()
    for gain in result.gains:
        _line("Gain", f"The network {gain_in_words(gain)}.")
    for note in result.notes:
        _line("Note", note)


def show_report(report: Report, out: Path) -> None:
    from rmpcgen.report.wording import gain_in_words, worst_responses

    network, certificate, footprint = report.network, report.certificate, report.footprint
    show_verdicts(report.verdicts)
    typer.echo()
    size = f"{network.parameters:,} parameters, {network.macs:,} multiply-adds"
    _line("Certified", f"{certificate.region_share:.1%} of the region. Along each state: {'; '.join(report.extents)}")
    if network.hidden:
        _line("Network", f"{network.hidden}: {size}; {network.regions_visited:,} linear regions visited")
    if report.accuracy and not report.accuracy.goal.required:
        _line("Accuracy", report.accuracy.summary)
    for score in (each for each in report.costs[:1] if each.mean_ratio is not None):
        ratios = f"{score.mean_ratio:.3f} of the online LMI's (worst {score.worst_ratio:.3f})"
        _line("Cost", f"{ratios}, with {score.overridden:.1%} of steps overridden")
    for i, gain in enumerate(report.gains):
        _line("" if i else "Gain", f"the network {gain_in_words(gain)}")
    for i, line in enumerate(worst_responses(report.responses)):
        _line("" if i else "Response", line)
    if footprint:
        _line("Footprint", f"on {footprint.target}, {footprint.flash:,} bytes of flash and {footprint.ram:,} of RAM")
    if footprint and (step := footprint.step):
        modelled = " by the core's timing model" * bool(footprint.instructions)
        share = footprint.clock and f": {footprint.sample_share:.1%} of a sample at {footprint.clock / 1e6:g} MHz"
        _line("Step", f"{step.mean:,.0f} {footprint.unit}{modelled}; longest seen {step.worst:,}{share or ''}")
    for note in report.notes:
        _line("Note", note)
    if report.files:
        _line("Files", f"in {out}: {', '.join(dict.fromkeys(name.partition('/')[0] for name in report.files))}")


def show_diagnosis(found: Diagnosis) -> None:
    typer.echo(f"{found.name} is valid and robustly stabilisable, and it has a certificate.")
    _line("Plant", found.plant)
    _line("Region", found.region)
    _line("Feasible", f"{found.feasible:.0%} of {found.states} states drawn from the region")
    for title, lines in (("Limits", found.limits), ("Assumes", found.assumptions), ("Note", found.notes)):
        for i, line in enumerate(lines):
            _line("" if i else title, line)
