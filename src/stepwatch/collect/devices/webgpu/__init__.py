"""WebGPU through wgpu-py."""
