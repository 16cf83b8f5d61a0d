"""The values behind meta tensors, as far as the launcher itself makes them.

A tensor for the GPU is a meta tensor. If it is small enough, and made from what is known, the same
work is done on a twin of its storage in host memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from numpy.typing import NDArray

from stepwatch.sim.triton.launcher.torch_work import TorchWork, callers_line, multiplications

_MOST_INTEGERS, _MOST_FLOATS, _MOST_MULTIPLICATIONS = 1 << 24, 1 << 20, 1 << 27
_OVERWRITING = ("fill_", "zero_", "copy_")
_twins: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # they outlast the reading of a file


class TensorValues:
    def __init__(self, torch: Any, work: TorchWork, notes: dict[str, None]) -> None:
        self._torch, self._work, self._notes = torch, work, notes
        self.made_up_at = ""  # the first line to get an integer that is not known
        self._lost: WeakSet[Any] = WeakSet()  # storages that hold what we have not worked out

    def integers(self, tensor: Any) -> NDArray[Any] | None:
        """All of its storage, from its first element on."""
        with self._torch._C.DisableTorchFunction(), self._torch._C._DisableTorchDispatch():
            if tensor.dtype.is_floating_point or (twin := self._twin(tensor)) is None:
                return None
            count = twin.untyped_storage().nbytes() // twin.element_size() - twin.storage_offset()
            found: NDArray[Any] = twin.as_strided((count,), (1,)).numpy()
            return found

    def forget(self, tensor: Any) -> None:
        self._lost.add(storage := tensor.untyped_storage())
        _twins.pop(storage, None)

    def _twin(self, tensor: Any) -> Any:
        if (storage := tensor.untyped_storage()) in self._lost:
            return None
        if not tensor.is_meta:
            return tensor.detach() if tensor.is_cpu else None
        if storage not in _twins:
            return None
        layout = (tensor.storage_offset(), tensor.shape, tensor.stride())
        return self._torch.empty(0, dtype=tensor.dtype).set_(_twins[storage], *layout)

    def _give_a_twin(self, tensor: Any) -> None:
        storage = tensor.untyped_storage()
        most = _MOST_FLOATS if tensor.dtype.is_floating_point else _MOST_INTEGERS
        if storage not in _twins and storage.nbytes() <= most * tensor.element_size():
            _twins[storage] = self._torch.UntypedStorage(storage.nbytes()).fill_(0)

    def _ones(self, like: Any) -> Any:
        return self._torch.ones((), dtype=like.dtype).expand(like.shape)

    def _tensors(self, given: Any) -> Iterator[Any]:
        leaves = self._torch.utils._pytree.tree_leaves(given)
        return (each for each in leaves if isinstance(each, self._torch.Tensor))

    def _mapped(self, change: Callable[[Any], Any], given: Any) -> Any:
        return self._torch.utils._pytree.tree_map_only(self._torch.Tensor, change, given)

    def _on_the_host(
        self, op: Any, given: Any, options: Mapping[str, Any], twin: Callable[[Any], Any]
    ) -> Any:
        options = {**options, "device": "cpu"} if options.get("device") else options
        return op(*self._mapped(twin, given), **self._mapped(twin, options))

    def run(self, op: Any, given: Any, options: Mapping[str, Any]) -> Any:
        """One of PyTorch's operators."""
        inputs, device = [*self._tensors((given, options))], options.get("device")
        if op.is_view or not (str(device) == "meta" or any(each.is_meta for each in inputs)):
            return op(*given, **options)
        name = op.overloadpacket.__name__
        leaves_the_gpu = str(device) == "cpu" or (name == "copy_" and given[0].is_cpu)
        if not leaves_the_gpu:
            with suppress(RuntimeError):  # an operator that needs values has no meta kernel
                moved = self._mapped(
                    lambda t: t if t.is_meta or not t.ndim else t.to("meta"), (given, options)
                )
                result = op(*moved[0], **moved[1])
                self._work.add(op, inputs, [*self._tensors(result)])
                self._follow(op, given, options, result)
                return result
        result = self._from_values(op, given, options)
        return result if leaves_the_gpu else self._mapped(self._to_the_gpu, result)

    def _to_the_gpu(self, tensor: Any) -> Any:
        self._keep(moved := tensor.to("meta"), tensor)
        return moved

    def _keep(self, tensor: Any, values: Any) -> None:
        self._give_a_twin(tensor)
        if (twin := self._twin(tensor)) is not None:
            twin.copy_(values)

    def _from_values(self, op: Any, given: Any, options: Mapping[str, Any]) -> Any:
        """For `item`, `cpu`, `nonzero` and the like."""
        name = op.overloadpacket.__name__
        if unknown := [t for t in self._tensors((given, options)) if self._twin(t) is None]:
            if name in ("equal", "allclose"):
                return True
            if not _reads_only_a_shape(name):
                words = "the launcher reads values that are not known, and is given ones"
                self._notes[f"{callers_line()}: {words}."] = None
                if not (unknown[0].is_floating_point() or unknown[0].dtype == self._torch.bool):
                    self.made_up_at = self.made_up_at or callers_line()
        return self._on_the_host(op, given, options, self._twin_or_ones)

    def _twin_or_ones(self, tensor: Any) -> Any:
        return self._ones(tensor) if (twin := self._twin(tensor)) is None else twin

    def _follow(self, op: Any, given: Any, options: Mapping[str, Any], result: Any) -> None:
        """Does the same to the twins, or else forgets what was written."""
        name, outputs = op.overloadpacket.__name__, [*self._tensors(result)]
        if "empty" in name or self._torch.Tag.inplace_view in op.tags:
            return
        inputs = [] if _reads_only_a_shape(name) else [*self._tensors((given, options))]
        shared = [t for t in outputs if any(_share(t, each) for each in inputs)]
        if shared and not op._schema.is_mutable:
            return  # a view by another name
        if name in _OVERWRITING and given[0].nbytes == given[0].untyped_storage().nbytes():
            self._lost.discard(given[0].untyped_storage())
        read = [t for t in inputs if not any(t is each for each in shared)]
        is_quick = multiplications(name, inputs, outputs) <= _MOST_MULTIPLICATIONS
        if op.namespace == "aten" and is_quick and all(self._twin(t) is not None for t in read):
            for each in outputs:
                self._give_a_twin(each)
            if all(self._twin(each) is not None for each in outputs):
                with suppress(RuntimeError, IndexError):  # not every type works on a CPU
                    values = self._on_the_host(op, given, options, self._twin_or_ones)
                    if not shared:
                        for each, own in zip(outputs, self._tensors(values), strict=True):
                            self._keep(each, own)
                    return
        for each in outputs:
            self.forget(each)


def _reads_only_a_shape(name: str) -> bool:
    return name.endswith("_like") or name.startswith("new_")


def _share(one: Any, other: Any) -> bool:
    return one.untyped_storage() is other.untyped_storage()
