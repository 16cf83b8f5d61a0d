"""Catches the launches that a launcher makes, and follows each."""

from __future__ import annotations

import inspect
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from numbers import Integral
from types import ModuleType
from typing import Any

import numpy as np

from stepwatch.errors import KernelError
from stepwatch.simulator.triton import stand_in
from stepwatch.simulator.triton.expressions import constant, parsed
from stepwatch.simulator.triton.interpreter import Interpreter
from stepwatch.simulator.triton.recorder import Recorder
from stepwatch.simulator.triton.records import Buffer, Launch
from stepwatch.simulator.triton.values import ALIGNED, INT32, Tile, as_tile, dtype_of

_KINDS = ("JITFunction", "Autotuner", "Heuristics", "InterpretedFunction")
_OPTIONS = (
    "num_warps",
    "num_stages",
    "maxnreg",
    "num_ctas",
    "enable_fp_fusion",
    "debug",
    "grid",
    "warmup",
)
_TILE_WORDS = {"Tile", "TLOAD", "set_flag", "is_cube", "is_vector"}  # of the other kernel language
_LARGEST_GRID = (2**31 - 1, 65_535, 65_535)
_patching = threading.RLock()


def is_kernel(value: object) -> bool:
    return any(each.__name__ in _KINDS for each in type(value).__mro__)


def is_triton(function: Callable[..., Any]) -> bool:
    """Whether a Triton kernel is in its sight."""
    function = getattr(function, "func", function)
    if is_kernel(function) or not inspect.isfunction(function):
        return is_kernel(function)
    seen = inspect.getclosurevars(function)
    own = [*seen.nonlocals.values(), *seen.globals.values()]
    if any(map(is_kernel, own)):
        return True
    if _TILE_WORDS.intersection(function.__code__.co_names):
        return False
    everything = [*own, *function.__globals__.values()]
    modules = [each for each in own if isinstance(each, ModuleType)]
    everything += [vars(each).get(name) for each in modules for name in function.__code__.co_names]
    launchers = [each for each in own if inspect.isfunction(each)]
    everything += [value for each in launchers for value in each.__globals__.values()]
    return any(map(is_kernel, everything))


def _argument(name: str, value: Any, is_constant: bool, buffers: dict[int, Buffer]) -> Any:
    """Triton compiles for whether an integer is 1, or a multiple of 16."""
    value = constant(value)
    if is_constant or value is None:
        return value
    if isinstance(value, bool | float):
        return as_tile(value)
    if isinstance(value, int):
        divisor = 1 if value % ALIGNED else ALIGNED
        return value if value == 1 else Tile((), INT32, np.array([value]), divisor=divisor)
    if dtype := dtype_of(getattr(value, "dtype", None)):
        shape = getattr(value, "shape", None)
        size = int(np.prod(shape, dtype=object)) * dtype.item_bytes if shape is not None else 0
        buffer = buffers.setdefault(
            id(value), Buffer(name, size if size > dtype.item_bytes else None)
        )
        return Tile(
            (), dtype._replace(is_pointer=True), np.zeros(1, int), buffer=buffer, divisor=ALIGNED
        )
    if type(value) in (tuple, list):
        return tuple(_argument(name, each, False, buffers) for each in value)
    if callable(value) or isinstance(value, str | tuple):
        return value
    raise KernelError(
        f"the argument {name} is a {type(value).__name__}, which the simulator does not know"
    )


def _named(
    function: Callable[..., Any], given: tuple[Any, ...], options: Mapping[str, Any]
) -> dict[str, Any]:
    return dict(zip(parsed(function)[2].parameters, given, strict=False)) | dict(options)


def source_function(kernel: Any) -> Callable[..., Any]:
    while not inspect.isfunction(kernel):
        kernel = kernel.fn
    return kernel


