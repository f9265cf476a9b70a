"""`load`: a folder's C as a Python object. Nothing here imports PyTorch."""

import tempfile
from pathlib import Path
from typing import Any

import cffi
import numpy as np
from numpy.typing import ArrayLike

from rmpcgen.emit.render import render
from rmpcgen.errors import InputError
from rmpcgen.problem.ports import ports
from rmpcgen.records import Array
from rmpcgen.runner.status import Answer
from rmpcgen.runner.tools import compile_c
from rmpcgen.spec import Spec
from rmpcgen.spec.reading import parse_spec
from rmpcgen.store.folder import FILE
from rmpcgen.store.migration import in_this_format
from rmpcgen.target import load_target

_DECLARATIONS = """
    size_t state_bytes(void);
    void NAME_init(void *);
    int NAME_step(void *, const float *, float *);
    int NAME_guard(void *, const float *, float *);
    void NAME_estimate(const void *, float *, float *);
    void NAME_set_input(void *, const float *);
    int NAME_set_reference(void *, const float *);
    int NAME_set_measured(void *, const float *);
"""


def _stored_spec(folder: Path) -> Spec:
    """The one that the folder's controller was built from, without the rest of it."""
    try:
        return parse_spec(in_this_format(folder)[0]["spec"], folder / FILE).spec
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{folder / FILE} is damaged ({error}): restore it, or build again.") from error


class LoadedController:
    """Each method is the C function of that name, on this object's own state. Values are physical float32."""

    def __init__(self, folder: Path) -> None:
        spec = _stored_spec(folder)
        self.name, self.dt, self.ports = spec.name, spec.plant.dt, ports(spec)
        if not (source := folder.resolve() / f"{self.name}.c").is_file():
            raise InputError(f"{folder} holds no {source.name}: `rmpcgen export` writes it.")
        self._ffi = cffi.FFI()
        self._ffi.cdef(_DECLARATIONS.replace("NAME", self.name))
        # Windows cannot remove a library that is loaded.
        with tempfile.TemporaryDirectory(prefix="rmpcgen-", ignore_cleanup_errors=True) as scratch:
            size, library = Path(scratch, "size.c"), Path(scratch, "controller.so")
            size.write_bytes(render("harness/state_bytes.c", name=self.name))
            options = "-shared", "-fPIC", "-include", source.with_suffix(".h")
            compile_c(load_target("host"), *options, source, size, "-o", library)
            self._library: Any = self._ffi.dlopen(str(library))
        self._state = self._fresh_state()

    def _fresh_state(self) -> Array:
        """Every field of NAME_state is 32 bits wide."""
        self._call("init", state := np.zeros(self._library.state_bytes() // 4, np.uint32))
        return state

    def _call(self, function: str, state: Array, *vectors: Array) -> Any:
        pointers = (self._ffi.from_buffer("float[]", each) for each in vectors)
        return getattr(self._library, f"{self.name}_{function}")(self._ffi.from_buffer(state), *pointers)

    def _vector(self, key: str, given: ArrayLike, section: str = "") -> Array:
        if not (names := getattr(self.ports, key)):
            raise InputError(f"{self.name} takes no {key}: its spec has no [{section}].")
        try:
            with np.errstate(over="ignore"):
                values = np.array(given, np.float32).ravel()
        except (TypeError, ValueError) as error:
            raise InputError(f"{key} must be numbers: {error}.") from error
        if len(values) != len(names):
            raise InputError(f"{key} has {len(values)} values: it needs one for each of {', '.join(names)}.")
        return values

    def _sample(self, function: str, state: Array, y: ArrayLike, u: ArrayLike) -> tuple[Array, Answer]:
        status = self._call(function, state, self._vector("y", y), move := self._vector("u", u))
        return move.astype(float), Answer(status)

    def reset(self) -> None:
        """NAME_init."""
        self._state = self._fresh_state()

    def step(self, y: ArrayLike) -> tuple[Array, Answer]:
        return self._sample("step", self._state, y, np.zeros(len(self.ports.u)))

    def guard(self, y: ArrayLike, u: ArrayLike) -> tuple[Array, Answer]:
        """In place of `step`, for a move of your own. Returns the safe one."""
        return self._sample("guard", self._state, y, u)

    def set_reference(self, r: ArrayLike) -> Answer:
        return Answer(self._call("set_reference", self._state, self._vector("r", r, "tracking")))

    def set_measured(self, p: ArrayLike) -> Answer:
        return Answer(self._call("set_measured", self._state, self._vector("p", p, "measured")))

    def set_input(self, u: ArrayLike) -> None:
        self._call("set_input", self._state, self._vector("u", u))

    def estimate(self) -> tuple[Array, Array]:
        """The state at the latest sample, and a bound on its error."""
        if not hasattr(self._library, f"{self.name}_estimate"):
            raise InputError(f"{self.name} estimates nothing: every state is measured, with no long dead time.")
        x, error = np.zeros((2, len(self.ports.states)), np.float32)
        self._call("estimate", self._state, x, error)
        return x.astype(float), error.astype(float)

    def system(self) -> Any:
        """A discrete python-control system, whose zero state is this object's present one. It needs that package.

        python-control evaluates a block several times in a sample. So the C's state is the block's own, bit for bit.
        """
        import control

        start, ends = self._state.copy(), np.cumsum([len(self.ports.y), len(self.ports.r)])

        def sample(x: Array, given: Array) -> tuple[Array, Array]:
            state, (y, r, p) = np.asarray(x).astype(np.uint32) ^ start, np.split(np.array(given, np.float32), ends)
            for function, values in (("set_reference", r), ("set_measured", p)):
                if len(values):
                    self._call(function, state, values)
            u, status = self._sample("step", state, y, np.zeros(len(self.ports.u)))
            return (state ^ start).astype(float), np.append(u, status)

        # A dot parts a system's name from its signal's.
        inputs, outputs = ([name.replace(".", "_") for name in names] for names in self.ports.signals)
        functions = (lambda _, x, given, __: sample(x, given)[0]), (lambda _, x, given, __: sample(x, given)[1])
        signals = {"inputs": inputs, "outputs": outputs, "states": len(start)}
        return control.nlsys(*functions, **signals, dt=self.dt or True, name=self.name)


def load(folder: str | Path) -> LoadedController:
    """Compile the folder's C as it lies, for this machine. `verify` says whether that is the C which was proved."""
    return LoadedController(Path(folder))
