"""The values of a kernel's expressions."""

from __future__ import annotations

import ast
import builtins
import inspect
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from stepwatch.errors import KernelError
from stepwatch.sim.tile.language.recording import shown_path
from stepwatch.sim.triton import arithmetic, flow
from stepwatch.sim.triton.language import FUNCTIONS, from_libdevice
from stepwatch.sim.triton.recorder import Recorder
from stepwatch.sim.triton.sources import parsed
from stepwatch.sim.triton.values import (
    BlockPointer,
    Descriptor,
    DType,
    Tile,
    Uncompilable,
    UncompilableError,
    Unsupported,
    as_tile,
    dtype_of,
    indexed,
)
from stepwatch.sim.triton.whole_tiles import ON_WHOLE_TILES, worked_out

_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.Pow: "pow",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.BitXor: "xor",
    ast.And: "and_",
    ast.Or: "or_",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Is: "is_",
    ast.IsNot: "is_not",
    ast.USub: "neg",
    ast.Invert: "invert",
    ast.Not: "not_",
}
_DEEPEST = 200


class Name(NamedTuple):
    """Something in Triton's own modules. Only its last name matters."""

    last: str
    is_of_libdevice: bool = False


class Range(NamedTuple):
    start: Any
    stop: Any
    step: Any
    stages: int | None


def _is_tritons(value: object) -> bool:
    home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return isinstance(home, str) and home.partition(".")[0] == "triton"


def constant(value: Any) -> Any:
    """A value from outside the kernel, in our terms."""
    if type(value).__name__ == "constexpr":
        return constant(value.value)
    if isinstance(value, np.generic):
        return value.item()
    if type(value).__name__ == "dtype":
        return dtype_of(value) or value
    if isinstance(value, ModuleType) or callable(value):
        inner = getattr(value, "fn", value) if not isinstance(value, ModuleType) else value
        if _is_tritons(inner) and hasattr(inner, "__name__"):
            home = str(getattr(inner, "__module__", ""))
            return Name(inner.__name__.rpartition(".")[2], home.endswith("libdevice"))
    return value


def _is_instance(value: Any, kind: Any) -> bool:
    if isinstance(kind, Name):
        ours = {"tensor": Tile, "tensor_descriptor": Descriptor, "dtype": DType, "tuple": tuple}
        if kind.last == "constexpr":
            return not isinstance(value, Tile | Descriptor | BlockPointer)
        return isinstance(value, ours[kind.last])
    if isinstance(kind, tuple):
        return any(_is_instance(value, each) for each in kind)
    return isinstance(value, kind)


