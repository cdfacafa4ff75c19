/* The functions of vector_math.c for one precision, which the includer's macros describe. */

#define Vector NAME(vector)
#define Bits NAME(bits)
#define LANES ((intptr_t)(32 / sizeof(Real)))
#define ALL(value) INTRINSIC(set1)((Real)(value))
#define FMA INTRINSIC(fmadd)
#define SELECT(mask, yes, no) INTRINSIC(blendv)(no, yes, (Vector)(mask))
#define SIGN_BIT ((Word)1 << (8 * sizeof(Real) - 1))
/* Adding this rounds to a whole number, and leaves that number in the low bits. */
#define ROUNDER ALL(1.5 * (double)((Word)1 << FRACTION_BITS))
#define INLINE static inline AVX2 __attribute__((always_inline))

typedef Real Vector __attribute__((vector_size(32)));
typedef Word Bits __attribute__((vector_size(32)));

INLINE Vector NAME(abs)(Vector x) { return (Vector)((Bits)x & ~SIGN_BIT); }

/* The sum of x^i / (first + i * step)!, up to the term of `last`. */
INLINE Vector NAME(series)(Vector x, int first, int step, int last)
{
    Vector sum = ALL(INVERSE_FACTORIALS[last]);
#pragma GCC unroll 16
    for (int order = last - step; order >= first; order -= step)
        sum = FMA(sum, x, ALL(INVERSE_FACTORIALS[order]));
    return sum;
}

INLINE Vector NAME(two_to)(Vector rounded)
{
    return (Vector)(((Bits)rounded + EXPONENT_BIAS) << FRACTION_BITS);
}

/* With x = k ln 2 + r, returns expm1(r), and sets `rounded` to k + ROUNDER. */
INLINE Vector NAME(reduced_expm1)(Vector x, Vector *rounded)
{
    const Real ln2[] = LN2_PARTS;
    *rounded = FMA(x, ALL(1.4426950408889634), ROUNDER);
    Vector k = *rounded - ROUNDER, r = FMA(k, ALL(-ln2[1]), FMA(k, ALL(-ln2[0]), x));
    return FMA(r * r, NAME(series)(r, 2, 1, EXP_DEGREE), r);
}

/* max and min return their second operand if it is NaN. Scaling in two halves reaches both the
 * subnormals and infinity. */
INLINE Vector NAME(exp)(Vector x)
{
    Vector rounded, limited = INTRINSIC(min)(ALL(EXP_HIGHEST), INTRINSIC(max)(ALL(EXP_LOWEST), x));
    Vector mantissa = NAME(reduced_expm1)(limited, &rounded) + 1;
    Vector half = FMA(rounded - ROUNDER, ALL(0.5), ROUNDER);
    return mantissa * NAME(two_to)(half) * NAME(two_to)(rounded - (half - ROUNDER));
}

INLINE Vector NAME(tanh)(Vector x)
{
    Vector rounded, size = INTRINSIC(min)(ALL(20), NAME(abs)(x));
    Vector reduced = NAME(reduced_expm1)(size + size, &rounded), scale = NAME(two_to)(rounded);
    Vector growth = FMA(reduced, scale, scale - 1);
    return (Vector)((Bits)(growth / (growth + 2)) | ((Bits)x & SIGN_BIT));
}

/* Lanes outside the fast range are rare, and go to libm one by one. */
static AVX2 __attribute__((noinline)) Vector NAME(patch)(Vector result, Vector x, int ordinary,
                                                         Real (*function)(Real))
{
    for (int lane = 0; lane < LANES; lane++)
        if (!(ordinary >> lane & 1))
            result[lane] = function(x[lane]);
    return result;
}

INLINE Vector NAME(patched)(Vector result, Vector x, Vector is_ordinary, Real (*function)(Real))
{
    int ordinary = INTRINSIC(movemask)(is_ordinary);
    return ordinary == (1 << LANES) - 1 ? result : NAME(patch)(result, x, ordinary, function);
}

/* With x = 2^e (1 + f) and s = f / (2 + f), log(1 + f) = 2 atanh(s). It is summed so that the
 * exact f comes last. */
INLINE Vector NAME(log)(Vector x)
{
    const Real ln2[] = LN2_PARTS;
    const Bits lowest = (Bits)ALL(0.7071067811865476), one = (Bits)ALL(1);
    Bits shifted = (Bits)x + (one - lowest);
    Vector e = (Vector)((shifted >> FRACTION_BITS) + (Bits)ROUNDER) - (ROUNDER + EXPONENT_BIAS);
    Vector f = (Vector)((shifted & (((Word)1 << FRACTION_BITS) - 1)) + lowest) - 1;
    Vector s = f / (f + 2), z = s * s, half_square = f * f * (Real)0.5;
    Vector tail = ALL(2.0 / (2 * LOG_TERMS + 1));
#pragma GCC unroll 16
    for (int term = LOG_TERMS - 1; term >= 1; term--)
        tail = FMA(tail, z, ALL(2.0 / (2 * term + 1)));
    Vector small = FMA(s, FMA(tail, z, half_square), e * ln2[1]);
    Vector result = FMA(e, ALL(ln2[0]), f - (half_square - small));
    Vector smallest_normal = (Vector)((Bits){0} + ((Word)1 << FRACTION_BITS));
    return NAME(patched)(result, x, (Vector)((x >= smallest_normal) & (x < ALL(INFINITY))),
                         LIBM(log));
}

