"""The accuracy to train toward: eta of Eq. 16 and mu of Eq. 18."""

from dataclasses import dataclass

import numpy as np

from rmpcgen.certificate import Ellipsoid, Guard
from rmpcgen.certificate.margins import Margins
from rmpcgen.errors import InputError
from rmpcgen.problem import Problem
from rmpcgen.problem.describe import lopsided
from rmpcgen.records import Array
from rmpcgen.spec import Spec, arrays


@dataclass(frozen=True)
class Goal:
    """A share `mu` of the states must have every input within `eta`, in physical units, of the teacher's."""

    eta: Array
    mu: float
    required: bool
    origin: str

    def over_eta(self, errors: Array) -> Array:
        """For each state, its largest error in units of eta. Eq. 17 asks that this is at most one."""
        return np.asarray(np.abs(errors / self.eta).max(1))


def stated_goal(spec: Spec, inputs: int) -> Goal | None:
    given = spec.accuracy
    constants = given.lipschitz, given.delta_loc, given.c_delta_u
    if given.eta is None and not any(constants):
        return None
    if spec.network.objective == "cost":
        raise InputError('network.objective is "cost", which leaves the teacher: remove accuracy.eta, or that key.')
    if given.eta is not None and any(constants):
        raise InputError("accuracy.eta stands beside the constants of Eq. 16: give one or the other.")
    if given.eta is not None:
        eta = arrays.vector("accuracy.eta", given.eta, inputs, "input")
        if (eta <= 0).any():
            raise InputError(f"accuracy.eta is {given.eta}: it must be above zero.")
        return Goal(eta, given.mu, True, "stated in the spec")
    if not (given.lipschitz and given.delta_loc and given.c_delta_u):
        raise InputError("accuracy.lipschitz, accuracy.delta_loc and accuracy.c_delta_u go together: give all three.")
    eta = np.full(inputs, np.sqrt(given.delta_loc / given.c_delta_u) / given.lipschitz)
    return Goal(eta, given.mu, True, "from Eq. 16")


def trains_on_cost(spec: Spec, problem: Problem) -> bool:
    """By default a network imitates if the spec asks for the paper's method, or the teacher sees the whole job."""
    if spec.network.objective:
        return spec.network.objective == "cost"
    if stated_goal(spec, problem.m) or spec.network.recipe == "paper":
        return False
    plant = problem.plant
    return bool(
        plant.frame.tracking
        or lopsided(plant)
        or plant.has_constant
        or plant.dR.any()
        or plant.outputs
        or plant.frame.measured
    )


def derived_goal(problem: Problem, guard: Guard, moves: Array, mu: float) -> Goal:
    """An ellipsoid that contracts by rho stays invariant under an input error eta if rho + eta b <= 1.

    That eta is capped at a share of the largest move. Far under the cap it is too fine to learn, and then the cap
    stands: the guard keeps the state inside in any case.
    """
    share, margins = 0.01 if problem.n <= 4 else 0.05, Margins(problem, guard.interface)
    largest = np.abs(moves).max(0)
    cap = share * np.maximum(largest, 1e-3 * largest.max() + 1e-12)
    parts = [
        (each.shape.bound - margins.image(each.shape, each.F))[0]
        / (np.linalg.norm(each.shape.rows @ problem.B, axis=1).max(0) @ cap)
        for each in (emitted.exact for emitted in guard.sets[: guard.hard])
        if isinstance(each.shape, Ellipsoid)
    ]
    part = max(parts, default=0)
    scale = problem.frame.scale[problem.frame.nx :]
    if 0.5 <= part < 1:
        return Goal(part * cap * scale, mu, False, "derived: the input error under which an ellipsoid stays invariant")
    return Goal(cap * scale, mu, False, f"derived: {share:.0%} of the teacher's largest move")
