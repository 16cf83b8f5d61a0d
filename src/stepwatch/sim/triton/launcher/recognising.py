"""Tells a Triton launcher from a tile kernel, without running it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from stepwatch.sim.tile.language.recording import LIBRARIES
from stepwatch.sim.triton.launches import is_kernel

_TILE_WORDS = {"Tile", "TLOAD", "set_flag", "is_cube", "is_vector"}
_TILE_LANGUAGE = "stepwatch.sim.tile."
_GPU_LIBRARIES = {"torch", "triton"}


def _words(code: CodeType) -> set[str]:
    inner = (_words(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def _reached(launcher: FunctionType) -> Iterator[tuple[FunctionType, list[Any]]]:
    """It and the user's functions that it names, nearest first, each with what it names."""
    functions = [launcher]
    for function in functions:
        words, scope = _words(function.__code__), function.__globals__
        named = [scope[each] for each in words & scope.keys()]
        named += inspect.getclosurevars(function).nonlocals.values()
        owners = [vars(each) for each in named if isinstance(each, ModuleType | type)]
        named += [value for each in owners for word, value in each.items() if word in words]
        yield function, named
        functions += {
            each: None
            for each in named
            if isinstance(each, FunctionType)
            and each not in functions
            and not each.__code__.co_filename.startswith(LIBRARIES)
        }


def _home(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    return str(value.__module__) if isinstance(value, FunctionType | type) else ""


def is_of_tile_kernels(file: Path) -> bool:
    source = file.read_bytes()
    return b"triton" not in source and any(
        word.encode() in source for word in _TILE_WORDS - {"Tile"}
    )


def is_triton(function: Callable[..., Any]) -> bool:
    """Whether it leads to a Triton kernel or, with no word of tiles, has a GPU library in sight."""
    function = getattr(function, "func", function)
    function = getattr(function, "__func__", function)  # a method's
    if not isinstance(function, FunctionType):
        return is_kernel(function)
    in_sight, words = list[Any](), set[str]()
    for each, named in _reached(function):
        if any(map(is_kernel, named)):
            return True
        words |= _words(each.__code__)
        if words & _TILE_WORDS or any(_home(value).startswith(_TILE_LANGUAGE) for value in named):
            return False
        in_sight += [*named, *each.__globals__.values()]
    in_sight += [v for e in in_sight if isinstance(e, FunctionType) for v in e.__globals__.values()]
    homes = {_home(each).partition(".")[0] for each in in_sight}
    return any(map(is_kernel, in_sight)) or bool(_GPU_LIBRARIES & (homes | words))
