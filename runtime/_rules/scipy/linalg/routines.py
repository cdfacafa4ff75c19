"""Turns formulas on Vars into rules for SciPy's wrappers of BLAS and LAPACK.

A formula has the mathematics alone. The names, ranks and dtypes of the arguments are read from the
wrapper's docstring, which f2py generates. A trial call on arrays of the same shapes and layouts
gives SciPy's errors, the shapes of the results, and which arguments are overwritten.
"""

from __future__ import annotations

import functools
import inspect
import operator
import re
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.linalg import blas, lapack

from ...._custom.numpy_code import numpy_code
from ...._graph.convert import as_var
from ...._graph.dispatch import instead_of, when_active
from ...._graph.engine import glue
from ...._graph.refusals import NoDerivativeError
from ...._graph.spec import Array, Dims, DType
from ...._graph.var import Var, identity, twin
from ...._tracer import calls, item_hooks, operands, unfollowed
from ...._tracer.errors import holds
from ...._tracer.registry import as_form
from .by_products import ByProducts

Formula = TypeVar("Formula", bound=Callable[..., Any])

_PRECISIONS = ("s", "d", "c", "z", "sc", "dz", "cs", "zd")
_CALL = re.compile(r"([\w,]+) = \w+\((.*)\)")
_ARRAY = re.compile(r"^(\w+) : input rank-(\d) array\('(\w)'\)", re.MULTILINE)
_NUMBER = re.compile(r"^(\w+) : input (float|complex)", re.MULTILINE)
# Settings that concern only memory, which the formulas do not get.
_OF_STORAGE = re.compile(r"overwrite_|l[ir]?work|lda")


class _Routine:
    """One of SciPy's wrappers, with its formula."""

    def __init__(self, name: str, wrapper: Any, formula: Any, can_fail: bool) -> None:
        self.name, self.wrapper, self.formula, self.can_fail = name, wrapper, formula, can_fail
        results, parameters = _CALL.findall(wrapper.__doc__)[0]
        self.results, self.parameters = results.split(","), re.findall(r"\w+", parameters)
        self.needs_results = "results" in inspect.signature(formula).parameters
        # The rank and dtype of each operand. All other parameters are settings.
        self.operands = {
            name: (int(rank), np.dtype(code))
            for name, rank, code in _ARRAY.findall(wrapper.__doc__)
        }
        (_, dtype), *_ = self.operands.values()
        for number, kind in _NUMBER.findall(wrapper.__doc__):
            self.operands[number] = 0, dtype if kind == "complex" else np.finfo(dtype).dtype

    def call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        given = dict(zip(self.parameters, args), **kwargs)
        if len(given) != len(args) + len(kwargs):
            raise TypeError(
                f"{self.name}: an argument is extra, or is given twice; pass "
                f"{', '.join(self.parameters)}"
            )
        values: dict[str, Any] = {}
        settings, layouts = [], []
        for name, value in given.items():
            if value is None and name in self.parameters:  # which f2py takes as the default
                continue
            if name not in self.operands:
                settings.append((name, _as_setting(operands.plain(self.name, value))))
                continue
            if type(value) is not np.ndarray and not (type(value) is Var and value._is_array):
                value = calls.apply(np.asarray, (value,), {})
            values[name] = operands.lift(value)
            layouts.append(_Layout.of(name, values[name]))
        call = _call_for(self, tuple(layouts), tuple(settings))
        results = list(call.results(*values.values()))
        for index, output in enumerate(call.outputs):
            if output.storage is not None:
                target = values[output.storage]
                item_hooks.target(target, ..., results[index])[...] = results[index]
                results[index] = target
            elif len(output.dims) > 1:
                results[index] = glue.lay_out(results[index], np.empty(output.dims, order="F"))
        return results[0] if len(self.results) == 1 else tuple(results[: len(self.results)])


def _as_setting(value: Any) -> Any:
    return value if isinstance(value, (str, bytes)) else int(value)


