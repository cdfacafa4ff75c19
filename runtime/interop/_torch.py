from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .._core import tree
from .._core.optional import require
from .._transforms.derivatives import require_callable
from ._flat import Flat, FlatCall, pullback_of, trace


def _to_numpy(tensor: Any) -> Any:
    if tensor.device.type != "cpu":
        raise ValueError(f"to_torch: a tensor is on {tensor.device}; move it with .cpu()")
    return tensor.numpy(force=True)


def _is_floating(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


@functools.cache
def _bridge(torch: Any) -> Any:
    """The complex conventions agree, so gradients cross as they are."""

    def forward(context: Any, function: Flat, *tensors: Any) -> Any:
        results, context.pull_back = trace(function, list(map(_to_numpy, tensors)))
        outputs = tuple(torch.from_numpy(y.numpy()) for y in results)
        context.function, context.is_floating = function, list(map(_is_floating, outputs))
        context.save_for_backward(*tensors)
        return outputs

    def backward(context: Any, *cotangents: Any) -> Any:
        tensors = context.saved_tensors
        given = [g for g, on in zip(cotangents, context.is_floating) if on]
        if torch.is_grad_enabled():  # create_graph=True: the gradient is an op of its own
            gradients = apply(pullback_of(context.function, len(tensors)), *tensors, *given)
        else:
            gradients = [
                torch.from_numpy(g.numpy()) for g in context.pull_back(*map(_to_numpy, given))
            ]
        supply = iter(gradients)
        return None, *(next(supply) if _is_floating(x) else None for x in tensors)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    bridge: Any = type("Hatchgrad", (torch.autograd.Function,), methods)
    apply = bridge.apply
    return apply


def to_torch(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` as a function of CPU tensors, with reverse-mode derivatives of any order."""
    require_callable("to_torch", function)
    torch = require("to_torch", "torch", "torch")

    @functools.wraps(function, updated=())
    def of_tensors(*args: Any, **kwargs: Any) -> Any:
        call = FlatCall(function, (args, kwargs), torch.is_tensor)
        outputs = _bridge(torch)(call, *call.tensors)
        return tree.refill(call.result, outputs)

    return of_tensors
