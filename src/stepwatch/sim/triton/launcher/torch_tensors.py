"""Tensors for a GPU become meta tensors, which say that they are on the GPU."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from stepwatch.sim.triton.launcher.addresses import address_of
from stepwatch.sim.triton.launcher.replacing import replaced
from stepwatch.sim.triton.launcher.tensor_values import TensorValues
from stepwatch.sim.triton.launcher.torch_work import callers_line

_FROM_DATA = ("tensor", "as_tensor", "asarray", "new_tensor")


def _from_data(torch: Any, function: Any, given: Any, options: dict[str, Any]) -> Any:
    """Made on the host first, since a meta tensor would drop the data."""
    is_method = function is torch.Tensor.new_tensor
    device = options.get("device", given[0].device if is_method else None)
    data = given[is_method] if len(given) > is_method else options.pop("data")
    if isinstance(data, torch.Tensor):
        return function(*given[:is_method], data, *given[is_method + 1 :], **options)
    if isinstance(data, list | tuple) and any(isinstance(each, torch.Tensor) for each in data):
        data = [each.cpu() if isinstance(each, torch.Tensor) else each for each in data]
    given = (*given[:is_method], data, *given[is_method + 1 :])
    if str(device) != "meta":
        return function(*given, **options)
    wants_grad = options.pop("requires_grad", False)
    return function(*given, **options | {"device": "cpu"}).to("meta").requires_grad_(wants_grad)


def _function_mode(torch: Any) -> Any:
    tensor, cuda = torch.Tensor, torch.device("cuda", 0)
    answers = {tensor.is_cuda: True, tensor.device: cuda, tensor.get_device: 0}
    answers[tensor.record_stream] = None

    def meta(value: Any) -> Any:
        is_cuda = isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"
        return "meta" if is_cuda else value

    class Mode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(
            self, function: Any, _: Any, given: Any = (), options: Any = None
        ) -> Any:
            name, options = getattr(function, "__name__", ""), options or {}
            if function is torch.device:
                return function(*given, **options)
            asked = function.__self__ if name == "__get__" else function
            if asked in answers and given[0].is_meta:
                return answers[asked]
            if function in (tensor.cuda, tensor.pin_memory):
                return given[0].to("meta") if name == "cuda" else given[0]
            if function is tensor.data_ptr and given[0].is_meta:
                offset = given[0].storage_offset() * given[0].element_size()
                return address_of(given[0].untyped_storage()) + offset
            if function is tensor.tolist or (function is tensor.__format__ and not given[0].ndim):
                return function(given[0].cpu(), *given[1:])
            if function is tensor.to and given[1:] and type(given[1]) is int:
                given = (given[0], "meta", *given[2:])
            options = {key: meta(each) for key, each in options.items() if key != "pin_memory"}
            if isinstance(options.get("device"), int):
                options["device"] = "meta"
            if name in _FROM_DATA:
                return _from_data(torch, function, given, options)
            return function(*map(meta, given), **options)

    return Mode()


def _dispatch_mode(torch: Any, values: TensorValues, function_mode: Any) -> Any:
    class Mode(torch.utils._python_dispatch.TorchDispatchMode):  # type: ignore[misc]
        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # or it is imported, which takes seconds

        def __torch_dispatch__(self, op: Any, _: Any, given: Any = (), options: Any = None) -> Any:
            if custom := torch._library.custom_ops.OPDEFS.get(op._schema.name):
                with self, function_mode:  # its launches are in its body, and not in its fake
                    return custom._backend_fns.get("cuda", custom._init_fn)(*given, **options or {})
            if torch.is_inference_mode_enabled():  # which leaves `to` and `item` in one piece
                with self, torch._C.DisableTorchFunction():
                    if (result := op.decompose(*given, **options or {})) is not NotImplemented:
                        return result
            with torch._C.DisableTorchFunction():
                return values.run(op, given, options or {})

    return Mode()


@contextmanager
def on_meta(torch: Any, values: TensorValues, notes: dict[str, None]) -> Iterator[None]:
    """Random values are the same each time, and the program's own generator is left as it was."""
    mode, engine = _function_mode(torch), torch.autograd._engine_run_backward

    autocast, data_ptr = torch.autocast.__init__, torch.UntypedStorage.data_ptr

    def backward(*given: Any, **options: Any) -> Any:
        with mode:  # `backward` itself was called from inside the mode, and so without it
            return engine(*given, **options)

    def casting(
        self: Any,
        device_type: str,
        dtype: Any = None,
        enabled: bool = True,
        *rest: Any,
        **options: Any,
    ) -> None:
        if is_skipped := device_type == "cuda" and enabled:
            notes[f"{callers_line()}: autocast is not applied, so tensors keep their types."] = None
        autocast(self, device_type, dtype, enabled and not is_skipped, *rest, **options)

    def storage_address(storage: Any) -> Any:
        return address_of(storage) if storage.device.type == "meta" else data_ptr(storage)

    def default_to(device: Any) -> None:
        stack.enter_context(torch.device(device or "cpu"))

    with (
        torch.random.fork_rng(devices=[]),
        mode,
        _dispatch_mode(torch, values, mode),
        ExitStack() as stack,
    ):
        torch.default_generator.manual_seed(0)
        stack.enter_context(replaced(torch.autograd, "_engine_run_backward", backward))
        stack.enter_context(replaced(torch, "set_default_device", default_to))
        stack.enter_context(replaced(torch.autocast, "__init__", casting))
        stack.enter_context(replaced(torch.UntypedStorage, "data_ptr", storage_address, "torch"))
        yield
