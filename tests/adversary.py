"""An adversary that knows only the spec and the public interface. It samples the plant itself, within samples too."""

import numpy as np
from scipy.linalg import expm

from rmpcgen.runner.calls import Op
from rmpcgen.runner.status import Answer

PARTS = 6  # looks at a continuous plant within one sample


def span(table, key, count):
    high = np.broadcast_to(table.get(f"{key}_max", np.inf), count).astype(float)
    return np.broadcast_to(table.get(f"{key}_min", -high), count).astype(float), high


class World:
    """Many runs at once, of a spec whose plant is a list of vertices. x is a deviation from the operating point."""

    def __init__(self, spec, machine, runs, seed=0):
        plant, limits, load = spec["plant"], spec["limits"], spec.get("disturbance", {})
        self.machine, self.runs, self.rng = machine, runs, np.random.default_rng(seed)
        _, n, m = np.shape(plant["B"])
        self.x0, self.u0 = (
            np.broadcast_to(spec.get("operating_point", {}).get(key, 0.0), count) for key, count in (("x", n), ("u", m))
        )
        column = np.broadcast_to(
            np.reshape(load.get("Ec", load.get("E", np.zeros(n))), (n, 1)), (len(plant["B"]), n, 1)
        )
        corners = np.dstack([plant["A"], plant["B"], column])
        bank = np.concatenate([corners, np.tensordot(self.rng.dirichlet(np.full(len(corners), 0.5), 4), corners, 1)])
        self.steps = bank[None]
        if plant["time"] == "continuous":
            square = np.pad(bank, ((0, 0), (0, m + 1), (0, 0))) * plant["dt"]
            self.steps = np.array([expm(square * part / PARTS)[:, :n] for part in range(1, PARTS + 1)])
        Psi, soft = np.reshape(limits.get("Psi", []), (-1, n)), limits.get("soft", "")
        self.rows, self.is_soft = np.vstack([np.eye(n), Psi]), np.array([soft == "x"] * n + [soft == "psi"] * len(Psi))
        self.low, self.high = np.hstack([span(limits, "x", n), span(limits, "psi", len(Psi))]) - self.rows @ self.x0
        self.u_ends, self.du_ends, self.soft_u = span(limits, "u", m), span(limits, "du", m), soft == "u"
        self.noise, self.delay = np.broadcast_to(spec.get("sensor", {}).get("x_error", 0), n), plant.get("delay", 0)
        self.size, self.tracking = span(spec["region"], "x", n)[1] - self.x0, spec.get("tracking")
        self.restart()

    def restart(self):
        self.state, self.previous = (
            self.machine.fresh_states(self.runs),
            np.tile(self.u0.astype("f4").astype(float), (self.runs, 1)),
        )
        self.x, self.promised = np.zeros((self.runs, len(self.x0))), np.zeros(self.runs, bool)
        self.broken, self.nearest, self.kept = set(), 0, 0

    def probe(self, seen, u):
        return self.machine.call(Op.GUARD, self.x0 + seen, self.state, u)

    def to_edge(self):
        """Each run starts at the last certified point of a ray."""
        direction, inside, outside = self.rng.normal(size=self.x.shape) * self.size, np.zeros((self.runs, 1)), 50
        for _ in range(40):
            middle = (inside + outside) / 2
            certified = self.probe(middle * direction, np.nan * self.previous)["code"][:, None] < Answer.OUTSIDE
            inside, outside = np.where(certified, middle, inside), np.where(certified, outside, middle)
        self.x = inside * direction

    def set_reference(self):
        low, high = span(self.tracking, "r", len(self.tracking["C"]))
        r = np.where(self.rng.random((self.runs, len(low))) < 0.5, low, high)
        self.state = self.machine.call(Op.SET_REFERENCE, r, self.state)["state"]
        return r

    def _edge_move(self, seen):
        """Bisect from the guard's own answer to a wild move, to the last one that it leaves as it is."""
        wild = self.previous + self.rng.normal(size=self.previous.shape) * (self.u_ends[1] - self.u_ends[0])
        good = self.probe(seen, wild)["u"].astype(float)
        for _ in range(12):
            middle = ((good + wild) / 2).astype("f4")
            passes = (np.abs(self.probe(seen, middle)["u"] - middle) <= 1e-6 * (self.u_ends[1] - self.u_ends[0])).all(
                1, keepdims=True
            )
            good, wild = np.where(passes, middle, good), np.where(passes, wild, middle)
        return good

    def _note(self, kind, where):
        self.broken |= {kind} if np.any(where) else set()

    def step(self, outward):
        """Every plant and both loads are checked. The run goes on with the one that leads farthest along `outward`."""
        seen = self.x + self.noise * np.where(
            self.rng.random((self.runs, 1)) < 0.7, -np.sign(outward), self.rng.choice([-1, 1], self.x.shape)
        )
        done = self.probe(seen, self._edge_move(seen))
        u, status, self.state = done["u"].astype(float), done["code"], done["state"]
        certified, strict = status < Answer.OUTSIDE, status <= Answer.FALLBACK
        self._note("input", ((u < self.u_ends[0]) | (u > self.u_ends[1])).any(1) & (strict | (not self.soft_u)))
        self._note("rate", (u - self.previous < self.du_ends[0]) | (u - self.previous > self.du_ends[1]))
        self._note("left the region", self.promised & ~certified)
        applied = (self.previous if self.delay else u) - self.u0
        y = np.stack([np.column_stack([self.x, applied, np.full(self.runs, w)]) for w in (-1, 1)], axis=1)
        path = np.einsum("tgij,nwj->ntgwi", self.steps, y).reshape(self.runs, len(self.steps), -1, len(self.x0))
        values = path @ self.rows.T
        used = np.maximum(values / self.low, values / self.high).max(2)
        self._note("hard limit", (used[:, -1, ~self.is_soft] > 1).any(1) & certified)
        self._note("soft limit", (used[:, -1] > 1).any(1) & strict)
        self._note("between samples", (used[:, :, ~self.is_soft] > 1).any((1, 2)) & self.promised)
        self.nearest, self.kept = (
            max(self.nearest, used[strict].max(initial=0)),
            self.kept + (status == Answer.OK).sum(),
        )
        self.x = path[np.arange(self.runs), -1, (path[:, -1] * outward[:, None]).sum(2).argmax(1)].clip(-1e9, 1e9)
        self.previous, self.promised = u, certified

    def attack(self, steps):
        self.to_edge()
        for k in range(steps):
            if k % 12 == 0:
                outward = self.rng.normal(size=self.x.shape) / self.size
                if self.tracking and k:
                    self.set_reference()
            self.step(outward)
        return self.broken
