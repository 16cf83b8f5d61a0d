"""A machine file: units, pipes, buffers, rates and latencies."""

from __future__ import annotations

import os
import tomllib
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Struct

from stepwatch.errors import BadArgumentError, BadFileError
from stepwatch.files.decoding import brief, cause_of, converted
from stepwatch.files.formats import FORMAT, check_format
from stepwatch.files.reading import open_text
from stepwatch.sim.gpu.machine import Gpu
from stepwatch.sim.gpu.upgrading import upgraded
from stepwatch.sim.simulation import Lane
from stepwatch.sim.tables import Amount, Table

GLOBAL, ALL = "GM", "ALL"
ITEM_BYTES = {"f16": 2, "bf16": 2, "f32": 4, "i8": 1, "u8": 1, "i16": 2, "i32": 4}
ITEM_BYTES |= {"u16": 2, "u32": 4, "i64": 8, "u64": 8}
SAME_CORE, ALL_CORES = "core", "chip"  # the scopes of a cross flag among units of one kind
_BUILT_IN = Path(__file__).with_name("machines")
_MOST_CHARACTERS, _MOST_BASES = 1 << 20, 16
_MOST_DOTS = 100  # on a line: tomllib's time and memory grow with the square of a key's parts

Cycles = Annotated[int, Meta(ge=0, le=10**9)]
Count = Annotated[int, Meta(ge=1, le=4096)]


class Sync(Table, frozen=True):
    dispatch_cycles: Cycles
    barrier_cycles: Cycles
    flag_cycles: Cycles
    cross_flag_cycles: Cycles
    flag_ids: Count
    cross_flag_ids: Count
    cross_flag_count: Count
    flags_queue: bool = False  # a set may overtake the wait before it in the program


class Memory(Table, frozen=True):
    hbm_tb_per_s: Amount
    hbm_bytes_per_cycle_a_pipe: Amount
    l2_mib: Amount
    l2_tb_per_s: Amount
    aligned_bytes: Count
    misaligned_share: Annotated[float, Meta(ge=0.01, le=1)]
    burst_bytes: Count = 32
    row_overhead_bytes: Cycles = 0  # of HBM's time, for each row of a strided move


class UnitKind(Table, frozen=True):
    pipes: tuple[str, ...]
    buffers_kib: dict[str, Amount] = {}
    count: Annotated[int, Meta(ge=1, le=8)] = 1


class Pipe(Table, frozen=True):
    kind: Literal["dispatch", "move", "matrix", "vector"]
    label: str = ""
    routes: tuple[tuple[str, str], ...] = ()
    needs_barriers: bool = False
    startup_cycles: Cycles = 0
    latency_cycles: Cycles = 0  # until its work is seen by a flag or a barrier
    bytes_per_cycle: Amount | None = None
    bytes_per_cycle_to: dict[str, Amount] = {}  # by space, where that differs
    block: Count = 1
    macs_per_cycle: dict[str, Amount] = {}
    instructions: frozenset[str] = frozenset()
    passes: dict[str, Amount] = {}  # by instruction, or as in "TEXP.f32"


class Unit(NamedTuple):
    name: str
    kind: str
    number: int  # among those of its kind
    pipes: tuple[str, ...]
    dispatcher: str
    capacity: dict[str, int]


