"""Find every test in the guard's C, and put a probe on it. The list comes from the source, so it cannot leave one out.

A test is a comparison of signals, either side of a clamp, or a check that values are finite. Comparisons of loop
counters, indexes, pointers and statuses only carry out what the tests decide.
"""

import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pycparser import CParser, c_ast
from pycparser.c_generator import CGenerator

_COMPARISONS = "<", "<=", ">", ">=", "==", "!="
_SIGNAL_TYPES = "real", "wide", "float", "int32_t"

Node = Any


@dataclass(frozen=True)
class Test:
    """A comparison with a table counts once for each `entry`, so that each limit and each ellipsoid has its own."""

    function: str
    text: str
    entry: int | None = None


@dataclass(frozen=True)
class Instrumented:
    before: str  # the arithmetic and the tables
    after: str  # the guard and the interface, which call probe() and probe_clamp()
    tests: list[Test]


def _walk(node: Node) -> Iterator[Node]:
    yield node
    for child in node:
        yield from _walk(child)


def _signals(node: Node) -> dict[str, bool]:
    """For each name that is declared in here, whether it holds or returns signals."""
    found = {}
    for declaration in (each for each in _walk(node) if isinstance(each, c_ast.Decl) and each.name):
        kind = declaration.type
        while not isinstance(kind, c_ast.TypeDecl):
            kind = kind.type
        found[declaration.name] = getattr(kind.type, "names", [""])[0] in _SIGNAL_TYPES
    return found


def _is_signal(node: Node, signals: Mapping[str, bool]) -> bool:
    match node:
        case c_ast.ID():
            return signals.get(node.name, False)
        case c_ast.StructRef():
            return _is_signal(node.field, signals)
        case c_ast.ArrayRef() | c_ast.FuncCall():
            return _is_signal(node.name, signals)
    return any(_is_signal(child, signals) for child in node)


def _compares_signals(node: Node, signals: Mapping[str, bool]) -> bool:
    if not isinstance(node, c_ast.BinaryOp) or node.op not in _COMPARISONS:
        return False
    with_null = isinstance(node.right, c_ast.Cast) and isinstance(node.right.to_type.type, c_ast.PtrDecl)
    return not with_null and _is_signal(node, signals)


def _text(node: Node) -> str:
    text = CGenerator(reduce_parentheses=True).visit(node)
    return re.sub(r"dot\(&(\w+)\[[^]]*\], &?(\w+)[^)]*\)", r"\1 . \2", text)


def _call(function: str, *arguments: Node) -> Node:
    return c_ast.FuncCall(c_ast.ID(function), c_ast.ExprList(list(arguments)))


class _Prober:
    def __init__(self, tables: Mapping[str, int]) -> None:
        self.tables, self.tests = tables, list[Test]()

    def _number(self, *tests: Test) -> Node:
        self.tests += tests
        return c_ast.Constant("int", str(len(self.tests) - len(tests)))

    def _comparison(self, function: str, node: Node) -> Node:
        for side in (node.left, node.right):
            if isinstance(side, c_ast.ArrayRef) and (size := self.tables.get(_text(side.name), 1)) > 1:
                first = self._number(*(Test(function, _text(node), entry) for entry in range(size)))
                return c_ast.BinaryOp("+", first, side.subscript)
        return self._number(Test(function, _text(node)))

    def probed(self, node: Node, function: str, signals: Mapping[str, bool]) -> Node:
        """The node, with a probe on it and on each test within it."""
        number, called = None, _text(node.name) if isinstance(node, c_ast.FuncCall) else None
        if _compares_signals(node, signals):
            number = self._comparison(function, node)
        elif called == "all_finite":
            number = self._number(Test(function, _text(node)))
        elif called == "clamp":
            value, low, high = map(_text, node.args.exprs)
            number = self._number(Test(function, f"{value} < {low}"), Test(function, f"{value} > {high}"))
        for field in node.__slots__[:-2]:  # the last two are the node's place and its weak references
            child = getattr(node, field)
            if isinstance(node, c_ast.For) and field == "cond" and getattr(child, "op", "") in _COMPARISONS:
                continue  # a counter, whatever its type: held stuck, the loop would never end
            if isinstance(child, c_ast.Node):
                setattr(node, field, self.probed(child, function, signals))
            elif isinstance(child, list):
                child[:] = [
                    self.probed(each, function, signals) if isinstance(each, c_ast.Node) else each for each in child
                ]
        if number is None:
            return node
        return _call("probe_clamp", number, *node.args.exprs) if called == "clamp" else _call("probe", number, node)


def instrument(preprocessed: str, name: str) -> Instrumented:
    """The source must hold no network. Its guard is then all that follows the last table, but for NAME_net."""
    parts = CParser().parse(preprocessed).ext
    signals = ChainMap(*(_signals(part) for part in parts if not isinstance(part, c_ast.FuncDef)))
    returns = {part.decl.name: _signals(part.decl)[part.decl.name] for part in parts if isinstance(part, c_ast.FuncDef)}
    own = [part for part in parts if part.coord.file.endswith(".c")]
    tables = [part for part in own if isinstance(part, c_ast.Decl) and isinstance(part.type, c_ast.ArrayDecl)]
    prober, start = _Prober({table.name: int(table.type.dim.value) for table in tables}), own.index(tables[-1]) + 1
    for part in own[start:]:
        if isinstance(part, c_ast.FuncDef) and part.decl.name not in (f"{name}_net", f"{name}_net_q"):
            prober.probed(part.body, part.decl.name, ChainMap(_signals(part), returns, signals))
    before, after = (CGenerator().visit(c_ast.FileAST(each)) for each in (own[:start], own[start:]))
    return Instrumented(before, after, prober.tests)
