"""`scipy.special`. Ufuncs are called on plain Vars, and the rest under `jt.differentiable`."""

import numpy as np
import scipy.special as sp

from .row import fixed, row, unedited_row, uniform

DOUBLE, BOTH = ("float64",), ("float64", "complex128")
ANYWHERE, POSITIVE, UNIT = uniform(3, -2.5, 2.5), uniform(3, 0.4, 3), uniform(3, 0.1, 0.9)
SHAPE, SMALL = uniform((2, 1), 0.6, 4), uniform(3, -0.8, 0.8)


def ufuncs(names, *inputs, before=(), dtypes=DOUBLE):
    """`before` are the leading arguments, which stay constant."""
    for name in names.split():
        function = getattr(sp, name)
        row(f"scipy.special.{name}", lambda *x, f=function: f(*before, *x), *inputs, dtypes=dtypes)


ORDERS, DEGREES = np.array([[0.0], [1.5]]), np.array([[0], [1], [4]])
ufuncs("jv yv iv kv jve yve ive kve", POSITIVE, before=[ORDERS], dtypes=BOTH)
ufuncs("hankel1 hankel2 hankel1e hankel2e", POSITIVE, before=[ORDERS], dtypes=BOTH)
ufuncs("jv yv iv kv jve yve ive kve hankel1 hankel2e", uniform((2, 1), -2, 3), POSITIVE)
ufuncs("jn yn kn expn", POSITIVE, before=[DEGREES])
ufuncs("j0 j1 i0 i1 i0e i1e", ANYWHERE, dtypes=("float64", "float32"))
ufuncs("y0 y1 k0 k1 k0e k1e", POSITIVE)
ufuncs("airy fresnel", ANYWHERE, dtypes=(*BOTH, "float32"))
ufuncs("airye sici shichi", POSITIVE, dtypes=BOTH)

ufuncs("erfcx wofz dawsn erfi expm1 rgamma", ANYWHERE, dtypes=BOTH)
ufuncs("expi exp1 log1p lambertw", POSITIVE, dtypes=BOTH)
ufuncs("psi loggamma gamma", ANYWHERE, dtypes=("complex128",))
ufuncs("cosm1 sindg cosdg tandg exp2 exp10 exprel", ANYWHERE)
ufuncs("cbrt ellipkm1", POSITIVE)
ufuncs("ellipk ellipe", SMALL)
ufuncs("ndtri_exp", uniform(3, -4, -0.2))
ufuncs("zeta zetac", uniform(3, 1.5, 5))
ufuncs("zeta", uniform((2, 1), 1.5, 5), POSITIVE)
ufuncs("beta binom poch rel_entr kl_div powm1 huber pseudo_huber owens_t", SHAPE, POSITIVE)
ufuncs("boxcox boxcox1p", SHAPE, SMALL)
ufuncs("inv_boxcox inv_boxcox1p", uniform((2, 1), -0.9, 0.9), SMALL)
ufuncs("voigt_profile", ANYWHERE, SHAPE, POSITIVE)

ufuncs("gammainc gammaincc", SHAPE, POSITIVE, dtypes=("float64", "float32"))
ufuncs("chdtr chdtrc", SHAPE, POSITIVE)
ufuncs("gammaincinv gammainccinv chdtri", SHAPE, UNIT)
ufuncs("betainc betaincc betaincinv betainccinv", SHAPE, POSITIVE, UNIT)
ufuncs("fdtr fdtrc gdtr gdtrc", SHAPE, POSITIVE, POSITIVE)
ufuncs("fdtri", SHAPE, uniform(3, 3, 6), UNIT)
ufuncs("stdtr", SHAPE, ANYWHERE)
ufuncs("stdtrit", uniform((2, 1), 2, 6), UNIT)
ufuncs("pdtr pdtrc", POSITIVE, before=[DEGREES])
row("scipy.special.chndtr", lambda x, nc: sp.chndtr(x, 2.5, nc), POSITIVE, SHAPE, dtypes=DOUBLE)

ufuncs("eval_legendre eval_chebyt eval_chebyu eval_chebyc eval_chebys", SMALL, before=[DEGREES])
ufuncs("eval_sh_legendre eval_sh_chebyt eval_sh_chebyu", UNIT, before=[DEGREES])
ufuncs("eval_hermite eval_hermitenorm eval_laguerre", ANYWHERE, before=[DEGREES])
ufuncs("eval_genlaguerre eval_gegenbauer", SMALL, before=[DEGREES, 0.7])
ufuncs("eval_jacobi eval_sh_jacobi", UNIT, before=[DEGREES, 1.7, 0.4])
ufuncs("hyp0f1", ANYWHERE, before=[1.3], dtypes=BOTH)
ufuncs("hyp1f1", ANYWHERE, before=[ORDERS, 2.2])
# SciPy 1.13 has the right complex values only where the series ends.
ufuncs("hyp1f1", ANYWHERE, before=[-3.0, 2.2], dtypes=("complex128",))
ufuncs("hyperu", POSITIVE, before=[-2.0, 0.4])
ufuncs("hyp2f1", uniform(3, -0.5, 0.5), before=[ORDERS, 0.8, 2.6], dtypes=BOTH)


def python(name, call, *inputs, **options):
    unedited_row(f"special.{name}", lambda *x: call(getattr(sp, name), *x), *inputs, **options)


for name in ("spherical_jn", "spherical_yn", "spherical_in", "spherical_kn"):
    python(name, lambda f, z: (f(DEGREES, z), f(2, z, derivative=True)), uniform(3, 1, 3))
for name in ("jvp", "yvp", "ivp", "kvp"):
    python(name, lambda f, z: f(1.5, z), POSITIVE)
for name in ("softmax", "log_softmax"):
    python(name, lambda f, x: (f(x), f(x, axis=1)), (2, 3))
python("polygamma", lambda f, x: f(DEGREES, x), POSITIVE)
python("multigammaln", lambda f, a: f(a, 3), uniform(3, 1.5, 4))
python("factorial", lambda f, n: f(n), POSITIVE, maps=False)  # SciPy picks out the n >= 0
python("comb", lambda f, n, k: f(n, k), uniform(3, 4, 6), POSITIVE)
python("legendre", lambda f, x: f(3)(x), SMALL)
python("logsumexp", lambda f, a: (f(a), f(a, 0, keepdims=True)), (2, 3), dtypes=(*BOTH, "float32"))
python("logsumexp", lambda f, a, b: f(a, axis=1, b=b), (2, 3), POSITIVE)
python("logsumexp", lambda f, a, b: f(a, b=b, return_sign=True), (3,), fixed([1.0, -9.0, 0.0]))
