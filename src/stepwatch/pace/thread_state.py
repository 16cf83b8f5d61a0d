"""Carries a caller's thread-local settings over to the loop's thread."""

from __future__ import annotations

import contextvars
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial

Scope = Callable[[], AbstractContextManager[object]]


class ThreadState:
    """Context variables, and PyTorch's modes: `with no_grad(): loop.run()` means what it says."""

    def __init__(self) -> None:
        self._context = contextvars.copy_context()
        self._scopes = _torch_scopes()

    def run(self, work: Callable[[], None]) -> None:
        with ExitStack() as stack:
            for scope in self._scopes:
                stack.enter_context(scope())
            self._context.run(work)


def _torch_scopes() -> list[Scope]:
    torch = sys.modules.get("torch")
    if not torch or not hasattr(torch, "get_autocast_dtype"):
        return []
    scopes: list[Scope] = []
    if torch.is_inference_mode_enabled():
        scopes.append(torch.inference_mode)
    if not torch.is_grad_enabled():
        scopes.append(torch.no_grad)
    for kind in ("cuda", "cpu"):
        if torch.is_autocast_enabled(kind):
            # Its cache of cast weights would go stale over many steps, and breaks a capture.
            dtype = torch.get_autocast_dtype(kind)
            scopes.append(partial(torch.autocast, kind, dtype, cache_enabled=False))
    if (default := torch.get_default_device()).type != "cpu":
        scopes.append(partial(torch.device, default))
    return scopes