def follow(kernel: Any, given: tuple[Any, ...], options: Mapping[str, Any]) -> Launch:
    """`options` has the grid. The kernel may be wrapped in heuristics."""
    function, options = source_function(kernel), dict(options)
    while not inspect.isfunction(kernel):
        for name, rule in kernel.values.items() if type(kernel).__name__ == "Heuristics" else ():
            options[name] = rule(_named(function, given, options))
        kernel = kernel.fn
    tree, _, signature = parsed(function)
    own = {
        key: value
        for key, value in options.items()
        if key in signature.parameters or key not in _OPTIONS
    }
    try:
        (bound := signature.bind(*given, **own)).apply_defaults()
    except TypeError as error:
        raise KernelError(f"{function.__name__}: {error}") from None
    grid = options["grid"](dict(bound.arguments)) if callable(options["grid"]) else options["grid"]
    if not (
        isinstance(grid, tuple | list)
        and 1 <= len(grid) <= 3
        and all(
            isinstance(n, Integral) and 1 <= int(n) <= most
            for n, most in zip(grid, _LARGEST_GRID, strict=False)
        )
    ):
        raise KernelError(f"{function.__name__}: a GPU cannot launch the grid {grid!r}")
    warps, stages = options.get("num_warps", 4), options.get("num_stages", 3)
    if (
        warps not in (1, 2, 4, 8, 16, 32)
        or not isinstance(stages, Integral)
        or not 0 <= int(stages) <= 64
    ):
        raise KernelError(f"num_warps={warps!r} and num_stages={stages!r} cannot be compiled")
    if options.get("num_ctas", 1) != 1:
        raise KernelError("clusters (num_ctas) are not modelled")
    x, y, z = (*map(int, grid), 1, 1)[:3]
    at, buffers = Recorder((x, y, z)), dict[int, Buffer]()
    names = {
        name: _argument(
            name, value, "constexpr" in str(signature.parameters[name].annotation), buffers
        )
        for name, value in bound.arguments.items()
    }
    with np.errstate(all="ignore"):  # programs that skip a branch still work its indices out
        Interpreter(at, function, names).run(tree.body)
    return Launch(
        function.__name__,
        x * y * z,
        int(warps),
        max(1, int(stages)),
        options.get("maxnreg"),
        at.programs,
        at.body,
    )


@contextmanager
def replaced(owner: Any, run: Callable[..., Any]) -> Iterator[None]:
    """A class's `run`, for this thread only."""
    original, own, thread = owner.run, vars(owner).get("run"), threading.get_ident()

    def choose(*given: Any, **options: Any) -> Any:
        return (run if threading.get_ident() == thread else original)(*given, **options)

    owner.run = choose
    try:
        yield
    finally:
        if own:
            owner.run = own
        else:
            del owner.run


def _without_data() -> Any:
    """PyTorch's tensors for a GPU become meta tensors."""
    torch = sys.modules["torch"]

    def meta(value: Any) -> Any:
        return (
            "meta"
            if isinstance(value, str | torch.device) and str(value).startswith("cuda")
            else value
        )

    class Mode(torch.overrides.TorchFunctionMode):  # type: ignore[name-defined, misc]
        def __torch_function__(
            self, function: Any, _: Any, given: Any = (), options: Any = None
        ) -> Any:
            if function is torch.Tensor.cuda:
                return given[0].to("meta")
            if function is torch.device:
                return function(*given, **options or {})
            return function(
                *map(meta, given), **{key: meta(v) for key, v in (options or {}).items()}
            )

    return Mode()


def capture(launcher: Callable[[], object], best: Callable[[list[Launch]], Launch]) -> list[Launch]:
    """`best` stands in for an autotuner's timing."""
    launches: list[Launch] = []

    def launch(kernel: Any, *given: Any, **options: Any) -> None:
        launches.append(follow(kernel, given, options))

    def tune(kernel: Any, *given: Any, **options: Any) -> None:
        launches.append(
            best([follow(kernel.fn, given, options | c.all_kwargs()) for c in kernel.configs])
        )

    def derive(kernel: Any, *given: Any, **options: Any) -> None:
        for name, rule in kernel.values.items():
            options[name] = rule(_named(source_function(kernel), given, options))
        kernel.fn.run(*given, **options)

    homes = (
        stand_in,
        *(sys.modules.get(f"triton.runtime.{n}") for n in ("jit", "autotuner", "interpreter")),
    )
    with _patching, ExitStack() as stack:
        for name, run in zip(_KINDS, (launch, tune, derive, launch), strict=True):
            for owner in {getattr(home, name, None) for home in homes} - {None}:
                stack.enter_context(replaced(owner, run))
        if "torch" in sys.modules:
            stack.enter_context(_without_data())
        launcher()
    return launches
