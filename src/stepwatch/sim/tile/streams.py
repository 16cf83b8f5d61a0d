"""Instruction streams: a program as JSON Lines."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from difflib import get_close_matches
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from stepwatch.errors import BadFileError
from stepwatch.files.decoding import cause_of, within_memory
from stepwatch.files.formats import FORMAT, check_format
from stepwatch.files.reading import open_text
from stepwatch.sim.machine import GLOBAL, Machine
from stepwatch.sim.tile.costs import MOST_CYCLES, cost_of
from stepwatch.sim.tile.program import (
    BARRIER,
    LARGEST_ADDRESS,
    MOST_INSTRUCTIONS,
    SET_CROSS,
    SET_FLAG,
    SYNC_OPS,
    WAIT_CROSS,
    WAIT_FLAG,
    Access,
    Form,
    Program,
    Region,
    check_form,
)

_LONGEST_LINE = 1 << 20
_LARGEST, _BLOCK_BYTES = 16 << 30, 1 << 22
_LINES_REMEMBERED, _LONGEST_REMEMBERED = 1 << 16, 1 << 10
_MOST_FIELDS = 100
_NEEDS = {
    SET_FLAG: ("from", "to", "id"),
    WAIT_FLAG: ("from", "to", "id"),
    BARRIER: ("pipe",),
    SET_CROSS: ("pipe", "id"),
    WAIT_CROSS: ("id",),
}

Word = Annotated[str, Meta(min_length=1, max_length=4096)]
Size = Annotated[int, Meta(ge=0, le=LARGEST_ADDRESS)]


class _Header(Struct):
    format: int
    name: Annotated[str, Meta(max_length=4096)] = ""
    cores: Annotated[int, Meta(ge=1)] = 1
    tensors: tuple[tuple[Word, Size, Size], ...] = ()


class _Access(Struct, array_like=True, forbid_unknown_fields=True, frozen=True):
    space: Word
    offset: Size
    size: Size
    rows: Annotated[int, Meta(ge=1, le=1 << 24)] = 1
    pitch: Size = 0


class _Line(Struct):
    unit: Word
    op: Word
    core: Annotated[int, Meta(ge=0)] = 0
    pipe: Word | None = None
    from_: Word | None = msgspec.field(default=None, name="from")
    to: Word | None = None
    id: Annotated[int, Meta(ge=-(1 << 31), lt=1 << 31)] | None = None
    cycles: Annotated[int, Meta(ge=0, le=MOST_CYCLES)] | None = None
    shape: tuple[Annotated[int, Meta(ge=1, le=1 << 32)], ...] = ()
    dtype: str = ""
    reads: tuple[_Access, ...] = ()
    writes: tuple[_Access, ...] = ()
    source: Annotated[str, Meta(max_length=4096)] = ""
    scope: str = ""
    atomic: bool = False


_FIELDS = frozenset(field.encode_name for field in msgspec.structs.fields(_Line))


@lru_cache(_MOST_FIELDS)
def _fields_like(name: str) -> list[str]:
    """Other tools may add fields, but a misspelt `writes` would hide a race."""
    return get_close_matches(name.lower(), _FIELDS - {"scope", "atomic"}, 1, 0.8)


def _line(text: str) -> _Line:
    fields = msgspec.json.decode(text)
    line = msgspec.convert(fields, _Line, strict=False)
    if len(fields) > _MOST_FIELDS:
        raise ValueError(f"it is over the limit of {_MOST_FIELDS} fields")
    for name in fields.keys() - _FIELDS:
        if close := _fields_like(name):
            raise ValueError(f"unknown field `{name}`: did you mean `{close[0]}`?")
    needs = _NEEDS.get(line.op, ("pipe",))
    if missing := [name for name in needs if fields.get(name) is None]:
        raise ValueError(f"{line.op} needs `{missing[0]}`{_sync_hint(line.op)}")
    if line.op in SYNC_OPS and (line.reads or line.writes or line.cycles):
        raise ValueError(f"{line.op} takes no `reads`, `writes` or `cycles`")
    return line


def _sync_hint(op: str) -> str:
    close = [] if op in SYNC_OPS else get_close_matches(op.lower(), SYNC_OPS, 1)
    return f", or did you mean {close[0]}?" if close else ""


def _access(listed: _Access, base: int) -> Access:
    space, offset, size, rows, pitch = msgspec.structs.astuple(listed)
    if rows > 1 and pitch < size:
        raise ValueError(f"rows of {size} bytes cannot lie {pitch} apart")
    if offset + rows * pitch > LARGEST_ADDRESS:
        raise ValueError("an access ends beyond byte 2**48")
    offset -= base if space == GLOBAL else 0
    is_one_run = rows == 1 or pitch == size or not size
    return (
        Access(space, offset, size * rows)
        if is_one_run
        else Access(space, offset, size, rows, pitch)
    )


def _form(line: _Line) -> tuple[Form, int]:
    """The form, and its base in global memory."""
    base = next((each.offset for each in line.reads + line.writes if each.space == GLOBAL), 0)
    is_flag = line.op in (SET_FLAG, WAIT_FLAG)
    form = Form(
        line.unit,
        line.op,
        (line.from_ if is_flag else line.pipe) or "",
        line.to or "",
        line.id or 0,
        line.cycles,
        line.shape,
        line.dtype,
        tuple(_access(each, base) for each in line.reads),
        tuple(_access(each, base) for each in line.writes),
        line.source,
        line.scope if line.op in (SET_CROSS, WAIT_CROSS) else "",
        line.atomic,
    )
    return form, base


def _header(text: str, path: Path) -> _Header:
    fields = msgspec.json.decode(text) if text.lstrip().startswith("{") else {}
    if "format" not in fields:
        raise ValueError('a stream begins with a line like {"format": 1, "name": "my_kernel"}')
    check_format(fields["format"], path)
    return msgspec.convert(fields, _Header, strict=False)


def _has_too_many_lines(path: Path) -> bool:
    """Counting is far quicker than reading, so a stream past the limit is refused first."""
    if (size := path.stat().st_size) > _LARGEST or size <= MOST_INSTRUCTIONS:
        return size > _LARGEST
    with path.open("rb") as file:
        counts = (block.count(b"\n") for block in iter(lambda: file.read(_BLOCK_BYTES), b""))
        return any(lines > MOST_INSTRUCTIONS + 1 for lines in accumulate(counts))


def _numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    limits = f"a stream has at most {MOST_INSTRUCTIONS:,} lines, each under 1 MiB, and 16 GiB"
    with open_text(path) as file:
        if _has_too_many_lines(path):
            raise BadFileError(f"{path}: {limits}")
        for number, text in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
            if len(text) == _LONGEST_LINE or number > MOST_INSTRUCTIONS + 1:
                raise BadFileError(f"{path}:{number}: {limits}")
            if text[0] == "{" or not (text.isspace() or text.lstrip().startswith(("#", "//"))):
                yield number, text


def read_stream(path: Path, machine: Machine) -> Program:
    with within_memory(path):
        return _read(path, machine)


def _read(path: Path, machine: Machine) -> Program:
    forms: dict[Form, int] = {}
    known: dict[str, tuple[int, int, int]] = {}
    rows, lines, number = array("q"), array("i"), 1
    numbered = _numbered_lines(path)
    try:
        number, text = next(numbered, (1, "{}"))
        header = _header(text, path)
        for number, text in numbered:
            if (row := known.get(text)) is None:
                line = _line(text)
                form, base = _form(line)
                if form not in forms:
                    check_form(form, machine)
                    cost_of(form, machine)
                if line.core >= machine.cores:
                    raise ValueError(
                        f"core {line.core} does not exist: {machine.name} has {machine.cores}"
                    )
                if len(known) > _LINES_REMEMBERED:
                    known.clear()
                row = (forms.setdefault(form, len(forms)), line.core, base)
                if len(text) < _LONGEST_REMEMBERED:
                    known[text] = row
            rows.extend(row)
            lines.append(number)
    except (ValueError, RecursionError) as error:
        raise BadFileError(f"{path}:{number}: {cause_of(error)}") from error
    form_column, core, bases = np.frombuffer(rows, np.int64).reshape(-1, 3).T
    program = Program(
        header.name or path.stem,
        max(header.cores, int(core.max(initial=0)) + 1),
        list(forms),
        form_column.astype(np.int32),
        core.astype(np.int16),
        bases,
        [Region(*each) for each in header.tensors],
        str(path),
        np.frombuffer(lines, np.int32),
    )
    return program.select(np.argsort(program.unit_numbers(machine), kind="stable"))


def _fields(form: Form, core: int, base: int) -> dict[str, Any]:
    def listed(accesses: tuple[Access, ...]) -> list[tuple[Any, ...]]:
        placed = (a._replace(offset=a.offset + base * (a.space == GLOBAL)) for a in accesses)
        return [each[: 3 if each.rows == 1 else 5] for each in placed]

    named = {"from": form.pipe, "pipe": form.pipe, "to": form.to, "id": form.id}
    optional = {
        "shape": form.shape,
        "dtype": form.dtype,
        "reads": listed(form.reads),
        "writes": listed(form.writes),
        "source": form.source,
        "scope": form.scope,
        "atomic": form.atomic,
    }
    return {
        **({"core": core} if core else {}),
        "unit": form.unit,
        "op": form.op,
        **{name: named[name] for name in _NEEDS.get(form.op, ("pipe",))},
        **({} if form.cycles is None else {"cycles": form.cycles}),
        **{name: value for name, value in optional.items() if value},
    }


def stream_lines(program: Program) -> Iterator[bytes]:
    @lru_cache(_LINES_REMEMBERED)
    def line(form: int, core: int, base: int) -> bytes:
        return msgspec.json.encode(_fields(program.forms[form], core, base)) + b"\n"

    header = {
        "format": FORMAT,
        "name": program.name,
        "cores": program.cores,
        "tensors": program.regions,
    }
    yield msgspec.json.encode(header) + b"\n"
    columns = (program.form, program.core, program.base)
    yield from map(line, *(np.ascontiguousarray(column).data for column in columns))
