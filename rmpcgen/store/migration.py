"""From format 1, which release 0.1.0 wrote, to format 2. It works on the JSON alone, and solves nothing."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit

from rmpcgen.errors import InputError
from rmpcgen.records import Array
from rmpcgen.store.folder import FILE, stored_text, written_files
from rmpcgen.store.schema import FORMAT

Json = dict[str, Any]

_ROUNDING = 3e-4  # of a radius: more than rounding now takes off it, and less than format 1 kept clear of each limit


def _array(stored: Json) -> Array:
    return np.array(stored["values"], stored["dtype"]).reshape(stored["shape"])


def _lists(stored: Json, *keys: str) -> Json:
    return {key: _array(stored[key]).tolist() for key in keys}


def _spec(text: str) -> str:
    """Format 1 knew only deviations. The user's comments and layout are kept."""
    document: Any = tomlkit.parse(text)
    document["plant"]["coordinates"] = "deviations"
    return tomlkit.dumps(document)


def _vertices(problem: Json, spec: Any) -> list[Any] | None:
    """Format 1 holds them with the previous input among the states, and the drift taken over the headroom too."""
    if problem["enclosure"].startswith("The vertices are the spec's own"):
        return None
    frame, (A, B, D) = problem["frame"], (_array(problem[key]) for key in "ABD")
    n, added = len(frame["states"]), len(_array(problem["w_max"])) if "E" in spec.get("disturbance", {}) else 0
    if tracking := frame["tracking"]:
        C, r0, r_min, r_max, headroom = (_array(tracking[key]) for key in ("C", "r0", "r_min", "r_max", "headroom"))
        travel = np.maximum(r_max - r0, r0 - r_min)
        enclosed = np.where(travel > 0, travel, np.abs(C) @ _array(frame["scale"])[:n])
        D[:, :, -len(r0) :] *= enclosed / np.maximum(travel + headroom, 1e-300)
    inputs = A[:, :n, n:] if frame["delay"] else B[:, :n]
    return list(np.dstack([A[:, :n, :n], inputs, D[:, :n, added:]]).tolist())


def _sets(guard: Json) -> list[Json]:
    """Format 1 has the radius under which a sample is certified. The true state may lie beyond, by half its `blur`."""
    table, blur = guard["table"], _array(guard["blur"])
    radii = _array(table["size"]) * (1 + _ROUNDING) + (0.501 * blur if blur.size else 0)
    return [
        {"shape": {"kind": "ellipsoid", "rows": L, "bound": [radius]}, "F": F, "core": None, "soft": k >= table["hard"]}
        for k, (L, F, radius) in enumerate(zip(*_lists(table, "L", "F").values(), radii.tolist(), strict=True))
    ]


def _network(operations: list[Json]) -> Json | None:
    if not operations:
        return None
    layers, direction = [_lists(each, "weight", "bias") for each in operations if each["kind"] == "dense"], None
    if operations[1]["kind"] == "polar":
        direction = {"whitening": layers.pop(0)["weight"], "knee_and_longest": _array(operations[1]["shape"]).tolist()}
    return {"direction": direction, "window": None, "layers": layers}


def _test_labels(labels: Json) -> Json:
    return _lists(labels, "z", "u", "gamma", "beta", "limited") | {"softened": (_array(labels["status"]) == 1).tolist()}


def _training(controller: Json) -> Json:
    goal, history = controller["goal"], controller["history"]
    return {
        "seed": controller["seed"],
        "eta": goal and {"values": _array(goal["eta"]).tolist(), "origin": goal["origin"]},
        "datasets": [each | _lists(each, "steps") for each in controller["layouts"]],
        "trials": [
            each | {"miss": each["miss"] if math.isfinite(each["miss"] or 0) else None} for each in history["trials"]
        ],
        "ridge_penalty": history["penalty"],
        "added_labels": history["added_labels"],
        "ringing": history["ringing"],
        "linear_law": None,
    }


def _integer_network(integer: Json) -> Json:
    front = integer["front"]
    return {
        "word": front["word"],
        "input_matrix": _array(front["matrix"]).tolist(),
        "input_shift": front["shift"],
        "knee_and_longest": _array(front["shape"]).tolist(),
        "layers": [each | _lists(each, "weight", "bias") for each in integer["layers"]],
        "output_shift": integer["shift"],
    }


def _export(export: Json, written: dict[str, str]) -> Json:
    return {
        "version": export["version"],
        "target": export["target"],
        "arithmetic": "float" if export["guard"]["interface"]["arithmetic"]["fraction"] is None else "fixed",
        "files": {
            name: digest
            for name, digest in written.items()
            if not name.endswith((".html", ".spec.toml")) and name != "report.json"
        },
        "integer_network": export["integer"] and _integer_network(export["integer"]),
        "constants": None,
    }


def from_format_1(old: Json, written: dict[str, str]) -> Json:
    """`written` is the folder's list of files with their hashes, which format 1 did not hold itself."""
    controller = old["controller"]
    frame, rounding = controller["problem"]["frame"], controller["yardstick"]
    tracking = frame["tracking"]
    return {
        "format": 2,
        "spec": _spec(controller["spec"]),
        "scale": _array(frame["scale"]).tolist(),
        "setpoints": tracking
        and {"rest": _array(tracking["shift"]).tolist(), "load_gain": None} | _lists(tracking, "headroom"),
        "vertices": _vertices(controller["problem"], tomlkit.parse(controller["spec"])),
        "between_samples": None,
        "sets": _sets(controller["guard"]),
        "network": _network(controller["network"]["operations"]),
        "linear": None,
        "aims_at_goal": False,
        "labels": {
            "private": _test_labels(controller["private"]),
            "fresh": _test_labels(controller["fresh"]),
            "rounding": rounding and rounding | _lists(rounding, "z", "u", "allowed"),
        },
        "training": _training(controller),
        "export": old["export"] and _export(old["export"], written),
    }


def in_this_format(folder: Path) -> tuple[Json, bool]:
    """A folder's controller.json, not yet validated, and whether it had to be migrated."""
    data = json.loads(stored_text(folder))
    if data["format"] > FORMAT:
        raise InputError(
            f"{folder / FILE} has format {data['format']}, and this version reads up to {FORMAT}: upgrade rmpcgen."
        )
    return (from_format_1(data, written_files(folder)), True) if data["format"] == 1 else (data, False)
