"""Life with a slow line in its loop. The report names it, and then the fix is really made."""

from __future__ import annotations

import os
import time
from collections.abc import Callable

from stepwatch.collect.devices.protocol import Device
from stepwatch.collect.watch import watch
from stepwatch.demos import life
from stepwatch.report.report import Report
from stepwatch.words import duration

_SIZE, _GENERATIONS = 512, 2


def population(cells: life.Cells) -> int:
    return sum([cell for row in cells.tolist() for cell in row if cell])


def population_in_numpy(cells: life.Cells) -> int:
    return int(cells.sum())


def _play(
    device: Device,
    board: life.Board,
    count: Callable[[life.Cells], int],
    seconds: float,
    perf_json: str | os.PathLike[str] | None = None,
) -> Report:
    with watch(device=device, perf_json=perf_json, quiet=count is not population) as w:
        deadline = time.perf_counter() + seconds
        while True:
            with w.batch() as native:
                for _ in range(_GENERATIONS):
                    board.step(native)
            count(board.read())
            if time.perf_counter() > deadline:
                break
    return w.report()


def run(
    device: Device, seconds: float, perf_json: str | os.PathLike[str] | None
) -> tuple[Report, bool, str]:
    """Prints the slow loop's report. Also returns whether all is right, and what the fix gained."""
    board = life.new_board(device, _SIZE)
    is_right = life.matches_numpy(device, board)
    slow = _play(device, board, population, seconds, perf_json)
    fixed = _play(device, board, population_in_numpy, seconds / 2)
    before, after = (1e3 * each.to_dict()["total_us_per_step"] for each in (slow, fixed))
    is_right &= population(cells := board.read()) == population_in_numpy(cells)
    change = f"{duration(abs(before - after))} {'less' if after < before else 'more'}"
    return slow, is_right, f"with population() in NumPy, a step took {duration(after)}: {change}"
