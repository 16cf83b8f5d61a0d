"""CMake's compiler launcher: `python -m stepwatch.sim.cpp.wrapper UNIT COMMAND...`."""

from __future__ import annotations

import sys
from pathlib import Path

from stepwatch.sim.cpp.compiling import compiled, preprocessed


def _take(words: list[str], flag: str) -> str:
    at = words.index(flag)
    return [words.pop(at), words.pop(at)][1]


def main(unit: str, *command: str) -> int:
    words = list(command)
    output, source = Path(_take(words, "-o")), Path(_take(words, "-c"))
    result = preprocessed(words, unit, source)
    sys.stderr.write(result.stderr)
    if result.returncode:
        return result.returncode
    for flag in ("-MT", "-MF"):  # or the list of headers would be replaced by an empty one
        if flag in words:
            _take(words, flag)
    result = compiled([w for w in words if w not in ("-MD", "-MMD")], unit, result.stdout, output)
    sys.stderr.write(result.stderr)
    return result.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
