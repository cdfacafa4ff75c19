"""`primitive`: `numpy_code` for a function that returns its result, with rules as in autograd."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, overload

import numpy as np

from .._graph import dispatch, reads, tree
from .._graph.context import current_journal, in_custom_op, is_following
from .._graph.convert import as_var, number_or_var, promotion_type
from .._graph.engine import glue
from .._graph.spec import DTYPE_CODES, Array, Dims, DType, broadcast_dims, in_c_order
from .._graph.var import Var
from .._graph.wrapper import Wrapper, require_callable
from .._ops.views import broadcast
from .calling import as_called, describe_argument, wrong_gradient_shape
from .numpy_code import MULTILINEAR, numpy_code
from .outside import Adapter

Rule = Callable[..., Any]
_SAME = "same"  # as a forward rule: the function itself, on the tangent
_HOLE = object()  # where an argument had an array


class Primitive(Wrapper):
    """A function of arrays that is one op when it gets a Var. Made by `jt.primitive`."""

    def __init__(
        self, function: Callable[..., Any], output: Rule | None, batched: bool, contiguous: bool
    ) -> None:
        require_callable("primitive", function)
        super().__init__(
            "primitive", function, output=output, batched=batched, contiguous=contiguous
        )
        self._function = function
        self._name: str = getattr(function, "__name__", type(function).__name__)
        self._output = output
        self._batched = batched
        self._contiguous = contiguous
        self._vjps: dict[int, Any] = {}
        self._jvps: dict[int, Any] = {}
        self._is_linear = False

    def _state(self) -> dict[str, Any]:
        return {"vjps": self._vjps, "jvps": self._jvps, "linear": self._is_linear}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._vjps, self._jvps, self._is_linear = state["vjps"], state["jvps"], state["linear"]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        leaves = tree.leaves((args, kwargs))
        if any(isinstance(leaf, Var) for leaf in leaves):
            return _Application(self, args, kwargs).build()
        if self._contiguous and any(_is_input(x) and in_c_order(x) is not x for x in leaves):
            args, kwargs = tree.map_leaves(
                lambda x: in_c_order(x) if _is_input(x) else x, (args, kwargs)
            )
        return self._function(*args, **kwargs)

    def defvjp(self, *makers: Rule | None, argnums: Iterable[int] | None = None) -> None:
        """Give reverse rules, one per argument: `lambda ans, *args: lambda g: gradient`."""
        self._vjps = {**self._vjps, **self._by_position("defvjp", makers, argnums)}

    def defjvp(self, *rules: Rule | str | None, argnums: Iterable[int] | None = None) -> None:
        """Give forward rules, one per argument: `lambda g, ans, *args: tangent`, or "same"."""
        self._jvps = {**self._jvps, **self._by_position("defjvp", rules, argnums)}

    def def_linear(self) -> None:
        """Declare the function linear in each argument, which gives its forward rules."""
        self._is_linear = True

    def _by_position(
        self, op: str, rules: Sequence[Any], argnums: Iterable[int] | None
    ) -> dict[int, Any]:
        positions = range(len(rules)) if argnums is None else list(argnums)
        if len(positions) != len(rules):
            raise ValueError(f"{op}: {len(rules)} rules for argnums {argnums}; give one for each")
        for rule in rules:
            is_same = op == "defjvp" and rule == _SAME
            if rule is not None and not is_same:
                require_callable(op, rule)
        return dict(zip(positions, rules))


def _is_input(leaf: Any) -> bool:
    is_array = type(leaf) is np.ndarray and leaf.dtype.kind in "biufc"
    return isinstance(leaf, Var) or (is_array and leaf.dtype.newbyteorder("=") in DTYPE_CODES)


def _holds_no_var(instance: Any) -> bool:
    """Whether a dataclass has no Var, and so reaches the function and its rules unchanged."""
    return not tree.leaves_of_type(instance, Var)


def _as_output(result: Any) -> Array | Var:
    return as_var(result) if is_following() else np.asarray(result)


class _Application:
    """One call of a primitive. It holds no Var: each array among the arguments is replaced by
    `_HOLE`, and filled in again from the op's inputs when a callback runs."""

    def __init__(self, primitive: Primitive, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.primitive = primitive
        vjps, jvps = primitive._vjps, primitive._jvps
        self.function, *rules = glue.watch([primitive._function, *vjps.values(), *jvps.values()])
        self.vjps, self.jvps = dict(zip(vjps, rules)), dict(zip(jvps, rules[len(vjps) :]))
        self.name = primitive._name
        self.pending_inputs: list[Var] = []
        self.positions: list[int | None] = []  # of each input that is a positional argument
        self.args = [
            self._without_arrays(arg, i if _is_input(arg) else None) for i, arg in enumerate(args)
        ]
        self.kwargs = {key: self._without_arrays(value, None) for key, value in kwargs.items()}
        self.known_result: list[Any] = []
        self.container: Any = None  # the result's structure, with 0 for each array

    def _without_arrays(self, argument: Any, position: int | None) -> Any:
        def take(leaf: Any) -> Any:
            if not _is_input(leaf):
                return leaf
            self.pending_inputs.append(as_var(leaf, self.name))
            self.positions.append(position)
            return _HOLE

        holds_input = any(map(_is_input, tree.leaves(argument, _holds_no_var)))
        return tree.map_leaves(take, argument, _holds_no_var) if holds_input else argument

    def _with_arrays(self, inputs: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        supply = iter(inputs)

        def fill(argument: Any) -> Any:
            if not any(leaf is _HOLE for leaf in tree.leaves(argument)):
                return argument
            return tree.map_leaves(lambda x: next(supply) if x is _HOLE else x, argument)

        return list(map(fill, self.args)), {key: fill(value) for key, value in self.kwargs.items()}

    def _compute(self, inputs: Sequence[Any]) -> Any:
        args, kwargs = self._with_arrays(inputs)
        result = as_called(self.function)(*args, **kwargs)
        # A tuple holds several outputs; a list is one array, as it is to NumPy.
        if isinstance(result, (tuple, dict)):
            return tree.map_leaves(_as_output, result)
        return _as_output(result)

    def _output_types(self, inputs: list[Var]) -> list[tuple[Any, Any]]:
        if self.primitive._output is not None:
            args, kwargs = self._with_arrays(inputs)
            declared = self.primitive._output(*args, **kwargs)
            self.container = (0,) * len(declared) if isinstance(declared, list) else 0
            return declared if isinstance(declared, list) else [declared]
        arrays = list(map(glue.value, inputs))
        given = list(map(in_c_order, arrays)) if self.primitive._contiguous else arrays
        compute, journal = functools.partial(self._compute, given), current_journal()
        with in_custom_op():
            if journal and reads.current_recording():
                roots = [self.primitive._function, *tree.leaves((self.args, self.kwargs))]
                result = journal.run_body(roots, compute)
            else:
                result = compute()
        self.container = tree.map_leaves(lambda _: 0, result)
        if not any(x._handle.flags & reads.TRACED for x in inputs):
            self.known_result.append(result)
        return [(array.shape, array.dtype) for array in tree.leaves(result)]

    def build(self) -> Any:
        inputs, self.pending_inputs = self.pending_inputs, []
        types = self._output_types(inputs)
        is_linear = self.primitive._is_linear or _SAME in self.jvps.values()
        backward = None
        # A linear argument's forward rule is this op again, so it gives no reverse rule.
        if is_linear and not self.vjps:
            backward = MULTILINEAR if self.primitive._is_linear else "numeric"
        outputs = numpy_code(
            [shape for shape, _ in types],
            [dtype for _, dtype in types],
            inputs,
            Adapter(self.forward, [self.function]),
            backward,
            vjp=Adapter(self.vjp, self.vjps.values()) if self.vjps else None,
            jvp=Adapter(self.jvp, self.jvps.values()) if self.jvps or is_linear else None,
            batched=self.primitive._batched,
            contiguous=self.primitive._contiguous,
            name=self.name,
        )
        if self.known_result:
            glue.evaluate(outputs)  # before the function can reuse the arrays that it returned
        return tree.refill(self.container, outputs)

    def forward(self, _: Any, data: dict[str, Any]) -> None:
        result = self.known_result.pop() if self.known_result else self._compute(data["inputs"])
        data["outputs"] = tree.match(self.name, "the result", self.container, result)

    def _rule(self, rules: dict[int, Any], index: int, definer: str) -> Any:
        position = self.positions[index]
        if position not in rules:
            which = (
                "an array in a keyword or container" if position is None else f"argument {position}"
            )
            raise NotImplementedError(
                f"{self.name}: there is no rule for {which}; pass it by position and give one "
                f"with {definer}, or .detach() it"
            )
        return rules[position]

    def _forward_rule(self, index: int) -> Any:
        position = self.positions[index]
        if position is not None and self.primitive._is_linear:
            return self.jvps.get(position, _SAME)
        return self._rule(self.jvps, index, "defjvp")

    def _wrong_shape(self, index: int, got: Dims, needed: Dims) -> ValueError:
        argument = describe_argument(self.primitive._function, self.positions[index] or 0)
        return wrong_gradient_shape(f"{self.name}: its defvjp rule", argument, got, needed)

    def vjp(self, numpy: Any, data: dict[str, Any]) -> None:
        args, kwargs = self._with_arrays(data["inputs"])
        answer = tree.refill(self.container, data["f_outputs"])
        douts = (
            numpy.zeros_like(y) if g is None else g
            for g, y in zip(data["douts"], data["f_outputs"])
        )
        cotangent = tree.refill(self.container, douts)
        for index, out in enumerate(data["outputs"]):
            if out is not None and (maker := self._rule(self.vjps, index, "defvjp")) is not None:
                gradient = as_called(as_called(maker)(answer, *args, **kwargs))(cotangent)
                if gradient is not None and np.shape(gradient) != out.shape:
                    raise self._wrong_shape(index, np.shape(gradient), out.shape)
                data["outputs"][index] = numpy.real(gradient) if out.dtype.kind == "f" else gradient

    def jvp(self, numpy: Any, data: dict[str, Any]) -> None:
        args, kwargs = self._with_arrays(data["inputs"])
        answer = tree.refill(self.container, data["f_outputs"])
        for index, tangent in enumerate(data["tangents"]):
            rule = None if tangent is None else self._forward_rule(index)
            if rule is None:
                continue
            if rule == _SAME:
                moved = [tangent if i == index else x for i, x in enumerate(data["inputs"])]
                moved_args, _ = self._with_arrays(moved)
                term = self.primitive(*moved_args, **kwargs)
            else:
                term = as_called(rule)(tangent, answer, *args, **kwargs)
            for out, part in zip(
                data["outputs"], tree.match(self.name, "the tangent", self.container, term)
            ):
                if out is not None and part is not None:
                    out += part


@overload
def primitive(
    function: Callable[..., Any],
    /,
    *,
    output: Rule | None = None,
    batched: bool = False,
    contiguous: bool = True,
) -> Primitive: ...
@overload
def primitive(
    *, output: Rule | None = None, batched: bool = False, contiguous: bool = True
) -> Callable[[Callable[..., Any]], Primitive]: ...
def primitive(
    function: Callable[..., Any] | None = None,
    /,
    *,
    output: Rule | None = None,
    batched: bool = False,
    contiguous: bool = True,
) -> Any:
    """Make a function of arrays one op. Use it as a decorator, then give it rules with `defvjp`.

    Args:
        function: takes NumPy arrays, and returns an array, or a tuple or dict of arrays.
        output: takes the function's arguments and returns the result's `(shape, dtype)`, or a
            list of those. Without it the function runs at once, and sizes may depend on values.
        batched: whether the function and its rules take extra leading axes.
        contiguous: whether they need C-contiguous, aligned arrays, as compiled code does.
    """
    if function is None:
        return functools.partial(primitive, output=output, batched=batched, contiguous=contiguous)
    return Primitive(function, output, batched, contiguous)


_ufunc_primitives: dict[np.ufunc, Primitive] = {}


def _primitive_for_ufunc(op: str, ufunc: np.ufunc) -> Primitive:
    if dispatch.on_vars(ufunc) or ufunc.nout != 1 or ufunc.signature is not None:
        raise ValueError(
            f"{op}: {ufunc.__name__} has a rule already, or is not elementwise with one output; "
            "wrap it with jt.primitive instead"
        )

    def output(*operands: Any) -> tuple[Dims, DType]:
        given = map(promotion_type, operands)
        dims = next(x._dims for x in operands if isinstance(x, Var))
        return dims, ufunc.resolve_dtypes((*given, None))[-1]

    def call(*operands: Any) -> Any:
        values = [number_or_var(x, ufunc.__name__) for x in operands]
        dims = broadcast_dims(ufunc.__name__, *map(np.shape, values))
        return wrapped(*(broadcast(x, dims) if isinstance(x, Var) else x for x in values))

    wrapped = Primitive(ufunc, output, batched=True, contiguous=False)
    dispatch.implements(ufunc)(call)
    return wrapped


def _as_primitive(op: str, function: Any) -> Primitive:
    if isinstance(function, Primitive):
        return function
    if not isinstance(function, np.ufunc):
        raise TypeError(
            f"{op}: {function!r} is no primitive or ufunc; decorate it with jt.primitive"
        )
    if function not in _ufunc_primitives:
        _ufunc_primitives[function] = _primitive_for_ufunc(op, function)
    return _ufunc_primitives[function]


def defvjp(
    function: Primitive | np.ufunc, *makers: Rule | None, argnums: Iterable[int] | None = None
) -> None:
    """Give reverse-mode rules to a primitive, or to a ufunc that has no rule yet.

    Pass one rule per positional argument, or one for each position in `argnums`. A rule has the
    form `lambda ans, *args: lambda g: gradient`, where `ans` is the result and `g` its cotangent.
    None stands for a zero gradient.
    """
    _as_primitive("defvjp", function).defvjp(*makers, argnums=argnums)


def defjvp(
    function: Primitive | np.ufunc, *rules: Rule | str | None, argnums: Iterable[int] | None = None
) -> None:
    """Give forward-mode rules to a primitive, or to a ufunc that has no rule yet.

    Pass one rule per positional argument, or one for each position in `argnums`. A rule has the
    form `lambda g, ans, *args: tangent`, where `g` is the argument's tangent and `ans` the result.
    "same" says that the function is linear in that argument, and None that the tangent is zero.
    """
    _as_primitive("defjvp", function).defjvp(*rules, argnums=argnums)


def def_linear(function: Primitive | np.ufunc) -> None:
    """Declare that a primitive is linear in each argument, so that it needs no other rules."""
    _as_primitive("def_linear", function).def_linear()
