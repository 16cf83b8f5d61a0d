"""Knows a loader, a wait, a compiler and the like by the frames that they run in."""

from __future__ import annotations

import re
from enum import StrEnum
from functools import lru_cache

import numpy as np

from stepwatch.recording.stacks import Frame, Stack, Stacks
from stepwatch.recording.timeline import Column, Mask


class Activity(StrEnum):
    """Of several in one stack, the first here counts."""

    COMPILATION = "compilation"
    WAIT = "wait"
    COLLECTIVE = "collective"
    INPUT = "input"
    STAGING = "staging a copy"
    IDLE = "idle"
    OPTIMIZER = "optimizer"
    BACKWARD = "backward"
    MODEL = "model"
    OTHER = "other"


# Each is searched for in "file:function", of installed code.
_PATTERNS = {
    Activity.COMPILATION: (
        r"torch/_dynamo/convert_frame\.py|torch/_inductor/runtime/benchmarking\.py"
        r"|torch/_inductor/compile_fx\.py:\w*compile"
        r"|triton/(compiler/compiler|testing)\.py|numba/core/compiler\.py|cupy/cuda/compiler\.py"
        r"|jax/_src/(compiler|interpreters/(partial_eval|mlir))\.py|pyopencl/(cache\.py|.*:build$)"
    ),
    Activity.WAIT: (
        r"stepwatch/collect/devices/waits\.py:(wrapper|poll_until)"
        r"|jax/_src/(array|api)\.py:(_value|block_until_ready|try_to_block|device_get)$"
    ),
    Activity.COLLECTIVE: r"torch/distributed/distributed_c10d\.py|mpi4py/|horovod/|cupyx/distr",
    Activity.INPUT: (
        r"torch/utils/data/|tensorflow/python/data/|(^|/)(grain|webdataset|ffcv|litdata)/"
        r"|nvidia/dali/|datasets/(iterable|arrow)_dataset\.py|watch\.py:_fetched_items"
    ),
    Activity.STAGING: r"jax/_src/api\.py:device_put$|cupy/_creation/from_data\.py:(as)?array$",
    Activity.IDLE: (
        r"selectors\.py:select$|socket\.py:accept$|futures/thread\.py:_worker$"
        r"|asyncio/base_events\.py:_run_once$"
    ),
    Activity.OPTIMIZER: r"torch/optim/|torch/amp/grad_scaler\.py",
    Activity.BACKWARD: r"torch/autograd/(graph|__init__)\.py",
    Activity.MODEL: (
        r"torch/nn/(functional\.py|.*(call_impl|:forward)$)|torch/_dynamo/eval_frame\.py"
        r"|torch/_inductor/"
    ),
}
_FOUND_BY = {activity: re.compile(pattern) for activity, pattern in _PATTERNS.items()}
_BY_NAME = {  # a trace's labels, which have no file
    Activity.INPUT: re.compile(r"^enumerate\(DataLoader\)"),
    Activity.OPTIMIZER: re.compile(r"^Optimizer\."),
}
_ORDER = list(Activity)
_NAMES_NO_PAUSE = re.compile(r"(^|/)(torch/(?!serial)|jax/)")
_SAVES = re.compile(r"^_?(save(?!_for_)|(write|store|dump)_?(checkpoint|ckpt))|^_?checkpoint$")
_EVALUATES = re.compile(r"^_?(run_|do_|maybe_)?(eval|valid|test(?!_)|predict)")


@lru_cache(1 << 14)
def _of_frame(frame: Frame) -> Activity:
    if not frame.file:
        return next((a for a, p in _BY_NAME.items() if p.search(frame.function)), Activity.OTHER)
    is_known = frame.package_path and frame.function != "<module>"  # an import is none of them
    text = f"{frame.package_path}:{frame.function}" if is_known else ""
    return next((a for a, pattern in _FOUND_BY.items() if pattern.search(text)), Activity.OTHER)


@lru_cache(1 << 12)
def activity_of(stack: Stack) -> Activity:
    found = set(map(_of_frame, stack))
    # A pool's worker is idle only when it is in nothing else.
    waiting = [f for f in stack if not f.file.endswith(("/queue.py", "/threading.py"))]
    if not (waiting and _of_frame(waiting[-1]) is Activity.IDLE):
        found.discard(Activity.IDLE)
    return min(found, key=_ORDER.index, default=Activity.OTHER)


def are_in(stacks: Stacks, nodes: Column, activity: Activity) -> Mask:
    own = [node for node in np.unique(nodes).tolist() if activity_of(stacks[node]) is activity]
    return np.isin(nodes, own)


def pause_in(stack: Stack) -> str | None:
    """What a slow step was interrupted by, going by its functions' names."""
    if activity_of(stack) is Activity.COMPILATION:
        return "compilation"
    for frame in (each for each in stack if not _NAMES_NO_PAUSE.search(each.package_path)):
        if _SAVES.search(frame.function):
            return "checkpoint"
        if _EVALUATES.search(frame.function):
            return "evaluation"
    return None
