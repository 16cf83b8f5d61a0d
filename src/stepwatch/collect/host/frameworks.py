"""Steps as a framework counts them: optimizer steps, generated tokens, requests and batches."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial, wraps
from types import FrameType
from typing import Any

from stepwatch.collect.devices.patching import Patches
from stepwatch.collect.host import dynamo
from stepwatch.collect.host.stack_sampler import stack_sampler
from stepwatch.collect.host.torch_labels import LABELS
from stepwatch.recording.signals import BEGINS_SEQUENCE, SEVERAL_TOKENS, Signal

Function = Callable[..., Any]
_NESTED_WITHIN, _BATCHES_ALONE = 12, 10
_in_a_request = ContextVar("stepwatch_request", default=False)


class _Steps:
    """Nothing here may raise: it runs in the program's own calls."""

    def __init__(self) -> None:
        self._best, self._batches = Signal.BATCH, 0
        self._leader, self._followers = 0, set[int]()
        self._has_stepped = False
        self._usual_call: object = None

    def mark(self, signal: Signal, began: int = 0, flags: int = 0) -> None:
        if not (sampler := stack_sampler()):
            return
        sampler.mark(signal, began, flags)
        if signal is Signal.REQUEST or signal > self._best:
            return
        is_new, self._best = signal < self._best, signal
        self._batches += signal is Signal.BATCH
        if signal is not Signal.BATCH or self._batches >= _BATCHES_ALONE:
            LABELS.at_a_step(afresh=is_new, in_a_range=signal is Signal.OPTIMIZER_STEP)

    def optimizer_stepped(self, optimizer: object, step: FrameType) -> None:
        """Of several optimizers one counts, until another has stepped twice without it."""
        own, outer = id(optimizer), step.f_back
        if (call := (own, outer and id(outer.f_code))) != self._usual_call:  # a walk is slow
            for _ in range(_NESTED_WITHIN):
                if outer and outer.f_code is step.f_code:
                    return  # one optimizer wraps another
                outer = outer and outer.f_back
        self._usual_call, self._has_stepped = call, True
        if own in self._followers:
            self.mark(Signal.OPTIMIZER_STEP)  # for its first
        elif self._leader not in (0, own):
            self._followers.add(own)
            return
        self._leader, self._followers = own, set()
        self.mark(Signal.OPTIMIZER_STEP)

    def scale_updated(self) -> None:
        """A step that was skipped for its infinite gradients is a step all the same."""
        if not self._has_stepped:
            self.mark(Signal.OPTIMIZER_STEP)
        self._has_stepped = False

    def token_made(self, criteria: object, tokens: object) -> None:
        """Each call of `generate` has criteria of its own."""
        before = getattr(criteria, "_stepwatch_length", None)
        rows, length = (*getattr(tokens, "shape", ()), 1, 1)[:2]
        with suppress(AttributeError):
            criteria._stepwatch_length = length  # type: ignore[attr-defined]
        are_several = rows > 1 or (before is not None and length > before + 1)
        self.mark(
            Signal.TOKEN, 0, BEGINS_SEQUENCE * (before is None) | SEVERAL_TOKENS * are_several
        )


_steps = _Steps()


def _breaks_graphs(owner: object) -> bool:
    """PyTorch's own optimizers end a compiled step with a graph break, so ours there is free."""
    return type(owner).__module__.startswith("torch.optim.") and "differentiable" in getattr(
        owner, "defaults", ()
    )