/* sin(x + quarters * pi / 2) */
INLINE Vector NAME(shifted_sine)(Vector x, int quarters, Real (*function)(Real))
{
    const Real half_pi[] = HALF_PI_PARTS;
    Vector rounded = FMA(x, ALL(0.6366197723675814), ROUNDER), k = rounded - ROUNDER, r = x;
    for (int part = 0; part < 3; part++)
        r = FMA(k, ALL(-half_pi[part]), r);
    Vector z = -r * r;
    Vector sine = FMA(r * z, NAME(series)(z, 3, 2, SIN_DEGREE), r);
    Vector cosine = NAME(series)(z, 0, 2, COS_DEGREE);
    Bits quadrant = (Bits)rounded + (Word)quarters;
    Vector chosen = SELECT(quadrant << (8 * sizeof(Real) - 1), cosine, sine);
    Vector result = (Vector)((Bits)chosen ^ ((quadrant << (8 * sizeof(Real) - 2)) & SIGN_BIT));
    return NAME(patched)(result, x, (Vector)(NAME(abs)(x) < ALL(TRIG_LIMIT)), function);
}

INLINE Vector NAME(sin)(Vector x) { return SELECT(x == 0, x, NAME(shifted_sine)(x, 0, LIBM(sin))); }
INLINE Vector NAME(cos)(Vector x) { return NAME(shifted_sine)(x, 1, LIBM(cos)); }

/* Strided and leftover elements go through the same vector code, so that an element's result does
 * not depend on where it stands. */
INLINE Vector NAME(gather)(const char *from, intptr_t step, intptr_t count)
{
    Vector x = ALL(1);
    for (intptr_t lane = 0; lane < LANES && lane < count; lane++)
        x[lane] = *(const Real *)(from + lane * step);
    return x;
}

INLINE void NAME(scatter)(Vector x, char *to, intptr_t step, intptr_t count)
{
    for (intptr_t lane = 0; lane < LANES && lane < count; lane++)
        *(Real *)(to + lane * step) = x[lane];
}

#define LOAD(array) INTRINSIC(loadu)((const Real *)(array) + i)
#define VECTOR_LOOP(name)                                                                         \
    static AVX2 void NAME(name##_loop)(char **args, const intptr_t *count, const intptr_t *steps, \
                                       void *data __attribute__((unused)))

#define UNARY(name)                                                                               \
    VECTOR_LOOP(name)                                                                             \
    {                                                                                             \
        char *xs = args[0], *out = args[1];                                                       \
        intptr_t i = 0, n = *count;                                                               \
        if (steps[0] == sizeof(Real) && steps[1] == sizeof(Real))                                 \
            _Pragma("GCC unroll 2") for (; i + LANES <= n; i += LANES)                            \
                INTRINSIC(storeu)((Real *)out + i, NAME(name)(LOAD(xs)));                         \
        for (; i < n; i += LANES)                                                                 \
            NAME(scatter)(NAME(name)(NAME(gather)(xs + i * steps[0], steps[0], n - i)),           \
                          out + i * steps[1], steps[1], n - i);                                   \
    }

#define BINARY_RANGE(result, x_value, y_value)                                                    \
    for (; i + LANES <= n; i += LANES) {                                                          \
        const Vector x = x_value, y = y_value;                                                    \
        INTRINSIC(storeu)((Real *)out + i, result);                                               \
    }

/* The arithmetic is NumPy's to the bit. These loops only cost less to call on a few elements. */
#define BINARY(name, result, scalar_result)                                                       \
    VECTOR_LOOP(name)                                                                             \
    {                                                                                             \
        char *xs = args[0], *ys = args[1], *out = args[2];                                        \
        intptr_t i = 0, n = *count, item = sizeof(Real);                                          \
        const intptr_t x_step = steps[0], y_step = steps[1], out_step = steps[2];                 \
        const Vector first_x = ALL(*(Real *)xs), first_y = ALL(*(Real *)ys);                      \
        if (out_step == item && x_step == item && y_step == item)                                 \
            BINARY_RANGE(result, LOAD(xs), LOAD(ys))                                              \
        else if (out_step == item && x_step == item && y_step == 0)                               \
            BINARY_RANGE(result, LOAD(xs), first_y)                                               \
        else if (out_step == item && x_step == 0 && y_step == item)                               \
            BINARY_RANGE(result, first_x, LOAD(ys))                                               \
        else if (out_step == item && x_step == 0 && y_step == 0)                                  \
            BINARY_RANGE(result, first_x, first_y)                                                \
        for (; i < n; i++) {                                                                      \
            const Real x = *(Real *)(xs + i * x_step), y = *(Real *)(ys + i * y_step);            \
            *(Real *)(out + i * out_step) = scalar_result;                                        \
        }                                                                                         \
    }

UNARY(exp)
UNARY(log)
UNARY(tanh)
UNARY(sin)
UNARY(cos)
BINARY(add, x + y, x + y)
BINARY(subtract, x - y, x - y)
BINARY(multiply, x * y, x * y)
BINARY(divide, x / y, x / y)
BINARY(chain, INTRINSIC(andnot)((Vector)(x == 0), x * y), x == 0 ? 0 : x * y)
BINARY(chain_both, INTRINSIC(andnot)((Vector)((x == 0) | (y == 0)), x * y),
       x == 0 || y == 0 ? 0 : x * y)

#undef NAME
#undef INTRINSIC
#undef Real
#undef Word
#undef FRACTION_BITS
#undef EXPONENT_BIAS
#undef LIBM
#undef EXP_DEGREE
#undef EXP_LOWEST
#undef EXP_HIGHEST
#undef LOG_TERMS
#undef SIN_DEGREE
#undef COS_DEGREE
#undef TRIG_LIMIT
#undef LN2_PARTS
#undef HALF_PI_PARTS
