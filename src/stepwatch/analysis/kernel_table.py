"""The kernel table."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from stepwatch.analysis.names import demangled, readable
from stepwatch.recording.work import Kernel, Tally


@dataclass(frozen=True)
class KernelRow:
    name: str
    full_name: str
    grid: tuple[int, ...]
    count: int
    total_ns: int
    estimated: bool  # some of its time is an equal share of a pass

    @property
    def label(self) -> str:
        return f"{self.name} [{'x'.join(map(str, self.grid))}]" if self.grid else self.name


@dataclass(frozen=True)
class KernelTable:
    kernels: list[KernelRow]
    transfers: list[KernelRow]
    coverage: float = 1.0  # the share of the steps whose launches were recorded
    untimed: int = 0  # records with zero or reversed timestamps
    dropped: int = 0

    @property
    def incomplete(self) -> bool:
        return bool(self.untimed or self.dropped)

    @property
    def rows(self) -> list[KernelRow]:
        """Kernels and transfers together, slowest first."""
        return sorted(self.kernels + self.transfers, key=lambda row: -row.total_ns)

    @property
    def total_ns(self) -> int:
        return sum(row.total_ns for row in self.kernels + self.transfers)


def whole_time(tally: Tally) -> float:
    """Dispatches with no valid timestamps count at the mean of the others."""
    return tally.total_ns * tally.dispatches / tally.timed if tally.timed else 0


def rows(
    tallies: Iterable[tuple[Kernel, Tally]], shapes: bool
) -> tuple[list[KernelRow], list[KernelRow]]:
    """The kernels and the transfers, slowest first."""
    merged: dict[Kernel, Tally] = {}
    for kernel, tally in tallies:
        grid = tuple(size for size in kernel.grid if size) if shapes else ()
        key = kernel._replace(device=0, grid=grid)
        merged[key] = merged.get(key, Tally()).plus(tally._replace(total_ns=whole_time(tally)))
    names = readable(kernel.name for kernel in merged)
    tables: tuple[list[KernelRow], list[KernelRow]] = ([], [])
    for kernel, tally in sorted(merged.items(), key=lambda item: (-item[1].total_ns, item[0])):
        count = max(1, round(tally.dispatches))
        total_ns = round(tally.total_ns * count / tally.dispatches)
        name = kernel.name
        row = KernelRow(
            names[name], demangled(name), kernel.grid, count, total_ns, tally.shared > 0
        )
        tables[kernel.transfer].append(row)
    return tables


def table_of(parts: Iterable[Mapping[Kernel, tuple[int, int]]]) -> KernelTable:
    """From exact counts and times, as a trace gives them."""
    merged: dict[Kernel, tuple[int, int]] = {}
    for part in parts:
        for kernel, (count, total_ns) in part.items():
            before = merged.get(kernel, (0, 0))
            merged[kernel] = (before[0] + count, before[1] + total_ns)
    names = readable((kernel.name for kernel in merged), from_a_file=True)
    table = KernelTable([], [])
    for kernel, figures in sorted(merged.items(), key=lambda item: (-item[1][1], item[0])):
        row = KernelRow(names[kernel.name], kernel.name, kernel.grid, *figures, False)
        (table.transfers if kernel.transfer else table.kernels).append(row)
    return table


def count_untimed(tallies: Iterable[tuple[Kernel, Tally]]) -> int:
    return round(sum(tally.dispatches - tally.timed for _, tally in tallies))
