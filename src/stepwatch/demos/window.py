"""A demo in a window, drawn on the queue that simulates it."""

from __future__ import annotations

import os
import time
from typing import Any, Protocol

from stepwatch.collect.devices.protocol import Device
from stepwatch.demos import panel, shaders
from stepwatch.demos.canvas import events, open_canvas
from stepwatch.pace.loop import Loop
from stepwatch.report import terminal
from stepwatch.report.report import Report

_REFRESH_SECONDS = 0.5
_SKY = (0.035, 0.045, 0.08, 1)
_PANEL = f"""{shaders.WHOLE_VIEWPORT}
@group(0) @binding(0) var<storage, read> pixels: array<u32>;

@fragment
fn fragment(corner: Corner) -> @location(0) vec4f {{
    let at = vec2u(corner.uv * vec2f({panel.WIDTH}, {panel.HEIGHT}));
    return unpack4x8unorm(pixels[at.y * {panel.WIDTH}u + at.x]);
}}
"""


class Scene(Protocol):
    def step(self, native: Any) -> None: ...

    def picture(self) -> shaders.Picture: ...


class Window:
    def __init__(self, gpu: Any, name: str, scene: Scene, loop: Loop) -> None:
        canvas, texture_format = open_canvas(gpu, name, (panel.WIDTH, panel.WIDTH + panel.HEIGHT))
        self._canvas, self._gpu, self._name, self._loop = canvas, gpu, name, loop
        self._context = canvas.get_context("wgpu")
        self._panel = panel.Panel(loop)
        size = 4 * panel.WIDTH * panel.HEIGHT
        self._panel_pixels = gpu.create_buffer(size=size, usage="STORAGE|COPY_DST")
        self._painters = [
            shaders.Painter(gpu, picture, texture_format)
            for picture in (shaders.Picture(_PANEL, self._panel_pixels), scene.picture())
        ]
        self._frames, self._counted_from, self._frame_rate = 0, time.perf_counter(), 0.0
        self._is_stale = True
        canvas.add_event_handler(self._on_event, "key_down", "pointer_down")
        canvas.request_draw(self._draw)

    def close(self) -> None:
        self._canvas.close()

    def _on_event(self, event: dict[str, Any]) -> None:
        if event.get("key") in ("Escape", "q"):
            self._canvas.close()
        elif event["event_type"] == "key_down":
            self._panel.press_key(event["key"])
        else:
            scale = panel.WIDTH / self._canvas.get_logical_size()[0]
            self._panel.click(event["x"] * scale, event["y"] * scale)
        self._is_stale = True

    def _refresh_panel(self) -> None:
        self._frames += 1
        elapsed = time.perf_counter() - self._counted_from
        if elapsed > _REFRESH_SECONDS:
            self._frame_rate, self._frames = self._frames / elapsed, 0
            self._counted_from += elapsed
        elif not self._is_stale:
            return
        self._is_stale = False
        status = self._loop.status()
        if status.error:
            self._canvas.close()  # the loop raises it as it closes
            return
        figures, _, notes = f"{self._frame_rate:.3g} frames/s, {status}".partition("; ")
        self._canvas.set_title(f"stepwatch {self._name}: {figures}{'; ' if notes else ''}{notes}")
        self._gpu.queue.write_buffer(self._panel_pixels, 0, self._panel.pixels(figures, notes))

    def _draw(self) -> None:
        self._refresh_panel()
        texture = self._context.get_current_texture()
        width, height = texture.size[:2]
        strip = min(height / 2, width * panel.HEIGHT / panel.WIDTH)
        side = min(width, height - strip)
        encoder = self._gpu.create_command_encoder()
        target = {"view": texture.create_view(), "load_op": "clear", "store_op": "store"}
        render = encoder.begin_render_pass(
            label="frame", color_attachments=[{**target, "clear_value": _SKY}]
        )
        self._painters[0].paint(render, 0, 0, width, strip)
        self._painters[1].paint(render, (width - side) / 2, strip, side, side)
        render.end()
        self._gpu.queue.submit([encoder.finish()])


def show(
    name: str,
    device: Device,
    scene: Scene,
    seconds: float | None,
    perf_json: str | os.PathLike[str] | None,
) -> Report:
    """Returns when the window is closed or `seconds` have passed, and prints the report."""
    with Loop(scene.step, device, perf_json=perf_json) as loop:
        window = Window(device.native, name, scene, loop)
        if seconds:
            events.call_later(seconds, window.close)
        loop.play()
        events.run()
    terminal.show(report := loop.report())
    return report
