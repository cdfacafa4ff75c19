"""Programs and installed libraries that know nothing of hatchgrad get right gradients."""

import inspect

import lmfit.lineshapes
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import assert_close, numeric_gradient
from programs import PROGRAMS
from unedited import check

import hatchgrad as jt


@pytest.mark.parametrize("name", PROGRAMS)
def test_plain_programs(name):
    function, inputs = PROGRAMS[name]
    check(function, *inputs, rtol=1e-10)


RNG = np.random.default_rng(5)
EXOG = sm.add_constant(RNG.standard_normal((40, 2)))
OUTCOMES, COUNTS, AMOUNTS = RNG.integers(0, 2, 40), RNG.poisson(3, 40), RNG.gamma(3, 1, 40)
MODELS = {
    "Logit": lambda: sm.Logit(OUTCOMES, EXOG),
    "Logit of a frame": lambda: sm.Logit(pd.Series(OUTCOMES), pd.DataFrame(EXOG)),
    "Probit": lambda: sm.Probit(OUTCOMES, EXOG),
    "Poisson": lambda: sm.Poisson(COUNTS, EXOG, exposure=AMOUNTS),
    "NegativeBinomial": lambda: sm.NegativeBinomial(COUNTS, EXOG),
    "NegativeBinomial nb1": lambda: sm.NegativeBinomial(COUNTS, EXOG, "nb1"),
    "OLS": lambda: sm.OLS(AMOUNTS, EXOG),
    "GLM Poisson": lambda: sm.GLM(COUNTS, EXOG, sm.families.Poisson()),
    "GLM Binomial": lambda: sm.GLM(OUTCOMES, EXOG, sm.families.Binomial()),
    "GLM Gaussian": lambda: sm.GLM(AMOUNTS, EXOG),
    "GLM Gamma": lambda: sm.GLM(AMOUNTS, EXOG, sm.families.Gamma(sm.families.links.Log())),
}


@pytest.mark.parametrize("name", MODELS)
def test_statsmodels_likelihoods_have_their_scores(name):
    model = MODELS[name]()
    params = np.array([0.4, -0.2, 0.3, 0.8][: 3 + name.startswith("Negative")])
    # A GLM's score holds the scale fixed, where its likelihood would estimate it.
    options = {"scale": 1.0} if name.startswith("GLM") else {}
    both = jt.value_and_grad(model.loglike)
    for run in (both, jt.compile(both)):
        value, gradient = run(params, **options)
        assert_close(value, model.loglike(params, **options))
        assert_close(gradient, model.score(params, **options), 1e-10)


def test_the_hessian_of_a_likelihood_is_the_models():
    model, params = MODELS["Probit"](), np.array([0.4, -0.2, 0.3])
    assert_close(jt.hessian(model.loglike)(params), model.hessian(params), 1e-10)


SHAPES = sorted(set(lmfit.lineshapes.functions) - {"erf", "erfc", "wofz", "gamma"})


@pytest.mark.parametrize("name", SHAPES)
def test_lmfit_line_shapes(name):
    shape, x = getattr(lmfit.lineshapes, name), np.linspace(0.3, 2.9, 9)
    defaults = {k: p.default for k, p in inspect.signature(shape).parameters.items()}
    names = [k for k, v in defaults.items() if type(v) in (int, float) and k != "y"]
    start = np.array([defaults[k] + 0.11 + 0.13 * i for i, k in enumerate(names)])

    def loss(values):
        return np.sum(np.cos(x) * shape(x, **dict(zip(names, values))))

    value, gradient = jt.value_and_grad(loss)(start)
    assert_close(value, loss(start))
    assert_close(gradient, numeric_gradient(loss, start), 1e-8)
