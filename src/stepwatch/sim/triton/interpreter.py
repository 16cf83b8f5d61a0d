"""Follows a kernel's source for many programs at once.

A loop is run for its first iteration, for one that differs between programs, and for its last. So
the time that this takes does not grow with the problem.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwatch.errors import KernelError
from stepwatch.sim.triton import flow
from stepwatch.sim.triton.expressions import Evaluator, Range
from stepwatch.sim.triton.language import PROMISES
from stepwatch.sim.triton.records import Loop, Op, items_in
from stepwatch.sim.triton.values import INT32, Tile, Unsupported, as_tile

_MOST_DOUBLINGS, _MOST_UNROLLED, _MOST_ROUND_A_WHILE = 40, 4_096, 64
_NO_VALUE = object()


def _weight(body: list[ast.stmt]) -> int:
    """Of a branch's two sides, the one that goes on and does more is the safer guess."""
    if body and isinstance(body[-1], ast.Return) and not body[-1].value:
        return -1
    return sum(1 for each in body for _ in ast.walk(each))


def _is_a_load(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "load"


def _uneven_in(loop: str) -> str:
    return f"a value that the loop at {loop} changes unevenly"


class Interpreter(Evaluator):
    """One call of one function."""

    _result: Any = _NO_VALUE
    _most_stepped = 1_024

    def run(self, body: list[ast.stmt]) -> Any:
        runs = self.at.runs
        self._block(body)
        self.at.runs = runs
        return None if self._result is _NO_VALUE else self._result

    def _block(self, body: list[ast.stmt]) -> None:
        for statement in body:
            if self._result is not _NO_VALUE and not self.at.runs.any():
                return
            with self.located(statement):
                if not (handle := getattr(self, f"_run_{type(statement).__name__.lower()}", None)):
                    raise Unsupported(
                        f"the statement `{type(statement).__name__.lower()}` is not known"
                    )
                handle(statement)

    def _run_pass(self, node: ast.Pass | ast.Assert) -> None:
        return

    _run_assert = _run_pass

    def _run_expr(self, node: ast.Expr) -> None:
        found, call = self.value(node.value), node.value
        match call:
            case ast.Call(ast.Attribute(attr=name), [ast.Name() as marked, *_]) if name in PROMISES:
                self.assign(marked, found)  # whether or not the result is kept

    def _run_assign(self, node: ast.Assign) -> None:
        value = self.value(node.value)
        for target in node.targets:
            self.assign(target, value)

    def _run_annassign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.assign(node.target, self.value(node.value))

    def _run_augassign(self, node: ast.AugAssign) -> None:
        self.assign(
            node.target, self.binary(node.op, self.value(node.target), self.value(node.value))
        )

    def _run_return(self, node: ast.Return) -> None:
        value = self.value(node.value) if node.value else None
        if self._result is not _NO_VALUE:
            choose = partial(flow.chosen, self.at.runs > 0, f"the return at {self.at.source}")
            value = flow.paired(choose, value, self._result)
        self._result, self.at.runs = value, 0 * self.at.runs

    def _run_if(self, node: ast.If) -> None:
        at, test = self.at, self.value(node.test)
        if not isinstance(test, Tile):
            return self._block(node.body if test else node.orelse)
        if not test.is_known:
            enters = _weight(node.body) >= _weight(node.orelse)
            at.assume("this condition", test, f"it is taken to be {str(enters).lower()}")
            self._passed_over(node.orelse if enters else node.body)
            return self._block(node.body if enters else node.orelse)
        holds = np.broadcast_to(self._scalar(test, "this condition") != 0, at.runs.shape)
        runs, before, ends = at.runs, self.names, []
        for body, where in ((node.body, holds), (node.orelse, ~holds)):
            if (runs * where).any():
                at.runs, self.names = runs * where, before.copy()
                self._block(body)
                ends.append((at.runs, self.names))
            else:
                self._passed_over(body)
        if len(ends) == 2:
            (taken_runs, taken), choose = (
                ends[0],
                partial(flow.chosen, holds, f"the branch at {at.source}"),
            )
            at.runs = at.runs + taken_runs
            self.names = taken | {
                name: flow.paired(choose, taken.get(name, value), value)
                for name, value in self.names.items()
            }
        return None

    def _passed_over(self, body: list[ast.stmt]) -> None:
        """A program that is not followed may run it, and write through a pointer that it names."""
        nodes = [node for each in body for node in ast.walk(each)]
        if any(getattr(node, "attr", "").startswith(("store", "atomic_")) for node in nodes):
            loaded = {id(n) for c in nodes if _is_a_load(c) for n in ast.walk(c)}
            for node in nodes:
                value = self.names.get(getattr(node, "id", "")) if id(node) not in loaded else None
                if isinstance(value, Tile) and value.buffer:
                    self.at.written[value.buffer] = None

    def _scalar(self, value: Any, what: str) -> NDArray[Any]:
        if (tile := as_tile(value)).numel > 1:
            raise Unsupported(f"{what} must be one value, not a tile")
        return tile.needed(what).reshape(len(tile.needed(what)), -1)[:, 0]

    def _run_for(self, node: ast.For) -> None:
        over = self.value(node.iter)
        if not isinstance(over, Range):
            return self._unrolled(node, over)
        start, stop, step = (self._scalar(each, "this loop's length") for each in over[:3])
        if not step.all():
            raise Unsupported("a loop's step cannot be 0")
        divisor = min(as_tile(over.start).divisor, as_tile(over.step).divisor)

        def count(iteration: NDArray[Any]) -> None:
            self.assign(node.target, Tile((), INT32, start + iteration * step, divisor=divisor))

        trips, blocks = np.maximum(0, -((start - stop) // step)), prod(self.at.grid)
        if blocks > len(self.at.runs) and any(as_tile(each).made_by for each in over[:3]):
            words = f"this loop's length is read for a sample of the {blocks:,} programs"
            self.at.notes[f"{self.at.source}: {words}, so a rare long one may be missed."] = None
        if all(isinstance(each, int) for each in over[:3]) and trips.max() == 1:
            return self._unrolled(node, [as_tile(over.start)])  # the compiler removes such a loop
        # A `while` inside may carry on from where it last stopped.
        has_a_while = any(isinstance(each, ast.While) for each in ast.walk(node))
        if self._steps_through(node) or (has_a_while and trips.max() <= _MOST_ROUND_A_WHILE):
            return self._stepped(node, lambda iteration: trips > iteration, count, over.stages)
        unsteady = self._loop(node, trips > 0, count, lambda _: trips, over.stages)
        if unsteady and trips.max() <= self._most_stepped:
            self.at.uneven[_uneven_in(self.at.source)] = id(node)
        return None

    def _steps_through(self, node: ast.For | ast.While) -> bool:
        return id(node) in self.at.care.stepped

    def _stepped(
        self,
        node: ast.For | ast.While,
        holds: Callable[[int], NDArray[Any]],
        count: Callable[[NDArray[Any]], None],
        stages: int | None = None,
    ) -> None:
        """Every iteration, in the programs that have not yet left."""
        at, goes_on = self.at, np.ones(len(self.at.runs), bool)
        for iteration in range(self._most_stepped + 1):
            runs, at.runs = at.runs, at.runs * goes_on
            goes_on, at.runs = goes_on & holds(iteration), runs
            if not (runs * goes_on).any():
                return
            loop, why = at.meet(Loop(at.source, stages=stages)), f"the loop at {at.source}"
            before = self.names.copy()
            with self._inside(loop, at.runs * goes_on, is_first=not iteration):
                count(np.array([iteration]))
                self._block(node.body)
            if not goes_on.all():
                choose = partial(flow.chosen, goes_on, why)
                self.names |= {n: flow.paired(choose, self.names[n], v) for n, v in before.items()}
        raise Unsupported(
            f"this loop does not end within {self._most_stepped:,} iterations, and its counter "
            "does not move in equal steps"
        )

    def _unrolled(self, node: ast.For, values: Any) -> None:
        if not isinstance(values, range | tuple | list) or len(values) > _MOST_UNROLLED:
            raise Unsupported(
                f"only a range, or up to {_MOST_UNROLLED:,} constants, can be looped over"
            )
        place = self.at.place
        for number, value in enumerate(values):
            self.at.place = (*place, number)
            self.assign(node.target, value)
            self._block(node.body)

    def _holds(self, test: ast.expr) -> NDArray[Any]:
        found = self._scalar(self.value(test), "this loop's length") != 0
        return np.asarray(found & (self.at.runs > 0))

    def _run_while(self, node: ast.While) -> None:
        at = self.at
        if self._steps_through(node):
            self._stepped(node, lambda _: self._holds(node.test), lambda _: None)
        elif any(getattr(each, "attr", "").startswith("atomic_") for each in ast.walk(node.test)):
            self.value(node.test)
            at.notes[f"{at.source}: this lock is taken to be free."] = None
        else:
            try:
                self._steady_while(node)
            except (Unsupported, KernelError):
                at.wanted = at.wanted._replace(stepped=at.wanted.stepped | {id(node)})
                raise

    def _steady_while(self, node: ast.While) -> None:
        def trips(go_to: Callable[[NDArray[Any]], None]) -> NDArray[Any]:
            """The last iteration at which it holds, found a bit at a time."""
            last = np.zeros(len(self.at.runs), np.int64)
            for bit in reversed(range(_MOST_DOUBLINGS)):
                go_to(last + (1 << bit))
                last += self._holds(test) << bit
            if last.max() >= 2**_MOST_DOUBLINGS - 1:
                raise Unsupported("this loop does not seem to end")
            return np.asarray((last + 1) * enters)

        test = node.test
        if isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.NotEq):
            # A search would step over the one value that ends it.
            gap = self._scalar(
                self.value(ast.BinOp(test.left, ast.Sub(), test.comparators[0])),
                "this loop's length",
            )
            test = ast.Compare(
                test.left, [ast.Gt() if gap.max() > 0 else ast.Lt()], test.comparators
            )
        enters = self._holds(test)
        unsteady = self._loop(node, enters, lambda _: None, trips, None)
        if unsteady & {each.id for each in ast.walk(node.test) if isinstance(each, ast.Name)}:
            raise Unsupported("this loop's counter does not move in equal steps")

    @contextmanager
    def _inside(self, loop: Loop, runs: NDArray[Any], is_first: bool) -> Iterator[None]:
        at = self.at
        saved = at.body, at.runs, at.is_first_iteration
        at.body, at.runs, at.is_first_iteration = loop.body, runs, saved[2] and is_first
        loop.runs = loop.runs + runs
        yield
        at.body, at.runs, at.is_first_iteration = saved

    def _loop(
        self,
        node: ast.For | ast.While,
        enters: NDArray[Any],
        count: Callable[[NDArray[Any]], None],
        count_trips: Callable[[Callable[[NDArray[Any]], None]], NDArray[Any]],
        stages: int | None,
    ) -> set[str]:
        """Gives the names whose values do not move in equal steps, and so are forgotten."""
        at, before = self.at, self.names
        if not (at.runs * enters).any():
            return set()
        loop, why = at.meet(Loop(at.source, stages=stages)), _uneven_in(at.source)
        self.names = before.copy()
        at.stretch += 1
        with self._inside(loop, at.runs * enters, is_first=True):
            count(np.zeros(1, np.int64))
            self._block(node.body)
        first = self.names

        def after(iterations: NDArray[Any]) -> dict[str, Any]:
            move = partial(flow.extrapolated, iterations, why)
            return first | {
                name: flow.paired(move, value, first[name]) for name, value in before.items()
            }

        def go_to(iterations: NDArray[Any]) -> None:
            self.names = after(iterations)

        trips, unsteady = np.broadcast_to(count_trips(go_to), at.runs.shape), set[str]()
        between = np.maximum(trips - 2, 0)
        middle = 1 + (at.fractions() * between).astype(np.int64)
        for iteration, weight in ((middle, between), (trips - 1, trips > 1)):
            while (at.runs * weight).any():
                counts = {
                    each: (each.runs, getattr(each, "passed", 0)) for each in items_in([loop])
                }
                touched = len(at.touches)
                go_to(iteration)
                with self._inside(loop, at.runs * weight, is_first=False):
                    count(iteration)
                    self._block(node.body)
                expected, ran, names = after(iteration + 1), at.runs * weight > 0, self.names
                wrong = {name for name in before if flow.differs(expected[name], names[name], ran)}
                if not wrong - unsteady:
                    break
                unsteady |= wrong
                del at.touches[touched:]
                first |= {
                    n: flow.paired(lambda _, b: b.forgotten(why), before[n], names[n])
                    for n in wrong
                }
                for each in items_in([loop]):
                    each.runs, passed = counts.get(each, (0 * at.runs, 0))
                    if isinstance(each, Op):
                        each.passed = passed
        go_to(trips)
        at.stretch += 1
        return unsteady
