import gc
import hashlib
import os
import pickle
import shutil
from dataclasses import replace

import pytest
from filelock import FileLock
from support import DRIVE, ENCODER, SPRING, example, quick

import rmpcgen
from rmpcgen.certificate import design
from rmpcgen.emit.source import c_files
from rmpcgen.network import Network
from rmpcgen.pipeline import checks
from rmpcgen.problem import enclosure
from rmpcgen.runner.tools import compile_c
from rmpcgen.verification.coverage import cover

gc.set_threshold(100_000)  # as the command line does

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
    "encoder": ENCODER,
    "drive": DRIVE,
}
EXTRAS = dict.fromkeys(["cruise", "table"], ("cmake", "arduino", "selftest")) | dict.fromkeys(
    ["encoder", "drive"], ("selftest", "fmu")
)


def pytest_collection_modifyitems(items):
    """The tutorial takes longest, so it goes first: at the end it would leave the other worker idle."""
    items.sort(key=lambda item: "tutorial" not in item.name)


@pytest.fixture(scope="session", autouse=True)
def shared(tmp_path_factory):
    """A folder that all of pytest-xdist's workers see. It holds the label cache too."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ["RMPCGEN_CACHE"] = str(base / "cache")
    return base


@pytest.fixture(scope="session", autouse=True)
def _each_search_once(shared):
    """The calls that cover a guard, and the polytopes that a migration adds, follow from stored constants alone."""

    def remembered(key, search):
        path = shared / f"search-{hashlib.sha256(key).hexdigest()}"
        with FileLock(f"{path}.lock"):
            if not path.exists():
                path.write_bytes(pickle.dumps(search()))
            return pickle.loads(path.read_bytes())

    def covering(code, compiler):
        source = b"".join(c_files(replace(code, network=Network(), integer=None)).values())
        return remembered(source + compiler.encode(), lambda: cover(code, compiler))

    def migrating(problem, table, seed):
        key = problem.AB.tobytes() + repr((problem, table, seed)).encode()
        return remembered(key, lambda: design.with_polytopes(problem, table, seed))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rmpcgen.verification.crosscheck.cover", covering)
        patch.setattr("rmpcgen.store.loading.with_polytopes", migrating)
        yield


@pytest.fixture(scope="session", autouse=True)
def _each_object_file_once(shared):
    """A machine compiles from a folder of its own. The same files, compiler and flags give the same object file."""

    def compiling(target, *arguments):
        if "-c" not in arguments:
            return compile_c(target, *arguments)
        out, words = arguments[-1], [target, *(each for each in arguments if isinstance(each, str)), os.environ["PATH"]]
        sources = [path.read_bytes() for path in sorted(out.parent.rglob("*")) if path.is_file()]
        path = shared / f"object-{hashlib.sha256(repr((words, sources)).encode()).hexdigest()}"
        with FileLock(f"{path}.lock"):
            if path.exists():
                return shutil.copy(path, out)
            compile_c(target, *arguments)
            return shutil.copy(out, path)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rmpcgen.runner.machines.compile_c", compiling)
        yield


@pytest.fixture(scope="session", autouse=True)
def _each_enclosure_once():
    """Hundreds of tests open the same few folders, and each time the same plants are enclosed."""
    found = {}

    def remembered(function, key_of):
        def call(*arguments):
            if (key := key_of(*arguments)) not in found:
                found[key] = function(*arguments)
            return found[key].copy()

        return call

    bends = remembered(enclosure.parameter_bends, lambda each: repr((each.corners.tolist(), each.ranges, each.dt)))
    residuals = remembered(enclosure.residuals, lambda *arrays: hashlib.sha256(pickle.dumps(arrays)).digest())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(enclosure, "parameter_bends", bends)
        patch.setattr(enclosure, "residuals", residuals)
        patch.setattr("rmpcgen.problem.between.residuals", residuals)
        yield


@pytest.fixture(scope="session", autouse=True)
def full_polytope_work():
    """Its usual amount. A test searches less long for sets, and times fewer calls. Neither is part of a proof."""
    usual = design._WORK
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(design, "_WORK", (usual[0] / 3, usual[1] / 20))
        patch.setattr("rmpcgen.certificate.ellipsoids._ROUNDS", 3)
        patch.setattr("rmpcgen.verification.budget._MOST_CALLS", 40)
        yield usual


@pytest.fixture(scope="session", autouse=True)
def full_random_calls():
    """Their usual number. A cross-check in a test makes a fifth of them, and all the calls that cover the guard."""
    usual = checks._CALLS
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checks, "_CALLS", usual // 5)
        yield usual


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
