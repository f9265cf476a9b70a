import ast
import shutil
import sys
import tomllib
from importlib.metadata import packages_distributions

import tomli_w
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import ROOT, quick, sh

# Each may import only from those before it.
LAYERS = [
    *[
        "version",
        "errors",
        "records",
        "intervals",
        "spec",
        "target",
        "problem",
        "estimator",
        "sdp",
        "teacher",
        "certificate",
        "proof",
        "dataset",
        "goal",
    ],
    *[
        "network",
        "training",
        "store",
        "emit",
        "runner",
        "verification",
        "tuning",
        "report",
        "pipeline",
        "terminal",
        "cli",
    ],
    *["__init__", "__main__"],
]


def test_imports_run_one_way():
    for path in (ROOT / "rmpcgen").rglob("*.py"):
        own = LAYERS.index(path.relative_to(ROOT).parts[1].removesuffix(".py"))
        modules = [node.module for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        assert all(LAYERS.index(name.split(".")[1]) <= own for name in modules if name.startswith("rmpcgen.")), path


def test_every_import_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    declared = {Requirement(each).name for each in (*project["dependencies"], *extras["cluster"], *extras["onnx"])}
    nodes = [node for path in (ROOT / "rmpcgen").rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    owners, outside = packages_distributions(), {each.split(".")[0] for each in modules} - sys.stdlib_module_names
    wanted = {canonicalize_name(owners[each][0]) for each in outside - {"rmpcgen"}}
    assert wanted - declared == {"distributed", "control"}  # dask brings one, and who asks for a system has the other


def test_check_and_label_start_without_pytorch():
    script = "import sys, rmpcgen; rmpcgen.check, rmpcgen.label; print('torch' in sys.modules)"
    assert sh(sys.executable, "-c", script) == "False\n"


def test_the_solver_loads_where_numba_has_no_folder_to_write_to():
    script = (
        "from numba.core import caching; caching._CacheLocator.ensure_cache_path = lambda _: open('/nowhere/a');"
        "from rmpcgen.sdp.interior import run; print(type(run._cache).__name__)"
    )
    assert sh(sys.executable, "-c", script) == "NullCache\n"


def test_a_wheel_builds_a_controller_outside_the_checkout(tmp_path):
    tree = shutil.copytree(
        ROOT, tmp_path / "tree", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    )
    sh(sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", tmp_path / "site", tree)
    (tmp_path / "plant.toml").write_text(tomli_w.dumps(quick("antenna", (4,))))
    script = (
        "import sys; sys.path.insert(0, 'site'); import rmpcgen, rmpcgen.targets, rmpcgen.templates, rmpcgen.examples;"
        "assert all('site/rmpcgen' in m.__file__ for name, m in sys.modules.items() if name.startswith('rmpcgen'));"
        "rmpcgen.init(); rmpcgen.build('plant.toml', 'out', 'cuda')"
    )
    sh(sys.executable, "-c", script, cwd=tmp_path)
    assert (tmp_path / "starter.toml").exists()
    assert (tmp_path / "out" / "antenna.cu").exists()
