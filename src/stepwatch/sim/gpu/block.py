"""One block's instructions as tasks. Its warps issue in order, beside its loads and dots."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from math import ceil, log2, prod

import numpy as np

from stepwatch.analysis.scheduler import NOTHING
from stepwatch.recording.timeline import Column, Floats
from stepwatch.sim.gpu.resources import (
    GROUP_ROWS,
    GROUP_WARPS,
    WARP,
    Resources,
    is_large,
    tile_bytes,
)
from stepwatch.sim.triton.records import Launch, Loop, Op, ops_in

WARPS, MEMORY, TENSOR = range(3)
_LINE_BYTES = 128
_SLOWER_THAN_FP16 = {"fp8": 0.5, "int8": 0.5, "tf32": 2, "tf32x3": 6, "fp64": 16}


class Need(IntEnum):
    """The amounts that a task's time is made from."""

    INSTRUCTIONS = 0  # a thread
    SPECIAL = 1  # results, over the block
    COPIES = 2  # load and store instructions a thread
    BARRIERS = 3
    SHUFFLES = 4
    SPILLS = 5  # registers a thread
    ACCUMULATOR_SPILLS = 6
    LOAD_BYTES = 7
    STORE_BYTES = 8
    SHORT_ROWS = 9
    MACS = 10  # as in fp16
    SMALL_MACS = 11
    SHARED_BYTES = 12
    LATENCIES = 13  # of memory, spread over the iterations that a load is issued ahead


@dataclass(frozen=True)
class Block:
    """One row a task, with each queue's together. Long loops are cut short.

    `repeats` is how many real executions each stands for. The whole block's time is the last end
    plus the ends weighted by `stretch`, which repeats each cut loop's steady period.
    """

    queue: Column
    needs: Floats
    after_memory: Column  # on the warps, the last load that it uses. Elsewhere, its issue
    after_tensor: Column
    repeats: Floats
    stretch: Floats
    ops: list[Op]

    @property
    def code_size(self) -> float:
        """Roughly, in instructions."""
        sizes = self.needs[:, Need.INSTRUCTIONS] + self.needs[:, Need.COPIES]
        return float(
            sum({op: size for op, size in zip(self.ops, sizes, strict=True) if size}.values())
        )


