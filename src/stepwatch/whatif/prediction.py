"""The prediction that `whatif` returns."""

from __future__ import annotations

from typing import Any

from rich.console import Group, RenderableType

from stepwatch.files.formats import FORMAT
from stepwatch.report.base import TextReport
from stepwatch.report.terminal import grid, text, warning
from stepwatch.whatif.outcome import Forecast, Outcome
from stepwatch.words import counted, duration

_WORTH_IT = 1.02


class Prediction(TextReport):
    """What a change would do to a step's time. `str(prediction)` is the text that is printed."""

    def __init__(self, forecast: Forecast) -> None:
        self._forecast, self.steps = forecast, forecast.steps
        self.baseline_us_per_step = forecast.baseline_ns / 1e3
        self.predicted_us_per_step = forecast.outcome.step_ns / 1e3
        self.expected_error_pct = 100 * forecast.outcome.error

    def _speedup(self, outcome: Outcome) -> float:
        return self._forecast.baseline_ns / outcome.step_ns

    def _outcome(self, outcome: Outcome) -> dict[str, Any]:
        return {
            "change": outcome.change.flags,
            "predicted_us_per_step": outcome.step_ns / 1e3,
            "speedup": self._speedup(outcome),
            "expected_error_pct": 100 * outcome.error,
            "assumptions": outcome.assumptions,
        }

    def to_dict(self) -> dict[str, Any]:
        forecast = self._forecast
        return {
            "format": FORMAT,
            "steps": self.steps,
            "step_source": forecast.step_source,
            "traced_us_per_step": forecast.traced_ns / 1e3,
            "baseline_us_per_step": self.baseline_us_per_step,
            **self._outcome(forecast.outcome),
            "candidates": [self._outcome(each) for each in forecast.candidates],
            "warnings": forecast.warnings,
        }

    def _sentence(self, outcome: Outcome) -> str:
        speedup, before = self._speedup(outcome), duration(self._forecast.baseline_ns)
        effect = (
            f"{speedup:.2f} times as fast" if speedup > 1 else f"{1 / speedup:.2f} times as long"
        )
        if abs(speedup - 1) <= outcome.error:
            effect = "no change that the replay can tell from its error"
        return (
            f"With {outcome.change.flags}, a step would take {duration(outcome.step_ns)} "
            f"± {outcome.error:.0%} instead of {before}: {effect}."
        )

    def __rich__(self) -> RenderableType:
        forecast, ranked = self._forecast, self._forecast.candidates
        best = ranked[0] if ranked else forecast.outcome
        headline = self._sentence(best)
        if ranked and self._speedup(best) < _WORTH_IT:
            headline = "None of the likely changes would gain anything."
        steps = counted(self.steps, "step")
        parts: list[RenderableType] = [
            text(headline, "bold"),
            text(
                f"{steps} ({forecast.step_source}), traced at {duration(forecast.traced_ns)} each"
            ),
        ]
        if ranked:
            table = grid("change", "per step", "error", "speed-up")
            for each in (*ranked, forecast.outcome):
                figures = (
                    duration(each.step_ns),
                    f"± {each.error:.0%}",
                    f"{self._speedup(each):.2f}",
                )
                table.add_row(text(each.change.flags or "none"), *figures)
            parts += ["", table]
        assumed = dict.fromkeys(words for each in ranked or [best] for words in each.assumptions)
        parts += ["", "It assumes that:", *(text(f"  - {words}") for words in assumed)]
        return Group(*parts, *([""] if forecast.warnings else []), *map(warning, forecast.warnings))

    def _repr_html_(self) -> str:
        from html import escape

        return f"<pre>{escape(str(self))}</pre>"

    def __repr__(self) -> str:
        times = f"{self.baseline_us_per_step:.1f} to {self.predicted_us_per_step:.1f} µs per step"
        return f"<Prediction: {times}>"
