"""`numpy_code`: checks its arguments, and builds the op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, SupportsIndex, TypeAlias, overload

from numpy.typing import DTypeLike

from .._graph.convert import as_var, numbers_of
from .._graph.engine import glue
from .._graph.sites import user_position
from .._graph.spec import DType, as_dims, as_dtype, pack
from .._graph.var import Var, VarLike
from .callback_op import CallbackOp
from .calling import Callback, is_built_in
from .derived_rules import AutoOp, DerivedRuleOp, MultilinearOp, NumericOp
from .outside import guard_closures


class _HasDType(Protocol):
    @property
    def dtype(self) -> DType: ...


ShapeLike: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
# NumPy's `DTypeLike` takes lists and tuples too, which here ask for several outputs.
OneDType: TypeAlias = "DType | type | str | _HasDType"
Backward: TypeAlias = Sequence[Callback | None] | str | None

_SEQUENCES = (list, tuple)
MULTILINEAR = "_multilinear"  # for def_linear; not public
_DERIVED: dict[str, type[CallbackOp]] = {
    "auto": AutoOp,
    "numeric": NumericOp,
    MULTILINEAR: MultilinearOp,
}


def _packed(name: str, shape: Any, dtype: Any) -> bytes:
    if dtype is None:
        raise TypeError(f"{name}: an output's dtype is None; name one, such as x.dtype")
    return pack(as_dims(name, shape), as_dtype(name, dtype))


def _output_specs(name: str, shapes: Any, dtypes: Any) -> list[bytes]:
    if not isinstance(shapes, _SEQUENCES) or not dtypes or len(shapes) != len(dtypes):
        raise ValueError(
            f"{name}: shapes {shapes} do not match {len(dtypes)} dtypes; give one shape and one "
            "dtype for each output, and at least one output"
        )
    return [_packed(name, shape, dtype) for shape, dtype in zip(shapes, dtypes)]


def _not_callable(name: str, role: str, value: Any) -> TypeError:
    return TypeError(f"{name}: {role} is {value!r}, which is not callable; pass callback(np, data)")


def _checked_backward(name: str, backward: Any, n_inputs: int) -> tuple[Callback | None, ...]:
    if not isinstance(backward, _SEQUENCES):
        raise (ValueError if isinstance(backward, str) else TypeError)(
            f"{name}: backward is {backward!r}; pass a list with one callback per input, or "
            '"auto" or "numeric"'
        )
    if len(backward) != n_inputs:
        raise ValueError(
            f"{name}: backward has {len(backward)} callbacks for {n_inputs} inputs; give one per "
            "input, with None for a zero gradient"
        )
    for callback in backward:
        if not callable(callback) and callback is not None:
            raise _not_callable(name, "an entry of backward", callback)
    return tuple(backward)


@overload
def numpy_code(
    shape: Sequence[ShapeLike],
    dtype: list[Any] | tuple[DTypeLike, ...],
    inputs: Sequence[VarLike],
    forward: Callback,
    backward: Backward = None,
    *,
    vjp: Callback | None = None,
    jvp: Callback | None = None,
    batched: bool = False,
    contiguous: bool = True,
    name: str | None = None,
) -> list[Var]: ...
@overload
def numpy_code(
    shape: ShapeLike,
    dtype: OneDType,
    inputs: Sequence[VarLike],
    forward: Callback,
    backward: Backward = None,
    *,
    vjp: Callback | None = None,
    jvp: Callback | None = None,
    batched: bool = False,
    contiguous: bool = True,
    name: str | None = None,
) -> Var: ...
def numpy_code(
    shape: ShapeLike | Sequence[ShapeLike],
    dtype: DTypeLike | Sequence[DTypeLike],
    inputs: Sequence[VarLike],
    forward: Callback,
    backward: Backward = None,
    *,
    vjp: Callback | None = None,
    jvp: Callback | None = None,
    batched: bool = False,
    contiguous: bool = True,
    name: str | None = None,
) -> Var | list[Var]:
    """Build a differentiable op from callbacks that work on NumPy arrays.

    Each callback is called as `callback(np, data)`. It reads its arrays from the dict `data`, and
    writes its results into `data["outputs"]`.

    Args:
        shape: the output's shape, or a list with one for each output.
        dtype: the output's dtype, or a list with one for each output. The result is then a list.
        inputs: a list of Vars or arrays.
        forward: computes the outputs from `inputs`. It may keep anything in the dict `saved`.
        backward: one callback per input, or None for a zero gradient. Each also gets `f_outputs`,
            `dout` and `out_index`. "auto" records `forward`; "numeric" takes differences of it.
        vjp: instead of `backward`, one callback for all inputs. It gets `douts`.
        jvp: the forward-mode rule. It gets `tangents`. Without it, the reverse rule is transposed.
        batched: whether the callbacks take extra leading axes, so that `vmap` need not loop.
        contiguous: whether the callbacks need C-contiguous, aligned arrays, as compiled code
            does. False saves the copies, for callbacks that take any strides.
        name: what errors and hooks call the op.
    """
    op_type = _DERIVED.get(backward, CallbackOp) if isinstance(backward, str) else CallbackOp
    op = op_type()
    if name is not None and not isinstance(name, str):
        raise TypeError(f"numpy_code: name must be a string, not {name!r}")
    op.label, op.forward_name = name, getattr(forward, "__name__", type(forward).__name__)
    op.code, op.offset = user_position()
    op.batched, op.contiguous = bool(batched), bool(contiguous)
    name = op.name
    for role, callback in (("forward", forward), ("vjp", vjp), ("jvp", jvp)):
        if not callable(callback) and (callback is not None or role == "forward"):
            raise _not_callable(name, role, callback)
    if not isinstance(inputs, _SEQUENCES):
        raise TypeError(f"{name}: inputs is {type(inputs).__name__}; pass a list, such as [x]")
    if vjp is not None and backward is not None:
        raise ValueError(f"{name}: backward and vjp are two forms of one rule; give one")
    has_list = backward is not None and not isinstance(op, DerivedRuleOp)
    callbacks: list[Any] = [forward, vjp, jvp]
    callbacks += _checked_backward(name, backward, len(inputs)) if has_list else ()
    if not is_built_in(forward):
        callbacks = glue.watch(callbacks)
    forward, op.vjp_callback, op.jvp_callback, *rules = callbacks
    op.backward = tuple(rules) if has_list else None
    if isinstance(op, DerivedRuleOp):
        op.forward = forward
    is_many = isinstance(dtype, _SEQUENCES)
    specs = _output_specs(name, shape, dtype) if is_many else [_packed(name, shape, dtype)]
    outputs = op.build(forward, [as_var(numbers_of(x), name) for x in inputs], specs)
    if not op.is_built_in:
        outputs = guard_closures(op, callbacks, outputs)
    return outputs if is_many else outputs[0]


if not TYPE_CHECKING:
    numpy_code = glue.Shortcut("numpy_code", numpy_code)
