"""Kernels that Inductor wrote for a few small PyTorch functions, under other tiles too.

Inductor needs a GPU to write them, so `triton_measure.py` keeps them beside their times.
"""

import json
import linecache
import re
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from triton_kinds.corpus import KINDS, Case, Kind, floats

KEPT = Path(__file__).parent.parent / "h100" / "inductor.jsonl"
TILES = {
    ("XBLOCK",): [(128, 4), (256, 4), (512, 4), (512, 8), (1024, 4), (2048, 4)],
    ("YBLOCK", "XBLOCK"): [(32, 32, 4), (64, 64, 8), (256, 16, 4), (16, 256, 4), (4, 256, 4)],
    ("XBLOCK", "R0_BLOCK"): [(1, 2048, 16), (1, 512, 4), (8, 512, 16), (64, 8, 4), (64, 64, 16)],
    "whole rows": [(1, 2), (1, 8), (4, 4), (8, 2), (8, 8), (32, 8)],
}


def bias_gelu(x):
    return F.gelu(x + x[0, 0, 0])


def batch_norm_relu(x):
    mean, variance = x[0, :, :1, :1], x[0, :, :1, 1:2].abs()
    return torch.relu((x - mean) * torch.rsqrt(variance + 1e-5))


def rotate_half(x):
    first, second = x.chunk(2, -1)
    return x * x[0, 0].cos() + torch.cat((-second, first), -1) * x[0, 0].sin()


def transposed_add(x):
    return (x.transpose(2, 3) + x).contiguous()


def average_pool(x):
    return F.avg_pool2d(x, 3, 2, 1)


def causal_softmax(x):
    return (x * 0.1).masked_fill(torch.ones_like(x[0, 0]).triu(1) > 0, -1e4).softmax(-1)


def layer_norm(x):
    return F.layer_norm(x.flatten(2), (x.shape[2] * x.shape[3],))


def mean_of_squares(x):
    return x.square().mean(1)


FUNCTIONS = [
    bias_gelu,
    batch_norm_relu,
    rotate_half,
    transposed_add,
    average_pool,
    causal_softmax,
    layer_norm,
    mean_of_squares,
]
SHAPES = [(16, 96, 56, 56), (32, 64, 128, 128), (4, 128, 192, 192)]


def generate(function, shape):
    """What Inductor launches for the function."""
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    found = []

    def note(tuner, *given, **options):
        arguments = [
            [x.untyped_storage().nbytes() // x.itemsize, str(x.dtype)[6:]]
            if torch.is_tensor(x)
            else x
            for x in given
        ]
        found.append({"kind": function.__name__, "source": tuner.fn.src, "arguments": arguments})

    with patch.object(CachingAutotuner, "run", note):
        torch.compile(function, dynamic=False, options={"compile_threads": 1})(floats(*shape))
    return found


@cache
def _kernel(source):
    from torch._inductor.runtime import triton_helpers

    name = f"<inductor {hash(source)}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    names = {"tl": tl, "triton_helpers": triton_helpers, "__name__": __name__}
    names |= {"libdevice": triton_helpers.libdevice, "tl_math": triton_helpers.math}
    exec(compile(source, name, "exec"), names)
    return triton.jit(names[re.match(r"def (\w+)", source)[1]])


def _blocks(source):
    return tuple(re.findall(r"(\w+BLOCK) ?: tl.constexpr[,)]", source.partition("\n")[0]))


def _launch(kept, place, *tiles):
    source, arguments = kept[place]["source"], kept[place]["arguments"]
    kernel = _kernel(source)
    given = [floats(x[0], dtype=getattr(torch, x[1])) if type(x) is list else x for x in arguments]
    blocks = dict(zip(_blocks(source), tiles[:-1], strict=True))
    sizes = dict(zip(kernel.arg_names, given, strict=False))
    grid = [
        triton.cdiv(sizes.get(f"{a}numel", 1), blocks.get(f"{a.upper()}BLOCK", 1)) for a in "xy"
    ]
    kernel[tuple(grid)](*given, **blocks, num_warps=tiles[-1], num_stages=1)


def register():
    kept = [json.loads(line) for line in KEPT.read_text().splitlines()]
    for place, each in enumerate(kept):
        name, blocks = f"inductor_{each['kind']}", _blocks(each["source"])
        has_whole_rows = blocks == ("XBLOCK",) and "R0_BLOCK" in each["source"]
        tiles = TILES["whole rows" if has_whole_rows else blocks]
        cases = KINDS.setdefault(name, Kind(partial(_launch, kept), "generated", [])).cases
        cases += [Case(name, (place,), tile) for tile in tiles]
