/* The special functions on one number. The loops use them where the CPU has no FMA, and for the
 * rare arguments that the vector code does not cover. */
#define _DEFAULT_SOURCE /* for lgamma_r: lgamma writes to a global, which threads would share */
#define _REENTRANT 1    /* the same on macOS */
#include "scalar.h"

#include <complex.h>
#include <math.h>
#include <string.h>

#define REAL_BITS 64
typedef double real;
#include "coefficients.h"

double hg_expit(double x)
{
    const double decay = exp(-fabs(x));
    return (x >= 0 ? 1 : decay) / (1 + decay);
}

double hg_log_expit(double x) { return -((x < 0 ? -x : 0) + log1p(exp(-fabs(x)))); }

double hg_logit(double x) { return x < 0.25 || x > 0.75 ? log(x / (1 - x)) : 2 * atanh(2 * x - 1); }

double hg_xlogy(double x, double y) { return x == 0 && !isnan(y) ? 0 : x * log(y); }
double hg_xlog1py(double x, double y) { return x == 0 && !isnan(y) ? 0 : x * log1p(y); }

double hg_sech2(double x)
{
    const double decay = exp(-2 * fabs(x));
    return 4 * decay / (1 + decay * (2 + decay));
}

/* For a large negative x, the rounding of erfc's argument would cost hundreds of ulps. That error
 * is corrected to first order. */
double hg_ndtr(double x)
{
    const double root_half[] = {0.7071067811865476, -4.833646656726457e-17};
    const double y = -x * root_half[0], tail = 0.5 * erfc(y);
    if (!(y > 1 && tail > 0))
        return tail;
    const double lost = fma(-x, root_half[0], -y) - x * root_half[1];
    return tail - tail * (lost * (y + sqrt(y * y + 2)));
}

double hg_gammaln(double x)
{
    int sign;
    return isfinite(x) ? lgamma_r(x, &sign) : x;
}

static double horner(double x, const double *coefficients, int count)
{
    double sum = 0;
    while (count-- > 0)
        sum = sum * x + coefficients[count];
    return sum;
}
#define HORNER(x, coefficients) horner(x, coefficients, sizeof coefficients / sizeof(double))

double hg_psi(double x)
{
    if (x < 0) {
        const double pi = 2 * HALF_PI[0], fraction = x - round(x);
        return fraction == 0 ? NAN : hg_psi(1 - x) - pi / tan(pi * fraction);
    }
    if (x >= GAMMA_FAR)
        return log(x) - (0.5 + HORNER(1 / (x * x), DIGAMMA_FAR) / x) / x;
    double steps = x < 1 ? -1 / x : 0;
    while (x >= 3)
        steps += 1 / --x;
    const double past_one = x < 1 ? x : x - 1;
    const double past_root = (past_one - (DIGAMMA_ROOT[0] - 1)) - DIGAMMA_ROOT[1];
    return steps + past_root * HORNER(past_one - 1, DIGAMMA_NEAR);
}

void hg_complex_exp(double *parts)
{
    double complex z;
    memcpy(&z, parts, sizeof z);
    z = cexp(z);
    memcpy(parts, &z, sizeof z);
}

void hg_complex_sign(double *parts)
{
    const double larger = fmax(fabs(parts[0]), fabs(parts[1]));
    const double scale = larger > 0x1p1000 ? 0.25 : larger < 0x1p-900 ? 0x1p200 : 1;
    const double re = scale * parts[0], im = scale * parts[1], size = hypot(re, im);
    if (isinf(re) && isinf(im)) {
        parts[0] = parts[1] = NAN;
    } else if (isinf(size)) {
        parts[0] = isinf(re) ? copysign(1, re) : 0;
        parts[1] = isinf(im) ? copysign(1, im) : 0;
    } else {
        parts[0] = size == 0 ? 0 : re / size;
        parts[1] = size == 0 ? 0 : im / size;
    }
}
