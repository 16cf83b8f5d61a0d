"""Causes that gauges show: memory that will run out, and a GPU that is throttled or shared."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from stepwatch.analysis.attribution.rows import SlowStepRow
from stepwatch.analysis.findings.cause import Cause
from stepwatch.analysis.health import GpuState, Memory
from stepwatch.analysis.replay.fixes import NO_FIX, Fix
from stepwatch.analysis.summary import Summary
from stepwatch.recording.gauges import COMPETING_PCT
from stepwatch.recording.stacks import Frame
from stepwatch.words import counted, long_duration, size_in_bytes

_SOON_NS, _FEWEST_SEQUENCES, _GPU_BOUND = 30 * 86_400e9, 4, 0.8


def _grows_by_design(summary: Summary) -> bool:
    """A cache of keys and values does, all through one long sequence."""
    prefills = sum(each.times for each in summary.apart if each.kind == "prefill")
    return (
        any(w in summary.step_source for w in ("token", "decoding"))
        and prefills < _FEWEST_SEQUENCES
    )


def _leak(summary: Summary, memory: Memory) -> Iterator[Cause]:
    growth, left = memory.growth_bytes, memory.steps_left
    if not growth or (left or 0) * summary.total > _SOON_NS or _grows_by_design(summary):
        return
    whose, stack = ("GPU", summary.health.kept) if memory.of == "gpu" else ("Host", ())
    what = f"{whose} memory grows by {size_in_bytes(growth)} per {summary.unit}"
    if left is not None:
        when = f"{counted(left, summary.unit)} ({long_duration(left * summary.total)})"
        what += f", and at that rate runs out in {when}"
    advice = "Look for a list or a cache that keeps something from each step"
    if stack:
        advice = "Tensors made here are kept. Keep .item() or .detach() of a result, or drop it"
    yield Cause("memory", stack, 0, f"{what}. {advice}", "memory stays level", NO_FIX, 0)


def _retries(summary: Summary, memory: Memory, slow: Sequence[SlowStepRow]) -> Iterator[Cause]:
    if not memory.allocator_retries:
        return
    rows = [each for each in slow if each.cause == "memory"]
    ns = sum(each.lost_ns for each in rows) / max(1, summary.steps - summary.warmup_steps)
    places = Counter(each.place for each in rows if each.place.file).most_common(1)
    stack = tuple(Frame(p.file or "", p.line or 0, p.function or "") for p, _ in places)
    message = (
        f"PyTorch's allocator ran out {counted(memory.allocator_retries, 'time')}, and waited for "
        "the GPU to empty its cache. Use less memory, or expandable_segments:True in "
        "PYTORCH_CUDA_ALLOC_CONF"
    )
    yield Cause("memory", stack, ns, message, "it never runs out", Fix(stall_ns=ns), ns, 0.3)


def _slowed(summary: Summary, lost_ns: float, message: str, assumption: str, remedy: str) -> Cause:
    """What the GPU loses costs the loop only as far as the loop waits for it."""
    gain = min(lost_ns, summary.total if summary.busy >= _GPU_BOUND else summary.wait)
    fix = Fix(factors=max(0.05, 1 - gain / (summary.gpu or summary.total)))
    return Cause("device", (), lost_ns, message, assumption, fix, gain, 0.25, 0, remedy)


def _competitor(summary: Summary, gpu: GpuState) -> Iterator[Cause]:
    if not gpu.others_pct or gpu.others_pct < COMPETING_PCT:
        return
    lost_ns = gpu.others_pct / 100 * summary.total
    if gpu.own_pct is not None:  # a kernel's time holds the turns that others had during it
        needed_ns = gpu.own_pct / 100 * summary.total
        lost_ns = min(lost_ns, max(0, max(summary.gpu or 0, summary.wait) - needed_ns))
    whose = f" (PID {gpu.busiest_other_pid})" if gpu.busiest_other_pid else ""
    message = (
        f"Another process{whose} has this GPU for {gpu.others_pct:.0f}% of the time, and the "
        "kernels' times hold its turns. Stop it, or use another GPU"
    )
    yield _slowed(
        summary, lost_ns, message, "the GPU is this program's alone", "stop sharing the GPU"
    )


def _throttling(summary: Summary, gpu: GpuState) -> Iterator[Cause]:
    if (gpu.throttled_pct or 0) < COMPETING_PCT or not (gpu.clock_mhz and gpu.max_clock_mhz):
        return
    reasons = ", ".join(gpu.throttle_reasons)
    if gpu.power_limit_w:
        reasons = reasons.replace("power cap", f"a power cap of {gpu.power_limit_w:,.0f} W")
    message = (
        f"The GPU is throttled for {gpu.throttled_pct:.0f}% of the time "
        f"({reasons}), to {gpu.clock_mhz:,.0f} of {gpu.max_clock_mhz:,.0f} "
        "MHz on average. Have its cooling, power and clock settings checked"
    )
    lost_ns = (summary.gpu or 0) * max(0, 1 - gpu.clock_mhz / gpu.max_clock_mhz)
    cause = _slowed(
        summary, lost_ns, message, "kernels scale with the clock", "end the GPU's throttling"
    )
    yield cause._replace(doubt=0.5)  # those that wait for memory do not


def resource_causes(summary: Summary, slow: Sequence[SlowStepRow] = ()) -> Iterator[Cause]:
    """They are told whatever their gain."""
    if gpu := summary.health.gpu:
        yield from _competitor(summary, gpu)
        yield from _throttling(summary, gpu)
    for memory in summary.health.memories:
        yield from _leak(summary, memory)
        yield from _retries(summary, memory, slow)
