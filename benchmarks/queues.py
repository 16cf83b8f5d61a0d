"""For each device: a step whose length can be set, and a frame."""

import time

import numpy as np

ROUNDS = "x = x * 0.999f + 0.001f"


class Cuda:
    def __init__(self):
        import cupy

        source = f"""extern "C" __global__ void work(float *data, int rounds) {{
            float x = data[blockIdx.x * blockDim.x + threadIdx.x];
            for (int i = 0; i < rounds; i++) {ROUNDS};
            data[blockIdx.x * blockDim.x + threadIdx.x] = x;
        }}"""
        self.native, self._kernel = cupy.cuda.Stream(), cupy.RawKernel(source, "work")
        self._data, self._small = cupy.ones(1 << 20, "f"), cupy.ones(256, "f")
        self._event = cupy.cuda.Event(disable_timing=True)

    def set_rounds(self, rounds):
        self._arguments = (self._data, np.int32(rounds))

    def step(self, stream):
        self._kernel((4096,), (256,), self._arguments, stream=stream)

    def never_wait(self, steps):
        for _ in range(steps):
            self.step(self.native)
        self._wait(type(self._event)(disable_timing=True))

    def frame(self):
        self._kernel((1,), (256,), (self._small, np.int32(1)), stream=self.native)
        self._wait(self._event)

    def _wait(self, event):
        event.record(self.native)
        event.synchronize()


class OpenCl:
    def __init__(self):
        import pyopencl as cl

        context = cl.create_some_context(interactive=False)
        profiled = cl.command_queue_properties.PROFILING_ENABLE
        self.native = cl.CommandQueue(context, properties=profiled)
        source = f"""kernel void work(global float *data, int rounds) {{
            float x = data[get_global_id(0)];
            for (int i = 0; i < rounds; i++) {ROUNDS};
            data[get_global_id(0)] = x;
        }}"""
        program, self._enqueue = cl.Program(context, source).build(), cl
        self._kernels = [cl.Kernel(program, "work") for _ in range(2)]
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        self._buffers = [cl.Buffer(context, flags, hostbuf=np.ones(4096, "f")) for _ in range(2)]
        self._kernels[1].set_args(self._buffers[1], np.int32(1))

    def set_rounds(self, rounds):
        self._kernels[0].set_args(self._buffers[0], np.int32(rounds))

    def step(self, queue):
        self._enqueue.enqueue_nd_range_kernel(queue, self._kernels[0], (4096,), (64,))

    def never_wait(self, steps):
        for _ in range(steps):
            self.step(self.native)
        self.native.finish()

    def frame(self):
        self._enqueue.enqueue_nd_range_kernel(self.native, self._kernels[1], (64,), (64,)).wait()


class WebGpu:
    """wgpu-py's public waits block other threads' submits, so these poll its private interface."""

    def __init__(self):
        import wgpu

        from stepwatch.collect.devices.webgpu import native

        self._polling = native
        adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
        gpu = self.native = adapter.request_device_sync(required_features=["timestamp-query"])
        self._groups = 16 if adapter.info["adapter_type"] == "CPU" else 4096
        self._buffers = [gpu.create_buffer(size=4 << 20, usage="STORAGE") for _ in range(2)]
        self._small = self._kernel(1, self._buffers[1])

    def _kernel(self, rounds, buffer):
        code = f"""@group(0) @binding(0) var<storage, read_write> data: array<f32>;
        @compute @workgroup_size(256) fn work(@builtin(global_invocation_id) id: vec3u) {{
            var x = data[id.x];
            for (var i = 0; i < {rounds}; i++) {{ {ROUNDS}; }}
            data[id.x] = x;
        }}"""
        stage = {"module": self.native.create_shader_module(code=code), "entry_point": "work"}
        pipeline = self.native.create_compute_pipeline(layout="auto", compute=stage)
        entries = [{"binding": 0, "resource": {"buffer": buffer}}]
        layout = pipeline.get_bind_group_layout(0)
        return pipeline, self.native.create_bind_group(layout=layout, entries=entries)

    def set_rounds(self, rounds):
        self._large = self._kernel(rounds, self._buffers[0])

    def _dispatch(self, encoder, kernel, groups):
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(kernel[0])
        compute.set_bind_group(0, kernel[1])
        compute.dispatch_workgroups(groups)
        compute.end()

    def step(self, encoder):
        self._dispatch(encoder, self._large, self._groups)

    def never_wait(self, steps):
        for first in range(0, steps, 64):
            encoder = self.native.create_command_encoder()
            for _ in range(min(64, steps - first)):
                self.step(encoder)
            self.native.queue.submit([encoder.finish()])
        self._wait()

    def frame(self):
        encoder = self.native.create_command_encoder()
        self._dispatch(encoder, self._small, 1)
        self.native.queue.submit([encoder.finish()])
        self._wait()

    def _wait(self):
        signal, began = self._polling.when_work_is_done(self.native), time.perf_counter()
        while not signal.done:
            time.sleep(min(0.001, 0.02 * (time.perf_counter() - began)))
            self._polling.poll(self.native)


QUEUES = {"cuda": Cuda, "opencl": OpenCl, "webgpu": WebGpu}
