"""A plant with sensors and dead time, simulated from the spec alone and closed through the public interface."""

from collections import deque
from itertools import product

import numpy as np
from adversary import PARTS, span
from scipy.linalg import expm

from rmpcgen.runner.calls import Op
from rmpcgen.runner.status import Answer


def _rates(plant, values):
    """[A, B, c] at these parameters. With num and den, the states are the output and its derivatives."""

    def read(key, default=0):
        return np.vectorize(lambda text: eval(str(text), {}, values), [float])(
            np.array(plant.get(key, default), object)
        )

    if "den" not in plant:
        return np.column_stack([read("A"), read("B"), read("c", [0] * len(plant["B"]))])
    (gain,), den = read("num"), read("den")
    return np.vstack([np.eye(len(den) - 2, len(den) + 1, 1), np.append(-den[:0:-1], [gain, 0]) / den[0]])


def _steps(spec):
    """For each part of a sample and each extreme plant, the map from (x, u, 1) to the state. w adds to the input."""
    plant, w = spec["plant"], spec.get("disturbance", {}).get("w_max", 0)
    ranges, bank = plant["parameters"], []
    for *corner, load in product(*map(np.atleast_1d, ranges.values()), {-w, w}):
        rates = _rates(plant, dict(zip(ranges, corner, strict=True)))
        rates[:, -1] += load * rates[:, -2]
        bank.append(np.pad(rates, ((0, 2), (0, 0))))
    return np.array([expm(np.array(bank) * plant["dt"] * part / PARTS)[:, :-2] for part in range(1, PARTS + 1)])


class Rig:
    """Many runs at once, of a continuous plant with one input and its first state measured. x is a deviation."""

    def __init__(self, spec, machine, starts):
        self.machine, self.steps, self.rng = machine, _steps(spec), np.random.default_rng(0)
        self.x = np.array(starts, float)
        (self.runs, n), point = self.x.shape, spec.get("operating_point", {})
        self.x0, self.u0 = np.eye(n)[0] * point.get("x", 0), point.get("u", 0)
        limits = np.array(span(spec["limits"], "x", np.size(spec["limits"]["x_max"])))
        self.low, self.high = limits - self.x0[: limits.shape[1]]
        self.u_ends, self.noise = np.ravel(span(spec["limits"], "u", 1)), max(spec["sensor"].values(), key=np.isscalar)
        self.state, self.promised = machine.fresh_states(self.runs), np.zeros(self.runs, bool)
        self.pending = deque([np.full(self.runs, self.u0, float)] * spec["plant"]["delay"])
        self.used = np.zeros((self.runs, len(self.low)))  # the most of each limit, in the latest sample

    def call(self, op, x=None, u=None):
        x, u = (each if each is None else np.broadcast_to(each, self.runs)[:, None] for each in (x, u))
        done = self.machine.call(op, x, self.state, u)
        self.state = done["state"]
        return done

    def hold_input(self, u):
        """As if this had been applied for a long time."""
        self.call(Op.SET_INPUT, u=u)
        self.pending = deque(np.full(self.runs, u, float) for _ in self.pending)

    def sample(self, noise=0, proposal=None, glitch=0):
        """The status. `noise` is a share of the sensor's error, less what float32 adds to it."""
        y = self.x0[0] + self.x[:, 0] + 0.999 * self.noise * noise + glitch
        done = self.call(Op.STEP if proposal is None else Op.GUARD, y, proposal)
        self.u, certified = done["u"][:, 0].astype(float), done["code"] <= Answer.SOFTENED
        assert ((self.u_ends[0] <= self.u) & (self.u <= self.u_ends[1])).all()
        self.promised |= certified
        return done["code"]

    def estimate(self):
        """The true error of the estimate, and its stated bound."""
        x, bound = np.hsplit(self.call(Op.ESTIMATE)["x"][:, : 2 * len(self.x0)].astype(float), 2)
        return np.abs(x - self.x0 - self.x), bound

    def move(self, plants=0, outward=None):
        """Under these plants, or under those that lead farthest along `outward`. Every plant counts in `used`."""
        self.pending.append(self.u)
        given = np.column_stack([self.x, self.pending.popleft() - self.u0, np.ones(self.runs)])
        path = np.einsum("tgij,nj->ntgi", self.steps, given)
        limited = path[..., : len(self.low)]
        self.used = np.maximum(limited / self.low, limited / self.high).max((1, 2))
        if outward is not None:
            plants = (path[:, -1] * outward[:, None]).sum(2).argmax(1)
        self.x = path[np.arange(self.runs), -1, plants % path.shape[2]]

    def run(self, samples, plants=0):
        """The last status, under the controller's own moves and random noise."""
        for _ in range(samples):
            status = self.sample(self.rng.uniform(-1, 1, self.runs))
            self.move(plants)
        return status
