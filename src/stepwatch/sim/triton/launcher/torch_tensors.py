"""Tensors for a GPU become meta tensors, which say that they are on the GPU."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from stepwatch.sim.triton.launcher.replacing import replaced
from stepwatch.sim.triton.launcher.tensor_values import TensorValues

_FROM_DATA = ("tensor", "as_tensor", "asarray", "new_tensor")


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
            if function is tensor.tolist:
                return given[0].cpu().tolist()
            options = {key: meta(each) for key, each in options.items() if key != "pin_memory"}
            if isinstance(options.get("device"), int):
                options["device"] = "meta"
            if name in _FROM_DATA and str(options.get("device")) == "meta":
                wants_grad = options.pop("requires_grad", False)
                if not isinstance(given[-1], tensor):  # a meta tensor would drop the data
                    made = function(*given, **options | {"device": "cpu"})
                    return made.to("meta").requires_grad_(wants_grad)
            return function(*map(meta, given), **options)

    return Mode()


def _dispatch_mode(torch: Any, values: TensorValues) -> Any:
    class Mode(torch.utils._python_dispatch.TorchDispatchMode):  # type: ignore[misc]
        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # or it is imported, which takes seconds

        def __torch_dispatch__(self, op: Any, _: Any, given: Any = (), options: Any = None) -> Any:
            with torch._C.DisableTorchFunction():
                return values.run(op, given, options or {})

    return Mode()


@contextmanager
def on_meta(torch: Any, values: TensorValues) -> Iterator[None]:
    """Random values are the same each time, and the program's own generator is left as it was."""
    mode, engine = _function_mode(torch), torch.autograd._engine_run_backward

    def backward(*given: Any, **options: Any) -> Any:
        with mode:  # `backward` itself was called from inside the mode, and so without it
            return engine(*given, **options)

    def default_to(device: Any) -> None:
        stack.enter_context(torch.device(device or "cpu"))

    with (
        torch.random.fork_rng(devices=[]),
        mode,
        _dispatch_mode(torch, values),
        ExitStack() as stack,
    ):
        torch.default_generator.manual_seed(0)
        stack.enter_context(replaced(torch.autograd, "_engine_run_backward", backward))
        stack.enter_context(replaced(torch, "set_default_device", default_to))
        yield
