"""GPU work that no source can see, so that a report does not call its program host-bound."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

_RUNTIMES = re.compile(rb"/lib(OpenCL|vulkan|wgpu|amdhip64|ze_loader)")
_NAMES = {b"vulkan": "Vulkan", b"wgpu": "WebGPU", b"amdhip64": "HIP", b"ze_loader": "Level Zero"}


_NO_AGENT = (
    "which is not seen where PYTHONPATH is replaced or ignored, as it is by python -I and -E: "
    "add to PYTHONPATH instead, or use stepwatch.watch"
)


def in_this_process() -> list[str]:
    torch, mlx, found = sys.modules.get("torch"), sys.modules.get("mlx.core"), []
    with suppress(Exception):
        if torch and torch.backends.mps.is_available() and torch.mps.driver_allocated_memory():
            found.append("PyTorch's MPS")
    with suppress(Exception):
        if mlx and mlx.metal.is_available():
            found.append("MLX's Metal")
    return [f"{each} work is not seen, and waiting for it counts as host work" for each in found]


def on_this_machine() -> list[str]:
    """Under `run`."""
    unseen = "Metal" if sys.platform == "darwin" else "HIP" if os.path.exists("/dev/kfd") else None
    return [f"`run` cannot see {unseen} work: use stepwatch.watch in the program"] if unseen else []


def _family(pid: int) -> Iterator[int]:
    yield pid
    with suppress(OSError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                yield from _family(int(child))


def in_processes(root: int, with_an_agent: Collection[int]) -> Iterator[tuple[int, str]]:
    """Outside Python, and in a Python without our agent, only CUDA is seen."""
    for pid in (pid for pid in _family(root) if pid not in with_an_agent):
        with suppress(OSError):
            if not (found := _RUNTIMES.search(Path(f"/proc/{pid}/maps").read_bytes())):
                continue
            program = Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
            why = _NO_AGENT if program.startswith("python") else "whose work `run` cannot see"
            yield pid, f"{program} uses {_NAMES.get(found[1], 'OpenCL')}, {why}"
