"""`stepwatch.sim.pruned`: lets `triton.autotune` time only the configurations that look best."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable
from math import inf
from typing import Any, TypeVar

import numpy as np

from stepwatch.errors import BadArgumentError, StepwatchError
from stepwatch.sim.gpu.simulate import predicted_us
from stepwatch.sim.machine import load_gpu
from stepwatch.sim.triton.launches import configurations

T = TypeVar("T")


def _gpu_in_use() -> str:
    torch = sys.modules.get("torch")
    name = torch.cuda.get_device_name() if torch and torch.cuda.is_available() else "H100"
    if "H100" not in name and "H200" not in name:
        raise StepwatchError(f"there is no machine for the {name}: run `stepwatch calibrate`")
    return "h200" if "H200" in name else "h100"


def pruned(keep: int = 8, machine: str | os.PathLike[str] | None = None) -> Callable[[T], T]:
    """A decorator for above `@triton.autotune`. A kernel that cannot be simulated keeps them all.

    Args:
        keep: How many configurations to compile and time.
        machine: A built-in name or a TOML file. By default, the GPU in use.
    """
    if not isinstance(keep, int) or keep < 1:
        raise BadArgumentError(f"write @pruned() or @pruned(keep=5), and not keep={keep!r}")
    given = None if machine is None else load_gpu(machine)

    def decorate(tuner: Any) -> Any:
        if not hasattr(tuner, "configs"):
            raise BadArgumentError("@pruned() goes directly above @triton.autotune")
        earlier = getattr(tuner, "early_config_prune", None)

        def prune(configs: list[Any], named: dict[str, Any], **options: Any) -> list[Any]:
            configs = list(earlier(configs, named, **options) if earlier else configs)
            if len(configs) <= keep:
                return configs
            try:
                found = configurations(tuner, configs, (), named | options)
                times = predicted_us([each for _, each in found], given or load_gpu(_gpu_in_use()))
            except Exception as error:  # the program must still run
                warnings.warn(f"stepwatch keeps every configuration: {error}", stacklevel=2)
                return configs
            best = np.argsort(times, kind="stable")[:keep].tolist()
            return [found[at][0] for at in best if times[at] < inf] or configs

        tuner.early_config_prune = prune
        return tuner

    return decorate
