"""The evidence in a trace: its Python frames, modules, labels, operators and shapes."""

from __future__ import annotations

import re
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from stepwatch.analysis.attribution.evidence import NO_SAMPLES, Evidence, Labelled
from stepwatch.analysis.traces.host_waits import host_waits
from stepwatch.analysis.traces.steps import marks_of
from stepwatch.analysis.traces.work import Work, work_of
from stepwatch.recording.busy import union
from stepwatch.recording.cuts import is_within
from stepwatch.recording.host_log import HOLDS_GIL, WAITS, Samples
from stepwatch.recording.stacks import INSTALLED, IS_MODULE, IS_RANGE, Frame, Stacks
from stepwatch.recording.timeline import Column, Timeline
from stepwatch.recording.trace import UNKNOWN, Kind, Trace

_FUNCTION, _MODULE = re.compile(r"(.+)\((\d{1,9})\): (.+)"), re.compile(r"nn\.Module: (.+?)(_\d+)?")
# JAX gives only a file's last name.
_OF_JAX = re.compile(r"\$(\S+)\.py:(\d{1,9}) (.+)")
_FILES_OF_JAX = {
    *("api", "api_util", "array", "array_methods", "core", "dispatch", "pjit", "pxla", "profiler"),
    *("compiler", "mlir", "partial_eval", "linear_util", "tree_util", "traceback_util", "dtypes"),
    *("lax", "lax_numpy", "ufuncs", "ufunc_api", "reductions", "mesh", "sharding", "xla_bridge"),
    *("sharding_impls", "source_info_util", "stages", "util", "ad", "batching", "xla", "config"),
}
_BACKWARD = re.compile("^autograd::engine::evaluate_function")
# The profiler takes the start off installed files' paths, so they are known by their first part.
_LIBRARIES = sys.stdlib_module_names | {
    *("torch", "torchvision", "torchaudio", "torchmetrics", "torch_geometric", "triton", "numpy"),
    *("transformers", "accelerate", "datasets", "diffusers", "peft", "trl", "timm", "tokenizers"),
    *("lightning", "pytorch_lightning", "lightning_fabric", "deepspeed", "vllm", "einops", "tqdm"),
    *("PIL", "cv2", "pandas", "scipy", "sklearn", "safetensors", "huggingface_hub", "wandb"),
    *("tensordict", "torchrl", "flash_attn", "xformers", "typing_extensions", "stepwatch"),
}
_ELSEWHERE = re.compile(r"-packages/|/lib/python3|torchinductor_|^<(?!string>|stdin>)")
_LARGEST_SOURCE, _LONG_OPERATOR_NS = 256 << 10, 1_000_000
_NO_FRAMES = "the trace's labels: record it with_stack=True for files and functions"


def _frame_of(name: str, kind: int) -> Frame | None:
    if kind != Kind.FRAME:
        return Frame("", 0, name, IS_RANGE)
    if module := _MODULE.fullmatch(name):
        return Frame(module[1] + (module[2] or ""), 0, module[1], IS_MODULE)
    if found := _OF_JAX.fullmatch(name):
        folder = "jax/_src/" * (found[1] in _FILES_OF_JAX)
        flags = INSTALLED if folder or found[1] in sys.stdlib_module_names else 0
        return Frame(f"{folder}{found[1]}.py", int(found[2]), found[3], flags)
    if not (found := _FUNCTION.fullmatch(name)):
        return None  # a function written in C
    file = found[1]
    is_installed = file.partition("/")[0].removesuffix(".py") in _LIBRARIES or _ELSEWHERE.search(
        file
    )
    return Frame(file, int(found[2]), found[3], INSTALLED if is_installed else 0)


class _Nesting:
    """Which of one thread's slices is innermost at each time."""

    def __init__(self, timeline: Timeline, rows: Column) -> None:
        rows = rows[np.lexsort((-timeline.end[rows], timeline.start[rows]))]
        self.parents: dict[int, int] = {}
        changes, open_rows = (
            [(np.iinfo(np.int64).min, UNKNOWN)],
            [(np.iinfo(np.int64).max, UNKNOWN)],
        )
        starts, ends = timeline.start[rows].tolist(), timeline.end[rows].tolist()
        for row, start, end in [
            *zip(rows.tolist(), starts, ends, strict=True),
            (UNKNOWN, max(ends, default=0), 0),
        ]:
            while open_rows[-1][0] <= start:
                changes.append((open_rows.pop()[0], open_rows[-1][1]))
            if row != UNKNOWN:
                self.parents[row] = open_rows[-1][1]
                changes.append((start, row))
                open_rows.append((min(end, open_rows[-1][0]), row))
        self.times, self._rows = np.array(changes, np.int64).T

    def at(self, times: Column) -> Column:
        return np.asarray(self._rows[self.times.searchsorted(times, "right") - 1])


