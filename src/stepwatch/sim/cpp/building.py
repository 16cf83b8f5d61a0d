"""Builds a C++ file into a program and its cube library, once for each distinct source."""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

from stepwatch.collect.native.build import cache_folder, output_folder
from stepwatch.errors import BadArgumentError, StepwatchError
from stepwatch.files.writing import write_whole
from stepwatch.sim.cpp import entries
from stepwatch.sim.cpp.compiling import (
    CUBE,
    VECTOR,
    checked,
    compiled,
    preprocessed,
    run_compiler,
)
from stepwatch.sim.cpp.entries import CppKernel, Entry
from stepwatch.sim.cpp.headers import folder_of_missing_header
from stepwatch.sim.cpp.rewriting import PACKAGE, users_pieces

_MOST_BUILDS = 200
_UNITS = (VECTOR, CUBE)
Texts = dict[str, str]  # a file as each unit's compiler sees it
_STAND_IN = PACKAGE / "without_gtest"


def _compiler() -> list[str]:
    if sys.platform != "linux":
        raise StepwatchError("C++ kernels are simulated only on Linux")
    named = shlex.split(os.environ.get("CXX", ""))
    for choice in [named] if named else [["g++"], ["clang++"], ["c++"]]:
        if shutil.which(choice[0]):
            return [*choice, "-std=gnu++17", *shlex.split(os.environ.get("CXXFLAGS", ""))]
    if named:
        raise StepwatchError(f"CXX names {named[0]}, which cannot be found")
    raise StepwatchError("there is no C++ compiler: install g++ or clang++, or name one in CXX")


@cache
def _identity(*compiler: str) -> str:
    """Of all that a build depends on, beyond its own source."""
    ours = sorted(
        path for path in PACKAGE.rglob("*") if path.suffix in (".cpp", ".hpp", ".h", ".py")
    )
    version = run_compiler([*compiler, "--version"]).stdout
    return _digest(version, *compiler, *(path.read_text("utf-8") for path in ours))


def _digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="replace")).hexdigest()[:24]


def _in_parallel(tasks: Iterable[Callable[[], Any]]) -> list[Any]:
    with ThreadPoolExecutor() as pool:
        return [each.result() for each in [pool.submit(task) for task in tasks]]


def _cached(name: str, make: Callable[[Path], object]) -> Path:
    """A folder, which appears whole. Those unused for longest make room."""
    builds = output_folder() / "kernels"
    if not (folder := builds / name).is_dir():
        builds.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=builds, prefix=".") as scratch:
            (draft := Path(scratch) / name).mkdir()
            make(draft)
            with suppress(OSError):  # another process has built the same
                draft.rename(folder)
        with suppress(OSError):
            for old in sorted(builds.iterdir(), key=os.path.getmtime)[:-_MOST_BUILDS]:
                shutil.rmtree(old)
    with suppress(OSError):
        folder.touch()
    return folder


def _runtime(compiler: Sequence[str]) -> Path:
    def build(folder: Path, source: Path) -> None:
        flags = ["-O1", "-fPIC", "-w", "-I", PACKAGE / "include", "-I", _STAND_IN]
        checked(
            run_compiler([*compiler, *flags, "-c", source, "-o", folder / f"{source.stem}.o"]),
            source,
        )

    sources = [*PACKAGE.glob("runtime/*.cpp"), _STAND_IN / "gtest_main.cpp"]
    name = f"runtime-{_identity(*compiler)}"
    return _cached(name, lambda folder: _in_parallel(partial(build, folder, s) for s in sources))


def _make(
    compiler: Sequence[str], files: Sequence[Texts], source: Path, has_entry: bool, folder: Path
) -> None:
    own = {unit: [folder / f"{unit}{n}.o" for n in range(len(files))] for unit in _UNITS}

    def build(unit: str, number: int) -> None:
        checked(compiled(compiler, unit, files[number][unit], own[unit][number]), source)

    builds = [partial(build, unit, n) for n in range(len(files)) for unit in _UNITS]
    runtime, text = _in_parallel([*builds, partial(_runtime, compiler)])[-1], files[0][VECTOR]
    has_gtest = "RUN_ALL_TESTS" in text and "internal::run_all()" not in text
    stands_in = not has_gtest and not has_entry
    objects = [each for each in runtime.iterdir() if each.stem != "gtest_main" or stands_in]
    libraries = ["-lgtest_main", "-lgtest"] * has_gtest + ["-Wl,--wrap=main"] * has_entry
    libraries += ["-pthread", "-ldl", *shlex.split(os.environ.get("LDFLAGS", ""))]
    links = (
        [*own[VECTOR], *objects, "-pie", "-rdynamic", *libraries, "-o", folder / "program"],
        [*own[CUBE], "-shared", "-Wl,-Bsymbolic", "-o", folder / "program.cube.so"],
    )
    for result in _in_parallel(partial(run_compiler, [*compiler, *each]) for each in links):
        checked(result, source)
    for each in folder.glob("*.o"):
        each.unlink()


