"""One block's instructions as tasks. Its warps issue in order, beside its loads and dots."""

from __future__ import annotations

from dataclasses import dataclass
from math import ceil, prod

import numpy as np

from stepwatch.analysis.scheduler import NOTHING
from stepwatch.recording.timeline import Column, Floats
from stepwatch.sim.gpu.caches import Route
from stepwatch.sim.gpu.needs import Need, Needs, of_work, through_shared_memory
from stepwatch.sim.gpu.ordering import fused, in_issue_order
from stepwatch.sim.gpu.resources import (
    Resources,
    tile_bytes,
)
from stepwatch.sim.triton.layouts import GROUP_ROWS, GROUP_WARPS, copies_of, is_large
from stepwatch.sim.triton.records import LINE, SECTOR, WARP, Launch, Loop, Op, looped_in, ops_in

WARPS, MEMORY, TENSOR = range(3)
_FREE_PREDICATES = 4
_SLOWER_THAN_FP16 = {"fp8": 0.5, "int8": 0.5, "tf32": 2, "tf32x3": 6, "fp64": 16}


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
        sizes = self.needs[:, [Need.INSTRUCTIONS, Need.COPIES, Need.ASYNC_COPIES]].sum(axis=1)
        return float(
            sum({op: size for op, size in zip(self.ops, sizes, strict=True) if size}.values())
        )


