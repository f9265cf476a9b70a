"""The whole loop under a linear law, with its observer and dead time, where no limit binds. None of it is in the proof.

It chooses gains, and says where the loop comes to rest under a constant load.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_discrete_lyapunov

from rmpcgen.estimator.terms import on_x_and_u
from rmpcgen.problem import Problem, loads
from rmpcgen.problem.lqr import decays, resting_gain, some_vertices
from rmpcgen.problem.outputs import tracked_from_outputs
from rmpcgen.problem.record import Loads
from rmpcgen.problem.setpoints import rest_changes, true_rests
from rmpcgen.records import Array


@dataclass(frozen=True)
class Wiring:
    """A plant with outputs, the observer's gain, and any tube's."""

    plant: Problem
    gain: Array
    tube_gain: Array | None

    @staticmethod
    def of(problem: Problem) -> Wiring:
        assert problem.estimator
        observer = problem.estimator.observer
        return Wiring(problem.estimator.plant, observer.gain, observer.tube.gain if observer.tube else None)

    @property
    def C(self) -> Array:
        assert self.plant.outputs
        return self.plant.outputs.C

    @property
    def model(self) -> list[Array]:
        return np.hsplit(on_x_and_u(self.plant.frame, self.plant.middle), [self.plant.frame.nx])

    def loop(
        self, K: Array, g: int, lag: int, rest_map: Array | None = None, load_gain: float = 0
    ) -> tuple[Array, Array]:
        """Under vertex g: maps from the loop's state and the sensors' errors to its next state, and to (z, u).

        That state is z, the predicted x, the inputs on their way, any estimated load, and any tube's model.
        """
        plant, (A, B), n, m, nx = self.plant, self.model, self.plant.n, self.plant.m, self.plant.frame.nx
        sizes = [n, nx, lag * m, nx * (rest_map is not None), n * (self.tube_gain is not None), len(self.C)]
        z, predicted, pending, load, nominal, error = np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1])
        correction = self.gain @ (self.C @ (z[:nx] - predicted) + error)
        estimate = ahead = predicted + correction
        for j in range(lag):
            ahead = A @ ahead + B @ pending[j * m : (j + 1) * m]
        seen, rest = np.vstack([ahead, z[nx:]]), np.zeros((n + m, sum(sizes)))
        if rest_map is not None:
            load = load + load_gain * (correction - load)
            rest = rest_map @ load
        u = rest[n:] + K @ ((seen if self.tube_gain is None else nominal) - rest[:n])
        if self.tube_gain is not None:
            u, nominal = u + self.tube_gain @ (seen - nominal), plant.middle @ np.vstack([nominal, u])
        applied, pending = np.split(np.vstack([pending, u]), [m])
        following = np.vstack([plant.AB[g, :nx] @ np.vstack([z, applied]), u])[:n]
        predicted = plant.middle[:nx] @ np.vstack([estimate, z[nx:], applied])
        return np.vstack([following, predicted, pending, load, nominal]), np.vstack([z, u])

    def steady_correction(self) -> Array:
        """From a constant distance of the plant's next state from the model's, to the observer's correction."""
        A, uncorrected = self.model[0], np.eye(len(self.gain)) - self.gain @ self.C
        error = np.linalg.solve(np.eye(len(A)) - uncorrected @ A, uncorrected)
        return np.asarray(self.gain @ self.C @ (A @ error + np.eye(len(A))))

    def rest_map(self) -> Array:
        """From a constant correction to the (x, u) of the guard at which the measured outputs are at their setpoint."""
        plant, frame, (A, B), nx = self.plant, self.plant.frame, self.model, self.plant.frame.nx
        assert frame.tracking
        assert plant.outputs
        # After its correction, the estimate still leaves this much of the sample unexplained.
        unexplained = (np.eye(len(self.C)) - self.C @ self.gain) @ np.linalg.pinv(self.gain)
        wanted = -np.vstack([np.eye(nx), tracked_from_outputs(frame, plant.outputs) @ unexplained])
        tracked = frame.tracking.C * frame.scale[:nx]
        rest = rest_changes(np.hstack([A - np.eye(nx), B]), tracked, np.ones(nx + plant.m), wanted)[0]
        # The prediction leaves out the corrections that are still to come.
        ahead = np.eye(nx)
        for _ in range(frame.lag):
            rest[:nx], ahead = rest[:nx] - ahead, A @ ahead
        if self.tube_gain is not None:
            closed = plant.middle @ np.vstack([np.eye(plant.n), self.tube_gain])
            gap = np.linalg.solve(np.eye(plant.n) - closed, np.eye(plant.n, nx) @ ahead)
            rest -= np.vstack([gap[:nx], self.tube_gain @ gap])
        return rest

    def corrections_at_rest(self) -> Array:
        """For each of the plant's `true_rests`."""
        rests, nx = true_rests(self.plant), self.plant.frame.nx
        return np.asarray((rests[..., :nx] - rests @ self.plant.middle[:nx].T) @ self.steady_correction().T)

    def loads(self, gain: float | None) -> Loads:
        """The load is the observer's correction, averaged. Its gain is chosen here, unless an earlier one is given."""
        plant, frame, rest_map = self.plant, self.plant.frame, self.rest_map()
        assert plant.outputs
        if not gain:
            K, on_z = resting_gain(plant), frame.on_z_and_u(rest_map)
            gain = loads.best_gain(plant, lambda each, g: self.loop(K, g, frame.lag, on_z, each), plant.outputs.error)
        at_input = self.steady_correction() @ self.model[1]
        return loads.scaled_loads(frame, rest_map, np.abs(self.corrections_at_rest()).max((0, 1)), at_input, gain)


def guarded_rests(problem: Problem) -> Array:
    """For each vertex and each of `rest_corners`: the guard's own (z, u), where the true plant has no offset."""
    if not problem.estimator:
        return true_rests(problem)
    wiring = Wiring.of(problem)
    return np.asarray(wiring.corrections_at_rest() @ problem.frame.on_z_and_u(wiring.rest_map()).T)


def stable_vertices(problem: Problem, K: Array) -> int:
    """Of the true plant's `some_vertices`, how many come to rest under this gain."""
    if not problem.estimator:
        return loads.stable_vertices(problem, K)
    frame, wiring = problem.frame, Wiring.of(problem)
    rest_map, gain = (frame.on_z_and_u(wiring.rest_map()), frame.loads.gain) if frame.loads else (None, 0)
    loops = (wiring.loop(K, g, frame.lag, rest_map, gain)[0] for g in some_vertices(wiring.plant))
    return sum(decays(each[:, : len(each)]) for each in loops)


def felt_noise(problem: Problem) -> Array:
    """For each entry of the guard's z: the size of uniform noise that varies as much as the sensors' noise makes it."""
    if not problem.estimator or problem.estimator.observer.tube:
        return problem.sensor
    wiring, frame = Wiring.of(problem), problem.frame
    A, noisy = wiring.model[0], wiring.gain * problem.estimator.outputs.error
    spread = solve_discrete_lyapunov(A - wiring.gain @ wiring.C @ A, noisy @ noisy.T)
    ahead = np.eye(frame.nz, frame.nx) @ np.linalg.matrix_power(A, frame.lag)
    return np.asarray(np.sqrt(np.abs(np.diag(ahead @ spread @ ahead.T))))
