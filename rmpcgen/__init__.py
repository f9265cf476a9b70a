"""From an uncertain linear plant to a small, guarded, cross-checked neural robust MPC in C."""

import importlib
from typing import TYPE_CHECKING, Any

from rmpcgen.errors import CheckError, InputError, RmpcgenError
from rmpcgen.version import VERSION as __version__

if TYPE_CHECKING:
    from rmpcgen.pipeline.building import build, train
    from rmpcgen.pipeline.checks import crosscheck, verify
    from rmpcgen.pipeline.diagnosis import check
    from rmpcgen.pipeline.labelling import label
    from rmpcgen.pipeline.loading import load
    from rmpcgen.pipeline.release import export
    from rmpcgen.pipeline.simulating import simulate
    from rmpcgen.pipeline.starter import init

_HOMES = {
    "build": "building",
    "check": "diagnosis",
    "crosscheck": "checks",
    "export": "release",
    "init": "starter",
    "label": "labelling",
    "load": "loading",
    "simulate": "simulating",
    "train": "building",
    "verify": "checks",
}

__all__ = [
    "CheckError",
    "InputError",
    "RmpcgenError",
    "__version__",
    "build",
    "check",
    "crosscheck",
    "export",
    "init",
    "label",
    "load",
    "simulate",
    "train",
    "verify",
]


def __getattr__(name: str) -> Any:
    """Each function is imported when it is first used, because PyTorch alone takes seconds."""
    if name not in _HOMES:
        raise AttributeError(f"module 'rmpcgen' has no attribute {name!r}")
    return getattr(importlib.import_module(f"rmpcgen.pipeline.{_HOMES[name]}"), name)
