"""Swaps a library's functions while a launcher runs, without the other threads noticing."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

from stepwatch.collect.devices.patching import Patches, stand_in_class
from stepwatch.errors import KernelError


@contextmanager
def replaced(
    owner: Any, name: str, function: Callable[..., Any], except_in: str | None = None
) -> Iterator[None]:
    """For this thread only, and not for callers in the package `except_in`."""
    original, own, thread = getattr(owner, name), vars(owner).get(name), threading.get_ident()
    threads = {thread}

    @functools.wraps(original, updated=())
    def choose(*given: Any, **options: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        is_ours = threading.get_ident() in threads and caller != except_in
        return (function if is_ours else original)(*given, **options)

    setattr(owner, name, choose)
    try:
        yield
    finally:
        threads.clear()  # a module may have imported it by name
        setattr(owner, name, own) if own else delattr(owner, name)


@contextmanager
def made_by(owner: Any, name: str, make: Callable[..., object]) -> Iterator[None]:
    """As `replaced`, for a class, which stays one."""
    real = getattr(owner, name)
    maker = SimpleNamespace(make=real)
    with replaced(maker, "make", make):
        setattr(owner, name, stand_in_class(real, maker.make))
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
