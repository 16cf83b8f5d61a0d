"""A compute shader, one submission a step: wgpu_loop.py STEPS ROUNDS_IN_THE_SHADER"""

import sys

import wgpu

steps, rounds = map(int, sys.argv[1:])
code = f"""
@group(0) @binding(0) var<storage, read_write> cells: array<f32>;

@compute @workgroup_size(64)
fn stir(@builtin(global_invocation_id) id: vec3u) {{
    var x = cells[id.x];
    for (var i = 0; i < {rounds}; i++) {{ x = cos(x); }}
    cells[id.x] = x;
}}
"""
device = wgpu.gpu.request_adapter_sync(power_preference="high-performance").request_device_sync()
cells = device.create_buffer(size=4 * 64 * 64, usage="STORAGE|COPY_SRC")
stage = {"module": device.create_shader_module(code=code), "entry_point": "stir"}
pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
entries = [{"binding": 0, "resource": {"buffer": cells}}]
group = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
for _ in range(steps):
    encoder = device.create_command_encoder()
    compute = encoder.begin_compute_pass()
    compute.set_pipeline(pipeline)
    compute.set_bind_group(0, group)
    compute.dispatch_workgroups(64)
    compute.end()
    device.queue.submit([encoder.finish()])
print(device.queue.read_buffer(cells).cast("f")[0])
