"""The report that `gate` returns."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import median
from typing import Any

from rich.console import Group, RenderableType

from stepwatch.files.formats import FORMAT
from stepwatch.gate.decision import ENOUGH_RUNS, Decision, Series
from stepwatch.gate.noise.spikes import SLOW_RUNS_IN_A_ROW
from stepwatch.gate.series import Direction
from stepwatch.gate.units import parsed
from stepwatch.report import markdown
from stepwatch.report.base import PageReport, TextReport
from stepwatch.report.terminal import grid, text, warning
from stepwatch.words import counted, duration, first_few

HEADINGS = ("series", "baseline", "now", "change", "limit", "")
_SOURCES = {
    "flag": "as asked",
    "file": "as the file declares",
    "unit": "by the unit",
    "name": "by the name",
}
_QUIET_ROWS = 8


def amount(value: float | None, unit: str) -> str:
    if value is None:
        return "-"
    if (found := parsed(unit)).kind != "time" or found.of:
        return f"{value:,{'.0f' if value >= 1e4 else '.5g'}} {unit}".rstrip()
    ns = value * found.scale * 1e9
    return f"{ns:.3g} ns" if ns < 999.5 else duration(ns)


def moves(series: Series) -> tuple[float | None, float | None]:
    """Its change and its limit as the value itself moves: a rate fails by falling."""
    change, limit = (
        1 / max(1 + share, 1e-300) - 1 if share and series.direction.higher else share
        for share in (series.change, series.limit)
    )
    return change, limit


def _how_bad(series: Series) -> str:
    word = "lower" if series.direction.higher else "slower" if series.is_timed else "higher"
    return f"{abs(moves(series)[0] or 0):,.1%} {word}"


def signed(share: float | None) -> str:
    return "-" if share is None else f"{share:+,.1%}"


def _percent(share: float | None) -> float | None:
    return None if share is None else 100 * share


class GateReport(TextReport, PageReport):
    """`verdict` is "pass", "regression" or "inconclusive". `str(report)` is the printed text."""

    def __init__(self, decision: Decision) -> None:
        self._decision, self.verdict = decision, decision.verdict
        self.regressions = decision.named("regression")

    def _headline(self) -> str:
        decision, worst = self._decision, self._decision.series[0]
        if self.regressions:
            others = counted(len(self.regressions) - 1, "other") + " too"
            return (
                f"Regression: {worst.name} is {_how_bad(worst)}"
                + (f", and {others}" if len(self.regressions) > 1 else "")
                + "."
            )
        if accepted := decision.named("accepted"):
            return (
                f"Pass: the slowdown of {len(accepted):,} series is accepted as the new baseline."
            )
        if decision.slow_all_over:
            return (
                f"Inconclusive: {len(decision.named('inconclusive')):,} of "
                f"{len(decision.series):,} series "
                f"are slower together, by about {decision.runner:.0%}, which may be the runner."
            )
        if self.verdict == "inconclusive":
            return (
                f"Inconclusive: the history has {counted(decision.runs, 'earlier run')} of these "
                f"series, and {ENOUGH_RUNS} are needed."
            )
        return "Pass: nothing is slower than noise explains."

    def _limits(self) -> list[float]:
        return [each.limit for each in self._decision.series if each.limit is not None]

    def _directions(self) -> Iterator[str]:
        """It goes without saying that a time is better when it is lower."""
        names: dict[Direction, list[str]] = {}
        for each in self._decision.series:
            if each.direction.higher or each.direction.source in ("flag", "file"):
                names.setdefault(each.direction, []).append(each.name)
        for (higher, source), own in names.items():
            word = "Higher" if higher else "Lower"
            yield f"{word} is better, {_SOURCES[source]}: {first_few(own)}."
        unknown = [s.name for s in self._decision.series if s.direction.source == "default"]
        if doubtful := [name for name in unknown if names or name in self.regressions]:
            yield f"With no --higher-is-better, lower is taken to be better: {first_few(doubtful)}."

    def _sentences(self) -> list[str]:
        decision, limits, found = self._decision, self._limits(), []
        for each in decision.series:
            grown = (
                f"{cause.kind} {cause.name}, from {duration(1e3 * cause.before_us)} to "
                f"{duration(1e3 * cause.after_us)} per step"
                for cause in each.causes
            )
            found += [f"What grew in {each.name}: {'; '.join(grown)}."] if each.causes else []
        found += self._directions()
        if not limits:
            found.append("No slowdown could have been detected yet.")
        else:
            is_guess = decision.runs < ENOUGH_RUNS
            span = (
                f", {median(limits):,.1%} in the median series and {max(limits):,.1%} in the "
                "noisiest"
            )
            found.append(
                f"From {counted(decision.runs, 'run')}, the smallest slowdown that "
                f"{'would stand out' if is_guess else 'could be detected'} is {min(limits):,.1%}"
                f"{span * (len(limits) > 1)}."
            )
        if decision.slow_all_over and self.verdict != "pass":
            found.append(
                f"A slow runner and a slowdown in code that every series uses look alike. "
                f"compare --run tells them apart, and {SLOW_RUNS_IN_A_ROW} recorded runs in a row "
                "like this fail."
            )
        elif abs(decision.runner) >= 0.02 and not decision.slow_all_over:
            found.append(
                f"The runner is {signed(decision.runner)} from its usual time, which the "
                f"{'limits' if decision.runner > 0 else 'baselines'} allow for."
            )
        if self.regressions:
            found.append("If this is intended, run the gate once with --accept.")
        return found

    def _warnings(self) -> list[str]:
        decision, found = self._decision, list(self._decision.warnings)
        if 0 < (young := len(decision.named("too new"))) < len(decision.series):
            found.append(f"series with under {ENOUGH_RUNS} earlier runs are not gated ({young:,})")
        for word, higher in (("rise", False), ("fall", True)):
            own = (each for each in decision.series if each.direction.higher == higher)
            if stepped := [f"{each.name} at {each.stepped_at}" for each in own if each.stepped_at]:
                found.append(
                    f"a recent {word} in the history is taken as the baseline: {first_few(stepped)}"
                )
        spiked = [
            f"{each.name} ({_how_bad(each)})"
            for each in decision.series
            if each.may_be_a_spike and each.status == "ok"
        ]
        if spiked:
            found.append(f"taken for a spike, as the history has those: {first_few(spiked)}")
        return found

    def _row(self, each: Series) -> tuple[str, ...]:
        times = (amount(value, each.unit) for value in (each.baseline, each.value))
        return each.name, *times, *map(signed, moves(each)), each.status

    def to_dict(self) -> dict[str, Any]:
        decision = self._decision
        series = [
            {
                "name": each.name,
                "status": each.status,
                "value": each.value,
                "baseline": each.baseline,
                "unit": each.unit or None,
                "higher_is_better": each.direction.higher,
                "direction_from": each.direction.source,
                "runs": each.runs,
                "change_pct": _percent(each.change),
                "limit_pct": _percent(each.limit),
                "caught_pct": _percent(each.caught),
                "noise_pct": _percent(each.noise),
                "causes": [cause._asdict() for cause in each.causes],
            }
            for each in decision.series
        ]
        return {
            "format": FORMAT,
            "verdict": self.verdict,
            "regressions": self.regressions,
            "accepted": decision.named("accepted"),
            "summary": " ".join([self._headline(), *self._sentences()]),
            "runs": decision.runs,
            "smallest_detectable_pct": _percent(min(self._limits(), default=None)),
            "runner_pct": 100 * decision.runner,
            "slow_all_over": decision.slow_all_over,
            "series": series,
            "warnings": self._warnings(),
        }

    def to_markdown(self) -> str:
        rows = [self._row(each) for each in self._decision.series]
        tables = [markdown.table(HEADINGS, rows)]
        return markdown.document(self._headline(), self._sentences(), tables, self._warnings())

    def to_html(self) -> str:
        """One page that plots each series with its noise band."""
        from stepwatch.gate.page import gate_page

        return gate_page(self._decision, self._headline(), self._sentences(), self._warnings())

    def __rich__(self) -> RenderableType:
        series, table = self._decision.series, grid(*HEADINGS)
        shown = series[
            : len(self.regressions) + len(self._decision.named("accepted")) + _QUIET_ROWS
        ]
        for each in shown:
            table.add_row(
                *map(text, self._row(each)), style=("red" if each.status == "regression" else "")
            )
        if len(shown) < len(series):
            table.add_row(f"({len(series) - len(shown):,} more, further from their limits)")
        warnings = [*map(warning, self._warnings())]
        lines = (text(self._headline(), "bold"), *map(text, self._sentences()))
        return Group(*lines, "", table, *([""] if warnings else []), *warnings)

    def __repr__(self) -> str:
        return f"<GateReport: {self.verdict}, {counted(len(self.regressions), 'regression')}>"
