"""Our small C libraries: built with the package or, failing that, when first needed.

setup.py loads this file by its path, so it imports nothing of stepwatch.
"""

from __future__ import annotations

import atexit
import ctypes
import hashlib
import logging
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

_HERE = Path(__file__).parent
_SOURCES = {
    "core": ("core/*.[ch]",),
    "sampler": ("sampler/*.[ch]", "stream/*.[ch]", "core/policy.[ch]", "stacks/host.h"),
    "stacks": ("stacks/*.[ch]", "stream/*.[ch]", "core/policy.h"),
}
_FLAGS = ("-O2", "-std=gnu11", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread")
# The program ends up holding addresses inside these libraries, so they must never be unloaded.
_LINUX_FLAGS = ("-Wl,-z,nodelete", "-ldl")
LIBRARIES = {"linux": ("core", "sampler", "stacks"), "darwin": ("core",)}.get(sys.platform, ())

_log = logging.getLogger("stepwatch")


def _sources(library: str) -> list[Path]:
    return sorted(path for pattern in _SOURCES[library] for path in _HERE.glob(pattern))


@cache
def library_name(library: str) -> str:
    """Changes with its sources, so an outdated build is never taken."""
    digest = hashlib.sha256(repr(_FLAGS).encode())
    for source in _sources(library):
        digest.update(source.read_bytes())
    return f"stepwatch-{library}-{platform.machine()}-{digest.hexdigest()[:16]}.so"


def compile_into(folder: Path, library: str) -> Path:
    """Raises an OSError that says why it cannot."""
    named = shlex.split(os.environ.get("CC", ""))
    choices = [named] if named else [["cc"], ["gcc"], ["clang"]]
    compiler = next((each for each in choices if shutil.which(each[0])), None)
    if compiler is None:
        raise OSError("there is no C compiler (install gcc, or a wheel built where there is one)")
    sources = [str(path) for path in _sources(library) if path.suffix == ".c"]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        draft = Path(scratch) / library_name(library)
        command = [*compiler, *_FLAGS, *sources, "-lm", "-o", str(draft)]
        command += _LINUX_FLAGS if sys.platform == "linux" else ()
        _log.debug("compiling: %s", shlex.join(command))
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False
        )
        if result.returncode:
            lines = result.stderr.splitlines() or [f"{compiler[0]} exited with {result.returncode}"]
            raise OSError(next((line for line in lines if "error" in line), lines[-1]))
        return draft.replace(folder / draft.name)


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home).absolute() / "stepwatch"


def output_folder() -> Path:
    folder = cache_folder()
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    scratch = tempfile.mkdtemp(prefix="stepwatch-")
    atexit.register(_remove, scratch, os.getpid())
    return Path(scratch)


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # forked children run exit handlers too
        shutil.rmtree(folder, ignore_errors=True)


def _checksum(path: Path) -> bytes:
    """Loading a library that a full disk cut short kills the program, so a cached one is checked.

    Hosts with different C libraries may share one home, so the sum covers that too.
    """
    return hashlib.sha256(path.read_bytes() + repr(platform.libc_ver()).encode()).digest()


@cache
def compiled(library: str) -> Path:
    """The library's file, or an OSError that says why there is none."""
    if library not in LIBRARIES:
        raise OSError(f"it does not run on {platform.system()}")
    packaged = _HERE / library_name(library)
    with suppress(OSError):  # it may be missing, or built for a newer C library
        ctypes.CDLL(str(packaged))
        return packaged
    with suppress(OSError):
        cached = cache_folder() / packaged.name
        if cached.with_suffix(".sum").read_bytes() == _checksum(cached):
            return cached
    built = compile_into(output_folder(), library)
    with suppress(OSError):
        built.with_suffix(".sum").write_bytes(_checksum(built))
    return built
