"""The report: every figure in it was measured on, or proved for, the emitted code."""

from dataclasses import dataclass

import numpy as np
from pydantic_core import to_json

from rmpcgen.dataset import Layout
from rmpcgen.training.learn import History
from rmpcgen.verification.accuracy import Accuracy
from rmpcgen.verification.budget import Footprint
from rmpcgen.verification.complexity import Complexity
from rmpcgen.verification.performance import Gain, Response
from rmpcgen.verification.region import Certified
from rmpcgen.verification.simulation import Score
from rmpcgen.verification.verdict import Verdict


@dataclass(frozen=True)
class Report:
    """A part is None, or empty, where the command does not measure it."""

    name: str
    version: str
    digest: str
    seed: int
    target: str
    arithmetic: str
    states: tuple[str, ...]
    verdicts: list[Verdict]
    assumptions: list[str]
    limits: list[str]
    enclosure: str
    notes: list[str]
    certificate: Certified
    network: Complexity
    accuracy: Accuracy | None
    dataset: tuple[Layout, ...]
    training: History
    footprint: Footprint | None = None
    costs: tuple[Score, ...] = ()
    responses: tuple[Response, ...] = ()
    gains: tuple[Gain, ...] = ()  # empty where there is no network
    files: tuple[str, ...] = ()

    @property
    def extents(self) -> list[str]:
        """The certified extent along each state, in words. Digits are cut toward the operating point."""
        ends = zip(self.states, self.certificate.extent_min, self.certificate.extent_max, strict=True)
        return [f"{name} from {_inward(low, high)} to {_inward(high, low)}" for name, low, high in ends]


def _inward(end: float, other: float) -> str:
    digit = 10 ** np.floor(np.log10(abs(end - other) + 1e-30) - 2)
    return f"{(np.ceil if end < other else np.floor)(end / digit) * digit + 0:.10g}"


def as_json(value: object) -> bytes:
    return to_json(value, indent=2, inf_nan_mode="null", fallback=lambda each: np.asarray(each).tolist()) + b"\n"
