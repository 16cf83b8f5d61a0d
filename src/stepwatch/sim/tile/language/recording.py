"""Runs a kernel once for each unit of each core, and keeps what it issues."""

from __future__ import annotations

import os
import sys
import sysconfig
import traceback
from array import array
from collections import Counter
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import numpy as np

from stepwatch.errors import KernelError
from stepwatch.sim.machine import Machine, Unit
from stepwatch.sim.tile.costs import cost_of
from stepwatch.sim.tile.program import MOST_INSTRUCTIONS, Form, Program, Region, check_form

_TENSOR_ALIGNMENT = 512
_SIMULATOR = tuple(
    str(Path(__file__).parents[2] / each) for each in ("tile", "triton", "machine.py")
)
LIBRARIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))


class OutsideKernelError(KernelError):
    """A tile instruction was called where no tile kernel is being recorded."""


class WrongUnitError(ValueError):
    """An instruction was issued on a unit that lacks its pipe or its buffer."""


class Storage:
    """A tensor's bytes. They get their address in each launch that uses them."""

    def __init__(self, name: str, size: int, address: int | None) -> None:
        self.name, self.size, self.address = name, size, address


class Recording:
    def __init__(self, machine: Machine, cores: int) -> None:
        self.machine, self.cores = machine, cores
        self.forms: list[Form] = []
        self.issued, self.bases = array("i"), array("q")
        self.addresses: dict[Storage, int] = {}
        self.storages: dict[Hashable, Storage] = {}  # those that the kernel itself makes
        self.tiles: dict[Hashable, Any] = {}
        self.notes: dict[str, None] = {}
        self._free_address = 0
        self._known: dict[str, dict[Hashable, int]] = {unit: {} for unit in machine.core}
        self._code: list[CodeType] = []  # kept, so that no other code gets its id

    def begin_unit(self, core: int, unit: Unit) -> None:
        self.core, self.unit, self.known = core, unit, self._known[unit.name]
        self.used_bytes: Counter[str] = Counter()
        self.made: Counter[Hashable] = Counter()

    def place(self, storage: Storage) -> int:
        address = self._free_address if storage.address is None else storage.address
        end = -(-(address + storage.size) // _TENSOR_ALIGNMENT) * _TENSOR_ALIGNMENT
        self._free_address, self.addresses[storage] = max(self._free_address, end), address
        return address

    def share(self, storage: Storage, name: str, frame: FrameType | None) -> Storage:
        """The storage that another unit made for the same tensor, or else this one."""
        key: Hashable = name
        if not name:
            calls = []
            while frame and frame.f_code is not record.__code__:
                calls.append((frame.f_code, frame.f_lasti))
                frame = frame.f_back
            site = (*calls, storage.size, storage.address)
            self.made[site] += 1
            key = (site, self.made[site])
        known = self.storages.setdefault(key, storage)
        if known is storage:
            self.place(storage)
        elif (known.size, known.address) != (storage.size, storage.address):
            raise ValueError(f"there is already a tensor called {name!r}, of another size or place")
        return known

    def learn(self, key: Hashable, form: Form, code: CodeType, line: int) -> int:
        form = form._replace(source=_source(code.co_filename, line))
        check_form(form, self.machine)
        cost_of(form, self.machine)
        self._code.append(code)
        self.forms.append(form)
        number = self.known[key] = len(self.forms) - 1
        return number


_current: ContextVar[Recording] = ContextVar("recording")


def current() -> Recording:
    try:
        return _current.get()
    except LookupError:
        raise OutsideKernelError(
            "this works only inside a kernel: run it with sim.launch"
        ) from None


def current_or_none() -> Recording | None:
    return _current.get(None)


def issue(make: Callable[..., Form], *operands: Hashable) -> Recording:
    """Adds an instruction, for the caller's caller. `make` checks it, the first time it is seen."""
    recording, frame = _current.get(None) or current(), sys._getframe(2)
    key = (id(frame.f_code), frame.f_lasti, make, operands)
    number = recording.known.get(key)
    if number is None:
        number = recording.learn(key, make(recording, *operands), frame.f_code, frame.f_lineno)
    recording.issued.append(number)
    if len(recording.issued) > MOST_INSTRUCTIONS:
        raise ValueError(f"a launch has at most {MOST_INSTRUCTIONS:,} instructions")
    return recording


def shown_path(file: str) -> str:
    return file.removeprefix(f"{Path.cwd()}{os.sep}")


def _source(file: str, line: int | None) -> str:
    return f"{shown_path(file)}:{line}"


def failure(error: BaseException, name: str) -> KernelError:
    """The error, with the innermost line of the user's own code that led to it."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    outside = [f for f in frames if not f.filename.startswith((*_SIMULATOR, "<"))]
    theirs = [f for f in outside if not f.filename.startswith(LIBRARIES)] or outside
    place = _source(theirs[-1].filename, theirs[-1].lineno) if theirs else name
    is_ours = isinstance(error, ValueError | KernelError) and str(error)
    return KernelError(f"{place}: {'' if is_ours else f'{type(error).__name__}: '}{error}")


def record(kernel: Callable[[], object], name: str, machine: Machine, cores: int) -> Program:
    recording, ends = Recording(machine, cores), []
    token = _current.set(recording)
    try:
        for core in range(cores):
            for unit in machine.core.values():
                recording.begin_unit(core, unit)
                kernel()
            ends.append(len(recording.issued))
    except (Exception, SystemExit) as error:
        raise failure(error, name) from error
    finally:
        _current.reset(token)
    form = np.frombuffer(recording.issued, np.int32)
    base = np.zeros(len(form), np.int64)
    base[np.array([bool(each.global_accesses) for each in recording.forms], bool)[form]] = (
        recording.bases
    )
    core_column = np.arange(cores, dtype=np.int16).repeat(np.diff(ends, prepend=0))
    regions = [Region(each.name, at, each.size) for each, at in recording.addresses.items()]
    return Program(
        name, cores, recording.forms, form, core_column, base, regions, notes=[*recording.notes]
    )
