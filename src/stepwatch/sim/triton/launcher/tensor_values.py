"""The values behind meta tensors, as far as the launcher itself makes them.

A tensor for the GPU is a meta tensor. If it is small enough, and made from what is known, the same
work is done on its twin in host memory.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from numpy.typing import NDArray

from stepwatch.sim.triton.launcher.torch_work import TorchWork, callers_line, multiplications
from stepwatch.sim.triton.launcher.twins import Twins

_MOST_MULTIPLICATIONS = 1 << 27
_OVERWRITING = ("fill_", "zero_", "copy_", "random_", "normal_", "uniform_")


def _reads_only_a_shape(name: str) -> bool:
    return name.endswith("_like") or name.startswith("new_")


class TensorValues:
    def __init__(self, torch: Any, work: TorchWork, notes: dict[str, None]) -> None:
        self._torch, self._work, self._notes = torch, work, notes
        self.twins = Twins(torch)
        self.made_up_at = ""  # the first line to get an integer that is not known

    def integers(self, tensor: Any) -> NDArray[Any] | None:
        """All of its storage, from its first element on."""
        with self._torch._C.DisableTorchFunction(), self._torch._C._DisableTorchDispatch():
            found = self.twins.integers(tensor)
            return None if found is None else found[tensor.storage_offset() :]

    def copy_of(self, tensor: Any) -> NDArray[Any] | None:
        with self._torch._C.DisableTorchFunction(), self._torch._C._DisableTorchDispatch():
            return self.twins.copy_of(tensor) if isinstance(tensor, self._torch.Tensor) else None

    def _tensors(self, given: Any) -> list[Any]:
        leaves = self._torch.utils._pytree.tree_leaves(given)
        return [each for each in leaves if isinstance(each, self._torch.Tensor)]

    def _mapped(self, change: Callable[[Any], Any], given: Any) -> Any:
        return self._torch.utils._pytree.tree_map_only(self._torch.Tensor, change, given)

    def _on_the_host(self, op: Any, given: Any, options: Mapping[str, Any]) -> Any:
        def twin_or_ones(tensor: Any) -> Any:
            if (twin := self.twins.of(tensor)) is not None:
                return twin
            return self._torch.ones((), dtype=tensor.dtype).expand(tensor.shape)

        options = {**options, "device": "cpu"} if options.get("device") else options
        given, options = self._mapped(twin_or_ones, (given, options))
        if op is self._torch.ops.aten.histc.default:  # which takes integers only on a GPU
            return op(given[0].double(), *given[1:], **options).to(given[0].dtype)
        return op(*given, **options)

    def _is_on_the_gpu(self, tensor: Any) -> bool:
        """One of the host's is too, once a kernel has written to it."""
        return bool(tensor.is_meta) or self.twins.is_lost(tensor)

    def run(self, op: Any, given: Any, options: Mapping[str, Any]) -> Any:
        """One of PyTorch's operators."""
        inputs, device = self._tensors((given, options)), str(options.get("device"))
        if op.is_view or not (device == "meta" or any(map(self._is_on_the_gpu, inputs))):
            return op(*given, **options)
        name = op.overloadpacket.__name__
        leaves_the_gpu = device == "cpu" or (name == "copy_" and not self._is_on_the_gpu(given[0]))
        if not leaves_the_gpu:
            with suppress(RuntimeError):  # an operator that needs values has no meta kernel
                moved = self._mapped(
                    lambda t: t.to("meta") if t.ndim or self.twins.is_lost(t) else t,
                    (given, options),
                )
                result = op(*moved[0], **moved[1])
                self._work.add(op, inputs, self._tensors(result))
                self._follow(op, given, options, result)
                return result
        result = self._from_values(op, given, options)
        return result if leaves_the_gpu else self._mapped(self._to_the_gpu, result)

    def _to_the_gpu(self, tensor: Any) -> Any:
        self._keep(moved := tensor.to("meta"), tensor)
        return moved

    def _keep(self, tensor: Any, values: Any) -> None:
        if (twin := self.twins.to_overwrite(tensor)) is not None:
            twin.copy_(values)

    def _from_values(self, op: Any, given: Any, options: Mapping[str, Any]) -> Any:
        """For `item`, `cpu`, `nonzero` and the like."""
        name = op.overloadpacket.__name__
        if unknown := [t for t in self._tensors((given, options)) if self.twins.of(t) is None]:
            if name in ("equal", "allclose"):
                return True
            if not _reads_only_a_shape(name):
                words = "the launcher reads values that are not known, and is given ones"
                self._notes[f"{callers_line()}: {words}."] = None
                if not (unknown[0].is_floating_point() or unknown[0].dtype == self._torch.bool):
                    self.made_up_at = self.made_up_at or callers_line()
        return self._on_the_host(op, given, options)

    def _parts(
        self, op: Any, given: Any, options: Mapping[str, Any]
    ) -> tuple[list[Any], list[Any]]:
        """The tensors that it reads, and those of its arguments that it writes."""
        name, read, written = op.overloadpacket.__name__, [], []
        for at, parameter in enumerate(op._schema.arguments):
            tensors = self._tensors(given[at] if at < len(given) else options.get(parameter.name))
            is_written = bool(parameter.alias_info and parameter.alias_info.is_write)
            written += tensors * is_written
            if not (is_written and (parameter.is_out or name in _OVERWRITING)):
                read += tensors
        return [] if _reads_only_a_shape(name) else read, written

    def _follow(self, op: Any, given: Any, options: Mapping[str, Any], result: Any) -> None:
        """Does the same to the twins, or else forgets what was written."""
        name, made = op.overloadpacket.__name__, self._tensors(result)
        read, written = self._parts(op, given, options)
        storages = [each.untyped_storage() for each in read]
        is_a_view = not written and any(t.untyped_storage() is s for t in made for s in storages)
        if is_a_view or "empty" in name or self._torch.Tag.inplace_view in op.tags:
            return
        if op.namespace not in ("aten", "prims"):
            words = f"{op.name()} is not run, so any launches inside it are missed"
            self._notes[f"{callers_line()}: {words}."] = None
        elif (
            multiplications(name, read, made) <= _MOST_MULTIPLICATIONS
            and all(self.twins.of(each) is not None for each in read)
            and all(self.twins.to_overwrite(each) is not None for each in written or made)
        ):
            with suppress(RuntimeError, IndexError):  # not every type works on a CPU
                values = self._tensors(self._on_the_host(op, given, options))
                for each, own in zip(() if written else made, values, strict=False):
                    self._keep(each, own)
                return
        for each in written or made:
            self.twins.forget(each)