def _on_the_cpu(trace: Trace, operators: Column) -> Column:
    """Long operators during which nothing is asked of the device. Each is a place of its own."""
    timeline, calls = trace.timeline, trace.rows(Kind.CALL)
    start, end, times = timeline.start[operators], timeline.end[operators], timeline.start[calls]
    if not len(trace.work) or not len(calls):
        return operators[:0]
    before, by_the_end = np.sort(times).searchsorted([start, end])
    return np.asarray(operators[(end - start > _LONG_OPERATOR_NS) & (before == by_the_end)])


class _Threads:
    def __init__(self, trace: Trace, tracks: Column) -> None:
        timeline, self.stacks = trace.timeline, Stacks()
        kinds, frames = timeline.extra["kind"], dict[int, Frame | None]()
        self._timeline, self._node = timeline, np.zeros(len(timeline) + 1, np.int64)
        operators = trace.rows(Kind.HOST)
        named = np.r_[trace.rows(Kind.FRAME, Kind.LABEL), _on_the_cpu(trace, operators)]
        self.frames = {
            t: _Nesting(timeline, named[timeline.track[named] == t]) for t in tracks.tolist()
        }
        self.operators = {
            t: _Nesting(timeline, operators[timeline.track[operators] == t]) for t in self.frames
        }
        for nesting in self.frames.values():
            for row, parent in nesting.parents.items():
                if (name := int(timeline.name[row])) not in frames:
                    frames[name] = _frame_of(timeline.names[name], kinds[row])
                above, frame = int(self._node[parent]), frames[name]
                self._node[row] = self.stacks.add(above, frame) if frame else above

    def stack_at(self, track: int, times: Column) -> Column:
        return np.asarray(self._node[self.frames[track].at(times)])

    def _for_each(self, rows: Column, nestings: dict[int, _Nesting]) -> Column:
        found, timeline = np.full(len(rows), UNKNOWN), self._timeline
        for track, nesting in nestings.items():
            own = timeline.track[rows] == track
            found[own] = nesting.at(timeline.start[rows[own]])
        return found

    def stacks_of(self, rows: Column) -> Column:
        return np.asarray(self._node[self._for_each(rows, self.frames)])

    def operators_of(self, rows: Column) -> Column:
        return self._for_each(rows, self.operators)

    def outermost(self, operator: int) -> int:
        parents = self.operators[int(self._timeline.track[operator])].parents
        while parents[operator] != UNKNOWN and not _BACKWARD.search(
            self._timeline.names[self._timeline.name[operator]]
        ):
            operator = parents[operator]
        return operator


def _forward_stacks(trace: Trace, threads: _Threads, main: int) -> dict[int, int]:
    """By autograd's sequence number. The last operator to show one is the one that took it."""
    timeline, rows = trace.timeline, trace.rows(Kind.HOST)
    if "sequence" not in timeline.extra:
        return {}
    rows = rows[(timeline.track[rows] == main) & (timeline.extra["sequence"][rows] >= 0)]
    rows = rows[~timeline.named(re.compile("Backward"), rows)] if len(rows) else rows
    rows = rows[np.argsort(timeline.start[rows], kind="stable")]
    numbers, stacks = timeline.extra["sequence"][rows].tolist(), threads.stacks_of(rows).tolist()
    return dict(zip(numbers, stacks, strict=True))


