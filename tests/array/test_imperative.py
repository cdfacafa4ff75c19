"""Random programs with views and writes give NumPy's values on Vars, or warn."""

import warnings
from collections import Counter

import numpy as np
import pytest
from helpers import plain
from imperative import inputs, random_program
from unedited import check

import hatchgrad as jt

MODES = {
    "lazy": lambda f, args: f(*map(jt.array, args[:-1]), jt.array([args[-1]])[0]),
    "compiled": lambda f, args: jt.compile(f)(*args),
    "vjp": lambda f, args: jt.vjp(f, *args)[0],
}


@pytest.mark.parametrize(("mode", "seeds"), [("lazy", 1200), ("compiled", 300), ("vjp", 300)])
def test_values_are_numpys_or_there_is_a_warning(mode, seeds):
    outcomes = Counter()
    for seed in range(seeds):
        program = random_program(seed)
        expected = program.function()(*inputs(seed))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", jt.AliasWarning)
            got = list(map(plain, MODES[mode](program.function(), inputs(seed))))
        is_right = all(
            x.shape == np.shape(y) and np.allclose(x, y, 1e-12) for x, y in zip(got, expected)
        )
        assert is_right or caught, program.source
        assert program.has_aliased_write or not caught, program.source
        outcomes[program.has_aliased_write, is_right] += 1
    assert min(outcomes[False, True], outcomes[True, True], outcomes[True, False]) > seeds / 20


@pytest.mark.parametrize("seeds", range(0, 400, 50))
def test_under_differentiable_they_are_numpys_programs(seeds):
    for seed in range(seeds, seeds + 50):
        check(random_program(seed).function(), *inputs(seed))
