"""Compiles the sampler when it is first needed, and finds a CUPTI for it to load."""

from __future__ import annotations

import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from stepwatch.errors import DeviceUnavailableError

_SOURCES = Path(__file__).with_name("sampler")
# Taps and exit handlers point into the library, so it must never be unloaded.
FLAGS = (
    "-O2",
    "-std=gnu11",
    "-shared",
    "-fPIC",
    "-fvisibility=hidden",
    "-pthread",
    "-Wl,-z,nodelete",
)
_LIBRARY_FOLDERS = ("nvidia/cu*/lib", "extras/CUPTI/lib64", "lib64", "lib")


@cache
def library_name() -> str:
    digest = hashlib.sha256(repr((FLAGS, platform.libc_ver())).encode())
    for source in sorted(_SOURCES.glob("*.[ch]")):
        digest.update(source.read_bytes())
    return f"stepwatch-sampler-{platform.machine()}-{digest.hexdigest()[:16]}.so"


def _cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home).absolute() / "stepwatch"


def _scratch_folder() -> Path:
    folder = _cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    except OSError:
        pass
    return Path(tempfile.mkdtemp(prefix="stepwatch-"))


@cache
def sampler_path() -> Path:
    """The compiled sampler. Raises DeviceUnavailableError with the reason why there is none."""
    if sys.platform != "linux":
        raise DeviceUnavailableError("the CUDA sampler runs only on Linux")
    if (cached := _cache_folder() / library_name()).exists():
        return cached
    named = shlex.split(os.environ.get("CC", ""))
    choices = [named] if named else [["cc"], ["gcc"], ["clang"]]
    compiler = next((each for each in choices if shutil.which(each[0])), None)
    if compiler is None:
        raise DeviceUnavailableError(
            "there is no C compiler to build the CUDA sampler: install gcc"
        )
    try:
        return _compile(compiler, _scratch_folder())
    except OSError as error:
        raise DeviceUnavailableError(f"the CUDA sampler could not be built: {error}") from error


def _compile(compiler: list[str], folder: Path) -> Path:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        draft = Path(scratch) / "sampler.so"
        command = [
            *compiler,
            *FLAGS,
            *map(str, sorted(_SOURCES.glob("*.c"))),
            "-ldl",
            "-o",
            str(draft),
        ]
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False
        )
        if result.returncode:
            lines = result.stderr.splitlines() or [f"{compiler[0]} exited with {result.returncode}"]
            raise OSError(next((line for line in lines if "error" in line), lines[-1]))
        return draft.replace(folder / library_name())


def cupti_candidates(driver_version: int | None) -> list[str]:
    """Paths to try in order: the user's choice, else the newest that the driver can serve."""
    if chosen := os.environ.get("STEPWATCH_CUPTI"):
        return chosen.split(":")
    newest = driver_version // 1000 if driver_version else 13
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
