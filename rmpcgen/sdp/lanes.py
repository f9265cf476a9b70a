"""SIMD values for numba: one `Lanes` holds the same quantity for WIDTH independent programs.

Kernels read as scalar code. No lane sees another, so a result does not depend on what it was batched with.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

WIDTH = 8

intrinsic: Any = extending.intrinsic  # its own type counts the typing context among the caller's arguments

type Lanes = Any
"""WIDTH doubles, with + - * / against each other and against numbers."""
type Row = Any
"""A pointer to consecutive `Lanes`: `row[i]` reads or writes one, and `row + i` moves along."""


def kernel(function: Callable[..., Any]) -> Any:
    """Compiled, and cached on disk. With a read-only install and no home folder, it is compiled in each run."""
    try:
        return njit(cache=True, nogil=True, error_model="numpy")(function)
    except RuntimeError:  # numba found no folder to write to
        return njit(nogil=True, error_model="numpy")(function)


_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


class _LanesType(types.Type):
    """numba's name for a `Lanes`."""


class _RowType(types.Type):
    """numba's name for a `Row`."""


_LANES, _ROW = _LanesType("lanes"), _RowType("row")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))
register_model(_RowType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR.as_pointer()))


def _spread(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """Copy each plain number into every lane."""
    vectors = []
    for kind, value in zip(kinds, values, strict=True):
        if kind != _LANES:
            number, value = context.cast(builder, value, kind, types.float64), ir.Constant(_VECTOR, None)
            for lane in range(WIDTH):
                value = builder.insert_element(value, number, ir.IntType(32)(lane))
        vectors.append(value)
    return vectors


def _unary(emit: Callable[..., Any], result: Any = _LANES) -> Any:
    return intrinsic(lambda _, a: (result(a), lambda c, b, s, v: emit(b, *_spread(c, b, s.args, v))))


def _binary(emit: Callable[..., Any], result: Any = _LANES) -> Any:
    return intrinsic(lambda _, a, z: (result(a, z), lambda c, b, s, v: emit(b, *_spread(c, b, s.args, v))))


def _llvm(builder: Any, name: str, a: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f64"), [a])


def _any_positive(builder: Any, a: Any) -> Any:
    mask = builder.bitcast(builder.fcmp_ordered(">", a, ir.Constant(_VECTOR, None)), ir.IntType(WIDTH))
    return builder.icmp_unsigned("!=", mask, ir.IntType(WIDTH)(0))


splat = _unary(lambda builder, a: a)
root = _unary(lambda builder, a: _llvm(builder, "sqrt", a))
magnitude = _unary(lambda builder, a: _llvm(builder, "fabs", a))
any_positive = _unary(_any_positive, types.boolean)
larger = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a))


@intrinsic
def where_positive(_: Any, test: Any, a: Any, b: Any) -> Any:
    """a in the lanes where test > 0, and b elsewhere, also where test is NaN."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        test, a, b = _spread(context, builder, signature.args, values)
        return builder.select(builder.fcmp_ordered(">", test, ir.Constant(_VECTOR, None)), a, b)

    return _LANES(test, a, b), emit


@intrinsic
def row(_: Any, array: Any) -> Any:
    """A contiguous float64 array whose last axis has length WIDTH, as a `Row`. The caller keeps the array alive."""
    return _ROW(array), lambda c, b, s, v: b.bitcast(c.make_array(array)(c, b, v[0]).data, _VECTOR.as_pointer())


@intrinsic
def _move(_: Any, start: Any, i: Any) -> Any:
    return _ROW(start, types.intp), lambda c, b, s, v: b.gep(v[0], [v[1]])


@intrinsic
def _load(_: Any, start: Any) -> Any:
    return _LANES(start), lambda c, b, s, v: b.load(v[0], align=8)


@intrinsic
def _store(_: Any, start: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[1], values[0], align=8)

    return types.none(start, value), emit


def _arithmetic(instruction: str, *operators: Any) -> None:
    apply = _binary(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",)))
    for each in operators:
        overload(each)(lambda a, b: (lambda a, b: apply(a, b)) if _LANES in (a, b) else None)


_arithmetic("fadd", operator.add, operator.iadd)
_arithmetic("fsub", operator.sub, operator.isub)
_arithmetic("fmul", operator.mul, operator.imul)
_arithmetic("fdiv", operator.truediv)
overload(operator.add)(lambda a, b: (lambda a, b: _move(a, b)) if a == _ROW else None)
overload(operator.getitem)(lambda a, i: (lambda a, i: _load(_move(a, i))) if a == _ROW else None)
overload(operator.setitem)(lambda a, i, v: (lambda a, i, v: _store(_move(a, i), splat(v))) if a == _ROW else None)
