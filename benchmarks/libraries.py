"""One adapter per library. Its derivatives take a NumPy array, and give a list of NumPy arrays."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

import numpy as np

Function = Callable[[Any], Any]
Problem = tuple[Any, Function]  # an argument, and a function of it


class Library:
    xp: Any  # the NumPy-like namespace
    numpy: Any = np  # the one that its users would write a new program with
    transforms: Any  # a namespace with JAX's names for the transforms
    expm: Function
    gammaln: Function

    def constant(self, array: Any) -> Any:
        return array

    def loop(self, step: Callable[[Any, Any], Any], state: Any, rows: Any) -> Any:
        """The state after `state = step(state, row)` for each row of a constant."""
        for row in rows:
            state = step(state, row)
        return state

    def scan(self, step: Callable[[Any, Any], Any], state: Any, rows: Any) -> Any:
        return self.transforms.scan(step, state, rows)

    def repeat(self, step: Callable[[Any, Any], Any], state: Any, count: int) -> Any:
        return self.loop(step, state, self.constant(np.arange(count)))

    def cond(self, is_true: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        return self.transforms.cond(is_true, if_true, if_false)

    def added(self, array: Any, index: Any, values: Any) -> Any:
        """A copy of `array` with `values` added at `index`, which may repeat."""
        array = array.copy()
        np.add.at(array, index, values)
        return array

    def assigned(self, array: Any, index: Any, values: Any) -> Any:
        """A copy of `array` with `values` at `index`."""
        array = array.copy()
        array[index] = values
        return array

    def custom_sin(self, spelling: str) -> Function:
        """`sin` as a user's op: NumPy code forward, and `dout * cos` backward. The spelling is the
        keyword of ours that it uses."""
        raise NotImplementedError

    def on_arrays(self, function: Function) -> Function:
        """`function` gives a sequence of the library's arrays."""
        raise NotImplementedError

    def value_and_grad(self, loss: Function) -> Function:
        return self.on_arrays(self.transforms.value_and_grad(loss))

    def hessian(self, loss: Function) -> Function:
        return self._one_result(self.transforms.hessian(loss))

    def hessian_product(self, loss: Function) -> Function:
        """With the argument itself as the direction."""
        return self._one_result(
            lambda x: self.transforms.jvp(self.transforms.grad(loss), (x,), (x,))[1]
        )

    def jacobians(self, function: Function) -> Function:
        return self._one_result(self.transforms.vmap(self.transforms.jacobian(function)))

    def hessians(self, loss: Function) -> Function:
        return self._one_result(self.transforms.vmap(self.transforms.hessian(loss)))

    def _one_result(self, function: Function) -> Function:
        return self.on_arrays(lambda x: (function(x),))


def _sin_forward(np: Any, data: dict[str, Any]) -> None:
    np.sin(data["inputs"][0], out=data["outputs"][0])


def _sin_backward(np: Any, data: dict[str, Any]) -> None:
    np.multiply(data["dout"], np.cos(data["inputs"][0]), out=data["outputs"][0])


def _sin_vjp(np: Any, data: dict[str, Any]) -> None:
    np.multiply(data["douts"][0], np.cos(data["inputs"][0]), out=data["outputs"][0])


class _JittorLike(Library):
    def constant(self, array: Any) -> Any:
        return self.xp.array(array, dtype=str(array.dtype))

    def custom_sin(self, spelling: str) -> Function:
        numpy_code = self.xp.numpy_code
        return lambda x: numpy_code(x.shape, x.dtype, [x], _sin_forward, [_sin_backward])


class Hatchgrad(_JittorLike):
    def __init__(self) -> None:
        import scipy.special

        import hatchgrad

        self.xp = self.transforms = hatchgrad
        self.expm, self.gammaln = hatchgrad.linalg.expm, scipy.special.gammaln

    def custom_sin(self, spelling: str) -> Function:
        op = self.xp.numpy_code
        if spelling == "name":
            return lambda x: op(x.shape, x.dtype, [x], _sin_forward, [_sin_backward], name="sin")
        if spelling == "vjp":
            return lambda x: op(x.shape, x.dtype, [x], _sin_forward, vjp=_sin_vjp)
        return super().custom_sin(spelling)

    def loop(self, step: Callable[[Any, Any], Any], state: Any, rows: Any) -> Any:
        return self.xp.scan(lambda state, row: (step(state, row), None), state, rows)[0]

    def on_arrays(self, function: Function) -> Function:
        def call(array: Any) -> Any:
            results = function(array)
            self.xp.sync(results)
            return [result.data for result in results]

        return call


