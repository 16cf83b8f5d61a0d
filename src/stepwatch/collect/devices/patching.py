"""Replacing a library's functions for a while, whenever that library is imported."""

from __future__ import annotations

import sys
import threading
import types
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from stepwatch.log import debug

Wrap = Callable[[Any], Any]
_INHERITED = object()


class _NotifyingLoader:
    def __init__(self, spec: ModuleSpec, loaded: Callable[[ModuleType], None]) -> None:
        self._spec, self._loaded = spec, loaded
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._loaded(module)


class _ImportWatcher:
    def __init__(self, name: str, loaded: Callable[[ModuleType], None]) -> None:
        self._name, self._loaded = name, loaded

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec and spec.loader:
                spec.loader = _NotifyingLoader(spec, self._loaded)  # type: ignore[assignment]
                return spec
        return None


class Patches:
    """Applies `install` to a module for as long as anyone holds this. It never imports it."""

    def __init__(self, module: str, install: Callable[[Patches, Any], None]) -> None:
        self._module, self._install = module, install
        self._watcher = _ImportWatcher(module, self._apply)
        self._undo: list[tuple[Any, str, Any, Any]] = []
        self._holders: set[object] = set()
        self._lock = threading.RLock()
        self.failure: str | None = None

    @property
    def is_held(self) -> bool:
        return bool(self._holders)

    def acquire(self, holder: object) -> None:
        with self._lock:
            is_first = not self._holders
            self._holders.add(holder)
            if not is_first:
                return
            if module := sys.modules.get(self._module):
                self._apply(module)
            else:
                sys.meta_path = [self._watcher, *sys.meta_path]

    def release(self, holder: object) -> None:
        with self._lock:
            self._holders.discard(holder)
            if not self._holders:
                # A new list, since another thread may be walking the old one.
                sys.meta_path = [each for each in sys.meta_path if each is not self._watcher]
                self._restore()

    def wrap(self, owner: Any, name: str, wrap: Wrap) -> None:
        """Replaces an attribute. A function also changes in modules that imported it by name."""
        original = getattr(owner, name)
        replacement = wrap(original)
        owners = [owner]
        if isinstance(owner, ModuleType):
            modules = [each for each in list(sys.modules.values()) if type(each) is ModuleType]
            owners += [m for m in modules if m is not owner and vars(m).get(name) is original]
        for each in owners:
            self._undo.append((each, name, vars(each).get(name, _INHERITED), replacement))
            setattr(each, name, replacement)
            debug("wrapped %s.%s", getattr(each, "__name__", self._module), name)

    def original(self, owner: Any, name: str) -> Any:
        """The attribute as it is without our replacement."""
        with self._lock:
            kept = (was for each, key, was, _ in self._undo if each is owner and key == name)
            return next(kept, None) or getattr(owner, name)

    def _apply(self, module: ModuleType) -> None:
        with self._lock:
            if not self._holders or self._undo:
                return
            try:
                self._install(self, module)
            except Exception as error:  # the user's import must succeed whatever we find
                self._restore()
                self.failure = f"this version of {self._module} cannot be measured: {error}"

    def _restore(self) -> None:
        while self._undo:
            owner, name, original, replacement = self._undo.pop()
            if vars(owner).get(name) is not replacement:
                continue  # someone has wrapped ours, which from now on only passes calls on
            if original is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, original)


def stand_in_class(real: type, construct: Callable[..., Any]) -> type:
    """Passes for `real`, but calls `construct`. Native classes ignore a replaced __init__."""

    class StandIn(type):
        def __new__(mcs, name: str, bases: tuple[type, ...], body: Any, **kwargs: Any) -> Any:
            if not bases:
                return super().__new__(mcs, name, bases, body)
            bases = tuple(real if isinstance(base, mcs) else base for base in bases)
            return types.new_class(name, bases, kwargs, lambda namespace: namespace.update(body))

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return construct(*args, **kwargs)

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, real)

        def __subclasscheck__(cls, subclass: type) -> bool:
            return subclass is cls or issubclass(subclass, real)

        def __getattr__(cls, name: str) -> Any:
            return getattr(real, name)

        def __setattr__(cls, name: str, value: Any) -> None:
            setattr(real, name, value)

    body = {
        "__module__": real.__module__,
        "__doc__": real.__doc__,
        "__init__": next(vars(c)["__init__"] for c in real.__mro__ if "__init__" in vars(c)),
    }
    stand_in: type = StandIn(real.__name__, (), body)
    return stand_in
