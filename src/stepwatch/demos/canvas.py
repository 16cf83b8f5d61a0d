"""Opens a window that an adapter can draw into."""

from __future__ import annotations

import ctypes
import warnings
from typing import Any

import glfw
from rendercanvas.glfw import RenderCanvas, loop

from stepwatch.errors import DeviceUnavailableError

events = loop


class _XcbCanvas(RenderCanvas):  # type: ignore[misc]
    """SwiftShader can draw into an X window only through XCB, and glfw offers Xlib."""

    def _rc_get_present_info(self, present_methods: Any) -> Any:
        info = super()._rc_get_present_info(present_methods)
        if not info or info["platform"] != "x11":
            return info
        connection_of = ctypes.CDLL("libX11-xcb.so.1").XGetXCBConnection
        connection_of.restype = ctypes.c_void_p
        connection = connection_of(ctypes.c_void_p(info["display"]))
        return {**info, "platform": "xcb", "connection": connection}


def open_canvas(gpu: Any, title: str, size: tuple[int, int]) -> tuple[Any, str]:
    """The canvas, set up for `gpu`, and the format of its textures."""
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        has_screen = glfw.init()
    if not has_screen:
        cause = "; ".join(str(each.message) for each in complaints)
        raise DeviceUnavailableError(f"there is no screen for a window ({cause}): leave out --view")
    name = gpu.adapter.info["device"]
    kind = _XcbCanvas if "SwiftShader" in name else RenderCanvas
    canvas = kind(size=size, title=title, update_mode="continuous", max_fps=60)
    try:
        context = canvas.get_context("wgpu")
        texture_format: str = context.get_preferred_format(gpu.adapter).removesuffix("-srgb")
        context.configure(device=gpu, format=texture_format)
    except (RuntimeError, ValueError, OSError) as error:
        canvas.close()
        raise DeviceUnavailableError(f"{name} cannot draw on this screen: {error}") from error
    return canvas, texture_format
