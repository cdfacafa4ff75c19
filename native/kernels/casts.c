/* Conversions between all dtypes. NumPy does not expose its own as inner loops. */
#include "kernels.h"

#include <complex.h>
#include <math.h>
#include <string.h>

float hg_half_to_float(uint16_t bits)
{
    const int exponent = bits >> 10 & 0x1F, fraction = bits & 0x3FF;
    float magnitude;
    if (exponent == 0)
        magnitude = fraction * 0x1p-24f;
    else if (exponent == 31)
        magnitude = fraction ? NAN : INFINITY;
    else
        magnitude = (fraction + 1024) * 0x1p-25f * (float)(1u << exponent);
    return bits >> 15 ? -magnitude : magnitude;
}

uint16_t hg_half_from_double(double value)
{
    enum { HALF_NAN = 0x7E00, HALF_INFINITY = 0x7C00, OVERFLOWS_FROM = 65520 };
    uint16_t sign = signbit(value) ? 0x8000 : 0;
    double magnitude = fabs(value);
    if (isnan(value))
        return sign | HALF_NAN;
    if (magnitude >= OVERFLOWS_FROM)
        return sign | HALF_INFINITY;
    /* Rounding to a multiple of the last place carries into the exponent by itself. */
    int exponent = magnitude < 0x1p-14 ? -14 : ilogb(magnitude);
    int significand = (int)rint(ldexp(magnitude, 10 - exponent));
    return (uint16_t)(sign | (((exponent + 14) << 10) + significand));
}

#define AS_IS(x) (x)
#define TRUTH(x) ((x) != 0)
/* The same for a byte. A compiler turns a comparison into a branch if a float is made of it. */
#define TRUTH_OF_BYTE(x) (((x) + 255) >> 8)
#define TO_HALF(x) hg_half_from_double((double)(x))

/* Each entry has a dtype, its C type, and how to load it or store it. There are two lists, since
 * the preprocessor cannot nest a macro in itself. */
#define EACH_SOURCE(X)                                                                            \
    X(HG_BOOL, uint8_t, TRUTH_OF_BYTE) X(HG_INT8, int8_t, AS_IS) X(HG_INT16, int16_t, AS_IS)      \
    X(HG_INT32, int32_t, AS_IS) X(HG_INT64, int64_t, AS_IS) X(HG_UINT8, uint8_t, AS_IS)           \
    X(HG_UINT16, uint16_t, AS_IS) X(HG_UINT32, uint32_t, AS_IS) X(HG_UINT64, uint64_t, AS_IS)     \
    X(HG_FLOAT16, uint16_t, hg_half_to_float) X(HG_FLOAT32, float, AS_IS)                         \
    X(HG_FLOAT64, double, AS_IS) X(HG_COMPLEX64, float complex, AS_IS)                            \
    X(HG_COMPLEX128, double complex, AS_IS)
#define EACH_TARGET(X, ...)                                                                       \
    X(HG_BOOL, uint8_t, TRUTH, __VA_ARGS__) X(HG_INT8, int8_t, AS_IS, __VA_ARGS__)                \
    X(HG_INT16, int16_t, AS_IS, __VA_ARGS__) X(HG_INT32, int32_t, AS_IS, __VA_ARGS__)             \
    X(HG_INT64, int64_t, AS_IS, __VA_ARGS__) X(HG_UINT8, uint8_t, AS_IS, __VA_ARGS__)             \
    X(HG_UINT16, uint16_t, AS_IS, __VA_ARGS__) X(HG_UINT32, uint32_t, AS_IS, __VA_ARGS__)         \
    X(HG_UINT64, uint64_t, AS_IS, __VA_ARGS__) X(HG_FLOAT16, uint16_t, TO_HALF, __VA_ARGS__)      \
    X(HG_FLOAT32, float, AS_IS, __VA_ARGS__) X(HG_FLOAT64, double, AS_IS, __VA_ARGS__)            \
    X(HG_COMPLEX64, float complex, AS_IS, __VA_ARGS__)                                            \
    X(HG_COMPLEX128, double complex, AS_IS, __VA_ARGS__)

/* A complex number that was put together from its parts is stored by parts: one wide load of them
 * would stall until both had reached the cache. */
static inline void store_item(char *to, const void *item, size_t size, bool by_parts)
{
    const size_t first = by_parts ? size / 2 : size;
    memcpy(to, item, first);
    memcpy(to + first, (const char *)item + first, size - first);
}

/* Elements move through memcpy, since a cast may run in place on memory of another type. */
#define CAST_RANGE(Target, store, Source, load, same, from_step, to_step)                         \
    for (intptr_t i = 0; i < n; i++) {                                                            \
        Source source;                                                                            \
        memcpy(&source, from + i * (from_step), sizeof source);                                   \
        Target target = (same) ? (Target)source : (Target)store(load(source));                    \
        store_item(to + i * (to_step), &target, sizeof target, by_parts);                         \
    }

#define DEFINE_CAST(TO, Target, store, FROM, Source, load)                                        \
    static void cast_##FROM##_##TO(char **args, const intptr_t *count, const intptr_t *steps,     \
                                   void *data)                                                    \
    {                                                                                             \
        const char *from = args[0];                                                               \
        char *to = args[1];                                                                       \
        const intptr_t n = *count, from_step = steps[0], to_step = steps[1];                      \
        const intptr_t source_size = sizeof(Source), target_size = sizeof(Target);                \
        const bool same = (int)FROM - (int)TO == 0, by_parts = !same && TO >= HG_COMPLEX64;       \
        (void)data;                                                                               \
        if (from_step == source_size && to_step == target_size)                                   \
            CAST_RANGE(Target, store, Source, load, same, source_size, target_size)               \
        else if (same && from_step == 0 && to_step == target_size && n > 0) {                     \
            Target value;                                                                         \
            memcpy(&value, from, sizeof value);                                                   \
            for (intptr_t i = 0; i < n; i++)                                                      \
                memcpy(to + i * target_size, &value, sizeof value);                               \
        } else                                                                                    \
            CAST_RANGE(Target, store, Source, load, same, from_step, to_step)                     \
    }
#define DEFINE_CASTS_FROM(...) EACH_TARGET(DEFINE_CAST, __VA_ARGS__)
EACH_SOURCE(DEFINE_CASTS_FROM)

#define ENTRY(TO, Target, store, FROM, Source, load)                                              \
    [FROM][TO] = {.loop = cast_##FROM##_##TO, .strided_loop = cast_##FROM##_##TO, .n_inputs = 1,  \
                  .input_dtypes = {FROM}, .output_dtype = TO},
#define ENTRIES_FROM(...) EACH_TARGET(ENTRY, __VA_ARGS__)
static const hg_kernel casts[HG_DTYPE_COUNT][HG_DTYPE_COUNT] = {EACH_SOURCE(ENTRIES_FROM)};

const hg_kernel *hg_cast_kernel(int32_t from, int32_t to) { return &casts[from][to]; }

void hg_store_double(char *target, int32_t dtype, double value)
{
    hg_convert(HG_FLOAT64, &value, 0, dtype, target, 0, 1);
}
