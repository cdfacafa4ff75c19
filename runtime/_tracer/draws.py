"""Calls of a random generator's methods while a function is being recorded."""

from __future__ import annotations

import copy
import functools
from typing import Any

import numpy as np

from .._graph import reads, tree
from .._graph.context import current_journal, unjournaled
from .._graph.generators import SavedStates, global_generators, is_generator
from .._graph.sites import user_site
from .._graph.words import words
from .._ops.redraws import Redraw, draw_now, refuse

# The methods that give numbers whose shape and dtype follow from the arguments, and change nothing
# but the generator: NumPy's, and then Python's.
_DISTRIBUTIONS = words(
    "beta binomial chisquare dirichlet exponential f gamma geometric gumbel hypergeometric "
    "integers laplace logistic lognormal logseries multinomial multivariate_hypergeometric "
    "multivariate_normal negative_binomial noncentral_chisquare noncentral_f normal pareto "
    "poisson power rand randint randn random random_sample rayleigh standard_cauchy "
    "standard_exponential standard_gamma standard_normal standard_t triangular uniform "
    "vonmises wald weibull zipf betavariate expovariate gammavariate gauss lognormvariate "
    "normalvariate paretovariate vonmisesvariate weibullvariate"
)
_OF_A_POPULATION = ("choice", "permutation", "permuted")
_SEEDING = ("seed", "set_state")
_MAKING = ("default_rng", "Generator", "Random", "RandomState")
_TAKING_A_SEED = words(
    "default_rng MT19937 PCG64 PCG64DXSM Philox Random RandomState SeedSequence SFC64 seed"
)


def generator_of(function: Any) -> Any:
    """The generator of which `function` is a method, or None. The function may be wrapped as
    `partial(call, function)`."""
    if type(function) is functools.partial and function.func is call:
        (function,) = function.args
    subject = getattr(function, "__self__", None)
    if is_generator(subject):
        return subject
    is_of_numpy = str(getattr(function, "__module__", "")).startswith("numpy.random")
    is_global = is_of_numpy and function.__name__ in (*_SEEDING, "get_state", "ranf", "sample")
    return global_generators()[0] if is_global else None


def _can_be_redrawn(generator: Any, name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    leaves = tree.leaves((args, kwargs))
    if kwargs.get("out") is not None or any(type(x) is int and abs(x) >= 2**63 for x in leaves):
        return False
    if name in _OF_A_POPULATION:
        is_numpys = not hasattr(generator, "getstate")
        return is_numpys and bool(args) and np.asarray(args[0]).dtype.kind in "biufc"
    writes = name.startswith(("random", "standard")) and len(args) > 2  # `out`, by position
    return not writes and (name in _DISTRIBUTIONS or name in _SEEDING)


def _from_seed(make: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Make a generator from a seed, and note that the recordings in progress own it."""
    with unjournaled():  # a RandomState takes fresh entropy, and then overwrites it
        generator = make(*args, **kwargs)
    if is_generator(generator) and not any(x is generator for x in args):
        for recording in reads.enclosing_recordings():
            recording.own_generators.append(generator)
    return generator


def _handing_over(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call compiled code, and note it as a draw that cannot be replayed if it has drawn from a
    generator among its arguments."""
    given = SavedStates(filter(is_generator, (*args, *kwargs.values())))
    result = function(*args, **kwargs)
    if not given.are_current():
        refuse(tuple(given.states), user_site())
    return result


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call compiled code on real values during a recording. If it is a generator's method, the draw
    is recorded so that each replay can make it again."""
    name, generator = getattr(function, "__name__", ""), generator_of(function)
    is_seeded = any(x is not None for x in (*args, *kwargs.values()))
    if name in _TAKING_A_SEED and not is_seeded and (journal := current_journal()):
        fix = "do that once, outside the function"
        journal.block(f"`{name}()` without a seed takes fresh entropy ({fix})", can_be_undone=True)
    if generator is None:
        is_making = name in _MAKING and is_seeded
        return (
            _from_seed(function, args, kwargs)
            if is_making
            else _handing_over(function, args, kwargs)
        )
    if not _can_be_redrawn(generator, name, args, kwargs):
        refuse((generator,), user_site())
        return function(*args, **kwargs)
    args, kwargs = tree.map_leaves(copy.copy, (args, kwargs))  # the program may change them later

    def make() -> list[Any]:
        values = function(*args, **kwargs)
        return [] if values is None else [values]

    return next(iter(draw_now(Redraw(make, (generator,), user_site()))), None)