def _followed_by(action: Callable[[Any, tuple[Any, ...]], None], method: Function) -> Function:
    def hooked(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = method(self, *args, **kwargs)
        if not dynamo.is_tracing() or _breaks_graphs(self):
            action(self, args)
        return result

    dynamo.hide(hooked, _breaks_graphs)
    dynamo.hide(action, with_callees=True)
    return wraps(method)(hooked)


def _hook_optimizers(patches: Patches, module: Any) -> None:
    def stepped(optimizer: object, _: object) -> None:
        _steps.optimizer_stepped(optimizer, sys._getframe(2))

    # Every step ends by calling this empty method. A step hook would be in Dynamo's guards.
    patches.wrap(module.Optimizer, "_optimizer_step_code", partial(_followed_by, stepped))


def _hook_scalers(patches: Patches, module: Any) -> None:
    def updated(scaler: Any, _: object) -> None:
        if scaler.is_enabled():
            _steps.scale_updated()

    patches.wrap(module.GradScaler, "update", partial(_followed_by, updated))


def _hook_loaders(patches: Patches, module: Any) -> None:
    loaded = partial(_followed_by, lambda batches, _: _steps.mark(Signal.BATCH))
    patches.wrap(module._BaseDataLoaderIter, "__next__", loaded)


def _hook_generation(patches: Patches, module: Any) -> None:
    checked = partial(_followed_by, lambda own, args: _steps.token_made(own, args and args[0]))
    patches.wrap(module.StoppingCriteriaList, "__call__", checked)


@contextmanager
def _request() -> Iterator[None]:
    """An application inside another, or inside a server that is hooked too, is one request."""
    began, is_inner = time.perf_counter_ns(), _in_a_request.get()
    _in_a_request.set(True)
    try:
        yield
    finally:
        _in_a_request.set(is_inner)
        if not is_inner:
            _steps.mark(Signal.REQUEST, began)


def _hook_http_server(patches: Patches, module: Any) -> None:
    """A connection that is kept open waits for its next request before `parse_request`."""

    def parse(method: Function) -> Function:
        @wraps(method)
        def parse_request(self: Any) -> Any:
            self._stepwatch_began = time.perf_counter_ns()
            return method(self)

        return parse_request

    def handle(method: Function) -> Function:
        @wraps(method)
        def handle_one_request(self: Any) -> Any:
            try:
                return method(self)
            finally:
                if began := vars(self).pop("_stepwatch_began", 0):
                    _steps.mark(Signal.REQUEST, began)

        return handle_one_request

    patches.wrap(module.BaseHTTPRequestHandler, "parse_request", parse)
    patches.wrap(module.BaseHTTPRequestHandler, "handle_one_request", handle)


def _hook_flask(patches: Patches, module: Any) -> None:
    def serve(method: Function) -> Function:
        @wraps(method)
        def wsgi_app(self: Any, environ: dict[str, Any], start_response: Any) -> Any:
            if "werkzeug.socket" in environ:  # its own server is http.server
                return method(self, environ, start_response)
            with _request():
                return method(self, environ, start_response)

        return wsgi_app

    patches.wrap(module.Flask, "wsgi_app", serve)


def _hook_starlette(patches: Patches, module: Any) -> None:
    def serve(method: Function) -> Function:
        @wraps(method)
        async def application(self: Any, scope: Any, receive: Any, send: Any) -> Any:
            if scope["type"] != "http":
                return await method(self, scope, receive, send)
            with _request():
                return await method(self, scope, receive, send)

        return application

    patches.wrap(module.Starlette, "__call__", serve)


_HOOKS = [
    Patches("torch.optim.optimizer", _hook_optimizers),
    Patches("torch.amp.grad_scaler", _hook_scalers),
    Patches("torch.utils.data.dataloader", _hook_loaders),
    Patches("transformers.generation.stopping_criteria", _hook_generation),
    Patches("http.server", _hook_http_server),
    Patches("flask.app", _hook_flask),
    Patches("starlette.applications", _hook_starlette),
]


def follow_steps(holder: object) -> None:
    global _steps
    if not _HOOKS[0].is_held:
        _steps = _Steps()
    for patches in _HOOKS:
        patches.acquire(holder)


def stop_following_steps(holder: object) -> None:
    for patches in _HOOKS:
        patches.release(holder)
