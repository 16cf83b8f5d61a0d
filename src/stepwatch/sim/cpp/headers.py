"""Finds a header that a project's own build would have put on the include path."""

from __future__ import annotations

import os
from itertools import islice
from pathlib import Path

from stepwatch.sim.cpp.compiling import MISSING

_MOST_FOLDERS = 5_000


def _project_of(file: Path) -> Path:
    """Its repository, or else the working folder if it is in that."""
    parents = file.resolve().parents
    checkout = next((each for each in parents if (each / ".git").exists()), None)
    return checkout or (Path.cwd() if Path.cwd() in parents else parents[0])


def folder_of_missing_header(complaints: str, file: Path) -> str | None:
    """Only if the project has just one of that name."""
    if not (missing := MISSING.search(complaints)):
        return None
    found = []
    for folder, inside, _ in islice(os.walk(_project_of(file)), _MOST_FOLDERS):
        inside[:] = [name for name in inside if not name.startswith(".")]
        found += [folder] if os.path.isfile(os.path.join(folder, missing[1])) else []
    return found[0] if len(found) == 1 else None