class _Builder:
    def __init__(
        self, launch: Launch, found: Resources, routes: dict[Op, Route], most_iterations: int | None
    ) -> None:
        self._launch, self._found, self._most = launch, found, most_iterations
        ops = list(ops_in(launch.body))
        self._routes, self._fused, self._converted = routes, fused(ops), dict[Op, Op]()
        self._looped = looped_in(launch.body)
        self._dots = sum(op.kind == "dot" for op in ops)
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

    def _lateness(self, load: int) -> tuple[float, int]:
        needs = self.tasks[load][1]
        return round(needs[Need.TO_L2] + needs[Need.TO_HBM]), load

    def _issue(
        self, op: Op, needs: dict[Need, float], inputs: list[Op], share: float, dot: int = NOTHING
    ) -> int:
        made = [self._made[each] for each in inputs if each in self._made]
        loads = (at for at in made if self.tasks[at][0] == MEMORY)
        load = max(loads, key=self._lateness, default=NOTHING)
        dot = max(dot, self._blocking_dot, *(at for at in made if self.tasks[at][0] == TENSOR))
        self._last_issue = self._add(WARPS, op, needs, (load, dot), share)
        return self._last_issue

    def _work(self, op: Op) -> Needs:
        warps = self._launch.working_warps
        needs = of_work(op, warps, op in self._fused)
        for each in op.converts:
            if each not in self._found.ahead and self._converted.setdefault(each, op) is op:
                through_shared_memory(needs, each, warps)
        return needs

    def _move(self, op: Op, share: float, dot: int = NOTHING) -> int:
        access, size, found = op.access, tile_bytes(op), self._found
        assert access
        route, footprint = self._routes.get(op, Route(0)), access.footprint
        passed, needs = op.passed / self._runs(op), self._work(op)
        if op in found.in_shared and op not in found.ahead:
            needs[Need.COPIES] *= 2
            needs[Need.BARRIERS] += 1
        if is_async := op in found.ahead or access.is_descriptor:
            needs[Need.ASYNC_COPIES] = needs.pop(Need.COPIES)
        issue, needs = self._issue(op, needs, list(op.inputs), share, dot), Needs(float)
        sectors, lines = passed * route.sectors, passed * footprint.lines
        needs[Need.LINES] = lines * (not access.is_descriptor)
        if op.kind == "store":
            needs[Need.STORE_BYTES], needs[Need.STORE_LINES] = sectors * SECTOR, lines
            needs[Need.ATOMICS] = passed * footprint.turns * op.name.startswith("atomic")
        else:
            short = sectors * max(0, footprint.lines / footprint.requests - SECTOR / LINE)
            needs[Need.ASYNC_BYTES if is_async else Need.LOAD_BYTES] = sectors * SECTOR
            needs[Need.ASYNC_SHORT_ROWS if is_async else Need.SHORT_ROWS] = short
        if op in found.in_shared:
            needs[Need.SHARED_BYTES] = size
        elif op.kind == "load" and op in self._looped:
            words = size / 4 / WARP / self._launch.warps
            needs[Need.SERIAL] = words / 4 * min(1, words / found.registers)
        if op.kind == "load" and access.vector_bytes == op.item_bytes and not is_async:
            needs[Need.NARROW] = max(
                0, prod(op.shape) / WARP / self._launch.warps - _FREE_PREDICATES
            )
        needs[Need.TO_L2], needs[Need.TO_HBM], needs[Need.IF_EVICTED] = route[1:]
        needs[Need.EXPOSED] = 1 / found.ahead[op] / self._together if op in found.ahead else 0
        return self._add(MEMORY, op, needs, (issue, NOTHING), share)

    def _dot(self, op: Op, share: float) -> int:
        found, warps, (rows, columns) = self._found, self._launch.working_warps, op.shape[-2:]
        operands, copies = [each for side in op.operands for each in side], copies_of(op)
        macs, large = prod(op.shape) * op.length * copies, is_large(op, warps)
        needs = Needs(float, {Need.DOT_BARRIERS: 1.0})
        needs[Need.ACCUMULATOR_SPILLS] = found.spilled_accumulator
        needs[Need.SPILLS] = found.looped_spills / self._dots
        for each in operands:
            has_whole_rows = each.layout.is_of_a_dot and each.layout.warps[-1] == 1
            if each.kind != "load" and (each in found.in_shared or not has_whole_rows):
                through_shared_memory(needs, each, warps)
        if op.operand_type == "fp32":
            needs[Need.INSTRUCTIONS] = 1.3 * macs / WARP / warps  # with its reads of shared memory
            return self._issue(op, needs, list(op.inputs), share)
        slower = _SLOWER_THAN_FP16.get(op.operand_type, 1)
        width = 2 * min(2, slower) * op.length * prod(op.shape[:-2])
        if large and op.is_turned and slower != 1:  # only 16-bit operands can be read either way
            needs[Need.TURNED_BYTES] = width * columns
        # Each 64 rows read all of B. Groups of warps that split the columns each read A.
        splits = max(1, warps // GROUP_WARPS * GROUP_ROWS // rows)
        a_side: float = rows * splits * any(each in found.in_shared for each in op.operands[0])
        b_side = columns * copies * max(1, rows // GROUP_ROWS)
        if not large:  # each warp reads its own parts into registers
            down = op.layout.warps[-2]
            a_side, b_side = bool(a_side) * rows * copies * warps / down, columns * down
            needs[Need.INSTRUCTIONS] += width * (a_side + b_side) / 16 / WARP / warps
            needs[Need.SHUFFLE_STEPS] += 1
        issue, needs = self._issue(op, needs, operands, share), Needs(float)
        needs[Need.MACS if large else Need.SMALL_MACS] = macs * slower
        needs[Need.SHARED_BYTES] = width * (a_side + b_side)
        earlier, self._last_dot = (
            self._last_dot,
            self._add(TENSOR, op, needs, (issue, NOTHING), share),
        )
        if not large or found.spilled_accumulator:
            self._blocking_dot = self._last_dot
        else:  # only its last instruction runs behind the warps
            held = Needs(
                float, {Need.HELD_MACS: macs * slower * max(0, 1 - 16 / slower / op.length)}
            )
            self._issue(op, held, [], share, earlier)
        return self._last_dot

    def _compute(self, op: Op, share: float) -> int:
        needs = self._work(op)
        return self._issue(op, needs, list(op.inputs), share)

    def body(self, body: list[Op | Loop], runs: float) -> None:
        for item in in_issue_order(body):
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
            if is_innermost and self._found.looped_spills and not self._dots:
                self._issue(
                    Op("spill", "elementwise", loop.source),
                    {Need.SPILLS: self._found.looped_spills},
                    [],
                    1,
                )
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


def block_of(
    launch: Launch, found: Resources, routes: dict[Op, Route], most_iterations: int | None = None
) -> Block:
    """By default a loop runs only until it is steady."""
    built, last = _Builder(launch, found, routes, most_iterations), Op("exit", "elementwise", "")
    built.body(launch.body, 1)
    built._issue(
        last,
        {Need.LOCAL_BYTES: 4 * found.spills * WARP * launch.warps},
        [op for op in ops_in(launch.body) if op.kind == "dot"],
        1,
    )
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
