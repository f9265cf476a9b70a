"""How near the compiled network is to the teacher, on states that never steered training (Eqs. 17-18, Table 1)."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import binomtest

from rmpcgen.goal import Goal
from rmpcgen.problem.describe import listed
from rmpcgen.records import Array
from rmpcgen.runner.calls import Machine
from rmpcgen.teacher import Labels
from rmpcgen.verification.verdict import Verdict

CONFIDENCE = 0.99
_BANDS = 6


@dataclass(frozen=True)
class Band:
    """A column of Table 1: the states at which the teacher's move lies in [low, high]."""

    input: str
    low: float
    high: float
    states: int
    worst: float
    mean: float


@dataclass(frozen=True)
class Accuracy:
    """`mu` is the private set's share within eta. `mu_at_least` is Clopper-Pearson's bound from the fresh draws."""

    goal: Goal
    states: int
    mu: float
    worst: Array
    mean: Array
    worst_state: Array
    fresh_states: int
    mu_at_least: float
    confidence: float
    bands: tuple[Band, ...]

    @property
    def met(self) -> bool:
        return self.mu >= self.goal.mu

    @property
    def summary(self) -> str:
        text = (
            f"mu = {self.mu:.4f} of {self.states:,} private states are within eta = {listed(self.goal.eta, 3)} "
            f"({self.goal.mu:g} {'asked' if self.goal.required else 'aimed at'}); "
            f"at least {self.mu_at_least:.4f} with {self.confidence:.0%} confidence"
        )
        return (
            text if self.met else f"{text}; the worst is off by {listed(self.worst, 3)} at {listed(self.worst_state)}"
        )

    @property
    def verdict(self) -> Verdict:
        """For a stated eta. A derived one is an aim for training, and no requirement."""
        return Verdict("Accuracy", "tested" if self.met else "failed", self.summary)


def errors(machine: Machine, labels: Labels) -> Array:
    frame = machine.code.problem.frame
    return np.asarray(np.abs(machine.net(frame.net_input(labels.z)) - frame.physical_u(labels.u)))


def lower_bound(successes: int, trials: int) -> float:
    return float(binomtest(successes, trials, alternative="greater").proportion_ci(CONFIDENCE, "exact").low)


def _bands(name: str, u: Array, error: Array) -> list[Band]:
    edges = np.linspace(u.min(), u.max(), _BANDS + 1)
    edges[np.abs(edges) < 0.01 * np.ptp(u)] = 0
    parts = [error[np.digitize(u, edges[1:-1]) == i] for i in range(_BANDS)]
    return [Band(name, edges[i], edges[i + 1], len(e), e.max(), e.mean()) for i, e in enumerate(parts) if len(e)]


def measure_accuracy(machine: Machine, goal: Goal, private: Labels, fresh: Labels) -> Accuracy:
    frame, error = machine.code.problem.frame, errors(machine, private)
    shares, u = goal.over_eta(error), frame.physical_u(private.u)
    return Accuracy(
        goal=goal,
        states=len(private),
        mu=float((shares <= 1).mean()),
        worst=error.max(0),
        mean=error.mean(0),
        worst_state=frame.physical_z(private.z[shares.argmax()]),
        fresh_states=len(fresh),
        mu_at_least=lower_bound(int((goal.over_eta(errors(machine, fresh)) <= 1).sum()), len(fresh)),
        confidence=CONFIDENCE,
        bands=tuple(band for j, name in enumerate(frame.inputs) for band in _bands(name, u[:, j], error[:, j])),
    )
