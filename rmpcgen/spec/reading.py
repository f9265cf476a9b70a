"""From a file or from Python values to a validated `Spec`."""

import difflib
import hashlib
import json
import reprlib
import tomllib
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w
from pydantic import ValidationError
from pydantic_core import ErrorDetails
from scipy import sparse

from rmpcgen.errors import InputError
from rmpcgen.spec.models import dense, read_model, read_systems
from rmpcgen.spec.outputs import model_keys
from rmpcgen.spec.schema import Section, Spec
from rmpcgen.spec.transfer import state_space


@dataclass(frozen=True)
class Source:
    """A spec, with a text that holds all of it and so can stand alone in an output folder."""

    spec: Spec  # always with A and B
    text: str
    written: Spec  # as the text has it, which may be with a transfer function

    @property
    def digest(self) -> str:
        """A hash of the meaning, so that comments and line ends do not change it."""
        return hashlib.sha256(json.dumps(self.written.model_dump(exclude_defaults=True)).encode()).hexdigest()[:16]

    def _values(self) -> dict[str, Any]:
        values = {"name": self.written.name}
        for section, keys in self.written.model_dump(exclude={"name"}).items():
            values |= {f"{section}.{key}": value for key, value in (keys or {}).items()}
        return values | {"plant.coordinates": self.written.plant.coordinates or "deviations"}

    def differences(self, other: Source) -> list[str]:
        """The keys that have another value there."""
        own, others = self._values(), other._values()
        return [key for key in own | others if own.get(key) != others.get(key)]


SpecLike = Source | Mapping[str, Any] | str | Path


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}): save it as UTF-8.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _keys(section: type[Section], prefix: str = "") -> list[str]:
    keys = []
    for name, field in section.model_fields.items():
        keys.append(prefix + name)
        for kind in (field.annotation, *typing.get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Section):
                keys += _keys(kind, f"{name}.")
    return keys


def _explain(error: ErrorDetails) -> str:
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"])[1:]
    if error["type"] == "missing":
        choices = ' Write "continuous" or "discrete".' if key == "plant.time" else " Add it."
        return f"{key} is missing.{choices}"
    if error["type"] == "extra_forbidden":

        def likeness(known: str) -> float:
            pairs = (key, known), (key.split(".")[-1], known.split(".")[-1])
            return sum(difflib.SequenceMatcher(None, a.lower(), b.lower()).ratio() for a, b in pairs)

        return f"{key} is not a known key. Did you mean {max(_keys(Spec), key=likeness)}?"
    rule = "must be a table" if error["type"] == "model_type" else error["msg"].removeprefix("Value error, ")
    return f"{key} is {reprlib.repr(error['input'])}: {rule.replace('Input should', 'it should')}."


def _plain(value: Any) -> Any:
    """Arrays and tuples as the lists that TOML has."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if sparse.issparse(value):
        return dense(value).tolist()
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return str(value) if isinstance(value, Path) else value


def _validated(data: dict[str, Any]) -> Spec:
    try:
        return Spec.model_validate(data)
    except ValidationError as error:
        raise InputError("\n".join(_explain(each) for each in error.errors())) from error


def _source(written: Spec, text: str) -> Source:
    spec = state_space(written)
    if spec.tracking and spec.tracking.C is None:
        raise InputError("tracking.C is missing. Add it: only a transfer function has an output of its own to track.")
    return Source(spec, text, written)


def _from_mapping(given: Mapping[str, Any], folder: Path) -> Source:
    data, origin, model = dict(given), "plant.system", None
    if isinstance(plant := data.get("plant"), Mapping) and "system" in plant:
        data["plant"], model = read_systems(plant)
    data = _plain(data)
    spec = _validated(data)
    if spec.plant.file is not None:
        for key in (key for key in ("A", "B", "num", "den") if key in data["plant"]):
            raise InputError(f"plant.file stands beside plant.{key}: give the model in the file or here, not both.")
        path = folder / data["plant"].pop("file")
        origin, model = f"plant.file is {path}", read_model(path)
    if model is not None:
        for section, keys in model_keys(origin, model, spec).items():
            data[section] = data.get(section, {}) | _plain(keys)
        spec = _validated(data)
    try:
        text = tomli_w.dumps(data)
    except TypeError as error:
        raise InputError(f"The spec holds a value that is no number, text, list or array: {error}.") from error
    return _source(spec, text)


def parse_spec(text: str, path: Path) -> Source:
    """`path` is where the text comes from. A model file is looked for beside it."""
    try:
        data = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Write matrices as [[1, 0.5], [0, 1]], "
            'numbers as 0.5 or inf, and expressions in quotes, as "-b/J".'
        ) from error
    spec = _validated(data)
    return _source(spec, text) if spec.plant.file is None else _from_mapping(data, path.parent)


def load_spec(given: SpecLike) -> Source:
    """Read a TOML file, or a mapping of the same shape.

    In a mapping, matrices may be arrays, and `plant.system` may be a python-control system or a list of them.
    """
    if isinstance(given, Source):
        return given
    if isinstance(given, Mapping):
        return _from_mapping(given, Path())
    return parse_spec(read_text(Path(given)), Path(given))