def _preprocess(
    compiler: Sequence[str], file: Path, opening: str
) -> dict[str, CompletedProcess[str]]:
    command = [*compiler, "-idirafter", str(_STAND_IN)]
    tasks = (partial(preprocessed, command, unit, file.absolute(), opening) for unit in _UNITS)
    return dict(zip(_UNITS, _in_parallel(tasks), strict=True))


def _find_headers(
    compiler: list[str], file: Path, opening: str = ""
) -> tuple[list[str], dict[str, CompletedProcess[str]]]:
    """The compiler with the folders that the file needs, and what it makes of the file."""
    while True:
        results = _preprocess(compiler, file, opening)
        folder = folder_of_missing_header("".join(r.stderr for r in results.values()), file)
        if not folder or f"-I{folder}" in compiler:
            return compiler, results
        compiler = [*compiler, f"-I{folder}"]


def _refuse_redefined(macros: Iterable[str], warnings: str) -> None:
    for name in macros:
        pattern = rf"^(.+?:\d+):.*['\"]{name}['\"] (macro )?redefined"
        if found := re.search(pattern, warnings, re.M):
            raise BadArgumentError(
                f"{found[1]} defines {name} whatever is set: put it under #ifndef {name}"
            )


def _kernel_beside(file: Path, text: str) -> Path | None:
    """A Perf-Sim case is NAME/main.cpp and NAME/NAME_kernel.cpp, which it may have included."""
    beside = file.with_name(f"{file.absolute().parent.name}_kernel.cpp")
    if file.name != "main.cpp" or not beside.is_file():
        return None
    return None if any(path.name == beside.name for path, _ in users_pieces(text)) else beside


def _sources(
    compiler: list[str], kernel: CppKernel, values: Mapping[str, Any]
) -> tuple[list[Texts], Entry | None]:
    """The names that are not the entry's parameters are macros."""
    compiler, results = _find_headers(compiler, kernel.file)
    plain = results[VECTOR]
    if not values or "fatal error" in plain.stderr:  # otherwise it may only lack a macro
        checked(plain, kernel.file)
    entry = entries.entry_in(plain.stdout, kernel)
    macros = {name: v for name, v in values.items() if not (entry and name in entry.names)}
    opening = entries.definitions_of(macros, plain.stdout, kernel, entry) if macros else ""
    if opening:
        gtest = "#include <gtest/gtest.h>\n" * ("RUN_ALL_TESTS" in plain.stdout)
        _, results = _find_headers(compiler, kernel.file, gtest + opening)
        _refuse_redefined(macros, results[VECTOR].stderr)
    ending = entries.launching_code(entry, values) if entry else ""
    files = [{unit: checked(each, kernel.file) + ending for unit, each in results.items()}]
    if beside := _kernel_beside(kernel.file, plain.stdout):
        results = _find_headers(compiler, beside, opening)[1]
        files.append({unit: checked(each, beside) for unit, each in results.items()})
    return files, entry


def build(kernel: CppKernel, values: Mapping[str, Any]) -> list[str]:
    """The command that runs it."""
    compiler = _compiler()
    files, entry = _sources(compiler, kernel, values)
    words = entries.command_line(entry, values) if entry else []
    words += [f"--gtest_filter={kernel.selector}"] if kernel.selector and not entry else []
    name = _digest(_identity(*compiler), *(text for each in files for text in each.values()))
    folder = _cached(name, partial(_make, compiler, files, kernel.file, entry is not None))
    return [str(folder / "program"), *words]


def cmake_folder() -> Path:
    """Holds a package for `find_package(stepwatch)`, which knows this Python."""
    python, functions = sys.executable, PACKAGE / "cmake" / "stepwatch.cmake"
    folder = cache_folder() / f"cmake-{_digest(python, str(functions))}"
    folder.mkdir(parents=True, exist_ok=True)
    text = f'set(STEPWATCH_PYTHON [[{python}]] CACHE INTERNAL "")\ninclude([[{functions}]])\n'
    if not (config := folder / "stepwatchConfig.cmake").exists():
        write_whole(config, os.fsencode(text))
    return folder
