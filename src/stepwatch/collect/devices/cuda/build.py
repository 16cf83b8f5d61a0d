"""Finds the compiled sampler, and a CUPTI for it to load."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

from stepwatch.collect.native import build
from stepwatch.errors import DeviceUnavailableError

_NEWEST_CUDA = 13
_LIBRARY_FOLDERS = ("nvidia/cu*/lib", "extras/CUPTI/lib64", "lib64", "lib")


def library_name() -> str:
    return build.library_name("sampler")


def sampler_path() -> Path:
    try:
        return build.compiled("sampler")
    except OSError as error:
        raise DeviceUnavailableError(f"the CUDA sampler could not be built: {error}") from error


def cupti_candidates(driver_version: int | None) -> list[str]:
    """Paths to try in order: the user's choice, else the newest that the driver can serve.

    Before the driver is loaded its version is not known, so the sampler checks it too.
    """
    if chosen := os.environ.get("STEPWATCH_CUPTI"):
        return chosen.split(":")
    newest = driver_version // 1000 if driver_version else _NEWEST_CUDA
    homes = [os.environ.get(name) for name in ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH")]
    found = [
        (int(match[1]), str(path))
        for root in filter(None, [*sys.path, *homes, "/usr/local/cuda"])
        for folder in _LIBRARY_FOLDERS
        for path in Path(root).glob(f"{folder}/libcupti.so.*")
        if (match := re.fullmatch(r"libcupti\.so\.(\d\d)(\.\d)?", path.name))
    ]
    found += [(major, f"libcupti.so.{major}") for major in range(12, newest + 1)]
    return [path for major, path in sorted(found, key=lambda each: -each[0]) if major <= newest]


def cupti_package(driver_version: int) -> str:
    major = driver_version // 1000
    return "nvidia-cuda-cupti" + (f"-cu{major}" if major < _NEWEST_CUDA else "")
