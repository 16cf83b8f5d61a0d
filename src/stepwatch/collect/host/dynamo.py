"""Keeps our hooks out of what torch.compile compiles."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def is_tracing() -> bool:
    """True where Dynamo is reading this code and not running it. A hook then adds nothing."""
    return bool(_compiler and _compiler.is_compiling())


_compiler: Any = None


def hide(*functions: Callable[..., Any], with_callees: bool = False) -> None:
    """After a graph break, Dynamo would compile each of these as it is called."""
    global _compiler
    if not (torch := sys.modules.get("torch")):
        return
    with suppress(AttributeError):
        _compiler = torch.compiler
    for code in (function.__code__ for function in (*functions, is_tracing)):
        with suppress(AttributeError):
            frames = torch._C._dynamo.eval_frame
            if hasattr(frames, "skip_code"):  # before PyTorch 2.7
                frames.skip_code(code)
                continue
            action = frames._FrameAction
            callees = action.SKIP if with_callees else action.DEFAULT
            frames.set_code_exec_strategy(code, frames._FrameExecStrategy(action.SKIP, callees))
