"""One adapter per library. Each takes a NumPy array in and gives NumPy value and gradient out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

Function = Callable[[Any], Any]


class Library:
    xp: Any  # the NumPy-like namespace

    def constant(self, array: Any) -> Any:
        return array

    def loop(self, step: Callable[[Any, Any], Any], state: Any, rows: Any) -> Any:
        """The state after `state = step(state, row)` for each row of a constant."""
        for row in rows:
            state = step(state, row)
        return state

    def custom_sin(self) -> Function:
        """`sin` as a user's op: NumPy code forward, and `dout * cos` backward."""
        raise NotImplementedError

    def value_and_grad(self, loss: Function) -> Function:
        raise NotImplementedError


def _sin_forward(np: Any, data: dict[str, Any]) -> None:
    np.sin(data["inputs"][0], out=data["outputs"][0])


def _sin_backward(np: Any, data: dict[str, Any]) -> None:
    np.multiply(data["dout"], np.cos(data["inputs"][0]), out=data["outputs"][0])


class _JittorLike(Library):
    def constant(self, array: Any) -> Any:
        return self.xp.array(array, dtype=str(array.dtype))

    def custom_sin(self) -> Function:
        numpy_code = self.xp.numpy_code
        return lambda x: numpy_code(x.shape, x.dtype, [x], _sin_forward, [_sin_backward])


class Hatchgrad(_JittorLike):
    def __init__(self) -> None:
        import hatchgrad

        self.xp = hatchgrad

    def loop(self, step: Callable[[Any, Any], Any], state: Any, rows: Any) -> Any:
        return self.xp.scan(lambda state, row: (step(state, row), None), state, rows)[0]

    def transform(self, loss: Function) -> Any:
        return self.xp.value_and_grad(loss)

    def value_and_grad(self, loss: Function) -> Function:
        both = self.transform(loss)

        def call(array: Any) -> Any:
            value, gradient = results = both(array)
            self.xp.sync(results)
            return value.data, gradient.data

        return call


class HatchgradCompiled(Hatchgrad):
    def transform(self, loss: Function) -> Any:
        return self.xp.compile(super().transform(loss))


class Jittor(_JittorLike):
    def __init__(self) -> None:
        import jittor

        jittor.flags.auto_convert_64_to_32 = 0
        self.xp = jittor

    def value_and_grad(self, loss: Function) -> Function:
        def call(array: Any) -> Any:
            x = self.xp.array(array)
            value = loss(x)
            return self.xp.fetch_sync([value, self.xp.grad(value, x)])

        return call


class Torch(Library):
    def __init__(self) -> None:
        import torch

        self.xp = torch

    def constant(self, array: Any) -> Any:
        return self.xp.from_numpy(array)

    def custom_sin(self) -> Function:
        torch = self.xp

        def forward(context: Any, x: Any) -> Any:
            context.save_for_backward(x)
            return torch.from_numpy(np.sin(x.detach().numpy()))

        def backward(context: Any, dout: Any) -> Any:
            return torch.from_numpy(
                dout.numpy() * np.cos(context.saved_tensors[0].detach().numpy())
            )

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        function: Any = type("Sin", (torch.autograd.Function,), methods)
        return function.apply  # type: ignore[no-any-return]

    def value_and_grad(self, loss: Function) -> Function:
        def call(array: Any) -> Any:
            x = self.xp.from_numpy(array).requires_grad_()
            value = loss(x)
            return value.detach().numpy(), self.xp.autograd.grad(value, x)[0].numpy()

        return call


class Autograd(Library):
    def __init__(self) -> None:
        import autograd.numpy

        self.xp = autograd.numpy

    def custom_sin(self) -> Function:
        from autograd.extend import defvjp, primitive

        sin: Function = primitive(np.sin)
        defvjp(sin, lambda ans, x: lambda dout: dout * np.cos(x))
        return sin

    def value_and_grad(self, loss: Function) -> Function:
        import autograd

        return autograd.value_and_grad(loss)  # type: ignore[no-any-return]


class JaxJit(Library):
    def __init__(self) -> None:
        import jax

        jax.config.update("jax_enable_x64", True)
        self.jax, self.xp = jax, jax.numpy

    def constant(self, array: Any) -> Any:
        return self.xp.asarray(array)

    def loop(self, step: Callable[[Any, Any], Any], state: Any, rows: Any) -> Any:
        return self.jax.lax.scan(lambda state, row: (step(state, row), None), state, rows)[0]

    def value_and_grad(self, loss: Function) -> Function:
        both = self.jax.jit(self.jax.value_and_grad(loss))
        return lambda array: [np.asarray(result) for result in both(array)]


LIBRARIES: dict[str, Callable[[], Library]] = {
    "hatchgrad": Hatchgrad,
    "hatchgrad compiled": HatchgradCompiled,
    "jittor": Jittor,
    "torch": Torch,
    "autograd": Autograd,
    "jax.jit": JaxJit,
}
