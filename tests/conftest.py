import os
import shutil

import pytest
from filelock import FileLock
from support import SPRING, example, quick

import rmpcgen

SPECS = {
    "paper": example("paper_reactor"),
    "motor": quick("starter"),
    "cruise": quick("cruise", training={"samples": 300, "effort": 0.04}),
    "servo": quick("servo_tracking", network={"hidden": [8, 8], "objective": "imitate"}),
    "soft": quick("soft_limits"),
    "delay": quick("current_loop"),
    "cart_pole": quick("cart_pole", (12, 12)),
    "plain": quick("two_input_reactor", network={"recipe": "paper", "hidden": [30, 60, 30]}),
    "spring": SPRING,
    "table": quick("antenna", ()),
}
EXTRAS = dict.fromkeys(["cruise", "table"], ("cmake", "arduino", "selftest"))


@pytest.fixture(scope="session", autouse=True)
def shared(tmp_path_factory):
    """A folder that all of pytest-xdist's workers see. It holds the label cache too."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ["RMPCGEN_CACHE"] = str(base / "cache")
    return base


@pytest.fixture(scope="session")
def built(shared):
    """The output folder of one of SPECS, made once. Do not change it: take a `copy`."""

    def folder(name, arithmetic="float"):
        out = shared / f"built-{name}-{arithmetic}"
        with FileLock(f"{out}.lock"):
            if not (out / "controller.json").exists():
                if arithmetic == "float":
                    rmpcgen.build(SPECS[name], out, extras=EXTRAS.get(name, ()))
                else:
                    rmpcgen.export(folder(name), out, arithmetic=arithmetic, extras=EXTRAS.get(name, ()))
        return out

    return folder


@pytest.fixture
def copy(built, tmp_path):
    return lambda *which: shutil.copytree(built(*which), tmp_path / "copy")
