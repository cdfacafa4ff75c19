"""Elementwise ops: each states its partial derivatives once, and both modes follow.

A partial is None for zero, 1 or -1, or a function. The function's parameters say what it reads:
`out` is the output, and `x`, `y` and `z` are the inputs, unless the op names its own `arguments`.
A bool result selects instead of scaling. For a complex op it is the complex derivative; for a real
result of complex `x`, it is the `p` with `d out = real(p * dx)`.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from .._graph.context import context
from .._graph.convert import as_var, number_or_var, promote, promotion_type
from .._graph.engine import glue, lib, own
from .._graph.flags import no_grad
from .._graph.op import FIRST, OUTPUTS, REST, SECOND, Batch, Derivatives, NativeOp, Step, attach
from .._graph.spec import DTYPE_CODES, Array, DType, as_dtype, broadcast_dims, pack, real_dtype
from .._graph.var import Var, VarLike
from .kernels import declining_kernel, numpy_kernel, own_kernel
from .views import align_batch_axes

Partial: TypeAlias = Callable[..., Any] | int | None
Linearity: TypeAlias = Literal["no", "jointly", "separately", "in x"]
# Applies a partial to a cotangent or a tangent: (derivative, inputs and output, is a cotangent).
Scaler: TypeAlias = Callable[[Var, tuple[Var, ...], bool], Var | None]


class Wirtinger(NamedTuple):
    """The partial of a function that is not holomorphic: `by_z * dz + by_conjugate * conj(dz)`."""

    by_z: Any
    by_conjugate: Any


_XYZ = ("x", "y", "z")
# By an operand's position, the bit that tells the engine to keep it. The output is at -1.
_KEEP = {0: FIRST, 1: SECOND, -1: OUTPUTS}
_BOOL_CODE = DTYPE_CODES[np.dtype(bool)]
_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_elementwise_shortcut = glue.elementwise


def parameters_of(partial: Any) -> Sequence[str]:
    """The names of a partial's parameters. One that takes `*operands` lists them in `reads`."""
    code = partial.__code__
    return tuple(getattr(partial, "reads", code.co_varnames[: code.co_argcount]))


def _positions_read(partial: Partial, arguments: Sequence[str]) -> list[int]:
    """The operands that a partial reads, found from its parameter names."""
    names = parameters_of(partial) if callable(partial) else ()
    return [-1 if name == "out" else arguments.index(name) for name in names]


def scaled(derivative: Var, factor: Any, backward: bool, selects: bool = False) -> Var:
    """A tangent, or with `backward` a cotangent, times the value of a partial."""
    if type(factor) is Var:
        spec = factor._handle.spec
        if spec.code == _BOOL_CODE:
            return where(factor, derivative, 0)
        if spec.is_complex and backward:
            factor = factor.conj()
    elif type(factor) is Wirtinger:
        through_conjugate = chain(derivative.conj(), factor.by_conjugate)
        return scaled(derivative, factor.by_z, backward) + through_conjugate
    elif backward:
        factor = factor.conjugate()
    return (chain_both if selects else chain).binary(derivative, factor)


def scaler(partial: Partial, selects: bool, arguments: Sequence[str] = _XYZ) -> Scaler:
    if not callable(partial):
        if partial == 1:
            return lambda derivative, operands, backward: derivative
        return lambda derivative, operands, backward: -derivative if partial else None
    positions = _positions_read(partial, arguments)
    only = positions[0] if len(positions) == 1 else None

    def scale(derivative: Var, operands: tuple[Var, ...], backward: bool) -> Var:
        if only is None:
            factor = partial(*[operands[position] for position in positions])
        else:
            factor = partial(operands[only])
        return scaled(derivative, factor, backward, selects)

    return scale


