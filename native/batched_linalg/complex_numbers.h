/* The complex `number` of the batched kernels: one vec of real parts and one of imaginary parts.
 * With one lane, that is the layout that LAPACK takes. */
typedef struct {
    vec re, im;
} number;
enum { PARTS = 2 };

INLINE number from_parts(vec re, vec im) { return (number){re, im}; }
INLINE vec real_part(number x) { return x.re; }
INLINE vec imaginary_part(number x) { return x.im; }
INLINE number conjugate_of(number x) { return (number){x.re, -x.im}; }

INLINE number either(mask where, number yes, number no)
{
    return (number){choose(where, yes.re, no.re), choose(where, yes.im, no.im)};
}

INLINE number negative(number x) { return (number){-x.re, -x.im}; }
INLINE number plus(number x, number y) { return (number){x.re + y.re, x.im + y.im}; }
INLINE number minus(number x, number y) { return (number){x.re - y.re, x.im - y.im}; }
INLINE number scaled(number x, vec factor) { return (number){x.re * factor, x.im * factor}; }
INLINE number over(number x, vec divisor) { return (number){x.re / divisor, x.im / divisor}; }

INLINE number times(number x, number y)
{
    return (number){subtract_product(x.re * y.re, x.im, y.im),
                    add_product(x.re * y.im, x.im, y.re)};
}

INLINE number plus_product(number sum, number x, number y)
{
    return (number){subtract_product(add_product(sum.re, x.re, y.re), x.im, y.im),
                    add_product(add_product(sum.im, x.re, y.im), x.im, y.re)};
}

INLINE number minus_product(number sum, number x, number y)
{
    return (number){add_product(subtract_product(sum.re, x.re, y.re), x.im, y.im),
                    subtract_product(subtract_product(sum.im, x.re, y.im), x.im, y.re)};
}

/* Adds the real part of conj(x) y. */
INLINE vec plus_inner(vec sum, number x, number y)
{
    return add_product(add_product(sum, x.re, y.re), x.im, y.im);
}

/* The cheap measure by which LAPACK picks pivots. */
INLINE vec size_of(number x) { return magnitude(x.re) + magnitude(x.im); }

INLINE vec modulus(number x)
{
    const scaling by = scaling_for(size_of(x));
    const number near_one = scaled(x, by.down);
    return root(plus_inner(ZERO, near_one, near_one)) * by.up;
}

/* Prepares x for `divided`. The result is 1 / x, computed with scaling so that no square leaves the
 * range. */
INLINE number as_divisor(number x)
{
    const scaling by = scaling_for(size_of(x));
    const number near_one = scaled(x, by.down);
    return scaled(over(conjugate_of(near_one), plus_inner(ZERO, near_one, near_one)), by.down);
}

INLINE number divided(number x, number divisor) { return times(x, divisor); }
