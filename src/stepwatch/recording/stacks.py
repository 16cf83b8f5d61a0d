"""Call stacks, as a tree of frames."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple

IS_GENERATOR, IS_MODULE, INSTALLED, IS_RANGE = 1, 2, 4, 8
_ENVIRONMENT = re.compile(r"^.*/(site|dist)-packages/|^.*(?=/lib/python3\.\d+/)")


class Frame(NamedTuple):
    """A line of Python. A torch.nn.Module or a named range stands among them as a frame too.

    A module's `function` is its class, and its `file` its path in the model, if that is known.
    """

    file: str
    line: int
    function: str
    flags: int = 0

    @property
    def package_path(self) -> str:
        """Empty for the user's code. Their folder, or their environment, may be called torch."""
        return _ENVIRONMENT.sub("", self.file) if self.flags & INSTALLED else ""

    def is_in(self, package: str) -> bool:
        return f"/{package}/" in f"/{self.package_path}"


Stack = tuple[Frame, ...]  # outermost first


@dataclass
class Stacks:
    """A stack is known by the number of its innermost node. 0 is no stack."""

    frames: dict[int, Frame] = field(default_factory=dict)
    parents: dict[int, int] = field(default_factory=dict)  # each is below its child
    _whole: dict[int, Stack] = field(default_factory=dict)
    _numbers: dict[tuple[int, Frame], int] = field(default_factory=dict)

    def __getitem__(self, node: int) -> Stack:
        if node not in self._whole:
            found, at = [], node
            while at in self.frames and at not in self._whole:
                found.append(self.frames[at])
                at = self.parents[at]
            self._whole[node] = self._whole.get(at, ()) + tuple(reversed(found))
        return self._whole[node]

    def add(self, parent: int, frame: Frame) -> int:
        """For stacks that are all numbered here."""
        node = self._numbers.setdefault((parent, frame), len(self._numbers) + 1)
        self.frames[node], self.parents[node] = frame, parent
        return node