class _Layout(NamedTuple):
    """The properties of an operand that decide whether f2py copies it."""

    name: str
    dims: Dims
    dtype: DType
    is_c_order: bool
    is_fortran_order: bool
    is_writeable: bool

    @staticmethod
    def of(name: str, array: Any) -> _Layout:
        real = array._layout if type(array) is Var else array
        flags = real.flags
        return _Layout(
            name, real.shape, real.dtype, flags.c_contiguous, flags.f_contiguous, flags.writeable
        )

    def example(self, wanted: DType) -> Array:
        values = np.random.default_rng(0).uniform(1, 2, self.dims)
        if wanted.kind == "i":  # pivots, which must be in range
            values = np.zeros(self.dims)
        array = np.array(values, self.dtype, order="F" if self.is_fortran_order else "C")
        if not (self.is_c_order or self.is_fortran_order):
            array = np.stack([array, array], -1)[..., 0]
        array.flags.writeable = self.is_writeable
        return array


class _Output(NamedTuple):
    """A result, or an operand that the routine overwrites without returning it."""

    name: str
    dims: Dims
    dtype: DType
    is_number: bool
    storage: str | None  # the operand that it is written into


class _Call:
    """A routine with fixed settings, for operands of fixed layouts."""

    def __init__(
        self, routine: _Routine, layouts: Sequence[_Layout], settings: dict[str, Any]
    ) -> None:
        self.routine, self.settings = routine, settings
        self.names = [layout.name for layout in layouts]
        self.outputs = self._try_out(layouts)
        self.results = as_form(self._results)

    def _on_arrays(self, arrays: dict[str, Array]) -> list[Any]:
        found = self.routine.wrapper(**arrays, **self.settings)
        return list(found) if isinstance(found, tuple) else [found]

    def _try_out(self, layouts: Sequence[_Layout]) -> list[_Output]:
        examples = {x.name: x.example(self.routine.operands[x.name][1]) for x in layouts}
        before = {name: array.copy() for name, array in examples.items()}
        outputs = []
        for name, y in zip(self.routine.results, self._on_arrays(examples)):
            storage = next((key for key, x in examples.items() if np.may_share_memory(x, y)), None)
            is_number = not isinstance(y, np.ndarray)
            outputs.append(_Output(name, np.shape(y), np.result_type(y), is_number, storage))
        returned = [output.storage for output in outputs]
        return outputs + [
            _Output(name, x.shape, x.dtype, False, name)
            for name, x in examples.items()
            if name not in returned and not np.array_equal(x, before[name])
        ]

    def _compute(self, _: Any, data: dict[str, Any]) -> None:
        arrays = {name: x.copy("F") for name, x in zip(self.names, data["inputs"])}
        found = self._on_arrays(arrays)
        found += [arrays[output.name] for output in self.outputs[len(found) :]]
        for out, value in zip(data["outputs"], found):
            out[...] = value

    def _by_scipy(self, given: Sequence[Var]) -> list[Var]:
        """What the wrapper itself gives, without derivatives."""
        shapes, dtypes = [y.dims for y in self.outputs], [y.dtype for y in self.outputs]
        inputs, name = [x.detach() for x in given], self.routine.name
        found = numpy_code(shapes, dtypes, inputs, self._compute, contiguous=False, name=name)
        return [y.detach() for y in found]

    def _results(self, *values: Any) -> tuple[Any, ...]:
        routine = self.routine
        given = {
            name: twin(as_var(as_var(x, routine.name), routine.name, routine.operands[name][1]))
            for name, x in zip(self.names, values)
        }
        plain: list[Any] = [None] * len(self.outputs)
        if routine.can_fail:
            plain = self._by_scipy(list(given.values()))
        has_failed = routine.can_fail and not holds(plain[len(routine.results) - 1] == 0)
        exact: Any = ()
        if not has_failed:
            arguments = {
                name: _with_rank(x, routine.operands[name][0]) for name, x in given.items()
            }
            arguments |= {k: x for k, x in self.settings.items() if not _OF_STORAGE.match(k)}
            exact = routine.formula(
                **arguments, **{"results": plain} if routine.needs_results else {}
            )
            exact = exact if isinstance(exact, tuple) else (exact,)
        results, missing = [], []
        for index, (output, y) in enumerate(zip(self.outputs, plain)):
            if index < len(exact) and exact[index] is not None:
                y = _with_dims(exact[index], output.dims).astype(output.dtype)
            elif y is None:  # the `info` of a routine that cannot fail
                y = as_var(np.zeros((), output.dtype))
            elif output.dtype.kind in "fc":
                missing.append(index)
            results.append(identity(y)._as_number() if output.is_number else y)
        if missing:
            names = tuple(self.outputs[index].name for index in missing)
            rule = ByProducts(functools.partial(_refusal, routine.name, names, has_failed))
            # A factor does not depend on the right-hand side.
            sources = [x for name, x in given.items() if name != "b" or has_failed]
            for index, y in zip(missing, rule(sources, (), [results[i] for i in missing])):
                results[index] = y
        return tuple(
            operands.as_results(y) if output.is_number else operands.as_result(y, is_array=True)
            for y, output in zip(results, self.outputs)
        )


