"""What the benchmarks share: a work folder, the examples, and tables."""

import tomllib
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent
WORK = ROOT / "build" / "benchmarks"


def example(name, **sections):
    """An example's spec, with these sections put in place of its own."""
    return tomllib.loads((ROOT / "examples" / f"{name}.toml").read_text()) | sections


def table(header, rows):
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))
