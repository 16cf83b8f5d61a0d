"""The arithmetic and the traffic of one call of a PyTorch operator, from its inputs' sizes."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

Shape = tuple[int, ...]
_PRODUCTS = {
    "mm": 0,
    "bmm": 0,
    "_scaled_mm": 0,
    "_int_mm": 0,
    "addmm": 1,
    "baddbmm": 1,
    "_addmm_activation": 1,
}
_ATTENTION = re.compile(
    r"_(?:scaled_dot_product_)?(flash|efficient|cudnn)_attention(_forward|_backward)?"
)
_POINTWISE = re.compile(
    r"(add|sub|mul|div|neg|abs|exp|log|pow|sqrt|rsqrt|sin|cos|tanh|sigmoid|relu|gelu|silu|clamp(_min|_max)?"
    r"|threshold|where|addcmul|addcdiv|lerp|reciprocal|copy|fill|maximum|minimum|hardtanh|leaky_relu|elu)"
    r"(_backward)?_?"
)
_ROW_WISE = re.compile(
    r"_(log_)?softmax(_backward_data)?|(native_layer|cudnn_batch|native_batch|_fused_rms)_norm(_backward)?"
)
_REDUCTIONS = ("sum", "mean", "amax", "amin", "max", "min", "linalg_vector_norm", "var")
_FIRST_LAYER_CHANNELS = 4


class Cost(NamedTuple):
    flops: float = 0
    elements: float = 0  # read and written, at the least


@lru_cache(1 << 12)
def _parts(label: str) -> tuple[str, list[Shape]]:
    name, _, sizes = label.partition("\t")
    with suppress(ValueError, TypeError, RecursionError):
        shapes = [
            tuple(each) if all(type(n) is int for n in each) else () for each in json.loads(sizes)
        ]
        return name.removeprefix("aten::"), shapes
    return name.removeprefix("aten::"), []


def _convolution(source: Shape, weight: Shape, following: Iterable[str]) -> Cost:
    """No stride is given, so the output's size is taken from the next operator to read it."""
    for shape in (shape for label in following for shape in _parts(label)[1][:2]):
        if len(shape) == len(source) and shape[:2] == (source[0], weight[0]):
            return Cost(2 * prod(shape) * prod(weight[1:]), sum(map(prod, (source, weight, shape))))
    return Cost()


def _cost(name: str, shapes: list[Shape], following: Iterable[str]) -> Cost:
    if name in _PRODUCTS:
        a, b = shapes[_PRODUCTS[name] :][:2]
        return Cost(2 * prod(a) * b[-1], prod(a) + prod(b) + prod(a[:-1]) * b[-1])
    if name in ("cudnn_convolution", "_conv_depthwise2d", "cudnn_convolution_relu"):
        return _convolution(shapes[0], shapes[1], following)
    if name == "convolution_backward":
        gradient, source, weight = shapes[:3]
        gradients = 1 if source[1] <= _FIRST_LAYER_CHANNELS else 2
        elements = gradients * sum(map(prod, (gradient, source, weight)))
        return Cost(2 * gradients * prod(gradient) * prod(weight[1:]), elements)
    if attention := _ATTENTION.fullmatch(name):
        is_backward = attention[2] == "_backward"
        query, key = shapes[is_backward:][:2]
        length = key[2 if attention[1] == "cudnn" or "scaled_dot" in name else 1]
        flops, elements = 4 * prod(query) * length, 2 * (prod(query) + prod(key))
        return Cost(2.5 * flops, 2 * elements) if is_backward else Cost(flops, elements)
    tensors = [shape for shape in shapes if shape]
    if _POINTWISE.fullmatch(name) and tensors:
        only_writes = name in ("copy_", "fill_")
        return Cost(
            0, sum(map(prod, tensors)) + (0 if only_writes else prod(np.broadcast_shapes(*tensors)))
        )
    if _ROW_WISE.fullmatch(name):
        return Cost(0, (3 if "backward" in name else 2) * prod(shapes[0]))
    return Cost(0, prod(shapes[0])) if name in _REDUCTIONS else Cost()


def cost_of(label: str, following: Iterable[str]) -> Cost:
    """Nothing, where the operator or its sizes are not known. Attention counts as if not causal."""
    with suppress(LookupError, ValueError, OverflowError):
        return Cost(*map(float, _cost(*_parts(label), following)))
    return Cost()
