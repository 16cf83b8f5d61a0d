"""Compiles one file for one kind of unit: preprocess it, rewrite it, and compile that."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from stepwatch.errors import KernelError
from stepwatch.sim.cpp.rewriting import PACKAGE, is_a_librarys, rewritten, with_tests_apart
from stepwatch.sim.tile.language.recording import shown_path

CUBE, VECTOR = "cube", "vector"
_MACROS = ("__COSTMODEL", "__NPU_ARCH__=2201", "PTO_COMM_NOT_SUPPORTED", "__CCE_AICORE__=220")
_UNIT_MACROS = {
    CUBE: ("__DAV_CUBE__", "__DAV_C220_CUBE__"),
    VECTOR: ("__DAV_VEC__", "__DAV_C220_VEC__"),
}
# Unoptimised, since arithmetic on a null pointer must stay what it is, and builds must be quick.
_CODE_FLAGS = ("-O0", "-g1", "-fPIC", "-fvisibility=hidden", "-fpermissive", "-Wno-narrowing", "-w")
_COMPLAINT = re.compile(
    r"^(.+?):(\d+):(?:\d+:)? +(?:(?:fatal )?error: (.*)|required from .*"
    r"|note: in instantiation.*)$",
    re.M,
)
_UNDECLARED = re.compile(
    r"'(\w+)' (?:was not declared|is not a member)|undeclared identifier '(\w+)'"
    r"|no member named '(\w+)' in namespace|no arguments to '(\w+)' that depend"
    r"|deleted function '(?:void pto::)?(\w+)"
)


MISSING = re.compile(r"([^ ']+)(?:: No such file or directory|' file not found)")
_MISSING_HEADER = ". The project has none or several: name its folder with CXXFLAGS=-IFOLDER"
_UNDEFINED = ". Include the file that has it, name its library in LDFLAGS, or build with CMake"


def run_compiler(
    command: Sequence[object], source: str | None = None
) -> subprocess.CompletedProcess[str]:
    """In the C locale, so that its messages can be read."""
    words = ["env", "LC_ALL=C", *map(str, command)]
    return subprocess.run(
        words,
        input=source or "",
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
        check=False,
    )


def preprocessed(
    compiler: Sequence[str], unit: str, source: Path, opening: str = ""
) -> subprocess.CompletedProcess[str]:
    """`compiler` has the user's flags too. Our stubs come before their folders.

    Our headers are read first, so that a macro such as M, in `opening` or the file, leaves them be.
    """
    macros = [f"-D{each}" for each in (*_MACROS, *_UNIT_MACROS[unit])]
    first = ["-I", PACKAGE / "include", "-include", "stepwatch/entry.hpp"]
    first += ["-include", "pto/pto-inst.hpp", *["-include", "/dev/stdin"] * bool(opening)]
    split = next((at for at, word in enumerate(compiler) if word.startswith("-")), len(compiler))
    command = [*compiler[:split], *first, *compiler[split:], *macros, "-E", "-x", "c++", source]
    return run_compiler(command, opening)


def compiled(
    compiler: Sequence[str], unit: str, text: str, output: Path
) -> subprocess.CompletedProcess[str]:
    command = [*compiler, *_CODE_FLAGS, "-x", "c++-cpp-output", "-c", "-", "-o", output]
    return run_compiler(command, rewritten(with_tests_apart(text) if unit == CUBE else text))


def checked(result: subprocess.CompletedProcess[str], source: Path) -> str:
    """Its output, or else its first error at the nearest line of the user's."""
    if not result.returncode:
        return result.stdout
    complaints = list(_COMPLAINT.finditer(result.stderr))
    if not (first := next((each for each in complaints if each[3]), None)):
        lines = result.stderr.splitlines() or [f"the compiler ended with {result.returncode}"]
        reason = next((line for line in lines if re.search("undefined|error", line)), lines[-1])
        hint = _UNDEFINED if "undefined reference" in reason else ""
        raise KernelError(f"{source} cannot be built: {reason.split('): ')[-1].strip()}{hint}")
    nearest_first = sorted(complaints, key=lambda each: abs(each.start() - first.start()))
    own = next((c for c in nearest_first if not is_a_librarys(c[1])), first)
    message = first[3] + (_MISSING_HEADER if MISSING.search(first[3]) else "")
    if undeclared := _UNDECLARED.search(message):
        name = next(filter(None, undeclared.groups()))
        if name == "__launch__":
            message = (
                "write LAUNCH_KERNEL(function, <template arguments>, (blocks, l2, stream), ...)"
            )
        if re.fullmatch("[TM][A-Z0-9_]{2,}", name) and _is_called(name, own[1], int(own[2])):
            message = f"{name} is not an instruction that stepwatch knows"
    raise KernelError(f"{shown_path(own[1])}:{own[2]}: {message}")


def _is_called(name: str, file: str, line: int) -> bool:
    lines = Path(file).read_bytes().splitlines() if Path(file).is_file() else []
    return any(re.search(rf"\b{name}\s*[(<]".encode(), each) for each in lines[line - 1 : line])
