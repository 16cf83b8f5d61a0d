"""Triton kernels of many kinds, which the GPU model is fitted to and checked on."""

from functools import cache
from importlib import import_module

from triton_kinds.corpus import KINDS

FITTED = ["pointwise", "reductions", "scans", "movement", "products", "attention", "generated"]
FITTED += ["fused", "fused_dots"]
UNSEEN = ["held_out_memory", "held_out_dots"]
FAMILIES = FITTED + UNSEEN


@cache
def cases_of(family):
    module = import_module(f"triton_kinds.{family}")
    if family == "generated":
        module.register()
    return [case for each in KINDS.values() if each.family == family for case in each.cases]
