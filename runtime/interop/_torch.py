"""The `torch.autograd.Function` behind `to_torch`.

Its rules apply the same `Function` again, to the JVP or the VJP. PyTorch's convention for complex
derivatives is ours, so none is conjugated.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from .._graph import tree
from .._graph.op import spread
from .._graph.optional import require
from .._graph.var import Var
from .._graph.wrapper import require_callable
from ._flat import Flat, FlatCall, Mask, batched, linearise, pullback_of, pushforward_of


class _Crossing:
    """One call from PyTorch into a flat function, with the pullback that it keeps."""

    def __init__(self, function: Flat, active: Mask = ()) -> None:
        self.function = function
        self.active = list(active)  # the tensors that will probably need a gradient
        self.pull_back: Callable[[list[Any]], Sequence[Var]] | None = None

    def run(self, arrays: list[Any]) -> Sequence[Var]:
        if not any(self.active):
            return self.function(*arrays)
        results, self.pull_back = linearise(self.function, arrays, self.active)
        return results


class _BackwardCrossing(_Crossing):
    """A backward call, which reuses the forward's pullback. Higher orders compute it again."""

    def __init__(self, forward: _Crossing, wanted: Mask, reached: Mask) -> None:
        super().__init__(pullback_of(forward.function, wanted, reached))
        self.kept = forward.pull_back if list(wanted) == forward.active else None
        self.n_arrays, self.reached = len(wanted), reached

    def run(self, arrays: list[Any]) -> Sequence[Var]:
        if self.kept is None:
            return super().run(arrays)
        return self.kept(spread(arrays[self.n_arrays :], self.reached))


def _to_numpy(tensor: Any) -> Any:
    if tensor.device.type != "cpu":
        raise ValueError(f"to_torch: a tensor is on {tensor.device}; move it with .cpu()")
    if hasattr(tensor, "fake_mode"):
        raise ValueError(
            "to_torch: a fake tensor has no values to compute with, as under torch.export; "
            'trace with make_fx(..., tracing_mode="real")'
        )
    return tensor.numpy(force=True)


def _is_floating(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def _present(derivatives: Sequence[Any], are_floating: Mask) -> tuple[Mask, list[Any]]:
    mask = [x is not None and is_floating for x, is_floating in zip(derivatives, are_floating)]
    return mask, [x for x, on in zip(derivatives, mask) if on]


def _graph_recorder() -> Any:
    """The mode in which `make_fx` is recording a graph, as for `torch.func.linearize`, or None."""
    module = sys.modules.get("torch.fx.experimental.proxy_tensor")  # which is slow to import
    return module and module.get_proxy_mode()


def _as_one_node(recorder: Any, function: Callable[..., Any], tensors: Sequence[Any]) -> Any:
    """Call `function`, and enter that call in the graph. The recorder sees only PyTorch's own ops,
    and would otherwise take the results for constants."""
    from torch.fx.experimental import proxy_tensor

    with proxy_tensor.disable_proxy_modes_tracing():
        results = function(*tensors)
    tracer = recorder.tracer
    node = tracer.create_proxy(
        "call_function", function, tuple(map(tracer.unwrap_proxy, tensors)), {}
    )
    return proxy_tensor.track_tensor_tree(results, node, constant=None, tracer=tracer)


@functools.cache
def _bridge(torch: Any) -> Callable[..., tuple[Any, ...]]:
    class Hatchgrad(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(crossing: _Crossing, *tensors: Any) -> tuple[Any, ...]:
            if recorder := _graph_recorder():

                def hatchgrad_call(*tensors: Any) -> tuple[Any, ...]:
                    return apply(_Crossing(crossing.function), *tensors)

                return tuple(_as_one_node(recorder, hatchgrad_call, tensors))
            results = crossing.run(list(map(_to_numpy, tensors)))
            return tuple(torch.from_numpy(y.numpy()) for y in results)

        @staticmethod
        def setup_context(context: Any, inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> None:
            context.crossing, *tensors = inputs
            context.are_floating = list(map(_is_floating, outputs))
            context.save_for_backward(*tensors)
            context.save_for_forward(*tensors)
            context.set_materialize_grads(False)

        @staticmethod
        def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
            wanted = context.needs_input_grad[1:]
            reached, given = _present(cotangents, context.are_floating)
            if not given:
                return (None,) * (1 + len(wanted))
            crossing = _BackwardCrossing(context.crossing, wanted, reached)
            return None, *spread(apply(crossing, *context.saved_tensors, *given), wanted)

        @staticmethod
        def jvp(context: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
            tensors = context.saved_tensors
            active, given = _present(tangents, list(map(_is_floating, tensors)))
            crossing = _Crossing(pushforward_of(context.crossing.function, active))
            return tuple(spread(apply(crossing, *tensors, *given), context.are_floating))

        @staticmethod
        def vmap(_: Any, axes: Sequence[Any], crossing: _Crossing, *tensors: Any) -> Any:
            is_mapped = [axis is not None for axis in axes[1:]]
            moved = (
                x if axis is None else x.movedim(axis, 0) for x, axis in zip(tensors, axes[1:])
            )
            return apply(_Crossing(batched(crossing.function, is_mapped)), *moved), 0

    apply: Callable[..., tuple[Any, ...]] = Hatchgrad.apply
    return apply


def to_torch(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` so that PyTorch can call and differentiate it.

    The result takes CPU tensors, and works with autograd and `torch.func`, at any order.
    """
    require_callable("to_torch", function)
    torch = require("to_torch", "torch", "torch")

    @functools.wraps(function, updated=())
    def of_tensors(*args: Any, **kwargs: Any) -> Any:
        tensors = list(filter(torch.is_tensor, tree.leaves((args, kwargs))))
        call = FlatCall(function, (args, kwargs), torch.is_tensor)
        active = [x.requires_grad and torch.is_grad_enabled() for x in tensors]
        outputs = _bridge(torch)(_Crossing(call, active), *tensors)
        return tree.refill(call.result, outputs)

    return of_tensors