class HatchgradCompiled(Hatchgrad):
    def on_arrays(self, function: Function) -> Function:
        compiled = self.xp.compile(function)
        return lambda array: [result.data for result in compiled(array)]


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

        self.xp, self.expm = torch, torch.linalg.matrix_exp

    def constant(self, array: Any) -> Any:
        return self.xp.from_numpy(array)

    def custom_sin(self, spelling: str) -> Function:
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
            gradient = self.xp.autograd.grad(value, x)[0].resolve_conj()
            return value.detach().numpy(), gradient.numpy()

        return call


class TorchCompiled(Torch):
    def value_and_grad(self, loss: Function) -> Function:
        return super().value_and_grad(self.xp.compile(loss))


class Casadi(Library):
    """Loops are unrolled into scalar expressions, which is its fastest form without a compiler."""

    def __init__(self) -> None:
        import casadi

        self.casadi = casadi
        self.xp = types.SimpleNamespace(log=casadi.log, stack=casadi.vcat, sum=casadi.sum1)

    def value_and_grad(self, loss: Function) -> Function:
        known: list[Function] = []

        def call(array: Any) -> Any:
            if not known:
                x = self.casadi.SX.sym("x", array.size)
                value = loss(x)
                known.append(
                    self.casadi.Function("f", [x], [value, self.casadi.gradient(value, x)])
                )
            return [result.full() for result in known[0](array)]

        return call


class Autograd(Library):
    def __init__(self) -> None:
        import autograd.numpy

        self.xp = autograd.numpy

    def custom_sin(self, spelling: str) -> Function:
        from autograd.extend import defvjp, primitive

        sin: Function = primitive(np.sin)
        defvjp(sin, lambda ans, x: lambda dout: dout * np.cos(x))
        return sin

    def value_and_grad(self, loss: Function) -> Function:
        import autograd

        return autograd.value_and_grad(loss)  # type: ignore[no-any-return]


class JaxJit(Library):
    def __init__(self) -> None:
        import jax.scipy

        jax.config.update("jax_enable_x64", True)
        self.transforms, self.xp, self.numpy = jax, jax.numpy, jax.numpy
        self.cond, self.scan = jax.lax.cond, jax.lax.scan  # type: ignore[method-assign]
        self.expm, self.gammaln = jax.scipy.linalg.expm, jax.scipy.special.gammaln

    def constant(self, array: Any) -> Any:
        return self.xp.asarray(array)

    def loop(self, step: Callable[[Any, Any], Any], state: Any, rows: Any) -> Any:
        return self.transforms.lax.scan(lambda state, row: (step(state, row), None), state, rows)[0]

    def added(self, array: Any, index: Any, values: Any) -> Any:
        return array.at[index].add(values)

    def assigned(self, array: Any, index: Any, values: Any) -> Any:
        return array.at[index].set(values)

    def value_and_grad(self, loss: Function) -> Function:
        def conjugated(x: Any) -> Any:  # to the convention of the others
            value, gradient = self.transforms.value_and_grad(loss)(x)
            return value, gradient.conj()

        return self.on_arrays(conjugated)

    def on_arrays(self, function: Function) -> Function:
        compiled = self.transforms.jit(function)
        return lambda array: [np.asarray(result) for result in compiled(array)]


LIBRARIES: dict[str, Callable[[], Library]] = {
    "hatchgrad": Hatchgrad,
    "hatchgrad compiled": HatchgradCompiled,
    "jittor": Jittor,
    "torch": Torch,
    "torch.compile": TorchCompiled,
    "casadi": Casadi,
    "autograd": Autograd,
    "jax.jit": JaxJit,
}