class Machine(Struct, forbid_unknown_fields=True, dict=True):
    format: int
    name: str
    cores: Count
    clock_ghz: Amount
    launch_us: Annotated[float, Meta(ge=0, le=1e9)]
    sync: Sync
    memory: Memory
    units: Annotated[dict[str, UnitKind], Meta(min_length=1, max_length=8)]
    pipes: Annotated[dict[str, Pipe], Meta(max_length=32)]

    def __post_init__(self) -> None:
        for name, pipe in self.pipes.items():
            if pipe.kind in ("move", "vector") and pipe.bytes_per_cycle is None:
                raise ValueError(f"pipes.{name} needs bytes_per_cycle")
            if unknown := set(pipe.macs_per_cycle) - set(ITEM_BYTES):
                raise ValueError(f"pipes.{name}.macs_per_cycle has an unknown type {min(unknown)}")
        for name, unit in self.units.items():
            if unknown := set(unit.pipes) - set(self.pipes):
                raise ValueError(f"units.{name} names {min(unknown)}, which is not under [pipes]")
            if len({space.upper() for space in unit.buffers_kib}) < len(unit.buffers_kib):
                raise ValueError(f"units.{name} has buffers whose names differ only in case")
            if len(set(unit.pipes)) < len(unit.pipes):
                raise ValueError(f"units.{name} names a pipe twice")
            if sum(self.pipes[pipe].kind == "dispatch" for pipe in unit.pipes) != 1:
                raise ValueError(f"units.{name} needs exactly one pipe of the kind 'dispatch'")

    @cached_property
    def core(self) -> dict[str, Unit]:
        """The units of one core, by name."""
        found = {}
        for kind, unit in self.units.items():
            dispatcher = next(pipe for pipe in unit.pipes if self.pipes[pipe].kind == "dispatch")
            capacity = {space: round(kib * 1024) for space, kib in unit.buffers_kib.items()}
            for number in range(unit.count):
                name = f"{kind}{number}" if unit.count > 1 else kind
                found[name] = Unit(name, kind, number, unit.pipes, dispatcher, capacity)
        return found

    @cached_property
    def lanes(self) -> list[Lane]:
        def lane(unit: Unit, name: str) -> Lane:
            pipe = self.pipes[name]
            kinds = sum(name in each.pipes for each in self.units.values())
            label = pipe.label or (f"{name}({unit.kind})" if kinds > 1 else name)
            computes = pipe.kind in ("matrix", "vector")
            return Lane(unit.name, unit.kind, name, computes, name == unit.dispatcher, label)

        return [lane(unit, pipe) for unit in self.core.values() for pipe in unit.pipes]

    @cached_property
    def lane_of(self) -> dict[tuple[str, str], int]:
        """By unit and pipe."""
        return {(lane.unit, lane.pipe): i for i, lane in enumerate(self.lanes)}

    def peers(self, unit: str, scope: str = "") -> list[str]:
        """Its core's units that its cross flags go to, and come from. With a scope, its like."""
        kind = self.core[unit].kind
        return [each.name for each in self.core.values() if (each.kind == kind) == bool(scope)]

    def bytes_per_cycle(self, tb_per_s: float) -> float:
        return 1e3 * tb_per_s / self.clock_ghz


def built_in_names() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


def load_machine(machine: str | os.PathLike[str] | Machine | Gpu) -> Machine | Gpu:
    """A built-in name, or a file."""
    if isinstance(machine, Machine | Gpu):
        return machine
    if not isinstance(machine, str | os.PathLike):
        raise BadArgumentError(f"machine must be a name or a path, not {machine!r}")
    path = _find(os.fspath(machine), Path())
    settings = _settings(path, ()) | {"format": FORMAT}
    if settings.keys() & {"kind", "limits"}:
        return converted(settings, Gpu, path)
    return converted(settings, Machine, path)


def as_gpu(machine: Machine | Gpu) -> Gpu:
    if not isinstance(machine, Gpu):
        raise BadArgumentError(
            f"a Triton kernel needs a GPU such as h100, and {machine.name} is none"
        )
    return machine


def load_gpu(machine: str | os.PathLike[str]) -> Gpu:
    return current(as_gpu(load_machine(machine)))


def current(gpu: Gpu) -> Gpu:
    """As the model takes it, whichever release its file was written by."""
    return gpu if gpu.details else upgraded(gpu, load_gpu("h100"))


def for_cpp(machine: Machine | Gpu) -> Machine:
    if isinstance(machine, Gpu):
        raise BadArgumentError(f"{machine.name} runs Triton kernels, and not C++")
    return machine


def _find(name: str, folder: Path) -> Path:
    if name in built_in_names():
        return _BUILT_IN / f"{name}.toml"
    if not os.path.exists(folder / name):
        choices = ", ".join(built_in_names())
        raise BadArgumentError(f"unknown machine {brief(name)}: choose {choices} or a TOML file")
    return folder / name


def _settings(path: Path, derived: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in derived:
        raise BadFileError(f"{path}: it is its own base")
    if len(derived) > _MOST_BASES:
        raise BadFileError(f"{derived[0]}: it is over the limit of {_MOST_BASES} bases in a row")
    with open_text(path) as file:
        text = file.read(_MOST_CHARACTERS + 1)
    if len(text) > _MOST_CHARACTERS:
        raise BadFileError(f"{path}: a machine file is at most 1 MiB")
    for number, line in enumerate(text.split("\n"), 1):
        if line.count(".") > _MOST_DOTS and not line.lstrip().startswith("#"):
            raise BadFileError(f"{path}:{number}: it is over the limit of {_MOST_DOTS} dots a line")
    try:
        settings = {"format": FORMAT, "name": path.stem, **tomllib.loads(text)}
    except (ValueError, RecursionError) as error:
        raise BadFileError(f"{path}: not valid TOML: {cause_of(error)}") from error
    check_format(settings["format"], path)
    if "base" not in settings:
        return settings
    try:
        base = _find(str(settings.pop("base")), path.parent)
    except BadArgumentError as error:
        raise BadFileError(f"{path}: its base is an {error}") from None
    return merged(_settings(base, (*derived, path.resolve())), settings)


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    tables = {key for key, value in base.items() if isinstance(value, dict)}
    return base | {
        key: merged(base[key], value) if key in tables and isinstance(value, dict) else value
        for key, value in changes.items()
    }
