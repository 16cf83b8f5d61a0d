"""The openings of programs that have never heard of stepwatch, and ask for no device clock.

Each defines `launch(name, size)` for the kernels `light` and `heavy`, and a blocking `read()`.
"""

OPENCL = '''import numpy, pyopencl as cl

context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
queue, cells = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.READ_WRITE, 4096)
built = cl.Program(context, """
kernel void light(global float *x) { x[get_global_id(0)] = 1; }
kernel void heavy(global float *x) {
    for (int i = 0; i < 2000; i++) x[get_global_id(0)] = cos(x[get_global_id(0)]);
}""").build()
kernels = {kernel.function_name: kernel for kernel in built.all_kernels()}

def launch(name, size=256):
    kernels[name](queue, (size,), None, cells)

def read():
    cl.enqueue_copy(queue, numpy.empty(1, "f4"), cells)
'''

WEBGPU = '''import wgpu.backends.wgpu_native

device = wgpu.gpu.request_adapter_sync().request_device_sync()
cells = device.create_buffer(size=4096, usage="STORAGE|COPY_SRC")
module = device.create_shader_module(code="""
@group(0) @binding(0) var<storage, read_write> x: array<f32>;
@compute @workgroup_size(64) fn light(@builtin(global_invocation_id) id: vec3u) { x[id.x] = 1; }
@compute @workgroup_size(64) fn heavy(@builtin(global_invocation_id) id: vec3u) {
    for (var i = 0; i < 9000; i++) { x[id.x] = cos(x[id.x]); }
}""")
kernels = {}
for name in ("light", "heavy"):
    stage = {"module": module, "entry_point": name}
    pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
    layout = pipeline.get_bind_group_layout(0)
    entries = [{"binding": 0, "resource": {"buffer": cells}}]
    kernels[name] = pipeline, device.create_bind_group(layout=layout, entries=entries)

def launch(name, size=256, also=None):
    encoder = device.create_command_encoder()
    compute = encoder.begin_compute_pass()
    for pipeline, group in map(kernels.get, filter(None, (name, also))):
        compute.set_pipeline(pipeline)
        compute.set_bind_group(0, group)
        compute.dispatch_workgroups(size // 64)
    compute.end()
    device.queue.submit([encoder.finish()])

def read():
    device.queue.read_buffer(cells)
'''
