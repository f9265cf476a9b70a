"""The README's picture: one run of a job, by the emitted C and by online MPC."""

import numpy as np
from matplotlib.figure import Figure

from benchmarks.builds import built
from benchmarks.common import ROOT
from benchmarks.job_plant import JobPlant
from benchmarks.jobs import EmittedC, read, score
from benchmarks.online_mpc import OnlineMpc
from rmpcgen.report.plots import BLUE, LIMIT

JOB, RUN = "encoder_axis", 1
LABELS = "angle, rad", "rate, rad/s\n(not measured)", "current, A"


def _trace(plant, controller, scenarios):
    rows = []
    score(plant, controller, scenarios, RUN, lambda x, r, u: rows.append([*x, *u, *r]))
    return np.transpose(rows)


def picture():
    spec, scenarios = read(JOB), read(f"{JOB}.runs")
    plant, figure = JobPlant(spec), Figure(figsize=(8, 5), layout="constrained")
    ours = _trace(plant, EmittedC(plant, built(f"job {JOB}", spec)[0]), scenarios)
    theirs = _trace(plant, OnlineMpc(plant, scenarios["backoff"], scenarios["tuning"]), scenarios)
    time, panels = spec["plant"]["dt"] * np.arange(ours.shape[1]), figure.subplots(3, sharex=True)
    for panel, label, own, other in zip(panels, LABELS, ours, theirs, strict=False):
        panel.plot(time, other, color="#f0b25a", lw=3, label="online MPC, tuned on this run")
        panel.plot(time, own, color=BLUE, lw=1.2, label="rmpcgen's C")
        panel.set_ylabel(label)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].step(time, ours[-1], "k:", where="post", label="setpoint")
    for panel, limit in zip(panels[1:], (spec["limits"]["x_max"][1], spec["limits"]["u_max"]), strict=True):
        panel.hlines([-limit, limit], 0, time[-1], **LIMIT)
    panels[0].legend(frameon=False)
    panels[-1].set_xlabel("time, s")
    figure.savefig(ROOT / "docs" / "axis.png", dpi=100)
    return "![An encoder axis under the emitted C and under online MPC](axis.png)"
