"""A value that was read from a tile. Tiles hold no data, so a kernel that it steers is told so."""

from __future__ import annotations

from stepwatch.sim.tile.language.recording import current

ASSUMED = 1


def steering_note(source: str) -> str:
    return (
        f"the value read from a tile at {source} steers the kernel, and is not known: it was "
        f"taken as {ASSUMED}, so this is only one of the ways that it can run"
    )


class Unknown(float):
    """Arithmetic keeps it unknown. A comparison, a branch or an index uses what it comes to."""

    source: str

    def __new__(cls, source: str, value: float = ASSUMED) -> Unknown:
        made = super().__new__(cls, value)
        made.source = source
        return made

    def __index__(self) -> int:
        return int(self)


def _carrying(name: str) -> object:
    def method(self: Unknown, *others: float) -> object:
        result = getattr(float, name)(self, *others)
        return Unknown(self.source, result) if isinstance(result, float) else result

    return method


def _steering(name: str) -> object:
    def method(self: Unknown, *others: float) -> object:
        current().notes[steering_note(self.source)] = None
        return getattr(float, name)(self, *others)

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    for _side in ("", "r"):
        setattr(Unknown, f"__{_side}{_name}__", _carrying(f"__{_side}{_name}__"))
for _name in ("__neg__", "__pos__", "__abs__"):
    setattr(Unknown, _name, _carrying(_name))
for _name in ("bool", "int", "round", "floor", "ceil", "trunc", "eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Unknown, f"__{_name}__", _steering(f"__{_name}__"))
