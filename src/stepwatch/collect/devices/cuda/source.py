"""The native sampler, as a source in this process."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from stepwatch.collect.devices import wire
from stepwatch.collect.devices.cuda import build, driver
from stepwatch.collect.devices.patching import Patches
from stepwatch.collect.devices.protocol import CLOSE_MARKS, Mode, Ranges, Source
from stepwatch.collect.host.torch_labels import LABELS, NVTX_INJECTION
from stepwatch.collect.native.core_library import fast_marks, mark_state
from stepwatch.errors import DeviceUnavailableError

INJECTION = "CUDA_INJECTION64_PATH"
_MOST_RANGES = 128
_ATTACHED, _UNAVAILABLE = 1, 2
# Where other CUPTI clients start. Only one can be attached, and theirs is the one asked for.
_PROFILERS = {
    "torch.autograd.profiler": ("_prepare_profiler", "_enable_profiler"),
    "torch.profiler._cupti_monitor": ("start_collection", "enable_hes_early", "CuptiMonitor.start"),
    "triton.profiler": ("start",),
    "jax._src.profiler": ("start_trace",),
}


def injectable_sampler() -> Path:
    """The sampler to load or inject. Raises DeviceUnavailableError if there can be none."""
    injected = os.environ.get(INJECTION)
    if not injected:
        return build.sampler_path()
    if not Path(injected).name.startswith("stepwatch-sampler-"):
        raise DeviceUnavailableError(f"another tool ({injected}) is injected and holds CUPTI")
    return Path(injected) if Path(injected).name == build.library_name() else build.sampler_path()


def injection_environment() -> tuple[dict[str, str], list[str]]:
    """What makes the driver load the sampler into another program, or a note on why nothing can."""
    if not driver.load():
        return {}, []
    try:
        sampler = injectable_sampler()
    except DeviceUnavailableError as error:
        return {}, [f"{error}, so CUDA work is not measured"]
    candidates = ":".join(build.cupti_candidates(driver.version()))
    nvtx = os.environ.get(NVTX_INJECTION) or str(sampler)
    return {INJECTION: str(sampler), NVTX_INJECTION: nvtx, "STEPWATCH_CUPTI": candidates}, []


def sampler_status() -> str:
    """The clock that CUDA work would be timed by, once the driver is loaded."""
    try:
        _open(injectable_sampler())
    except DeviceUnavailableError as error:
        return f"CUDA events only: {error}"
    for path in build.cupti_candidates(driver.version()):
        with suppress(OSError):
            ctypes.CDLL(path)
            return f"{SamplerSource.method} ({Path(path).name})"
    package = build.cupti_package(driver.version())
    return f"CUDA events only: CUPTI was not found (pip install {package})"


def _open(path: Path) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise DeviceUnavailableError(f"the CUDA sampler could not be loaded: {error}") from error
    library.sw_start.argtypes = (c_int, c_int, c_bool, c_char_p)
    library.sw_thread.restype, library.sw_drain.restype = c_void_p, c_bool
    # These never block, and handing the GIL over and back would cost the loop more than they do.
    for name, result, *arguments in (
        ("sw_take", c_void_p, c_void_p),
        ("sw_free", None, c_void_p),
        ("sw_nest", c_int64, c_void_p, c_int),
        ("sw_phase_times", c_int, c_void_p, c_void_p),
        ("sw_phase_name", c_char_p, c_int),
    ):
        setattr(library, name, ctypes.PYFUNCTYPE(result, *arguments)((name, library)))
    if marks := mark_state():
        c_void_p.in_dll(library, "sw_fast_marks").value = ctypes.addressof(marks)
    return library


class _NvtxRanges(Ranges):
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library, self._thread = library, library.sw_thread()

    def nest(self, change: int) -> int:
        return int(self._library.sw_nest(self._thread, change))

    def times(self) -> dict[str, int]:
        times = (c_int64 * _MOST_RANGES)()
        return {
            self._library.sw_phase_name(phase).decode(errors="replace"): times[phase]
            for phase in range(1, self._library.sw_phase_times(self._thread, times))
            if times[phase]
        }


def yield_to_profilers(hand_over: Callable[[], object]) -> list[Patches]:
    """Patches that call `hand_over` just before another profiler starts."""

    def wrap(start: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(start)
        def start_profiler(*args: Any, **kwargs: Any) -> Any:
            LABELS.end()
            hand_over()
            return start(*args, **kwargs)

        return start_profiler

    def install(names: tuple[str, ...], patches: Patches, module: Any) -> None:
        for *classes, name in (each.split(".") for each in names):
            owner = getattr(module, classes[0], None) if classes else module
            if hasattr(owner, name):
                patches.wrap(owner, name, wrap)

    return [
        Patches(module, functools.partial(install, names)) for module, names in _PROFILERS.items()
    ]


class SamplerSource(Source):
    backend = "cuda"
    method = "CUPTI activity records"
    attaches = True

    def __init__(self) -> None:
        self._library: ctypes.CDLL | None = None
        self._settings: tuple[Mode, int] | None = None
        self._driver_is_up = self._set_injection = False
        self._marks_in_window = self._is_paced = 0
        self._failure: str | None = None
        self._marks, self._state = (c_int64 * 4)(), c_int(_UNAVAILABLE)
        self._wants_empty_queue = c_bool(False)
        self._patches = yield_to_profilers(lambda: self._library and self._library.sw_yield())

    def configure(self, mode: Mode, marked: int) -> None:
        if self._settings is None:
            self._start()
        self._settings = (mode, marked)
        self._driver_is_up = driver.is_initialised()
        if self._library:
            version = driver.version() if driver.load(only_if_present=True) else None
            paths = os.fsencode(":".join(_cupti_candidates(version)))
            self._library.sw_start(mode, marked, self._driver_is_up, paths)

    def _start(self) -> None:
        self._failure, self._marks_in_window = None, 0
        for patches in self._patches:
            patches.acquire(self)
        try:
            path = injectable_sampler()
            library = self._library = self._library or _open(path)
        except DeviceUnavailableError as error:
            self._failure = f"{error}, so kernels are not sampled"
            return
        self._marks = (c_int64 * 4).in_dll(library, "sw_marks")
        self._state = c_int.in_dll(library, "sw_state")
        self._wants_empty_queue = c_bool.in_dll(library, "sw_wants_empty_queue")
        LABELS.follow(library, self)
        if not driver.is_initialised() and not os.environ.get(INJECTION):
            # The driver then calls the sampler as it starts, before any queue can fill.
            os.environ[INJECTION] = str(path)
            self._set_injection = True

    def _restore_environment(self) -> None:
        if self._set_injection:
            self._set_injection = False
            os.environ.pop(INJECTION, None)

    def take(self) -> bytes:
        if not self._driver_is_up and self._settings and driver.is_initialised():
            self.configure(*self._settings)
            self._restore_environment()
        if self._library is None:
            return self._report_failure()
        size = c_size_t()
        address = self._library.sw_take(ctypes.byref(size))
        if not address:
            return b""
        chunk = ctypes.string_at(address, size.value)
        self._library.sw_free(address)
        return chunk

    def _report_failure(self) -> bytes:
        writer = wire.Writer()
        if self._failure and self._driver_is_up:
            writer.add(wire.Type.NOTE, text=self._failure)
            self._failure = None
        return writer.take()

    def drain(self) -> bool:
        return self._library is None or bool(self._library.sw_drain())

    def stop(self) -> None:
        self._settings = None
        LABELS.leave(self)
        self._restore_environment()
        for patches in self._patches:
            patches.release(self)
        if self._library:
            self._library.sw_stop()

    def mark(self, now: int, steps: int) -> bool:
        self._marks[:] = [self._marks[0] + 1, now, steps, fast_marks()]
        self._marks_in_window = self._marks_in_window + 1 if self.is_attached() else 0
        if steps and not self._is_paced and LABELS.at_a_step():
            self._marks_in_window = 0
            return True
        return 0 < self._marks_in_window < CLOSE_MARKS

    def wait_cell(self) -> Sequence[int] | None:
        """The thread's whole wait, and then the part of it that is no call's latency."""
        if self._library is None:
            return None
        counters = (ctypes.c_byte * 16).from_address(self._library.sw_thread())
        return memoryview(counters).cast("B").cast("q")

    def ranges(self) -> Ranges | None:
        """NVTX reaches the sampler only under `run`."""
        is_injected = self._library and os.environ.get(NVTX_INJECTION) == self._library._name
        return _NvtxRanges(self._library) if self._library and is_injected else None

    def calls_seen(self) -> tuple[int, int]:
        """The calling thread's synchronising calls and launches so far. Either may be too low."""
        if self._library is None:
            return 0, 0
        counters = (c_int64 * 4).from_address(self._library.sw_thread())
        return counters[2], counters[3]

    def set_seeking(self, seeking: bool) -> None:
        if self._library:
            self._library.sw_seek_steps(seeking)

    def set_paced(self, paced: bool) -> None:
        self._is_paced += 1 if paced else -1
        if self._library:
            self._library.sw_pace(1 if paced else -1)

    def wants_empty_queue(self) -> bool:
        return self._wants_empty_queue.value

    def use_empty_queue(self) -> None:
        if self._library:
            self._library.sw_use_empty_queue()

    def is_attached(self) -> bool:
        return self._state.value == _ATTACHED

    def gives_no_records(self) -> bool:
        is_off = self._settings is not None and self._settings[0] is Mode.OFF
        return is_off or self._state.value == _UNAVAILABLE


_cupti_candidates = functools.cache(build.cupti_candidates)
SOURCE = SamplerSource()
