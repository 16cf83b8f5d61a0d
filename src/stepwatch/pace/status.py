"""What a paced loop says about itself: live, and in its report."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from stepwatch.pace.pacer import Pacer
from stepwatch.recording.measurement import Pacing
from stepwatch.words import in_its_unit

State = Literal["playing", "paused", "failed", "closed"]
_NO_CLOCK = "no device clock times these steps, so they are paced from completion times"


@dataclass(frozen=True)
class Status:
    """A paced loop at one moment. `str(status)` is one line for a status bar."""

    state: State
    steps: int
    steps_per_second: float
    batch: int
    adaptive: bool
    target_ms: float | None
    gpu_us_per_step: float | None
    delay_ms: float | None
    budget_unreachable: bool
    device_clock: bool
    graph: bool
    notes: tuple[str, ...]
    error: BaseException | None

    def __str__(self) -> str:
        gpu = self.gpu_us_per_step
        figures = (
            f"{self.state} at step {self.steps:,}",
            f"{self.steps_per_second:,.{0 if self.steps_per_second >= 100 else 1}f} steps/s",
            f"{'adaptive' if self.adaptive else 'fixed'} batch {self.batch:,}",
            f"GPU {'time unknown' if gpu is None else f'{_about(1e3 * gpu)} per step'}",
        )
        error = [f"{type(self.error).__name__}: {self.error}"] if self.error else []
        return "; ".join([", ".join(figures), *self.notes, *error])


def _about(ns: float) -> str:
    value, unit = in_its_unit(float(f"{ns:.2g}"))
    return f"{value:g} {unit}"


def _blocks_for_ns(pacer: Pacer, steps: int) -> float | None:
    """How long a batch of this size holds the queue. None before the first measurement."""
    last = pacer.stats.last
    if last is None:
        return None
    if last.by_device_clock and last.busy_ns is None:
        # The stream kept up with the host, so its timestamps are mostly the host's time.
        return steps * last.delay_ns / last.steps
    return steps * pacer.controller.typical_ns


def _is_unreachable(pacer: Pacer) -> bool:
    target_ns = pacer.controller.target_ns
    return target_ns is not None and (_blocks_for_ns(pacer, 1) or 0) > target_ns


def _limits(pacer: Pacer, by_device_clock: bool, live: bool) -> list[str]:
    notes, fixed, target_ns = [], pacer.controller.fixed, pacer.controller.target_ns
    if target_ns is None:
        notes.append("pacing is off")
    elif _is_unreachable(pacer):
        notes.append(
            f"budget unreachable: one step takes about {_about(_blocks_for_ns(pacer, 1) or 0)}, "
            f"and the target is {target_ns / 1e6:g} ms"
        )
    cost_ns = _blocks_for_ns(pacer, fixed) if fixed else None
    if cost_ns is not None and (live or cost_ns > (target_ns or 0)):
        notes.append(f"a batch of {fixed:,} blocks the queue for about {_about(cost_ns)}")
    if not by_device_clock:
        notes.append(_NO_CLOCK)
    if pacer.flight.clock_fault:
        notes.append(pacer.flight.clock_fault)
    return notes + pacer.surprises()


def status_of(pacer: Pacer, state: State, error: BaseException | None) -> Status:
    controller, stats = pacer.controller, pacer.stats
    fixed, target_ns, last = controller.fixed, controller.target_ns, stats.last
    by_device_clock = last.by_device_clock if last else pacer.device.clock is not None
    busy_ns = stats.busy_ns_per_step
    is_stretched = busy_ns is None and pacer.device.has_checkpoints
    if busy_ns is None and last:
        busy_ns = pacer.session.recorded_busy_ns_per_step()
    return Status(
        state=state,
        steps=pacer.flight.confirmed_steps,
        steps_per_second=stats.steps_per_second if state == "playing" else 0.0,
        batch=fixed or max(controller.adaptive_size, last.steps if is_stretched and last else 0),
        adaptive=fixed is None,
        target_ms=None if target_ns is None else target_ns / 1e6,
        gpu_us_per_step=None if busy_ns is None else busy_ns / 1e3,
        delay_ms=last.delay_ns / 1e6 if last else None,
        budget_unreachable=_is_unreachable(pacer),
        device_clock=by_device_clock,
        graph=bool(pacer.replayer and pacer.replayer.replaying),
        notes=tuple(_limits(pacer, by_device_clock, live=True)),
        error=error,
    )


def pacing_of(pacer: Pacer) -> Pacing:
    stats = pacer.stats
    by_device_clock = 2 * stats.clocked_steps >= stats.steps and pacer.device.clock is not None
    is_all_timed = stats.timed_steps > 0.9 * stats.steps
    return Pacing(
        target_ns=pacer.controller.target_ns,
        submissions=stats.submissions,
        delays=dict(stats.delays),
        worst_delay_ns=stats.worst_delay_ns,
        unreachable=_is_unreachable(pacer),
        by_device_clock=by_device_clock,
        graph=bool(pacer.replayer and pacer.replayer.replaying),
        busy_ns_per_step=stats.busy_ns / stats.timed_steps if is_all_timed else None,
        notes=_limits(pacer, by_device_clock, live=False)
        + ([str(pacer.flight.lost)] if pacer.flight.lost else []),
    )
