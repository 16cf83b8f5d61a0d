"""The host's copies of meta tensors' storages, and which of their elements are known."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
from numpy.typing import NDArray

_MOST_INTEGERS, _MOST_FLOATS = 1 << 24, 1 << 20
# As the run that made each left it. Later runs work on copies, so a sweep's points start alike.
_lasting: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


class Twins:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._own: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
        self._unwritten: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # a flag for each byte
        self._lost: WeakSet[Any] = WeakSet()
        self._promised: WeakKeyDictionary[Any, Callable[[], NDArray[Any]]] = WeakKeyDictionary()

    def keep_for_later_runs(self) -> None:
        for storage, twin in list(self._own.items()):
            if storage not in self._unwritten:
                _lasting.setdefault(storage, twin)

    def _storage(self, tensor: Any) -> Any:
        storage = tensor.untyped_storage()
        if (work_out := self._promised.pop(storage, None)) and np.ma.count(values := work_out()):
            self._own[storage] = (
                self._torch.from_numpy(np.ma.getdata(values)).clone().untyped_storage()
            )
            if (gaps := np.ma.getmaskarray(values)).any():
                self._unwritten[storage] = self._torch.from_numpy(gaps.repeat(values.itemsize))
        if storage not in self._own and storage in _lasting and storage not in self._lost:
            self._own[storage] = _lasting[storage].clone()
        return self._own.get(storage)

    def _gaps(self, tensor: Any) -> Any:
        size, flags = tensor.element_size(), self._unwritten[tensor.untyped_storage()]
        strides = (*(size * each for each in tensor.stride()), 1)
        return flags.as_strided((*tensor.shape, size), strides, size * tensor.storage_offset())

    def is_lost(self, tensor: Any) -> bool:
        return tensor.untyped_storage() in self._lost

    def of(self, tensor: Any) -> Any:
        """None unless all its elements are known."""
        if not tensor.is_meta:
            return tensor.detach() if tensor.is_cpu and not self.is_lost(tensor) else None
        if (storage := self._storage(tensor)) is None:
            return None
        if tensor.untyped_storage() in self._unwritten and self._gaps(tensor).any():
            return None
        layout = (tensor.storage_offset(), tensor.shape, tensor.stride())
        return self._torch.empty(0, dtype=tensor.dtype).set_(storage, *layout)

    def integers(self, tensor: Any) -> NDArray[Any] | None:
        """All of its storage, masked where it is not known. None if none of it is."""
        if tensor.is_meta:
            storage = self._storage(tensor)
        else:
            storage = None if self.of(tensor) is None else tensor.untyped_storage()
        if storage is None or tensor.dtype.is_floating_point:
            return None
        values: NDArray[Any] = self._torch.empty(0, dtype=tensor.dtype).set_(storage).numpy()
        if (flags := self._unwritten.get(tensor.untyped_storage())) is None:
            return values
        return np.ma.array(values, mask=flags[: values.nbytes].view(len(values), -1).any(1).numpy())

    def copy_of(self, tensor: Any) -> NDArray[Any] | None:
        """As `integers`, for a kernel to write to. None if it is not followed."""
        count = tensor.untyped_storage().nbytes() // tensor.element_size()
        if not tensor.is_meta or tensor.dtype.is_floating_point or count > _MOST_INTEGERS:
            return None
        if (values := self.integers(tensor)) is None:
            return np.ma.array(self._torch.zeros(count, dtype=tensor.dtype).numpy(), mask=True)
        return np.ma.array(values, mask=np.ma.getmaskarray(values), copy=True)

    def promise(self, tensor: Any, work_out: Callable[[], NDArray[Any]]) -> None:
        """Its storage's values are worked out if they are ever asked for."""
        self.forget(tensor)
        self._promised[tensor.untyped_storage()] = work_out

    def to_overwrite(self, tensor: Any) -> Any:
        """None if it is too large to follow."""
        storage, torch = tensor.untyped_storage(), self._torch
        most = _MOST_FLOATS if tensor.dtype.is_floating_point else _MOST_INTEGERS
        if tensor.is_meta and self._storage(tensor) is None:
            if storage.nbytes() > most * tensor.element_size():
                return None
            self._own[storage] = torch.UntypedStorage(storage.nbytes()).fill_(0)
            if tensor.nbytes != storage.nbytes():
                self._unwritten[storage] = torch.ones(storage.nbytes(), dtype=torch.bool)
        if storage in self._unwritten:
            self._gaps(tensor).fill_(False)
            if not self._unwritten[storage].any():
                del self._unwritten[storage]
        return self.of(tensor)

    def forget(self, tensor: Any) -> None:
        self._lost.add(storage := tensor.untyped_storage())
        for kept in (self._own, self._unwritten, self._promised):
            kept.pop(storage, None)
