"""Matrix entries as functions of the parameters. simpleeval walks the text, so it is never run as code."""

import ast
import difflib
import keyword
import operator
import re
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import simpleeval
import sympy

from rmpcgen.errors import InputError
from rmpcgen.records import Array
from rmpcgen.spec.arrays import is_number, numbers, place
from rmpcgen.spec.schema import MAX_RANGES

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(sympy, name) for name in "sin cos tan asin acos atan sinh cosh tanh exp log sqrt".split()},  # noqa: SIM905
    "ln": sympy.log,
    "log10": lambda x: sympy.log(x, 10),
    "abs": lambda x: sympy.sqrt(x**2),
}


def _power(base: Any, exponent: Any) -> Any:
    base, exponent = sympy.S.One * base, sympy.S.One * exponent
    if base.is_number and exponent.is_number:
        return float(base) ** float(exponent)  # floats overflow where integers would grow without end
    return base ** (int(exponent) if exponent.is_number and float(exponent).is_integer() else exponent)


_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: lambda a, b: sympy.S.One * a * b,
    ast.Div: operator.truediv,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


@dataclass(frozen=True)
class Parameters:
    values: Mapping[str, Any]  # a number, or the symbol of a range
    ranges: Mapping[sympy.Symbol, tuple[float, float]]


def _python_name(text: str) -> str:
    """Engineers call parameters `lambda` or `in`."""
    return re.sub(r"\b[A-Za-z]+\b", lambda word: word[0] + "_" * keyword.iskeyword(word[0]), text)


def evaluate(key: str, entry: Any, values: Mapping[str, Any]) -> Any:
    """A float, or a sympy expression in the ranged parameters."""
    result: Any = entry
    if isinstance(entry, str):
        try:
            tree = ast.parse(
                _python_name(" ".join(entry.replace("^", "**").replace("\u2212", "-").split())), mode="eval"
            )
            walker = simpleeval.SimpleEval(_OPERATORS, _FUNCTIONS, {"pi": np.pi, **values})
            kinds = ast.Constant, ast.Name, ast.UnaryOp, ast.BinOp, ast.Call
            walker.nodes = {kind: walker.nodes[kind] for kind in kinds}
            if not all(is_number(node.value) for node in ast.walk(tree) if isinstance(node, ast.Constant)):
                raise TypeError("only numbers, parameters and functions are allowed")
            result = sympy.S.One * walker.eval(entry, previously_parsed=tree.body)
            if result.free_symbols and not result.has(sympy.zoo, sympy.nan, sympy.oo, sympy.I):
                return result
            result = float(result)
        except simpleeval.NameNotDefined as error:
            near = "".join(f" Did you mean {name}?" for name in difflib.get_close_matches(error.name, values, 1))
            raise InputError(f"{key} is {entry!r}: add {error.name} to [plant.parameters].{near}") from error
        except (simpleeval.InvalidExpression, SyntaxError, ArithmeticError, TypeError, ValueError, RecursionError) as e:
            raise InputError(
                f"{key} is {reprlib.repr(entry)}, which has no real value ({type(e).__name__}). "
                f"Use numbers, parameters, + - * / ^ and {', '.join(_FUNCTIONS)}."
            ) from e
    if not is_number(result) or not abs(result) < 1e300:
        raise InputError(f"{key} is {reprlib.repr(entry)}: it must be a finite number, or an expression in quotes.")
    return float(result)


def read_parameters(given: Mapping[str, Any]) -> Parameters:
    """Each is a number, a range [low, high], or an expression in those above it."""
    values: dict[str, Any] = {}
    ranges = {}
    for name, value in given.items():
        key = f"plant.parameters.{name}"
        if not name.isidentifier():
            raise InputError(f"{key} cannot stand in an expression: use letters, digits and underscores.")
        if isinstance(value, list):
            ends = numbers(key, value)
            if ends.shape not in ((1,), (2,)) or ends[0] > ends[-1]:
                raise InputError(f"{key} is {reprlib.repr(value)}: a range is [low, high].")
            value = float(ends[0])
            if ends[0] < ends[-1]:
                values[_python_name(name)] = symbol = sympy.Symbol(name)
                ranges[symbol] = value, float(ends[1])
                continue
        values[_python_name(name)] = evaluate(key, value, values)
    if len(ranges) > MAX_RANGES:
        raise InputError(f"plant.parameters has {len(ranges)} ranges: the limit is {MAX_RANGES}. Fix or merge some.")
    return Parameters(values, ranges)


def evaluate_all(key: str, entries: Array, parameters: Parameters) -> Array:
    result = np.empty(entries.shape, object)
    for index, entry in np.ndenumerate(entries):
        result[index] = evaluate(place(key, index), entry, parameters.values)
    return result
