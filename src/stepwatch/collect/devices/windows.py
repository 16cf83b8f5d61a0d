"""When a source written in Python records: native/core/policy.c decides."""

from __future__ import annotations

import ctypes
from ctypes import c_double, c_int64

from stepwatch.collect.native.core_library import core, fast_marks

_TOLERATED_DEBT_NS = 10_000_000
_MARKS_PER_WINDOW = 5
_SPANS_PER_WINDOW = 500  # enough to see a step repeat where nobody marks it
ONE_WINDOW = (
    "stepwatch was installed without its native code, so kernels were sampled in one window only"
)


class _Progress(ctypes.Structure):
    _fields_ = tuple((name, c_int64) for name in ("time", "done", "unseen"))


class WindowPolicy:
    """Without the native library, the first window closes once it has cost something, for good."""

    def __init__(self, now: int, budget: float) -> None:
        self._core = core()
        self.reopens = self._core is not None
        self.marks = self.spans = self._cost = self._fast_marks = 0
        self._charged_marks = fast_marks()
        if self._core:
            self._state = ctypes.create_string_buffer(self._core.policy_size())
            debt = c_int64(_TOLERATED_DEBT_NS)
            self._core.policy_begin(self._state, c_int64(now), c_double(budget), debt)

    def count_marks_afresh(self) -> None:
        self.marks, self._fast_marks = 0, fast_marks()

    def opened(self, now: int, launches: int) -> None:
        self.spans = 0
        self.count_marks_afresh()
        if self._core:
            self._core.policy_opened(self._state, _Progress(now, launches), c_int64(0))

    def closed(self, now: int, launches: int) -> None:
        if self._core:
            self._core.policy_closed(self._state, _Progress(now, launches))

    def charge(self, now: int, cost_ns: int) -> None:
        self._cost += cost_ns
        if self._core:
            before, self._charged_marks = self._charged_marks, fast_marks()
            costs = (now, 0, cost_ns, self._charged_marks - before)
            self._core.policy_charge(self._state, *map(c_int64, costs))

    def should_close(self, marked: bool) -> bool:
        marks = self.marks + fast_marks() - self._fast_marks
        enough = self.spans >= _SPANS_PER_WINDOW and (marks >= _MARKS_PER_WINDOW or not marked)
        if not self._core:
            return enough and self._cost > _TOLERATED_DEBT_NS
        return bool(self._core.policy_should_close(self._state, enough))

    def should_open(self, now: int, launches: int, unseen_launches: int) -> bool:
        progress = _Progress(now, launches, unseen_launches)
        return bool(self._core and self._core.policy_should_open(self._state, progress))
