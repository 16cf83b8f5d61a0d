"""A problem in a C++ kernel names flags and barriers as its author would write them."""

from __future__ import annotations

import re

from stepwatch.sim.machine import ALL_CORES, SAME_CORE
from stepwatch.sim.simulation import Problem
from stepwatch.sim.tile.program import BARRIER, SET_CROSS, SYNC_OPS, WAIT_CROSS

_IN_CPP = re.compile(r"\.(c|cc|cce|cpp|cxx|h|hpp):\d+$", re.I)
_CALL = re.compile(rf"\b({'|'.join(SYNC_OPS)})\(([^()]*)\)")
_PIPES = {"SCALAR": "S", "VEC": "V", "CUBE": "M", "FIXP": "FIX"}
_MODES = {repr(ALL_CORES): 0, repr(SAME_CORE): 1}


def _in_cpp(call: re.Match[str]) -> str:
    op = call[1]
    words = [f"PIPE_{_PIPES.get(w, w)}" if w.isupper() else w for w in call[2].split(", ")]
    if op == SET_CROSS:
        message = f"1 | {_MODES.get(words[-1], 2)} << 4 | {words[1]} << 8"
        return f"ffts_cross_core_sync({words[0]}, {message})"
    if op == WAIT_CROSS:
        return f"wait_flag_dev({words[0]})"
    return f"{'pipe_' * (op == BARRIER)}{op}({', '.join(words)})"


def as_its_author_writes(problem: Problem) -> Problem:
    if not any(map(_IN_CPP.search, problem.sources)):
        return problem
    return problem._replace(message=_CALL.sub(_in_cpp, problem.message))