def _labelled(trace: Trace, work: Work, threads: _Threads, main: int, stack: Column) -> Labelled:
    """Also gives backward work its forward operator's stack."""
    timeline, order = trace.timeline, work.in_launch_order[work.call[work.in_launch_order] >= 0]
    rows, operators = work.row[order], threads.operators_of(work.call[order])
    forward, labels, backward = _forward_stacks(trace, threads, main), [], []
    extra, latest, borrows = timeline.extra, 0, []
    for row, operator in zip(rows.tolist(), operators.tolist(), strict=True):
        outer = UNKNOWN if operator == UNKNOWN else threads.outermost(operator)
        backward.append(
            outer != UNKNOWN and bool(_BACKWARD.search(timeline.names[timeline.name[outer]]))
        )
        borrows.append(backward[-1] and not (forward and int(extra["sequence"][outer]) in forward))
        if backward[-1] and forward:
            stack[row] = latest = forward.get(int(extra["sequence"][outer]), latest)
        sizes = trace.sizes[extra["size"][operator]] if operator != UNKNOWN and trace.sizes else ""
        labels.append(
            "\t" if operator == UNKNOWN else f"{timeline.names[timeline.name[operator]]}\t{sizes}"
        )
    begins = np.zeros(len(rows), np.int64)
    begins[np.unique(operators, return_index=True)[1]] = 1
    kernels = [timeline.names[name] for name in timeline.name[rows].tolist()]
    ns = (work.end - work.start)[order].astype(float)
    is_backward, weight = np.array(backward, np.int64), np.ones(len(rows))
    return Labelled(kernels, labels, ns, stack[rows], is_backward, begins, weight, rows, borrows)


def _samples(
    trace: Trace, work: Work, threads: _Threads, main: int, span: tuple[int, int]
) -> Samples:
    """One for each stretch in which nothing changed."""
    timeline, waits = trace.timeline, host_waits(trace, work) if len(work) else None
    blocked = union(timeline.start[waits.call], waits.until) if waits else (work.start, work.end)
    edges = np.unique(
        np.r_[
            threads.frames[main].times[1:], threads.operators[main].times[1:], *blocked, span
        ].clip(*span)
    )
    times = edges[:-1] + np.diff(edges) // 2
    flags = WAITS * is_within(*blocked, times) | HOLDS_GIL * (
        threads.operators[main].at(times) == UNKNOWN
    )
    return Samples(times, np.diff(edges), threads.stack_at(main, times), 0 * times, flags)


def _sources(stacks: Stacks) -> dict[str, str]:
    """A trace holds no source, so the user's Python files are read as they are now."""
    found = {}
    for file in {f.file for f in stacks.frames.values() if not f.flags and f.file.endswith(".py")}:
        with suppress(OSError, ValueError):
            if Path(file).is_file() and Path(file).stat().st_size <= _LARGEST_SOURCE:
                found[file] = Path(file).read_text("utf-8")
    return found


def _with_stacks(trace: Trace, stack: Column) -> Trace:
    extra = {"size": np.zeros_like(stack)} | trace.timeline.extra | {"stack": stack}
    return replace(trace, timeline=replace(trace.timeline, extra=extra))


def evidence_of_trace(trace: Trace, steps: int = 1) -> Evidence:
    """It holds about so many steps."""
    timeline, work, marks = trace.timeline, work_of(trace), marks_of(trace)
    calls, slices = trace.rows(Kind.CALL), trace.rows(Kind.FRAME, Kind.HOST, Kind.LABEL, Kind.CALL)
    if not len(slices):
        alone = _with_stacks(trace, np.zeros(len(timeline), np.int64)) if len(work) else None
        return Evidence(Stacks(), NO_SAMPLES, 0, alone, is_exact=True)
    marked = np.intersect1d(timeline.track[marks[:1]], timeline.track[slices])
    main = int(marked[0] if len(marked) else np.bincount(timeline.track[slices]).argmax())
    threads = _Threads(trace, np.unique(np.r_[timeline.track[calls], main]))
    stack, launched = np.zeros(len(timeline), np.int64), work.call != UNKNOWN
    stack[calls] = threads.stacks_of(calls)
    stack[work.row[launched]] = stack[work.call[launched]]
    labelled = _labelled(trace, work, threads, main, stack) if launched.any() else None
    own = marks if len(marks) else work.call[launched] if launched.any() else slices
    span = int(timeline.start[own].min()), int(timeline.end[own].max())
    samples = _samples(trace, work, threads, main, span)
    has_frames = len(trace.rows(Kind.FRAME)) > 0
    return Evidence(
        threads.stacks,
        samples,
        1 / max(1, steps),
        _with_stacks(trace, stack),
        samples,
        is_exact=True,
        labelled=labelled,
        sources=_sources(threads.stacks),
        method="the trace's functions, each at its first line" if has_frames else _NO_FRAMES,
    )
