"""The README's picture, from the build of the cart_pole example."""

from benchmarks.common import ROOT, WORK
from rmpcgen import simulate


def picture():
    folder = WORK / "builds" / "cart_pole"
    simulate(folder, out=folder / "simulation", steps=250)
    (ROOT / "docs" / "cart_pole.png").write_bytes((folder / "simulation" / "trajectories.png").read_bytes())
    return "![The cart and pole in closed loop](cart_pole.png)"
