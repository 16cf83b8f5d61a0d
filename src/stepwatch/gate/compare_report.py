"""The report that `compare` returns."""

from __future__ import annotations

from typing import Any

from rich.console import Group, RenderableType

from stepwatch.files.formats import FORMAT
from stepwatch.gate.comparison import Compared, Difference
from stepwatch.report import markdown
from stepwatch.report.base import TextReport
from stepwatch.report.terminal import grid, text, warning
from stepwatch.words import duration

_HEADINGS = ("", "base", "new", "change", "beyond noise")
_MOST_ROWS = 15


def _row(each: Difference) -> tuple[str, ...]:
    name, counts = each.name, (each.base_count or 0, each.new_count or 0)
    if each.kind in ("kernel", "phase", "line") and not name.startswith("idle"):
        name = f"{each.kind} {name}"
    if abs(counts[1] - counts[0]) > 0.02 * max(counts):
        name += f" ({counts[0]:.3g} to {counts[1]:.3g} launches)"
    change = "+-"[each.change_us < 0] + duration(1e3 * abs(each.change_us))
    clear = "unknown" if each.noise_us is None else "yes" if each.is_clear else "no"
    return name, duration(1e3 * each.base_us), duration(1e3 * each.new_us), change, clear


class Comparison(TextReport):
    """`verdict` is "slower", "faster", "same" or "inconclusive". `ratio` is new over base."""

    def __init__(self, compared: Compared) -> None:
        self._compared, self.verdict = compared, compared.outcome
        self.ratio, self.interval = compared.ratio, compared.interval

    def _headline(self) -> str:
        total = self._compared.total
        if not (self.ratio and self.interval and total):
            return "Inconclusive: there were too few runs for a ratio."
        low, high = self.interval
        figure = (
            f"{total.name} takes {self.ratio:.3f} times as long (95% interval {low:.3f} to "
            f"{high:.3f})"
        )
        ending = {
            "inconclusive": ", which cannot be told from noise",
            "same": ", the same to within 1%",
        }
        sign = {"slower": 1, "faster": -1}.get(self.verdict, 0)
        for each in self._compared.parts:
            if each.kind == "line" and each.is_clear and sign * each.change_us > 0:
                ending[self.verdict] = f", and {each.name} {'grew' if sign > 0 else 'shrank'} most"
                break
        return f"{self.verdict.capitalize()}: {figure}{ending.get(self.verdict, '')}."

    def _sentences(self) -> list[str]:
        (base, new), method = self._compared.labels, self._compared.method
        return [f"Base: {base}", f"New: {new}", *([f"Method: {method}."] if method else [])]

    def _rows(self) -> list[tuple[str, ...]]:
        if not (total := self._compared.total):
            return []
        is_clear = "yes" if self.verdict in ("slower", "faster") else "no"
        return [(*_row(total)[:-1], is_clear), *map(_row, self._compared.parts)]

    def to_dict(self) -> dict[str, Any]:
        compared, total = self._compared, self._compared.total
        return {
            "format": FORMAT,
            "verdict": self.verdict,
            "summary": self._headline(),
            "ratio": self.ratio,
            "interval": self.interval and list(self.interval),
            "of": total and total.name,
            "base_us": total and total.base_us,
            "new_us": total and total.new_us,
            "pairs": compared.pairs,
            "changes": [
                {**each._asdict(), "change_us": each.change_us, "beyond_noise": each.is_clear}
                for each in compared.parts
            ],
            "method": compared.method,
            "warnings": compared.warnings,
        }

    def to_markdown(self) -> str:
        tables = [markdown.table(_HEADINGS, self._rows())]
        return markdown.document(
            self._headline(), self._sentences(), tables, self._compared.warnings
        )

    def __rich__(self) -> RenderableType:
        rows, table = self._rows(), grid(*_HEADINGS)
        for number, row in enumerate(rows[:_MOST_ROWS]):
            table.add_row(*map(text, row), style=("bold" if not number else ""))
        if len(rows) > _MOST_ROWS:
            table.add_row(f"({len(rows) - _MOST_ROWS:,} smaller changes)")
        lines = (*map(text, self._sentences()), *map(warning, self._compared.warnings))
        return Group(text(self._headline(), "bold"), "", *((table, "") if rows else ()), *lines)

    def __repr__(self) -> str:
        return f"<Comparison: {self.verdict}, ratio {self.ratio}>"
