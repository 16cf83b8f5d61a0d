"""PyTorch's and CuPy's stream objects."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any


def torch_in_use() -> Any:
    torch = sys.modules.get("torch")
    return torch if torch and hasattr(torch, "cuda") and torch.cuda.is_initialized() else None


def cupy_in_use() -> Any:
    cupy = sys.modules.get("cupy")
    return cupy if cupy and hasattr(cupy, "cuda") else None


def current_stream() -> Any:
    """The stream object that the program's library launches into, or None."""
    if torch := torch_in_use():
        return torch.cuda.current_stream()
    cupy = cupy_in_use()
    return cupy.cuda.get_current_stream() if cupy else None


def is_torch_stream(stream: Any) -> bool:
    return hasattr(stream, "cuda_stream")


def stream_handle(stream: Any) -> int:
    return int(getattr(stream, "cuda_stream", None) or getattr(stream, "ptr", 0))


def made_current(stream: Any) -> AbstractContextManager[object]:
    if stream is None:
        return nullcontext()
    scope: AbstractContextManager[object] = (
        sys.modules["torch"].cuda.stream(stream) if is_torch_stream(stream) else stream
    )
    return scope
