"""Element-wise work, reductions and broadcasts. The destination comes first."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stepwatch.sim.tile.costs import cost_of
from stepwatch.sim.tile.language.data import Operand, Tile
from stepwatch.sim.tile.language.moves import operand, pipe_of_kind
from stepwatch.sim.tile.language.recording import Recording, issue
from stepwatch.sim.tile.program import Form

Instruction = Callable[..., None]
LAYOUTS: dict[str, tuple[str, bool]] = {}  # each instruction's, and whether its types may differ
_FOR_FLOATS = ("TEXP", "TLOG", "TSQRT", "TRSQRT", "TRECIP", "TAXPY", "TLRELU")


def vector_form(recording: Recording, op: str, *operands: Operand) -> Form:
    layout, converts = LAYOUTS[op]
    pipe, blocks = pipe_of_kind(recording, "vector", op), [each.block for each in operands]
    blocks, scratch = blocks[: len(layout)], blocks[len(layout) :]
    rows, columns = blocks[layout.index("m")].shape
    shapes = {"m": (rows, columns), "r": (rows, 1), "c": (1, columns), "t": (columns, rows)}
    home = recording.machine.pipes[pipe].routes[:1]
    for letter, block in zip(layout, blocks, strict=True):
        if home and block.space != home[0][0]:
            raise ValueError(f"{op} works on tiles in {home[0][0]}, not on {block}")
        if block.shape != shapes.get(letter, block.shape):
            wanted = "x".join(map(str, shapes[letter]))
            raise ValueError(f"{op} on {rows}x{columns} needs a {wanted} tile, not {block}")
        if block.dtype != blocks[0].dtype and not converts:
            raise ValueError(f"{op} mixes {blocks[0].dtype} and {block.dtype}: convert with TCVT")
    if op in _FOR_FLOATS and "f" not in blocks[0].dtype:
        raise ValueError(
            f"{op} works on floating-point types, not on {blocks[0]}: convert with TCVT"
        )
    return Form(
        recording.unit.name,
        op,
        pipe,
        shape=(rows, columns),
        dtype=blocks[-1].dtype,
        reads=tuple(block.access() for block in blocks[op != "TAXPY" :]),
        writes=tuple(block.access() for block in blocks[:1] + scratch),
    )


def _instruction(op: str, layout: str, takes: str, converts: bool = False) -> Instruction:
    """`layout` has a letter a tile: the matrix, its rows or columns, its transpose, or any."""
    LAYOUTS[op] = layout, converts
    tiles, words = len(layout), takes.split(", ")
    least = sum(not word.startswith("[") for word in words)

    def instruction(*arguments: Any) -> None:
        if not least <= len(arguments) <= len(words) or (
            least > tiles and type(arguments[-1]) is Tile
        ):
            raise ValueError(f"{op} takes ({takes})")
        used = len(arguments) if words[-1] == "[scratch]" else tiles
        issue(vector_form, op, *map(operand, arguments[:used]))

    instruction.__name__ = instruction.__qualname__ = op
    instruction.__doc__ = f"{op}({takes})"
    return instruction


def _family(names: str, layout: str, takes: str) -> list[Instruction]:
    return [_instruction(op, layout, takes) for op in names.split()]


TADD, TSUB, TMUL, TDIV, TMAX, TMIN, TAND, TOR, TXOR = _family(
    "TADD TSUB TMUL TDIV TMAX TMIN TAND TOR TXOR", "mmm", "dst, a, b"
)
TADDS, TSUBS, TMULS, TDIVS, TMAXS, TMINS, TAXPY, TLRELU = _family(
    "TADDS TSUBS TMULS TDIVS TMAXS TMINS TAXPY TLRELU", "mm", "dst, src, number"
)
TSHLS, TSHRS = _family("TSHLS TSHRS", "mm", "dst, src, number")
TEXP, TLOG, TSQRT, TRSQRT, TRECIP, TABS, TNEG, TNOT, TRELU = _family(
    "TEXP TLOG TSQRT TRSQRT TRECIP TABS TNEG TNOT TRELU", "mm", "dst, src"
)
TROWSUM, TROWMAX, TROWMIN = _family("TROWSUM TROWMAX TROWMIN", "rm", "dst, src, [scratch]")
TCOLSUM, TCOLMAX, TCOLMIN = _family("TCOLSUM TCOLMAX TCOLMIN", "cm", "dst, src, [scratch]")
TROWEXPANDADD, TROWEXPANDSUB, TROWEXPANDMUL, TROWEXPANDDIV = _family(
    "TROWEXPANDADD TROWEXPANDSUB TROWEXPANDMUL TROWEXPANDDIV", "mmr", "dst, src, row_values"
)
TCOLEXPANDADD, TCOLEXPANDSUB, TCOLEXPANDMUL, TCOLEXPANDDIV = _family(
    "TCOLEXPANDADD TCOLEXPANDSUB TCOLEXPANDMUL TCOLEXPANDDIV", "mmc", "dst, src, column_values"
)
TROWEXPAND = _instruction("TROWEXPAND", "mr", "dst, row_values")
TCOLEXPAND = _instruction("TCOLEXPAND", "mc", "dst, column_values")
TEXPANDS = _instruction("TEXPANDS", "m", "dst, number")
TTRANS = _instruction("TTRANS", "tm", "dst, src, [scratch]")
TCVT = _instruction("TCVT", "mm", "dst, src, [rounding]", converts=True)
TCMP = _instruction("TCMP", "mmm", "mask, a, b, [mode]", converts=True)
TSEL = _instruction("TSEL", "mmmm", "dst, mask, a, b", converts=True)
TCMPS = _instruction("TCMPS", "mm", "mask, a, number, [mode]", converts=True)
LAYOUTS |= {"TGATHER": ("m?m", True), "TGATHER_MASK": ("m?", False)}


def TGATHER(dst: Tile, src: Tile, indices: Tile | None = None, scratch: Tile | None = None) -> None:
    """Takes the elements at `indices` or, with none, every second or fourth one of `src`."""
    tiles = [each for each in (dst, src, indices, scratch) if each is not None]
    issue(gather_form, *map(operand, tiles))


def gather_form(recording: Recording, *operands: Operand) -> Form:
    """Its time goes by what it takes, and not by the table that it takes it from."""
    if len(operands) == 2:
        return vector_form(recording, "TGATHER_MASK", *operands)
    form = vector_form(recording, "TGATHER", *operands)
    taken = form._replace(reads=(), writes=form.writes[:1], dtype=operands[0].block.dtype)
    cost = cost_of(taken, recording.machine)
    return form._replace(cycles=cost.startup + cost.work)
