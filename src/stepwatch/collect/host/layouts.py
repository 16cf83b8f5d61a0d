"""Where each version of CPython keeps what the stack sampler reads, on 64-bit platforms."""

from __future__ import annotations

import sys
import sysconfig
from typing import NamedTuple


class Layout(NamedTuple):
    """Offsets in bytes, in the order of native/stacks/stacks.h. 0 where a thread has no such."""

    thread_id: int
    thread_status: int
    thread_cframe: int
    thread_frame: int  # in its cframe, if it has one
    thread_chunk: int
    frame_code: int
    frame_previous: int
    frame_instruction: int
    frame_owner: int
    frame_locals: int
    code_first_line: int
    code_units: int
    ascii_text: int
    compact_text: int


LAYOUTS = {
    (3, 11): Layout(160, 0, 56, 8, 296, 32, 48, 56, 69, 72, 72, 184, 48, 72),
    (3, 12): Layout(144, 24, 56, 0, 232, 0, 8, 56, 70, 72, 68, 192, 40, 56),
    (3, 13): Layout(160, 32, 0, 72, 232, 0, 8, 56, 70, 72, 68, 200, 40, 56),
    (3, 14): Layout(160, 32, 0, 72, 232, 0, 8, 56, 74, 80, 68, 208, 40, 56),
}


def own_layout() -> Layout:
    """Raises an OSError that names this interpreter if it is not known."""
    major, minor, _, level, _ = sys.version_info
    name = f"{sys.implementation.name} {major}.{minor}"
    if sysconfig.get_config_var("Py_GIL_DISABLED") or hasattr(sys, "gettotalrefcount"):
        raise OSError(f"this is a free-threaded or debug build of {name}")
    is_usual = sys.implementation.name == "cpython" and level == "final" and sys.maxsize > 2**32
    if not is_usual or (major, minor) not in LAYOUTS:
        raise OSError(f"the frames of 64-bit CPython 3.11 to 3.14 are known, and this is {name}")
    return LAYOUTS[major, minor]
