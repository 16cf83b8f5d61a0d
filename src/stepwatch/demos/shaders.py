"""The wgpu calls that the demos share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

# One triangle that covers the viewport, with `uv` running from its top left corner.
WHOLE_VIEWPORT = """
struct Corner { @builtin(position) at: vec4f, @location(0) uv: vec2f }

@vertex
fn vertex(@builtin(vertex_index) index: u32) -> Corner {
    let uv = vec2f(f32(index & 1u), f32(index >> 1u)) * 2.0;
    return Corner(vec4f(uv.x * 2.0 - 1.0, 1.0 - uv.y * 2.0, 0.0, 1.0), uv);
}
"""


class Picture(NamedTuple):
    """Triangles from the shaders `vertex` and `fragment`, which read one buffer."""

    code: str
    buffer: Any
    corners: int = 3


def compute_pipeline(gpu: Any, code: str, name: str) -> Any:
    stage = {"module": gpu.create_shader_module(code=code), "entry_point": name}
    return gpu.create_compute_pipeline(label=name, layout="auto", compute=stage)


def bind(gpu: Any, pipeline: Any, buffers: Sequence[Any]) -> Any:
    entries = [{"binding": i, "resource": {"buffer": each}} for i, each in enumerate(buffers)]
    return gpu.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)


def dispatch(encoder: Any, pipeline: Any, group: Any, *grid: int) -> None:
    compute = encoder.begin_compute_pass()
    compute.set_pipeline(pipeline)
    compute.set_bind_group(0, group)
    compute.dispatch_workgroups(*grid)
    compute.end()


class Painter:
    def __init__(self, gpu: Any, picture: Picture, texture_format: str) -> None:
        module, targets = gpu.create_shader_module(code=picture.code), [{"format": texture_format}]
        self._pipeline = gpu.create_render_pipeline(
            layout="auto",
            vertex={"module": module, "entry_point": "vertex"},
            fragment={"module": module, "entry_point": "fragment", "targets": targets},
        )
        self._group, self._corners = bind(gpu, self._pipeline, [picture.buffer]), picture.corners

    def paint(self, render: Any, x: float, y: float, width: float, height: float) -> None:
        render.set_viewport(x, y, width, height, 0, 1)
        render.set_pipeline(self._pipeline)
        render.set_bind_group(0, self._group)
        render.draw(self._corners)
