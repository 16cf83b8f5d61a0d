"""Compiles our small C libraries when they are first needed, so installing needs no compiler."""

from __future__ import annotations

import atexit
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

# The program ends up holding addresses inside these libraries, so they must never be unloaded.
_FLAGS = (
    "-O2",
    "-std=gnu11",
    "-shared",
    "-fPIC",
    "-fvisibility=hidden",
    "-pthread",
    "-Wl,-z,nodelete",
)


@cache
def library_name(folder: Path) -> str:
    """Changes with the C sources in `folder`."""
    digest = hashlib.sha256(repr((_FLAGS, platform.libc_ver())).encode())
    for source in sorted(folder.glob("*.[ch]")):
        digest.update(source.read_bytes())
    return f"stepwatch-{folder.name}-{platform.machine()}-{digest.hexdigest()[:16]}.so"


def _cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home).absolute() / "stepwatch"


def _output_folder() -> Path:
    folder = _cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    except OSError:
        pass
    scratch = tempfile.mkdtemp(prefix="stepwatch-")
    atexit.register(_remove, scratch, os.getpid())
    return Path(scratch)


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # forked children run exit handlers too
        shutil.rmtree(folder, ignore_errors=True)


@cache
def compiled(folder: Path) -> Path:
    """The library made of the C sources in `folder`, or an OSError that says why not."""
    if sys.platform != "linux":
        raise OSError("it runs only on Linux")
    if os.path.exists(cached := _cache_folder() / library_name(folder)):
        return cached
    named = shlex.split(os.environ.get("CC", ""))
    choices = [named] if named else [["cc"], ["gcc"], ["clang"]]
    compiler = next((each for each in choices if shutil.which(each[0])), None)
    if compiler is None:
        raise OSError("there is no C compiler (install gcc)")
    return _compile(compiler, sorted(folder.glob("*.c")), _output_folder() / library_name(folder))


def _compile(compiler: list[str], sources: Sequence[Path], output: Path) -> Path:
    with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
        draft = Path(scratch) / output.name
        command = [*compiler, *_FLAGS, *map(str, sources), "-ldl", "-o", str(draft)]
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False
        )
        if result.returncode:
            lines = result.stderr.splitlines() or [f"{compiler[0]} exited with {result.returncode}"]
            raise OSError(next((line for line in lines if "error" in line), lines[-1]))
        return draft.replace(output)