class Elementwise(NativeOp):
    """An elementwise op, defined by one partial derivative for each operand. With `selects`, a zero
    partial means "not chosen", and wins over an infinite derivative."""

    has_pole = False

    def __init__(
        self,
        name: str,
        *partials: Partial,
        linear: Linearity = "no",
        selects: bool = False,
        has_pole: bool = False,
        arguments: Sequence[str] = _XYZ,
    ) -> None:
        reads = [0, 0, 0]  # by the partials of the first, the second and all later inputs
        for index, partial in enumerate(partials):
            for position in _positions_read(partial, arguments):
                reads[min(index, 2)] |= _KEEP.get(position, REST)
        super().__init__(name, reads[: len(partials) or 1])
        self.scalers = [scaler(partial, selects, arguments) for partial in partials]
        self.linear, self.has_pole = linear, has_pole

    def __call__(self, *operands: Any) -> Var:
        raise NotImplementedError

    def binary(self, x: Var, y: Any) -> Var:
        """Apply the op to two operands, by a shortcut if the engine knows their dtypes."""
        built = _elementwise_shortcut(self.rule.address, (x, y))
        return self(x, y) if built is None else built

    def _run_natively(self, kernel: Any, inputs: Sequence[Var]) -> Var:
        code = inputs[0]._handle.spec.code
        if all(x._handle.spec.code == code for x in inputs):
            self.native.by_dtype[code] = kernel
        return own(lib.hg_elementwise, self.native, kernel, [x._handle for x in inputs])

    def vjp(self, step: Step, cotangents: Sequence[Any]) -> Derivatives:
        if not self.scalers:
            raise self.no_rule()
        operands = step.inputs + step.outputs
        return [
            scale(cotangents[0], operands, True) if on else None
            for scale, on in zip(self.scalers, step.active)
        ]

    def jvp(self, step: Step, tangents: Derivatives) -> Derivatives:
        if not self.scalers:
            raise self.no_rule()
        operands = step.inputs + step.outputs
        if self.name == "multiply" and context.traces_infinities and sum(step.active) == 1:
            moving = step.active.index(True)
            return [chain_both(tangents[moving], step.inputs[1 - moving])]
        terms = [
            term
            for scale, tangent in zip(self.scalers, tangents)
            if tangent is not None and (term := scale(tangent, operands, False)) is not None
        ]
        return [functools.reduce(operator.add, terms) if terms else None]

    def rebuild(self, inputs: Sequence[Var]) -> Var:
        return self(*inputs)

    def batch(self, step: Step, inputs: Sequence[Var], batch: Batch) -> Sequence[Var]:
        return [self.rebuild(align_batch_axes(inputs, step.active, step.outputs[0].ndim))]

    def is_linear(self, step: Step) -> bool:
        if self.linear == "separately":
            return sum(step.active) == 1
        return self.linear == "jointly" or (self.linear == "in x" and not any(step.active[1:]))


def _is_integer(operand: Var | complex) -> bool:
    return operand.dtype.kind in "iu" if isinstance(operand, Var) else type(operand) is int


class Unary(Protocol):
    """A `Ufunc` of one operand, as its callers see it."""

    __name__: str

    def __call__(self, x: VarLike, /, *, dtype: DTypeLike | None = None) -> Var: ...


class Binary(Protocol):
    """A `Ufunc` of two operands, as its callers see it."""

    __name__: str

    def __call__(self, x: VarLike, y: VarLike, /, *, dtype: DTypeLike | None = None) -> Var: ...


def _without_self(method: Callable[..., Any]) -> tuple[inspect.Signature, str]:
    """A method's signature without `self`, and the text of that without annotations."""
    signature = inspect.signature(method)
    _, *parameters = signature.parameters.values()
    untyped = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    return signature.replace(parameters=parameters), str(untyped)


# The signatures that users see, by the number of operands. `Ufunc.__call__` itself takes any
# arguments, so that it can say what is wrong with them.
_SIGNATURES = {1: _without_self(Unary.__call__), 2: _without_self(Binary.__call__)}


class Ufunc(Elementwise):
    """A ufunc with NumPy's promotion and values. The engine runs its loop where that is safe."""

    position = 0  # which of the ufunc's results this op computes

    def __init__(
        self, ufunc: np.ufunc, *partials: Partial, name: str | None = None, **options: Any
    ) -> None:
        is_numpys = getattr(np, ufunc.__name__, None) is ufunc
        name = name or (ufunc.__name__ if is_numpys else f"ufunc {ufunc.__name__}")
        options.setdefault("has_pole", not is_numpys)
        super().__init__(name, *partials, **options)
        self.native.has_pure_kernels = True
        self.ufunc = ufunc
        self.__name__ = ufunc.__name__
        self.__doc__ = f"`{ufunc.__name__}` of each element, as the ufunc computes it."
        if ufunc.nin in _SIGNATURES:
            self.__signature__, shown = _SIGNATURES[ufunc.nin]
            self.__doc__ += f"\n\nCalled as `{ufunc.__name__}{shown}`."  # for `help`

    def __call__(self, *operands: Any, dtype: Any = None, **unsupported: Any) -> Var:
        if len(operands) != self.ufunc.nin or unsupported:
            raise TypeError(
                f"{self.__name__}: takes {self.ufunc.nin} operands and the keyword dtype; leave "
                f"out {', '.join(unsupported) or 'the others'}"
            )
        built = _elementwise_shortcut(self.rule.address, operands) if dtype is None else None
        return self._promote_and_build(operands, dtype) if built is None else built

    def __reduce__(self) -> str:
        """Pickled and copied by name, as a function is."""
        return self.__name__

    def apply(self, operands: tuple[VarLike, ...], dtype: DTypeLike | None) -> Var:
        """Apply the op without checking the arguments, for a caller that has done so."""
        built = _elementwise_shortcut(self.rule.address, operands) if dtype is None else None
        return self._promote_and_build(operands, dtype) if built is None else built

    def _promote_and_build(self, operands: Sequence[Any], dtype: DTypeLike | None) -> Var:
        name = self.__name__
        operands = [number_or_var(x, name) for x in operands]
        if self.ufunc in _COMPARISONS and all(map(_is_integer, operands)):
            # The answer is exact even for a Python int that the other dtype cannot hold.
            operands = [
                float(x) if type(x) is int and not -(2**63) <= x < 2**64 else as_var(x)
                for x in operands
            ]
        given: tuple[Any, ...] = tuple(map(promotion_type, operands))
        dtypes = _resolve(self.ufunc, None if dtype is None else as_dtype(name, dtype), *given)
        inputs = [as_var(x, name, wanted) for x, wanted in zip(operands, dtypes)]
        kernel = numpy_kernel(self.ufunc, dtypes)
        if kernel is not None:
            return self._run_natively(kernel, inputs)
        dims = broadcast_dims(name, *(x._dims for x in inputs))
        specs = [pack(dims, dtypes[-1])]
        params = declining_kernel(self.ufunc, dtypes, self.position)
        return glue.host_op(self.rule.address, self, None, inputs, len(inputs), specs, params)[0]

    def run(self, task: None, inputs: list[Array], outputs: list[Array]) -> None:
        with np.errstate(all="ignore"):
            self.ufunc(*inputs, out=outputs[0])


