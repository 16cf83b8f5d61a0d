"""The host's copies of meta tensors' storages, and which of their elements are known."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary, WeakSet

_MOST_INTEGERS, _MOST_FLOATS = 1 << 24, 1 << 20
# As the run that made each left it. Later runs work on copies, so a sweep's points start alike.
_lasting: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


class Twins:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._own: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
        self._unwritten: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # a flag for each byte
        self._lost: WeakSet[Any] = WeakSet()

    def keep_for_later_runs(self) -> None:
        for storage, twin in list(self._own.items()):
            if storage not in self._unwritten:
                _lasting.setdefault(storage, twin)

    def _storage(self, tensor: Any) -> Any:
        storage = tensor.untyped_storage()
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
        self._own.pop(storage, None)
        self._unwritten.pop(storage, None)
