"""The cycles of NAME_step on a Cortex-M4F, beside those of online MPC, each in its own closed loop."""

import numpy as np

from benchmarks.builds import built
from benchmarks.common import example, geometric_mean, table
from benchmarks.embedded_mpc import EmbeddedMpc
from benchmarks.emulated import PEER_FLAGS, STATE, Emulated
from benchmarks.job_plant import JobPlant
from benchmarks.jobs import JOBS, read, score
from benchmarks.online_mpc import OnlineMpc
from rmpcgen.emit.source import c_files
from rmpcgen.pipeline.delivery import choose_delivery, make_code
from rmpcgen.store.loading import load

REGULATORS = {"antenna": 50, "cart_pole": 100}  # the samples in a run: about their settling time
STARTS = 24
TRIAL_STEPS = 40  # of the first run, by which the peer's flags are chosen


class EmbeddedC:
    """A stored controller's C for the Cortex-M4F. `cycles` has those of each step."""

    def __init__(self, controller, folder):
        for name, content in c_files(make_code(controller, choose_delivery("cortex-m4f"))).items():
            (folder / name).write_bytes(content)
        self.name, self.m, self.cycles = controller.name, controller.problem.m, []
        self.core = Emulated("cortex-m4f", ["-std=c99", folder / f"{self.name}.c"])

    def _call(self, function, *vectors):
        return self.core.run(f"{self.name}_{function}", STATE, *vectors)

    def start(self, u):
        self._call("init")
        self._call("set_input", u)

    def step(self, y, r, readings):
        if len(readings):
            self._call("set_measured", readings)
        if len(r):
            self._call("set_reference", r)
        cycles, (_, u) = self._call("step", y, np.zeros(self.m))
        self.cycles.append(cycles)
        return u


def saturating_runs(plant, controller, steps):
    """From certified starts at which the best move with no limits is past one, each with a plant of its own."""
    rng, problem, free = np.random.default_rng(0), controller.problem, OnlineMpc(plant, 0, 1).design.free
    z = rng.uniform(problem.region_min, problem.region_max, (100 * STARTS, problem.n))
    starts = problem.frame.physical_z(z[controller.table.covers(problem, z)])
    starts = [x for x in starts if not plant.u_limits.holds(free[:, : plant.n] @ x)][:STARTS]
    runs = [{"x": x, "steps": steps, "vertex": rng.integers(len(plant.family.corners))} for x in starts]
    runs = [run | {"parameters": {name: rng.uniform(*ends) for name, ends in plant.ranges.items()}} for run in runs]
    return {"backoff": 0, "band": np.inf, "run": runs}


def best_peer(plant, scenarios):
    """With the flags that make it fastest."""

    def peer(flags):
        return EmbeddedMpc(plant, scenarios["backoff"], scenarios.get("tuning", 1), flags)

    def trial_cycles(flags):
        score(plant, tried := peer(flags), scenarios | {"run": [scenarios["run"][0] | {"steps": TRIAL_STEPS}]}, 0)
        return np.mean(tried.cycles)

    return peer(min(PEER_FLAGS, key=trial_cycles))


def costs(plant, controller, scenarios):
    return np.array([score(plant, controller, scenarios, index).cost for index in range(len(scenarios["run"]))])


def _row(name, spec, scenarios=None):
    folder, _, report = built(f"job {name}", spec)
    plant, controller = JobPlant(spec), load(folder).controller
    scenarios = scenarios or saturating_runs(plant, controller, REGULATORS[name])
    (folder / "m4f").mkdir(exist_ok=True)
    ours, theirs = EmbeddedC(controller, folder / "m4f"), best_peer(plant, scenarios)
    cost = geometric_mean(costs(plant, ours, scenarios) / costs(plant, theirs, scenarios))
    cycles = [f"{np.mean(each.cycles):,.0f} / {max(each.cycles):,}" for each in (ours, theirs)]
    leads = [f"**{measure(theirs.cycles) / measure(ours.cycles):.1f}x**" for measure in (np.mean, max)]
    return [name, report["network"]["hidden"] or "linear", *cycles, *leads, f"{cost:.2f}", theirs.failures]


def steps():
    rows = [_row(name, example(name, network={"objective": "cost"})) for name in REGULATORS]
    rows += [_row(name, read(name), read(f"{name}.runs")) for name in JOBS]
    header = [
        "Plant",
        "Shipped",
        "rmpcgen: mean / worst",
        "DAQP: mean / worst",
        "Lead in the mean",
        "In the worst step",
    ]
    return table([*header, "Cost over DAQP's", "Samples that DAQP gave up"], rows)