@functools.lru_cache(maxsize=None, typed=True)
def _resolve(ufunc: np.ufunc, result: DType | None, *given: Any) -> tuple[DType, ...]:
    """The dtypes of the loop that NumPy would pick: its inputs, then its outputs."""
    options: Any = {} if result is None else {"signature": (None,) * ufunc.nin + (result,)}
    try:
        dtypes = ufunc.resolve_dtypes(given + (None,) * ufunc.nout, **options)
    except TypeError:
        dtypes = None
    if dtypes is None or not all(dtype in DTYPE_CODES for dtype in dtypes):
        names = " and ".join(getattr(dtype, "__name__", str(dtype)) for dtype in given)
        raise TypeError(
            f"{ufunc.__name__}: not defined for {names}; cast with .astype to a dtype that the "
            "ufunc supports"
        )
    return dtypes


class OwnKernel(Elementwise):
    """An op with a loop in native/kernels/loops.c. `prepare` makes Vars of the loop's dtypes."""

    def __init__(
        self,
        name: str,
        *partials: Partial,
        prepare: Callable[..., Sequence[Var]] = promote,
        result_dtype: Callable[[DType], DType] = lambda dtype: dtype,
        **options: Any,
    ) -> None:
        super().__init__(name, *partials, **options)
        self.prepare = prepare
        self.result_dtype = result_dtype

    def __call__(self, *operands: Any) -> Var:
        inputs = self.prepare(self.name, *operands)
        dtypes = tuple(x.dtype for x in inputs)
        kernel = own_kernel(self.name, (*dtypes, self.result_dtype(dtypes[-1])))
        return self._run_natively(kernel, inputs)


class Composed(Elementwise):
    """A function of Vars that is made of other ops, but has a better derivative than theirs.

    It may also reduce axes to size 1: its partial then has the input's shape.
    There is one of each name, as for any native op.
    """

    def __init__(self, name: str, forward: Callable[..., Var], *partials: Partial) -> None:
        super().__init__(name, *partials, has_pole=True)
        self.forward = forward

    def __call__(self, *operands: Any) -> Var:
        with no_grad():
            result = self.forward(*operands)
        return self.rebuild([*operands[: len(self.scalers)], result])

    def rebuild(self, inputs: Sequence[Var]) -> Var:
        return attach(self.rule.address, None, inputs[:-1], (), inputs[-1:])[0]


# chain(derivative, partial) is their product, but a zero derivative wins over inf and NaN. So a
# branch that is not taken, or an element that is not used, cannot spoil a gradient.
chain = OwnKernel("chain", lambda y: y, lambda x: x, linear="separately")
chain_both = OwnKernel("chain_both", lambda y: y, lambda x: x, linear="separately", selects=True)
# Where the first operand is zero, the product does not depend on the second at all.
chain.scalers[1] = chain_both.scalers[1]

where = OwnKernel(
    "where",
    None,
    lambda x: x,
    lambda x: ~x,
    prepare=lambda op, mask, *values: [as_var(mask, op, np.dtype(bool)), *promote(op, *values)],
    linear="jointly",
)
imaginary_part = OwnKernel("imag", lambda: -1j, result_dtype=real_dtype, linear="jointly")
make_complex = OwnKernel(
    "complex",
    1,
    lambda: 1j,
    result_dtype=lambda dtype: np.result_type(dtype, np.complex64),
    linear="jointly",
)
