"""The command line. It parses, calls the public function of the same name, and prints."""

import gc
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import rmpcgen
from rmpcgen.terminal import running, show_diagnosis, show_report, show_simulation, show_verdicts

app = typer.Typer(
    help=rmpcgen.__doc__,
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Spec = Annotated[Path, Argument(help="The plant's TOML file.")]
Folder = Annotated[Path, Argument(metavar="DIR", help="A folder that build, train or export wrote.")]
Out = Annotated[Path, Option("--out", "-o", help="The folder to write.")]
_TARGETS = "host, cortex-m4f, cortex-m0, rv32, avr, atmega328p, cuda, or a target's folder."
Target = Annotated[str, Option(help=_TARGETS)]
Seed = Annotated[int, Option(help="The same spec and seed give the same controller.")]
Jobs = Annotated[int | None, Option(help="Threads for labelling.  [default: every core]")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Label on this Dask cluster.")]
Device = Annotated[str, Option(help="Where PyTorch trains: cpu, cuda, cuda:1 ...")]
Arithmetic = Annotated[str | None, Option(help="float or fixed.  [default: the target's]")]
Extras = Annotated[
    list[str] | None, Option("--with", help="Also write cmake, arduino, selftest or fmu. May be repeated.")
]
Compiler = Annotated[str | None, Option(help="Use this compiler in place of the target's.")]
Flags = Annotated[str | None, Option(help="Compiler flags to put after the target's.")]


def _version(asked: bool) -> None:
    if asked:
        typer.echo(f"rmpcgen {rmpcgen.__version__}")
        raise typer.Exit


def _words(texts: list[str] | None) -> list[str]:
    return " ".join(texts or []).translate(str.maketrans(",;[]", "    ")).split()


def _numbers(option: str, text: str) -> list[float]:
    try:
        if ";" in text and "," in text:
            raise ValueError(f"{text!r} has both commas and semicolons")
        return [float(word) for word in _words([text])]
    except ValueError as error:
        raise typer.BadParameter(f"{error}. Write numbers like 0.1,-2", param_hint=option) from error


def _starts(x0: list[str], loose: list[str]) -> list[list[float]]:
    """Each --x0 is one start. A single one may go on in loose words, as in --x0 0.1 -2."""
    if loose and len(x0) != 1:
        raise typer.BadParameter(f"{loose[0]!r} belongs to no option. Write each start like 0.1,-2", param_hint="--x0")
    return [_numbers("--x0", " ".join([each, *loose])) for each in x0]


def _number(option: str, whole: str, part: str, example: str) -> float:
    try:
        return float(part)
    except ValueError as error:
        raise typer.BadParameter(f"{whole!r} lacks a number. Write it like {example}", param_hint=option) from error


def _schedule(entries: list[str]) -> tuple[list[float] | list[list[float]] | None, list[float | None] | None]:
    """Setpoints and their times. Lone numbers with no times make one list, which may be one setpoint's outputs."""
    parts = [each.partition("@") for each in entries]
    rows = [_numbers("--reference", values) for values, _, _ in parts]
    times = [_number("--reference", values + at + time, time, "250@120") if at else None for values, at, time in parts]
    if any(time is not None for time in times):
        return rows, times
    return ([row[0] for row in rows] if all(len(row) == 1 for row in rows) else rows) or None, None


def _parameters(entries: list[str]) -> dict[str, float]:
    values = {}
    for entry in entries:
        name, _, value = (part.strip() for part in entry.partition("="))
        if name in values:
            raise typer.BadParameter(f"{name!r} is given twice", param_hint="--set")
        values[name] = _number("--set", entry, value, "J=1.2")
    return values


@app.callback()
def main(version: Annotated[bool, Option("--version", callback=_version, help="Show the version.")] = False) -> None:
    """Exit codes: 0 done, 1 a check failed, 2 bad input or a missing tool."""
    # The libraries make a million lasting objects as they load. Searching those for garbage less often saves a second.
    gc.set_threshold(100_000)


@app.command()
def init(
    example: Annotated[str, Argument(help="starter, paper_reactor, servo_tracking ...")] = "starter",
    out: Annotated[Path | None, Option("--out", "-o", help="The file to write.  [default: EXAMPLE.toml]")] = None,
) -> None:
    """Write a commented starter spec."""
    with running():
        path = rmpcgen.init(example, out)
    typer.echo(f"Wrote {path}. Edit it, and then run: rmpcgen check {path}")


@app.command()
def check(spec: Spec, jobs: Jobs = None) -> None:
    """Say whether a spec can work, and how much is feasible."""
    with running() as progress:
        found = rmpcgen.check(spec, jobs=jobs, progress=progress)
    show_diagnosis(found)


@app.command()
def build(
    spec: Spec,
    out: Out,
    target: Target = "host",
    seed: Seed = 0,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    device: Device = "cpu",
    arithmetic: Arithmetic = None,
    extras: Extras = None,
    cc: Compiler = None,
    cflags: Flags = None,
) -> None:
    """Label, certify, train, emit and cross-check."""
    with running() as progress:
        report = rmpcgen.build(
            spec, out, target, seed=seed, jobs=jobs, scheduler=scheduler, device=device,
            arithmetic=arithmetic, extras=_words(extras), cc=cc, cflags=cflags, progress=progress,
        )  # fmt: skip
    show_report(report, out)


@app.command()
def label(
    spec: Spec,
    out: Annotated[Path, Option("--out", "-o", help="The CSV file to write.")],
    states: Annotated[Path | None, Option(help="A CSV file with one state a row.  [default: the dataset]")] = None,
    seed: Seed = 0,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Solve the LMI controller at given states."""
    with running() as progress:
        found = rmpcgen.label(spec, states, out, seed=seed, jobs=jobs, scheduler=scheduler, progress=progress)
    typer.echo(f"Wrote {out}: " + ", ".join(f"{n:,} {status}" for status, n in Counter(found.status).most_common()))


@app.command()
def train(
    spec: Spec,
    out: Out,
    target: Target = "host",
    seed: Seed = 0,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    device: Device = "cpu",
) -> None:
    """Label, certify and train, and store the controller."""
    with running() as progress:
        report = rmpcgen.train(
            spec, out, target, seed=seed, jobs=jobs, scheduler=scheduler, device=device, progress=progress
        )
    show_report(report, out)


@app.command()
def verify(folder: Folder) -> None:
    """Check a stored controller's certificate and accuracy again."""
    with running():
        report = rmpcgen.verify(folder)
    show_report(report, folder)


@app.command()
def export(
    folder: Folder,
    out: Out,
    target: Target = "host",
    arithmetic: Arithmetic = None,
    extras: Extras = None,
    cc: Compiler = None,
    cflags: Flags = None,
) -> None:
    """Emit a stored controller for a target."""
    with running() as progress:
        report = rmpcgen.export(
            folder, out, target, arithmetic=arithmetic, extras=_words(extras), cc=cc, cflags=cflags, progress=progress
        )
    show_report(report, out)


@app.command()
def crosscheck(
    folder: Folder,
    target: Annotated[str | None, Option(help=f"{_TARGETS}  [default: the one that DIR is for]")] = None,
    junit: Annotated[Path | None, Option(help="Write the results as JUnit XML.")] = None,
    cc: Compiler = None,
    cflags: Flags = None,
) -> None:
    """Compile the files as they are, and compare with PyTorch."""
    with running():
        verdicts = rmpcgen.crosscheck(folder, target, junit_file=junit, cc=cc, cflags=cflags)
    show_verdicts(verdicts)


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def simulate(
    context: typer.Context,
    folder: Folder,
    x0: Annotated[
        list[str] | None, Option(help="A start, like 0.1,-2. May be repeated.  [default: test states]")
    ] = None,
    reference: Annotated[
        list[str] | None,
        Option(
            help="A setpoint, with [tracking]. Repeat it for a schedule: 250@120 comes at 120 s (with no dt, at that "
            "sample), and one with no time once the loop has settled."
        ),
    ] = None,
    parameters: Annotated[
        list[str] | None, Option("--set", help="Fix a ranged parameter of the plant, like J=1.2. May be repeated.")
    ] = None,
    steps: Annotated[int | None, Option(help="Samples in a run.  [default: until the loop has settled]")] = None,
    out: Annotated[Path | None, Option("--out", help="The folder to write.  [default: DIR/simulation]")] = None,
) -> None:
    """Close the loop with the compiled C, beside the linear law."""
    starts, (setpoints, times) = _starts(x0 or [], context.args) or None, _schedule(reference or [])
    values, out = _parameters(parameters or []), out or folder / "simulation"
    with running() as progress:
        result = rmpcgen.simulate(
            folder, starts, out, steps=steps, reference=setpoints, times=times, parameters=values, progress=progress
        )
    show_simulation(result)
    typer.echo(f"Wrote the runs and their plots to {out}")
