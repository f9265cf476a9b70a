"""The online MPC in float32 C, on an emulated Cortex-M4F."""

from pathlib import Path

import numpy as np

from benchmarks.common import source_of
from benchmarks.emulated import Emulated
from benchmarks.online_mpc import DAQP_INFINITY, DAQP_SOFT, OnlineMpc

DAQP = "daqp", "0.7.2"


class EmbeddedMpc(OnlineMpc):
    """`cycles` has those of each step. A new design for new readings is put in place free of charge."""

    horizon, strips = 10, 4

    def __init__(self, plant, backoff, tuning, flags):
        super().__init__(plant, backoff, tuning)
        qp, root = self.design, source_of(*DAQP) / "csrc"
        self.remembers = bool(plant.dR.any() or np.isfinite(plant.du_limits).any())
        count = len(qp.hessian)
        self.simple = count * np.array_equal(qp.rows[:count], np.eye(count))  # bounds on single moves
        sizes = {"STATES": plant.n, "INPUTS": plant.m, "OUTPUTS": len(plant.sensed), "SETPOINTS": len(plant.C)}
        sizes |= {"LOADS": qp.loads.shape[1], "DELAY": plant.delay, "HORIZON": self.horizon, "ROWS": len(qp.rows)}
        sizes |= {"SIMPLE": self.simple, "REMEMBERS": self.remembers, "FILTERS": qp.gain is not None}
        sizes |= {"EXACT": not plant.y_error.any(), "DAQP_SINGLE_PRECISION": True}
        options = [*(f"-D{key}={int(value)}" for key, value in sizes.items()), f"-I{root}/include", f"-I{root}/src"]
        source = Path(__file__).with_suffix(".c")
        self.core = Emulated("cortex-m4f", [source, *options, "-fsingle-precision-constant", *flags])
        self.core.put("sense", DAQP_SOFT * qp.is_soft, "<i4")
        self.cycles = []

    def _install(self):
        """With hessian = R'R and w = R d, the QP asks for the shortest w. Its rows get unit length."""
        plant, qp = self.plant, self.design
        inverse = np.linalg.inv(np.linalg.cholesky(qp.hessian).T)
        length = np.linalg.norm(qp.rows @ inverse, axis=1)[:, None]
        rows, shift = qp.rows @ inverse / length, qp.shift / length
        columns = shift.shape[1] - 1 - plant.m * (not self.remembers)
        low, high = (
            (end / length[:, 0] - shift[:, -1]).clip(-DAQP_INFINITY, DAQP_INFINITY) for end in (qp.low, qp.high)
        )
        arrays = qp.model._asdict() | {"loads": np.pad(qp.loads, [(0, 0), (0, 1)]), "sensed": plant.sensed}
        arrays |= {
            "triangle": rows[np.triu_indices(self.simple)],
            "rows": rows[self.simple :],
            "low": low,
            "high": high,
        }
        arrays |= {"shift": shift[:, :columns], "free_move": qp.free[:, [*range(columns), -1]]}
        arrays |= {"first_move": inverse[: plant.m], "u_low": plant.u_limits.low, "u_high": plant.u_limits.high}
        for name, values in (arrays | ({} if qp.gain is None else {"gain": qp.gain})).items():
            self.core.put(name, values)
        self.core.run("refactor")

    @property
    def failures(self):
        """The samples at which DAQP gave up."""
        return int(self.core.get("failures", 1, "<i4")[0])

    def step(self, y, r, readings):
        is_first = self.estimate is None
        self.prepare(y, r, readings)
        if is_first:
            self.core.put("estimate", self.estimate)
            self.core.put("sent", self.sent)
            self.core.run("start")
        if is_first or len(readings):
            self._install()
        cycles, (*_, u) = self.core.run("step", y, r, np.zeros(self.plant.m))
        self.cycles.append(cycles)
        return u
