"""Runs a launcher with no GPU, and catches the launches that it makes."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwatch.errors import KernelError
from stepwatch.sim.gpu.machine import Gpu
from stepwatch.sim.gpu.simulate import predicted_us
from stepwatch.sim.triton import stand_in
from stepwatch.sim.triton.execution import promised
from stepwatch.sim.triton.launcher.addresses import addressed
from stepwatch.sim.triton.launcher.compiling import CompiledKernel
from stepwatch.sim.triton.launcher.cublas import without_cublas
from stepwatch.sim.triton.launcher.diagnostics import CompilerError
from stepwatch.sim.triton.launcher.inductor_files import with_inductor
from stepwatch.sim.triton.launcher.replacing import once_imported, replaced
from stepwatch.sim.triton.launcher.tensor_values import TensorValues
from stepwatch.sim.triton.launcher.torch_cuda import answering, giving
from stepwatch.sim.triton.launcher.torch_tensors import on_meta
from stepwatch.sim.triton.launcher.torch_work import TorchWork
from stepwatch.sim.triton.launcher.triton_driver import driving
from stepwatch.sim.triton.launches import NoBlocks, configurations, follow, named, source_function
from stepwatch.sim.triton.records import ANY_ADDRESS, Launch
from stepwatch.words import first_few

_patching = threading.RLock()
_MOST_TRIES = 4  # to compile an autotuner's configurations


class Captured(NamedTuple):
    launches: list[Launch]
    notes: list[str]


def _grouped(notes: list[str]) -> list[str]:
    """Those that say the same of several lines become one."""
    places: dict[str, list[str]] = {}
    for note in notes:
        place, colon, words = note.partition(": ")
        places.setdefault(colon + words if colon else note, []).append(place * bool(colon))
    return [first_few(lines) + words for words, lines in places.items()]


class _Capture:
    """Without `follows`, launches are not kept, and all that matters is what they write to."""

    def __init__(self, gpu: Gpu, follows: bool, is_warm: bool, compiles: bool) -> None:
        self._gpu, self._follows, self._is_warm, self._compiles = gpu, follows, is_warm, compiles
        self._launches: list[Launch] = []
        self._notes: dict[str, None] = {}
        self._work, self._cublas = TorchWork(gpu), TorchWork(gpu, "cuBLAS")
        self._values: TensorValues | None = None
        self._lost_arrays: list[NDArray[Any]] = []

    @property
    def captured(self) -> Captured:
        assumed = dict.fromkeys(note for each in self._launches for note in each.notes)
        left_out = [*self._work.notes(), *self._cublas.notes()]
        return Captured(self._launches, [*left_out, *_grouped([*self._notes, *assumed])])

    def _integers(self, tensor: Any) -> NDArray[Any] | None:
        if self._values and hasattr(tensor, "untyped_storage"):
            return self._values.integers(tensor)
        if not isinstance(tensor, np.ndarray) or not tensor.flags.forc:
            return None
        is_lost = any(np.may_share_memory(tensor, each) for each in self._lost_arrays)
        return None if is_lost else tensor.ravel("K")

    def _forget(self, tensor: Any) -> None:
        if isinstance(tensor, np.ndarray):
            self._lost_arrays.append(tensor)
        elif self._values and hasattr(tensor, "untyped_storage"):
            self._values.twins.forget(tensor)
        elif self._values and tensor is ANY_ADDRESS:
            for each in addressed():
                self._forget(each)

    def _launch(self, kernel: Any, *given: Any, **options: Any) -> CompiledKernel:
        binary = CompiledKernel(kernel, given, options)
        if options.get("warmup"):
            return binary
        if self._follows and self._values and self._values.made_up_at:  # it may be this one's size
            raise KernelError(
                f"the integers read at {self._values.made_up_at} are not known, and a launch "
                "follows. They come from `empty`, from a large tensor, or from a kernel's floats"
            )
        try:
            launch = follow(kernel, given, options, self._integers)
        except NoBlocks:
            return binary
        except KernelError:
            if self._follows:
                raise
            for tensor in (*given, *options.values()):
                self._forget(tensor)
            return binary
        if self._follows:
            self._launches.append(self._with_resources(launch, binary))
        self._write(launch)
        return binary

    def _write(self, launch: Launch) -> None:
        promises = promised(launch, self._values.copy_of) if self._values else []
        for tensor in launch.written:
            self._forget(tensor)
        for tensor, work_out in promises:
            assert self._values
            self._values.twins.promise(tensor, work_out)

    def _with_resources(self, launch: Launch, binary: CompiledKernel) -> Launch:
        if not (self._compiles and binary.has_a_compiler):
            return launch
        try:
            return replace(launch, compiled=binary.resources)
        except Exception as error:  # reading the binary can fail too
            reason = error.reason if isinstance(error, CompilerError) else error
            words = (
                f"Triton does not compile {launch.name} ({reason}), so its resources are estimates."
            )
            return replace(launch, notes=(*launch.notes, words))

    def _ranked(self, kernel: Any, given: tuple[Any, ...], options: Mapping[str, Any]) -> list[Any]:
        configs, arguments = kernel.configs, named(source_function(kernel), given, {})
        if len(configs) > 1 and (prune := getattr(kernel, "early_config_prune", None)):
            configs = prune(configs, arguments, **options)
        if len(configs) == 1 or not self._follows:
            return list(configs[:1])
        found = configurations(kernel, configs, given, options, self._integers)
        times = predicted_us([each for _, each in found], self._gpu, self._is_warm)
        return [found[at][0] for at in np.argsort(times, kind="stable")[:_MOST_TRIES]]

    def _tune(self, kernel: Any, *given: Any, **options: Any) -> object:
        """The best predicted configuration that fits."""
        before = len(self._launches)
        with suppress(NoBlocks):
            for config in self._ranked(kernel, given, options):
                del self._launches[before:]
                kernel.best_config, chosen = config, {**options, **config.all_kwargs()}
                if hook := getattr(config, "pre_hook", None):
                    hook(named(source_function(kernel), given, chosen))
                binary = kernel.fn.run(*given, **chosen)
                made = self._launches[before:]
                if not made or predicted_us(made, self._gpu)[0] < inf:
                    break
            return binary
        return None

    def _derive(self, kernel: Any, *given: Any, **options: Any) -> object:
        for name, rule in kernel.values.items():
            options[name] = rule(named(source_function(kernel), given, options))
        return kernel.fn.run(*given, **options)

    @contextmanager
    def _catching(self, *homes: Any) -> Iterator[None]:
        runs = dict.fromkeys(("JITFunction", "InterpretedFunction"), self._launch)
        runs |= {"Autotuner": self._tune, "Heuristics": self._derive}  # type: ignore[dict-item]
        with ExitStack() as stack:
            for name, run in runs.items():
                for owner in {getattr(home, name, None) for home in homes} - {None}:
                    stack.enter_context(replaced(owner, "run", run))
            yield

    @contextmanager
    def _with_triton(self, triton: Any) -> Iterator[None]:
        if triton is stand_in.triton:
            yield
            return
        homes = [
            sys.modules.get(f"triton.runtime.{n}") for n in ("jit", "autotuner", "interpreter")
        ]
        with driving(triton, self._gpu), self._catching(*homes), ExitStack() as stack:
            stack.enter_context(without_cublas(self._cublas, self._forget))
            if not self._follows:  # a script's own benchmarks
                stack.enter_context(replaced(triton.testing.Mark, "run", giving(None)))
            yield

    @contextmanager
    def _with_torch(self, torch: Any) -> Iterator[None]:
        self._values = TensorValues(torch, self._work, self._notes)
        with answering(torch, self._gpu), on_meta(torch, self._values, self._notes):
            yield
        self._values.twins.keep_for_later_runs()

    @contextmanager
    def running(self) -> Iterator[None]:
        with (
            _patching,
            self._catching(stand_in),
            once_imported("torch", self._with_torch),
            once_imported("triton", self._with_triton),
            once_imported("torch._inductor.async_compile", with_inductor),
            once_imported("torch._dynamo", lambda dynamo: dynamo.set_stance("force_eager")),
        ):
            yield


@contextmanager
def reading_a_file(gpu: Gpu) -> Iterator[None]:
    """A file may ask about the GPU as it is read, make tensors, and try its kernels out."""
    with stand_in.standing_in(), _Capture(gpu, False, False, False).running():
        yield


def capture(
    launcher: Callable[[], object], gpu: Gpu, is_warm: bool = False, compiles: bool = False
) -> Captured:
    with (found := _Capture(gpu, True, is_warm, compiles)).running():
        launcher()
    return found.captured
