"""Random programs with views and writes have NumPy's values, and the gradients of differences."""

import numpy as np
import pytest
from helpers import assert_close, leaves
from imperative import inputs, random_program
from unedited import check, loss_of, slope_of

import hatchgrad as jt


def on_plain_vars(f, args):
    variables = [*map(jt.array, args[:-1]), jt.array([args[-1]])[0]]
    results = f(*(x.copy() for x in variables))
    return results, jt.grad(loss_of(results) + sum(0 * x.sum() for x in variables), variables)


def by_vjp(f, args):
    _, pullback, results = jt.vjp(lambda *a: (loss_of(y := f(*a)), y), *args, has_aux=True)
    return results, pullback(1.0)


def by_forward_mode(f, args):
    def loss(*args):
        return loss_of(f(*args))

    def partials(position):
        def along(direction):
            tangents = [direction if i == position else 0 * x for i, x in enumerate(args)]
            return jt.jvp(loss, args, tangents)[1]

        shape = np.shape(args[position])
        return jt.vmap(along)(np.eye(np.size(args[position])).reshape(-1, *shape)).reshape(shape)

    return jt.jvp(f, args, args)[0], list(map(partials, range(len(args))))


def wrapped_in(transform):
    return lambda f, args: by_vjp(transform(f), args)


def mapped(f):
    return lambda *args: [y[1] for y in jt.vmap(f)(*(np.stack([x, x]) for x in args))]


def in_a_loop(f):
    return lambda *args: [y[0] for y in jt.scan(lambda a, _: (a, f(*copies(a))), args, length=1)[1]]


def copies(args):
    return [x.copy() for x in args]


MODES = {
    "plain Vars": (on_plain_vars, 1000),
    "vjp": (by_vjp, 200),
    "jvp": (by_forward_mode, 60),
    "compile": (wrapped_in(jt.compile), 150),
    "checkpoint": (wrapped_in(jt.checkpoint), 100),
    "vmap": (wrapped_in(mapped), 100),
    "scan": (wrapped_in(in_a_loop), 100),
}


@pytest.mark.parametrize("mode", MODES)
def test_they_are_numpys_programs(mode):
    (run, n_seeds), rng = MODES[mode], np.random.default_rng(0)
    for seed in range(n_seeds):
        program, args = random_program(seed), inputs(seed)
        f = program.function()
        try:
            results, gradients = run(f, tuple(args))
            for got, expected in zip(leaves(results), leaves(f(*inputs(seed))), strict=True):
                assert_close(got, expected, 1e-11, 1e-14)
            directions = [rng.standard_normal(np.shape(x)) for x in args]
            terms = np.concatenate([(g.data * d).ravel() for g, d in zip(gradients, directions)])
            error = abs(terms.sum() - slope_of(f, args, directions, 1e-5))
            assert error <= 1e-6 * np.abs(terms).sum() + 1e-8
        except Exception as error:
            error.add_note(program.source)
            raise


@pytest.mark.parametrize("seeds", range(1000, 1300, 50))
def test_a_plan_serves_other_values(seeds):
    for seed in range(seeds, seeds + 50):
        check(random_program(seed).function(), *inputs(seed))
