"""The addresses that meta tensors give as `data_ptr()`, and the way back from one to its tensor."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

_ALIGNED = 512  # as in PyTorch's allocator
_FIRST = 1 << 48  # beyond the host's own addresses


class Located(NamedTuple):
    tensor: Any  # the whole storage, in one dimension
    offset: int  # in bytes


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


def locate(address: int, dtype: str = "uint8") -> Located | None:
    """None unless it lies in a tensor that is still alive. `dtype` is PyTorch's name for a type."""
    for storage, addresses in list(_space.ranges.items()):
        if addresses.start <= address < addresses.stop:
            torch = sys.modules["torch"]
            with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
                kind = getattr(torch, dtype)
                tensor = torch.empty(0, dtype=kind, device="meta")
                tensor.set_(storage, 0, (storage.nbytes() // kind.itemsize,))
            return Located(tensor, int(address) - addresses.start)
    return None
