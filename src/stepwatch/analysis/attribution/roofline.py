"""What each GPU can do at best, from NVIDIA's data sheets, and a kernel's precision."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple


class Peaks(NamedTuple):
    """Dense TFLOP/s, or 0 where it has no such unit."""

    bf16: float
    tf32: float
    fp32: float
    fp64: float
    fp8: float
    terabytes_per_s: float
    multiprocessors: int
    link_gigabytes_per_s: float  # from pinned memory, in practice

    def flops_per_ns(self, precision: str) -> float:
        return 1e3 * float(getattr(self, precision))


_GPUS = {  # the first whose pattern is in the name
    r"H100 PCIe": Peaks(756, 378, 51, 51, 1513, 2.0, 114, 50),
    r"H100 NVL": Peaks(835, 417, 60, 60, 1671, 3.9, 132, 50),
    r"H200 NVL": Peaks(835, 417, 60, 60, 1671, 4.8, 132, 50),
    r"\bH100\b": Peaks(989, 495, 67, 67, 1979, 3.35, 132, 50),
    r"\bH200\b": Peaks(989, 495, 67, 67, 1979, 4.8, 132, 50),
    r"\bA100.*80GB": Peaks(312, 156, 19.5, 19.5, 0, 2.0, 108, 24),
    r"\bA100\b": Peaks(312, 156, 19.5, 19.5, 0, 1.555, 108, 24),
    r"\bA10$": Peaks(125, 62.5, 31.2, 0, 0, 0.6, 72, 24),
    r"\bL40S\b": Peaks(362, 183, 91.6, 0, 733, 0.864, 142, 24),
    r"\bL4$": Peaks(121, 60, 30.3, 0, 242, 0.3, 58, 24),
    r"\bV100-SXM": Peaks(125, 0, 15.7, 7.8, 0, 0.9, 80, 12),
    r"\bT4$": Peaks(65, 0, 8.1, 0, 0, 0.32, 40, 12),
}
MULTIPLIES = re.compile(
    r"gemm|gemv|nvjet|cutlass|xmma|convolve|[wd]grad|flash|fmha|splitK"
    r"|cudnn(?!.*(batchnorm|bn_[fb]w|pooling))",
    re.I,
)
_PRECISIONS = {
    "tf32": re.compile(r"tf32|tensorop_s1688(gemm|[fdw]\w+)_(?!b?f16)|nvjet_(sm\d+_)?sss"),
    "fp32": re.compile(r"sgemm|scudnn|gemm_f32f32|f32f32_f32f32|simt_s|_ffma_"),
    "fp64": re.compile(r"dgemm|f64f64|d884|d1688"),
    "fp8": re.compile(r"e4m3|e5m2|nvjet_(sm\d+_)?[qr][qr]"),
}
_BYTES = {"bf16": 2, "tf32": 4, "fp32": 4, "fp64": 8, "fp8": 1}


def peaks_of(device: str) -> Peaks | None:
    """None for a GPU that is not known, and for a slice of one."""
    known = (peaks for pattern, peaks in _GPUS.items() if re.search(pattern, device))
    return None if "MIG" in device else next(known, None)


@lru_cache(1 << 12)
def precision_of(kernel: str) -> str:
    """Of a product's kernel. fp16 has bf16's peak."""
    return next((name for name, pattern in _PRECISIONS.items() if pattern.search(kernel)), "bf16")


def element_bytes(kernel: str) -> int | None:
    """PyTorch's ranges have no types, but its kernels' names do. A cast has two."""
    if MULTIPLIES.search(kernel):
        return _BYTES[precision_of(kernel)]
    if re.search("WithCast|16_copy_kernel", kernel):
        return None
    sizes = ((r"BFloat16|Half\b|bfloat16|__half", 2), (r"\bdouble\b", 8), (r"\bfloat\b", 4))
    return next((size for pattern, size in sizes if re.search(pattern, kernel)), None)
