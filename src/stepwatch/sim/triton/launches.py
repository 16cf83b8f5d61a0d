"""Follows one launch of a kernel, from its arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwatch.errors import KernelError
from stepwatch.sim.triton import footprints
from stepwatch.sim.triton.axes import ALIGNED
from stepwatch.sim.triton.expressions import constant
from stepwatch.sim.triton.interpreter import Interpreter
from stepwatch.sim.triton.layouts import lay_out
from stepwatch.sim.triton.recorder import Care, CloseRecorder, Recorder
from stepwatch.sim.triton.records import Buffer, Call, Launch, ops_in
from stepwatch.sim.triton.sources import parsed
from stepwatch.sim.triton.values import (
    INT32,
    Descriptor,
    Tile,
    UncompilableError,
    as_tile,
    dtype_of,
)

_KINDS = ("JITFunction", "Autotuner", "Heuristics", "InterpretedFunction")
_OPTIONS = {"num_warps", "num_stages", "maxnreg", "num_ctas", "grid", "warmup", "debug"}
_OPTIONS |= {"enable_fp_fusion", "launch_pdl", "launch_cooperative_grid", "extern_libs"}
_OPTIONS |= {"ir_override", "ptx_options", "sanitize_overflow", "enable_reflect_ftz"}
# Triton 3.2 and 3.3 give these to every configuration.
_OPTIONS |= {"num_buffers_warp_spec", "num_consumer_groups", "reg_dec_producer", "reg_inc_consumer"}
Integers = Callable[[Any], NDArray[Any] | None]  # a tensor's values, if they are known
_LARGEST_GRID = (2**31 - 1, 65_535, 65_535)


class NoBlocks(Exception):
    """Triton launches nothing for an empty grid."""


def is_kernel(value: object) -> bool:
    return any(each.__name__ in _KINDS for each in type(value).__mro__)


def _is_descriptor(value: object) -> bool:
    return type(value).__name__ == "TensorDescriptor"


def _argument(
    name: str, value: Any, is_constant: bool, buffers: dict[int, Buffer], integers: Integers
) -> Any:
    """Triton compiles for whether an integer is 1, or a multiple of 16."""
    value = constant(value)
    if is_constant or value is None:
        return value
    if isinstance(value, bool | float):
        return as_tile(value)
    if isinstance(value, int):
        divisor = 1 if value % ALIGNED else ALIGNED
        return value if value == 1 else Tile((), INT32, np.array([value]), divisor=divisor)
    if _is_descriptor(value):
        base, shape, strides = (
            _argument(name, each, False, buffers, integers)
            for each in (value.base, tuple(value.shape), tuple(value.strides))
        )
        return Descriptor(base, shape, strides, tuple(value.block_shape))
    if dtype := dtype_of(getattr(value, "dtype", None)):
        shape = getattr(value, "shape", None)
        size = int(np.prod(shape, dtype=object)) * dtype.item_bytes if shape is not None else 0
        start = getattr(value, "storage_offset", int)()
        if id(value) not in buffers:
            tensor = value.base if type(value).__name__ == "TensorWrapper" else value
            memory = id(getattr(tensor, "untyped_storage", lambda: tensor)())
            known = None if dtype.is_floating() else integers(tensor)
            buffers[id(value)] = Buffer(
                name,
                size if size > dtype.item_bytes else None,
                tensor,
                memory,
                known,
                dtype.is_int(),
                start,
            )
        return Tile(
            (),
            dtype._replace(is_pointer=True),
            np.zeros(1, int),
            buffer=buffers[id(value)],
            divisor=1 if start * dtype.item_bytes % ALIGNED else ALIGNED,
        )
    if isinstance(value, tuple | list) and not hasattr(value, "_fields"):
        return tuple(_argument(name, each, False, buffers, integers) for each in value)
    if callable(value) or isinstance(value, str | tuple):
        return value
    raise KernelError(
        f"the argument {name} is a {type(value).__name__}, which the simulator does not know"
    )


def named(
    function: Callable[..., Any], given: tuple[Any, ...], options: Mapping[str, Any]
) -> dict[str, Any]:
    return dict(zip(parsed(function)[1].parameters, given, strict=False)) | dict(options)


def source_function(kernel: Any) -> Callable[..., Any]:
    while not inspect.isfunction(kernel):
        kernel = kernel.fn
    return kernel


def _sampled(call: Call, care: Care) -> Recorder:
    """Starts again with more care, if that may spare a guess or a refusal."""
    at = Recorder(call.grid, care)
    try:
        Interpreter(at, call.function, call.names.copy()).run(parsed(call.function)[0].body)
    except KernelError as error:
        at.missed(str(error))
        if at.wanted == care:
            raise
    else:
        at.missed(" ".join(at.notes))
        if not at.is_guessed or at.wanted == care:
            return at
    if at.wanted.whole != care.whole:  # a loop may have failed only for want of these
        return _sampled(call, care._replace(whole=at.wanted.whole))
    return _sampled(call, at.wanted)


def follow(
    kernel: Any, given: tuple[Any, ...], options: Mapping[str, Any], integers: Integers
) -> Launch:
    """`options` has the grid. The kernel may be wrapped in heuristics."""
    function, options = source_function(kernel), dict(options)
    while not inspect.isfunction(kernel):
        for name, rule in kernel.values.items() if type(kernel).__name__ == "Heuristics" else ():
            options[name] = rule(named(function, given, options))
        plain, kernel = getattr(kernel, "do_not_specialize", None) or (), kernel.fn
    tree, signature = parsed(function)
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
            isinstance(n, Integral) and 0 <= int(n) <= most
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
        raise KernelError(
            f"num_warps={warps!r} and num_stages={stages!r} cannot be compiled: warps are a power "
            "of 2 up to 32, and stages 64 at most"
        )
    if options.get("num_ctas", 1) != 1:
        raise KernelError("clusters (num_ctas) are not modelled")
    x, y, z = (*map(int, grid), 1, 1)[:3]
    if not x * y * z:
        raise NoBlocks
    buffers = dict[int, Buffer]()
    names = {
        name: _argument(
            name,
            value,
            "constexpr" in str(signature.parameters[name].annotation),
            buffers,
            integers,
        )
        for name, value in bound.arguments.items()
    }
    for place, (name, value) in enumerate(names.items()):
        if (name in plain or place in plain) and isinstance(value, Tile) and not value.buffer:
            names[name] = replace(value, divisor=1)
    call = Call(function, names, (x, y, z), tuple(buffers.values()))
    with np.errstate(all="ignore"):  # programs that skip a branch still work its indices out
        at = _sampled(call, Care())
        Interpreter(close := CloseRecorder(at), function, names.copy()).run(tree.body)
    # Hopper's compiler splits a block only if it has four warps, and the copy engine feeds it.
    is_specialised = at.asks_for_specialised_warps and warps == 4
    is_specialised &= any(op.access and op.access.is_descriptor for op in ops_in(at.body))
    lay_out(at.body, int(warps) * (1 + is_specialised))
    footprints.measure(close.touches)
    return Launch(
        function.__name__,
        x * y * z,
        int(warps),
        max(1, int(stages)),
        options.get("maxnreg"),
        at.programs,
        at.body,
        call,
        tuple(at.notes),
        tuple(each.tensor for each in at.written),
        is_guessed=at.is_guessed,
        unmeasured=tuple(at.unmeasured),
        is_specialised=is_specialised,
    )


def configurations(
    kernel: Any,
    configs: Sequence[Any],
    given: tuple[Any, ...],
    options: Mapping[str, Any],
    integers: Integers = lambda tensor: None,
) -> list[tuple[Any, Launch]]:
    """An autotuner's configurations that compile, each with its launch."""
    found, refusal = [], None
    for config in configs:
        chosen = {**options, **config.all_kwargs()}
        # A hook gives descriptors their tiles. Other hooks may write to the program's tensors.
        if any(map(_is_descriptor, (*given, *chosen.values()))) and config.pre_hook:
            config.pre_hook(named(source_function(kernel), given, chosen))
        try:
            found.append((config, follow(kernel.fn, given, chosen, integers)))
        except UncompilableError as error:
            refusal = error
    if refusal and not found:
        raise refusal
    return found