class _Builder:
    def __init__(self, launch: Launch, found: Resources, most_iterations: int | None) -> None:
        self._launch, self._found, self._most = launch, found, most_iterations
        self.tasks: list[tuple[int, dict[Need, float], int, int, Op]] = []
        self.repeats: list[float] = []
        self.stretch: list[float] = []
        self._made: dict[Op, int] = {}
        self._last_dot = self._blocking_dot = self._last_issue = NOTHING
        self._together = 1  # pipelined loads in an iteration
        self._means: dict[Op | Loop, float] = {}

    def _runs(self, item: Op | Loop) -> float:
        if item not in self._means:
            self._means[item] = self._launch.programs.mean(item.runs)
        return self._means[item]

    def _add(
        self, queue: int, op: Op, needs: dict[Need, float], after: tuple[int, int], share: float
    ) -> int:
        self.tasks.append((queue, {need: share * n for need, n in needs.items()}, *after, op))
        self.repeats.append(1)
        self.stretch.append(0)
        return len(self.tasks) - 1

    def _issue(
        self, op: Op, needs: dict[Need, float], inputs: list[Op], share: float, dot: int = NOTHING
    ) -> int:
        made = [self._made[each] for each in inputs if each in self._made]
        load = max((at for at in made if self.tasks[at][0] == MEMORY), default=NOTHING)
        dot = max(dot, self._blocking_dot, *(at for at in made if self.tasks[at][0] == TENSOR))
        self._last_issue = self._add(WARPS, op, needs, (load, dot), share)
        return self._last_issue

    def _a_thread(self, op: Op) -> float:
        return max(1, prod(op.shape) * self._found.copies.get(op, 1) / WARP / self._launch.warps)

    def _move(self, op: Op, share: float, dot: int = NOTHING) -> int:
        access, size = op.access, tile_bytes(op)
        assert access
        moved = size * access.waste * op.passed / self._runs(op)
        rows = moved / access.row_bytes
        is_staged = op in self._found.in_shared and op not in self._found.ahead
        follows_a_dot = op.kind == "store" and self._last_dot != NOTHING
        needs = {
            Need.COPIES: max(1, size / access.vector_bytes / WARP / self._launch.warps)
            * (1 + is_staged + 2 * follows_a_dot),
            Need.BARRIERS: is_staged + 2 * follows_a_dot,
        }
        issue = self._issue(op, needs, list(op.inputs), share, dot)
        needs = {
            Need.LOAD_BYTES if op.kind == "load" else Need.STORE_BYTES: moved
            * (1 + op.name.startswith("atomic")),
            Need.LATENCIES: 1 / self._found.ahead[op] / self._together
            if op in self._found.ahead
            else 0,
            Need.SHORT_ROWS: rows * (access.row_bytes < _LINE_BYTES),
            Need.SHARED_BYTES: size * (op in self._found.in_shared),
        }
        return self._add(MEMORY, op, needs, (issue, NOTHING), share)

    def _dot(self, op: Op, share: float) -> int:
        found, warps, (rows, columns) = self._found, self._launch.warps, op.shape[-2:]
        operands, copies = [each for side in op.operands for each in side], found.copies.get(op, 1)
        macs, large = prod(op.shape) * op.length * copies, is_large(op, warps)
        needs = {
            Need.BARRIERS: 1.0,
            Need.SPILLS: found.spills,
            Need.ACCUMULATOR_SPILLS: found.spilled_accumulator,
        }
        if op.operand_type == "fp32":
            needs[Need.INSTRUCTIONS] = 1.3 * macs / WARP / warps  # with its reads of shared memory
            return self._issue(op, needs, list(op.inputs), share)
        issue = self._issue(op, needs, operands, share)
        slower = _SLOWER_THAN_FP16.get(op.operand_type, 1)
        # Each 64 rows read all of B. Groups of warps that split the columns each read A.
        splits = max(1, warps // GROUP_WARPS * GROUP_ROWS // rows)
        a_side = rows * splits * any(each in found.in_shared for each in op.operands[0])
        b_side = columns * copies * max(1, rows // GROUP_ROWS)
        needs = {
            Need.MACS if large else Need.SMALL_MACS: macs * slower,
            Need.SHARED_BYTES: 2
            * min(2, slower)
            * op.length
            * (a_side + b_side)
            * prod(op.shape[:-2]),
        }
        self._last_dot = self._add(TENSOR, op, needs, (issue, NOTHING), share)
        if not large or found.spilled_accumulator:
            self._blocking_dot = self._last_dot
        return self._last_dot

    def _compute(self, op: Op, share: float) -> int:
        each = self._a_thread(op)
        needs = {Need.INSTRUCTIONS: each * op.instructions}
        needs[Need.SPECIAL] = each * op.special * WARP * self._launch.warps
        if op.kind == "reduce":
            # A dot's row lies in four threads. Otherwise it is spread as it was loaded.
            threads = (
                4
                if op in self._found.copies
                else min(max(1, op.length // 8), WARP * self._launch.warps)
            )
            needs[Need.SHUFFLES] = max(1, each * threads / op.length) * log2(threads)
            needs[Need.BARRIERS] = 2 * (threads > WARP)
            needs[Need.SPILLS] = self._found.spills * (self._last_dot == NOTHING)
        return self._issue(op, needs, list(op.inputs), share)

    def body(self, body: list[Op | Loop], runs: float) -> None:
        for item in body:
            if not (share := self._runs(item) / runs) or item in self._found.ahead:
                continue
            if isinstance(item, Loop):
                self._loop(item, share)
            else:
                make = {"load": self._move, "store": self._move, "dot": self._dot}.get(
                    item.kind, self._compute
                )
                self._made[item] = make(item, share)

    def _loop(self, loop: Loop, trips: float) -> None:
        runs = self._runs(loop)
        early = [
            op
            for op in loop.body
            if isinstance(op, Op) and op in self._found.ahead and self._runs(op)
        ]
        ahead = self._found.ahead[early[0]] if early else 1
        self._together = len(early) or self._together
        is_innermost = all(isinstance(each, Op) for each in loop.body)
        count = min(ceil(trips), (self._most or 2 * ahead + 1) if is_innermost else 2)
        ring = [
            [self._move(op, self._runs(op) / runs) for op in early]
            for _ in range(min(ahead, count))
        ]
        marks = [self._last_issue]
        for number in range(count):
            first, earlier_dot = len(self.tasks), self._last_dot
            self._made.update(zip(early, ring[number] if early else (), strict=True))
            self.body(loop.body, runs)
            if (
                early and number + ahead < trips
            ):  # into the buffer that the last iteration's dot read
                ring.append([self._move(op, self._runs(op) / runs, earlier_dot) for op in early])
            marks.append(self._last_issue)
        extra, back = trips - count, max(1, min(ahead, count - 1))
        for at in range(first, len(self.tasks)):
            self.repeats[at] *= 1 + extra
            self.stretch[at] *= 1 + extra
        if marks[-1] != marks[-1 - back]:
            self.stretch[marks[-1]] += extra / back
            self.stretch[marks[-1 - back]] -= extra / back * (marks[-1 - back] != NOTHING)
        if early and count < trips:  # the last iterations fetch nothing
            for at in (each for fetched in ring[count:] for each in fetched):
                self.repeats[at] -= 1
                self.repeats[at - 1] -= 1


def block_of(launch: Launch, found: Resources, most_iterations: int | None = None) -> Block:
    """By default a loop runs only until it is steady."""
    built, last = _Builder(launch, found, most_iterations), Op("exit", "elementwise", "")
    built.body(launch.body, 1)
    built._issue(last, {}, [op for op in ops_in(launch.body) if op.kind == "dot"], 1)
    queue, needs, after_memory, after_tensor, ops = zip(*built.tasks, strict=True)
    order = np.argsort(queue, kind="stable")
    moved = np.r_[np.argsort(order), NOTHING]
    amounts = np.zeros((len(order), len(Need)))
    for row, own in zip(moved.tolist(), needs, strict=False):
        for need, amount in own.items():
            amounts[row, need] = amount
    return Block(
        np.array(queue)[order],
        amounts,
        moved[np.array(after_memory)[order]],
        moved[np.array(after_tensor)[order]],
        np.array(built.repeats)[order],
        np.array(built.stretch)[order],
        [ops[at] for at in order.tolist()],
    )
