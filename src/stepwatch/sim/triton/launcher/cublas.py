"""Triton's binding to cuBLAS, which scripts compare their kernels with."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from stepwatch.errors import KernelError
from stepwatch.sim.triton.launcher.replacing import made_by, replaced
from stepwatch.sim.triton.launcher.torch_work import TorchWork


class _CublasLt:
    """A file makes one as it is read, and each later run gives it its methods."""

    def __init__(self, workspace: object) -> None:
        pass

    def matmul(self, *_: object) -> None:
        raise KernelError("this CublasLt was made for the simulator, and cannot run on a GPU")

    gemm = matmul


@contextmanager
def without_cublas(work: TorchWork, forget: Callable[[Any], None]) -> Iterator[None]:
    """Its products are added to `work`, and `forget` is given each result."""

    def matmul(_: object, a: Any, b: Any, out: Any) -> None:
        work.add(sys.modules["torch"].ops.aten.mm.default, [a, b], [out])
        forget(out)

    def gemm(handle: object, a: Any, b: Any, c: Any, out: Any, alpha: float, beta: float) -> None:
        matmul(handle, a, b, out)

    nvidia = getattr(sys.modules.get("triton._C.libtriton"), "nvidia", None)
    with ExitStack() as stack:
        if binding := getattr(nvidia, "cublas", None):
            stack.enter_context(made_by(binding, "CublasLt", _CublasLt))
            stack.enter_context(replaced(_CublasLt, "matmul", matmul))
            stack.enter_context(replaced(_CublasLt, "gemm", gemm))
        yield
