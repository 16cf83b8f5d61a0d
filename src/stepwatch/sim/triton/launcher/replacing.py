"""Swaps a library's functions while a launcher runs, without the other threads noticing."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from stepwatch.collect.devices.patching import Patches, stand_in_class
from stepwatch.errors import KernelError

# By thread, owner and name. A module may keep a name that it imported during an earlier run.
_in_force: dict[tuple[int, int, str], tuple[Callable[..., Any], str | None]] = {}


@contextmanager
def _choosing(
    owner: Any, name: str, function: Callable[..., Any], except_in: str | None
) -> Iterator[Callable[..., Any]]:
    original, key = getattr(owner, name), (threading.get_ident(), id(owner), name)

    @functools.wraps(original, updated=())
    def choose(*given: Any, **options: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        ours, spared = _in_force.get((threading.get_ident(), id(owner), name), (original, None))
        return (original if caller == spared else ours)(*given, **options)

    outer, _in_force[key] = _in_force.get(key), (function, except_in)
    try:
        yield original if outer else choose
    finally:
        del _in_force[key]
        _in_force.update({key: outer} if outer else {})


@contextmanager
def replaced(
    owner: Any, name: str, function: Callable[..., Any], except_in: str | None = None
) -> Iterator[None]:
    """For this thread only, and not for callers in the package `except_in`."""
    own = vars(owner).get(name)
    with _choosing(owner, name, function, except_in) as choose:
        setattr(owner, name, choose)
        try:
            yield
        finally:
            setattr(owner, name, own) if own else delattr(owner, name)


@contextmanager
def made_by(owner: Any, name: str, make: Callable[..., object]) -> Iterator[None]:
    """As `replaced`, for a class, which stays one."""
    real = getattr(owner, name)
    with _choosing(owner, name, make, None) as choose:
        setattr(owner, name, real if choose is real else stand_in_class(real, choose))
        try:
            yield
        finally:
            setattr(owner, name, real)


@contextmanager
def once_imported(name: str, enter: Callable[[Any], AbstractContextManager[Any]]) -> Iterator[None]:
    """Enters now or, if the module is imported later, then."""
    with ExitStack() as stack:

        def install(_: Patches, module: Any) -> None:
            try:
                stack.enter_context(enter(module))
            except Exception as error:  # it must not come out of their import
                failures.append(error)

        patches, failures = Patches(name, install), list[Exception]()
        patches.acquire(stack)
        try:
            yield
        finally:
            patches.release(stack)
            if failures:
                raise KernelError(f"this version of {name} cannot be shown a GPU: {failures[0]}")
