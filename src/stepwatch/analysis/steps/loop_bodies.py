"""What a program's source says about a pattern of kernels: is it a step, or a part of one?"""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from stepwatch.analysis.attribution.places import own_frames
from stepwatch.recording.host_log import HostProfile
from stepwatch.recording.stacks import Frame, Stack

_FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef


@lru_cache(16)
def _tree(source: str) -> ast.Module | None:
    with (
        suppress(SyntaxError, ValueError, RecursionError),
        warnings.catch_warnings(action="ignore"),
    ):
        return ast.parse(source) if source else None
    return None


def _holds(node: ast.AST, line: int) -> bool:
    return getattr(node, "lineno", line + 1) <= line <= getattr(node, "end_lineno", 0)


def _is_a_setting(test: ast.expr) -> bool:
    """As in `if verbose`, which is taken to go the same way in every step."""
    if isinstance(test, ast.UnaryOp):
        return _is_a_setting(test.operand) and isinstance(test.op, ast.Not)
    return isinstance(test, ast.Name | ast.Attribute)


class LoopBodies:
    def __init__(self, host: HostProfile) -> None:
        self._stacks, self._sources = host.stacks, host.sources

    def _around(self, frame: Frame) -> list[ast.AST]:
        """Its function or module, and what holds its line in that, outermost first."""
        if not (tree := _tree(self._sources.get(frame.file, ""))):
            return []
        found = [tree, *(node for node in ast.walk(tree) if _holds(node, frame.line))]
        scope = max((at for at, n in enumerate(found) if isinstance(n, _FUNCTIONS)), default=0)
        return found[scope:]

    def _may_be_skipped(self, frame: Frame, beside: int) -> bool:
        """Whether its function can run the line `beside`, or start, and not run its line."""
        if not (around := self._around(frame)):
            return True
        branches = (
            node
            for node in around
            if isinstance(node, ast.If | ast.IfExp) and not _is_a_setting(node.test)
        )
        exits = (n for n in ast.walk(around[0]) if isinstance(n, ast.Continue | ast.Return))
        since = beside if beside <= frame.line else 0
        return any(since < each.lineno < frame.line for each in exits) or any(
            beside == frame.line or not any(_holds(part, beside) for part in _side(each, frame))
            for each in branches
        )

    def always_accompanies(self, node: int, repeated: int) -> bool:
        """Whether each turn of the loop that reaches the stack `repeated` reaches `node` too."""
        one, other = own_frames(self._stacks[node]), own_frames(self._stacks[repeated])
        if not (one and other):
            return False
        pairs = list(zip(one, other, strict=False))
        fork = next((at for at, (a, b) in enumerate(pairs) if a != b), len(pairs) - 1)
        return one[fork][::2] == other[fork][::2] and not any(
            self._may_be_skipped(frame, 0 if depth else other[fork].line)
            for depth, frame in enumerate(one[fork:])
        )

    def is_still_in(self, stack: Stack, node: int) -> bool:
        """Whether it is in the outermost loop that `node` was in or, with none, the same call."""
        then, now = own_frames(self._stacks[node]), own_frames(stack)
        for before, after in zip(then, now, strict=False):
            loops = [n for n in self._around(before) if isinstance(n, ast.For | ast.While)]
            if loops or before != after:
                is_inside = bool(loops) and _holds(loops[0], after.line)
                return before[::2] == after[::2] and (is_inside or not self._around(before))
        return True

    def inner_turns(self, node: int) -> int:
        """The N of `for _ in range(N)`, where the stack is in one inside another loop. Or 0."""
        loops = [
            (each, frame)
            for frame in own_frames(self._stacks[node])
            for each in self._around(frame)
            if isinstance(each, ast.For | ast.While)
        ]
        match loops:
            case [_, *_, (ast.For(iter=ast.Call(func=ast.Name("range"), args=[turns])), frame)]:
                return next(self._values(turns, frame), 0)
        return 0

    def _values(self, expression: ast.expr, frame: Frame) -> Iterator[int]:
        """Of a number, or of a constant that the module sets."""
        tree = _tree(self._sources[frame.file])
        match expression:
            case ast.Constant(int(value)):
                yield value
            case ast.Name(name) if tree:
                for statement in tree.body:
                    match statement:
                        case ast.Assign([ast.Name(target)], ast.Constant(int(value))):
                            yield from [value] * (target == name)


def _side(branch: ast.If | ast.IfExp, frame: Frame) -> list[ast.AST]:
    """The part of it that holds the frame's line."""
    for side in (branch.body, branch.orelse):
        parts: list[ast.AST] = list(side) if isinstance(side, list) else [side]
        if any(_holds(part, frame.line) for part in parts):
            return parts
    return [branch]
