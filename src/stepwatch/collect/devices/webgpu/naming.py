"""What to call a compute pipeline: its label, else its entry point."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import Any

_first_code: dict[str, int] = {}  # by entry point


def wrap_new_module(create: Callable[..., Any]) -> Callable[..., Any]:
    def create_shader_module(device: Any, **kwargs: Any) -> Any:
        module, code = create(device, **kwargs), kwargs["code"]
        module._stepwatch_code = zlib.crc32(code.encode() if isinstance(code, str) else code)
        return module

    return create_shader_module


def wrap_new_pipeline(create: Callable[..., Any]) -> Callable[..., Any]:
    def create_compute_pipeline(device: Any, **kwargs: Any) -> Any:
        pipeline, module = create(device, **kwargs), kwargs["compute"]["module"]
        name = kwargs["compute"].get("entry_point") or "main"
        if name == "main" and module.label:
            name = module.label
        # Many shaders share an entry point's name, and some programs compile one again and again.
        code = getattr(module, "_stepwatch_code", module.uid)
        is_first = _first_code.setdefault(name, code) == code
        pipeline._stepwatch_name = name if is_first else f"{name} #{code & 0xFFFF:04x}"
        return pipeline

    return create_compute_pipeline


def name_of(pipeline: Any) -> str:
    unknown = f"unlabelled pipeline {pipeline.uid}"
    return str(pipeline.label or getattr(pipeline, "_stepwatch_name", unknown))
