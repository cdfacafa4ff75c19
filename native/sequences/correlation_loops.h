/* The two inner loops of a correlation. correlation.c includes this once for each dtype and
 * instruction set, with REAL, VECTOR_BYTES, the function attribute TARGET and NAMED(name) defined.
 * Products and sums round separately, and in one order on every instruction set. */

#define LANES (VECTOR_BYTES / (int)sizeof(REAL))
typedef REAL NAMED(vector)
    __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(REAL)), may_alias));
#define VECTOR NAMED(vector)

/* Sets `count` values of a Type, which is a number or a vector, at `out + i`. */
#define SUM_TAPS(Type, count, i)                                                                   \
    do {                                                                                           \
        Type totals[count] = {0};                                                                  \
        for (int64_t first = 0; first < n_taps; first += LONGEST_RUNNING_SUM) {                    \
            Type sums[count] = {0};                                                                \
            for (int64_t t = first; t < hg_min(first + LONGEST_RUNNING_SUM, n_taps); t++)          \
                for (int v = 0; v < count; v++)                                                    \
                    sums[v] += ((const Type *)(signal + taps[t].offset + (i)))[v] *                \
                               (REAL)taps[t].weight;                                               \
            for (int v = 0; v < count; v++)                                                        \
                totals[v] += sums[v];                                                              \
        }                                                                                          \
        for (int v = 0; v < count; v++)                                                            \
            ((Type *)(out + (i)))[v] = totals[v];                                                  \
    } while (0)

/* Computes neighbouring outputs, with one in each lane. */
TARGET static void NAMED(sum_taps)(const void *from, const tap *taps, int64_t n_taps, void *to,
                                   int64_t length)
{
    const REAL *signal = from;
    REAL *out = to;
    int64_t i = 0;
    for (; i + 4 * LANES <= length; i += 4 * LANES)
        SUM_TAPS(VECTOR, 4, i);
    for (; i < length && length >= LANES; i += LANES)
        SUM_TAPS(VECTOR, 1, hg_min(i, length - LANES)); /* the last may overlap the one before */
    for (; i < length; i++)
        SUM_TAPS(REAL, 1, i);
}

/* Computes one output, with the kernel's elements in the lanes. */
TARGET static double NAMED(dot)(const void *left, const void *right, int64_t length)
{
    enum { BYTES = 128, N_VECTORS = BYTES / VECTOR_BYTES, WIDTH = BYTES / sizeof(REAL) };
    const REAL *a = left, *b = right;
    double total = 0;
    int64_t i = 0;
    while (i + WIDTH <= length) {
        union {
            VECTOR vectors[N_VECTORS];
            REAL lanes[WIDTH];
        } sums;
        VECTOR running[N_VECTORS] = {0};
        for (int n = 0; n < LONGEST_RUNNING_SUM && i + WIDTH <= length; n++, i += WIDTH)
            for (int v = 0; v < N_VECTORS; v++)
                running[v] += ((const VECTOR *)(a + i))[v] * ((const VECTOR *)(b + i))[v];
        for (int v = 0; v < N_VECTORS; v++)
            sums.vectors[v] = running[v];
        for (int half = WIDTH / 2; half > 0; half /= 2)
            for (int lane = 0; lane < half; lane++)
                sums.lanes[lane] += sums.lanes[lane + half];
        total += sums.lanes[0];
    }
    for (; i < length; i++)
        total += a[i] * b[i];
    return total;
}

#undef LANES
#undef VECTOR
#undef SUM_TAPS
#undef REAL
#undef NAMED
