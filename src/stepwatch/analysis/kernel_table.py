"""The kernel table."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from stepwatch.analysis.names import demangled, readable
from stepwatch.recording.totals import Kernel, Tally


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
    return tally.total_ns * (tally.dispatches / tally.timed) if tally.timed else 0


def table_of(
    tallies: Iterable[tuple[Kernel, Tally]],
    shapes: bool = True,
    *,
    from_a_trace: bool = False,
    coverage: float = 1.0,
    untimed: int = 0,
    dropped: int = 0,
) -> KernelTable:
    """Slowest first. A kernel may come several times, as from several devices or ranks."""
    merged: dict[Kernel, Tally] = {}
    for kernel, tally in tallies:
        grid = tuple(size for size in kernel.grid if size) if shapes else ()
        key = kernel._replace(device=0, grid=grid)
        merged[key] = merged.get(key, Tally()).plus(tally._replace(total_ns=whole_time(tally)))
    names = readable((kernel.name for kernel in merged), from_a_trace)
    table = KernelTable([], [], coverage, untimed, dropped)
    for kernel, tally in sorted(merged.items(), key=lambda item: (-item[1].total_ns, item[0])):
        count, name = max(1, round(tally.dispatches)), kernel.name
        total_ns = round(tally.total_ns * (count / tally.dispatches))
        full_name = name if from_a_trace else demangled(name)
        row = KernelRow(names[name], full_name, kernel.grid, count, total_ns, tally.shared > 0)
        (table.transfers if kernel.transfer else table.kernels).append(row)
    return table


def over_all(tables: Sequence[KernelTable]) -> KernelTable:
    """Those of a job's ranks as one."""
    if len(tables) == 1:
        return tables[0]
    tallies = (
        (
            Kernel(0, row.full_name, row.grid, is_transfer),
            Tally(row.count, row.count, row.estimated, row.total_ns),
        )
        for table in tables
        for is_transfer, rows in ((False, table.kernels), (True, table.transfers))
        for row in rows
    )
    return table_of(
        tallies,
        from_a_trace=True,
        coverage=min(table.coverage for table in tables),
        untimed=sum(table.untimed for table in tables),
        dropped=sum(table.dropped for table in tables),
    )


def count_untimed(tallies: Iterable[tuple[Kernel, Tally]]) -> int:
    return round(sum(tally.dispatches - tally.timed for _, tally in tallies))