class Evaluator:
    def __init__(self, at: Recorder, function: Callable[..., Any], names: dict[str, Any]) -> None:
        self.at, self.names, self._file = at, names, shown_path(function.__code__.co_filename)
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        self._outside = (
            {name: cell.cell_contents for name, cell in cells},
            function.__globals__,
            vars(builtins),
        )

    def run(self, body: list[ast.stmt]) -> Any:
        raise NotImplementedError

    @contextmanager
    def located(self, node: ast.stmt) -> Iterator[None]:
        at = self.at
        saved, source = (at.place, at.source), f"{self._file}:{node.lineno}"
        at.place, at.source = (*at.place, id(node)), source
        try:
            yield
        except Unsupported as error:
            kind = UncompilableError if isinstance(error, Uncompilable) else KernelError
            raise kind(f"{source}: {error}") from None
        except (TypeError, ValueError, AttributeError, LookupError, ArithmeticError) as error:
            raise KernelError(f"{source}: {type(error).__name__}: {error}") from error
        at.place, at.source = saved

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.names[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            for each, part in zip(target.elts, value, strict=True):
                self.assign(each, part)
        else:
            raise Unsupported(f"`{ast.unparse(target)}` cannot be assigned to")

    def value(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            return self._name(node.id)
        if not (handle := getattr(self, f"_{type(node).__name__.lower()}", None)):
            raise Unsupported(f"the expression `{ast.unparse(node)}` is not known")
        place = self.at.place
        self.at.place = (*place, id(node))
        found = handle(node)
        self.at.place = place
        return found

    def _name(self, name: str) -> Any:
        if name in self.names:
            return self.names[name]
        for scope in self._outside:
            if name in scope:
                return constant(scope[name])
        raise Unsupported(f"{name} is not defined")

    def _tuple(self, node: ast.Tuple | ast.List) -> tuple[Any, ...]:
        return self._values(node.elts)

    _list = _tuple

    def _values(self, nodes: list[ast.expr]) -> tuple[Any, ...]:
        parts = (
            self.value(n.value) if isinstance(n, ast.Starred) else (self.value(n),) for n in nodes
        )
        return tuple(each for part in parts for each in part)

    def _joinedstr(self, node: ast.JoinedStr) -> str:
        return ast.unparse(node)

    def _slice(self, node: ast.Slice) -> slice:
        return slice(*(each and self.value(each) for each in (node.lower, node.upper, node.step)))

    def _subscript(self, node: ast.Subscript) -> Any:
        owner, index = self.value(node.value), self.value(node.slice)
        if isinstance(owner, Tile):
            return indexed(owner, index if isinstance(index, tuple) else (index,))
        return owner[index]

    def _attribute(self, node: ast.Attribute) -> Any:
        owner, name = self.value(node.value), node.attr
        if isinstance(owner, Name):
            return dtype_of(name) or Name(name, owner.last == "libdevice")
        if isinstance(owner, Tile | BlockPointer | Descriptor | int | float):
            if name in ("dtype", "type", "shape", "numel", "block_shape"):
                owner = as_tile(owner) if isinstance(owner, int | float) else owner
                return getattr(owner, "dtype" if name == "type" else name)
            if name == "value":
                return owner
            if name == "T":
                return FUNCTIONS["trans"](self.at, owner)
            return partial(self._language, name, owner)
        if isinstance(owner, DType) and name == "scalar":
            return owner
        if isinstance(owner, DType) and (asked := dtype_of(name.removeprefix("is_"))):
            return lambda: owner == asked
        return constant(getattr(owner, name))

    def binary(self, op: ast.AST, *operands: Any) -> Any:
        if not (name := _OPERATORS.get(type(op))):
            raise Unsupported(f"the operator {type(op).__name__} is not known")
        if name.startswith("is_") or not any(isinstance(each, Tile) for each in operands):
            return getattr(operator, name)(*operands)
        if name == "add":
            return arithmetic.added(self.at, *operands)
        return arithmetic.elementwise(self.at, name, *operands)

    def _binop(self, node: ast.BinOp) -> Any:
        return self.binary(node.op, self.value(node.left), self.value(node.right))

    def _unaryop(self, node: ast.UnaryOp) -> Any:
        operand = self.value(node.operand)
        return operand if isinstance(node.op, ast.UAdd) else self.binary(node.op, operand)

    def _compare(self, node: ast.Compare) -> Any:
        if len(node.ops) > 1:
            raise Unsupported("Triton has no chained comparisons")
        left, right = self.value(node.left), self.value(node.comparators[0])
        if isinstance(node.ops[0], ast.In | ast.NotIn):
            return (left in right) == isinstance(node.ops[0], ast.In)
        return self.binary(node.ops[0], left, right)

    def _boolop(self, node: ast.BoolOp) -> Any:
        tiles, found = [], None
        for each in node.values:
            if isinstance(found := self.value(each), Tile):
                tiles.append(found)
            elif bool(found) == isinstance(node.op, ast.Or):
                return found
        return arithmetic.total(self.at, _OPERATORS[type(node.op)], tiles) if tiles else found

    def _ifexp(self, node: ast.IfExp) -> Any:
        if not isinstance(test := self.value(node.test), Tile):
            return self.value(node.body if test else node.orelse)
        if not test.is_known and not any(isinstance(each, ast.Call) for each in ast.walk(node)):
            return arithmetic.elementwise(
                self.at, "where", test, *self._values([node.body, node.orelse])
            )
        if not test.is_known:
            self.at.assume("this condition", test, "it is taken to be true")
            return self.value(node.body)
        at, holds = self.at, test.needed("this condition").reshape(-1) != 0
        runs, at.runs = at.runs, at.runs * holds
        taken = self.value(node.body)
        at.runs = runs * ~holds
        other, at.runs = self.value(node.orelse), runs
        return flow.paired(partial(flow.chosen, holds, f"the choice at {at.source}"), taken, other)

    def _language(self, name: str, *given: Any, **options: Any) -> Any:
        if name in ("range", "static_range"):
            start, stop, step = (
                (0, *given, 1) if len(given) == 1 else (*given, options.get("step", 1))[:3]
            )
            if name == "static_range":
                return range(start, stop, step)
            self.at.asks_for_specialised_warps |= bool(options.get("warp_specialize"))
            return Range(start, stop, step, options.get("num_stages"))
        if name not in FUNCTIONS:
            raise Unsupported(f"the operation `{name}` is not known to the simulator")
        found = FUNCTIONS[name](self.at, *given, **options)
        return worked_out(self.at, name, found, given, options) if name in ON_WHOLE_TILES else found

    def _call(self, node: ast.Call) -> Any:
        callee, given = self.value(node.func), self._values(node.args)
        options = {each.arg or "": self.value(each.value) for each in node.keywords}
        has_tiles = any(isinstance(each, Tile) for each in given)
        if isinstance(callee, Name) and callee.is_of_libdevice and callee.last not in FUNCTIONS:
            return from_libdevice(self.at, callee.last, *given)
        if callee is isinstance:
            return _is_instance(*given)
        if isinstance(callee, Name) or callee is range:
            return self._language("range" if callee is range else callee.last, *given, **options)
        if callee in (min, max) and has_tiles:
            return arithmetic.total(self.at, f"{callee.__name__}imum", list(given))
        if callee is print:
            return None
        while hasattr(getattr(callee, "fn", None), "fn"):  # under heuristics
            callee = callee.fn
        function = getattr(callee, "fn", None)
        if type(callee).__name__ == "ConstexprFunction":
            callee, function = function, None
        if not inspect.isfunction(function):
            if has_tiles and not isinstance(callee, partial):
                raise Unsupported(f"`{ast.unparse(node.func)}` is no Triton function")
            return constant(callee(*given, **options))
        return self.called(function, given, options)

    def called(self, function: Any, given: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if len(self.at.place) > _DEEPEST:
            raise Unsupported("calls are nested too deeply")
        tree, signature = parsed(function)
        (bound := signature.bind(*given, **options)).apply_defaults()
        names = {name: constant(value) for name, value in bound.arguments.items()}
        return type(self)(self.at, function, names).run(tree.body)