@functools.lru_cache(maxsize=1024)
def _call_for(
    routine: _Routine, layouts: tuple[_Layout, ...], settings: tuple[tuple[str, Any], ...]
) -> _Call:
    return _Call(routine, layouts, dict(settings))


def _refusal(routine: str, results: Sequence[str], has_failed: bool) -> Exception:
    if has_failed:
        return np.linalg.LinAlgError(
            f"{routine}: info is not 0, so its results have no derivative; check info before "
            "using them"
        )
    return NoDerivativeError(
        f"{routine}: there is no derivative rule for what it leaves in {', '.join(results)}; use "
        "only its other results, or say .detach() on these"
    )


def _with_dims(x: Var, dims: Dims) -> Var:
    return x if x._dims == dims else x.T.reshape(dims[::-1]).T


def _with_rank(x: Var, rank: int) -> Var:
    """Reshape to `rank` axes as f2py does: axes of length 1 are added or dropped, and any other
    extra ones merge in Fortran's order."""
    if x.ndim == rank:
        return x
    dims = [n for n in x._dims if n != 1 or x.ndim < rank] + [1] * rank
    last = functools.reduce(operator.mul, dims[rank - 1 :], 1)
    return _with_dims(x, (*dims[: rank - 1], last) if rank else ())


def _enter(name: str, wrapper: Any, formula: Any, can_fail: bool) -> None:
    routine = functools.cache(lambda: _Routine(name, wrapper, formula, can_fail))

    @instead_of(wrapper)
    @as_form
    def rule(*args: Any, **kwargs: Any) -> Any:
        if operands.any_active(operands.unpacked(operands.all_of(args, kwargs))):
            return routine().call(args, kwargs)
        return unfollowed.call_on_constants(wrapper, args, kwargs)


def formula_of(
    module: ModuleType, names: str, can_fail: bool = False
) -> Callable[[Formula], Formula]:
    """Enter a formula for the routines with these names, in every precision that they have.

    It gets the arguments by name, the operands as Vars of the routine's ranks and dtypes, and
    returns the leading results. A routine that `can_fail` is also run itself, for its `info`, and
    its formula is used only if that is 0. The formula may then take the routine's own `results`,
    and return None for one that has no derivative.
    """

    def enter(formula: Formula) -> Formula:
        for name in (letters + stem for stem in names.split() for letters in _PRECISIONS):
            if hasattr(module, name):
                _enter(f"{module.__name__}.{name}", getattr(module, name), formula, can_fail)
        return formula

    return enter


def _choose_by_layout(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*operands.blank(args), **operands.blank(kwargs))


for _function in (blas.get_blas_funcs, blas.find_best_blas_type, lapack.get_lapack_funcs):
    when_active(_function)(functools.partial(_choose_by_layout, _function))
