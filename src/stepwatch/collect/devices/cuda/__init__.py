"""CUDA: streams through the driver API, kernel times from a native CUPTI sampler."""
