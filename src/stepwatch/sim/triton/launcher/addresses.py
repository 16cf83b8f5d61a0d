"""The addresses that meta tensors give as `data_ptr()`."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

_ALIGNED = 512  # as in PyTorch's allocator
_FIRST = 1 << 48  # beyond the host's own addresses


class _AddressSpace:
    """It outlasts a run, since a file may make a table of addresses as it is read."""

    def __init__(self) -> None:
        self.ranges: WeakKeyDictionary[Any, range] = WeakKeyDictionary()
        self._next = _FIRST

    def start_of(self, storage: Any) -> int:
        if storage not in self.ranges or len(self.ranges[storage]) < storage.nbytes():  # resized
            # With room after it, so that the end of one is never the start of another.
            start = self._next
            self._next += (storage.nbytes() // _ALIGNED + 1) * _ALIGNED
            self.ranges[storage] = range(start, self._next)
        return self.ranges[storage].start


_space = _AddressSpace()


def address_of(storage: Any) -> int:
    return _space.start_of(storage)


def addressed() -> list[Any]:
    """A tensor over each living storage that has been given one."""
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        empty = partial(torch.empty, 0, dtype=torch.uint8, device="meta")
        return [empty().set_(storage) for storage in list(_space.ranges)]
