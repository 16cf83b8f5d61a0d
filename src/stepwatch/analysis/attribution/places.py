"""The frame of a stack that a user would want to be told."""

from __future__ import annotations

import re
from functools import lru_cache
from pathlib import PurePath
from typing import NamedTuple

from stepwatch.recording.stacks import INSTALLED, IS_MODULE, IS_RANGE, Frame, Stack

_CORE = re.compile(
    r"(^|/)(torch|jax|jaxlib|cupyx?|triton|numpy|numba|pyopencl|pytools|wgpu|hip|stepwatch(?!/demos)"
    r"|torchinductor_[^/]*|flax/(core|linen|nnx))/|^<"
    r"|^/lib/python3\.\d+/|^[^/]*$"
)
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")  # a part of their line
_TYPED_IN = ("<string>", "<stdin>")


class Place(NamedTuple):
    """A range's, or an operator's, has only a `function`."""

    file: str | None = None
    line: int | None = None
    function: str | None = None

    def __str__(self) -> str:
        where = f"{PurePath(self.file).name}:{self.line}" if self.file else ""
        function = re.sub(r"(?<=DataLoader\))#.*", "", self.function or "")
        return " ".join(filter(None, (where, function)))


NOWHERE = Place()


def place_at(frame: Frame) -> Place:
    return Place(function=frame.function) if frame.flags & IS_RANGE else Place(*frame[:3])


@lru_cache(1 << 14)
def _is_core(frame: Frame) -> bool:
    return bool(_CORE.search(frame.package_path))


@lru_cache(1 << 12)
def own_frames(stack: Stack) -> Stack:
    """The user's. Code from a string is theirs only if the program began in one."""
    first = stack[0].file if stack else ""
    own = [
        frame
        for frame in stack
        if not frame.flags & (INSTALLED | IS_MODULE)
        and (frame.file not in _TYPED_IN or frame.file == first)
    ]
    return tuple(
        frame
        for at, frame in enumerate(own)
        if not (at and frame.function in _COMPREHENSIONS and frame[:2] == own[at - 1][:2])
    )


@lru_cache(1 << 12)
def telling_frames(stack: Stack) -> Stack:
    """The user's, and those of libraries outside the standard one and a framework's core."""
    own = set(own_frames(stack))
    return tuple(
        frame
        for frame in stack
        if frame in own or (frame.flags & INSTALLED and not _is_core(frame))
    )


@lru_cache(1 << 12)
def place_of(stack: Stack) -> Place:
    """The innermost line of the user's own or, with none, of the libraries that they call."""
    frames = own_frames(stack) or telling_frames(stack)
    lines = [frame for frame in frames if not frame.flags & IS_RANGE] or frames
    return place_at(lines[-1]) if lines else NOWHERE


def inside(stack: Stack) -> Place:
    """Where it was in a library that the place had called, if it was in one."""
    frames = telling_frames(stack)
    return place_at(frames[-1]) if frames and place_at(frames[-1]) != place_of(stack) else NOWHERE


def callers(stack: Stack) -> list[Place]:
    """The user's lines that led to the place, innermost first."""
    lines = [place_at(frame) for frame in own_frames(stack) if not frame.flags & IS_RANGE]
    return list(dict.fromkeys(reversed(lines)))[1:]
