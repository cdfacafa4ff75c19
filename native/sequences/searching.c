/* searchsorted. Most tables are evenly spaced, so each key's place is first guessed from the
 * table's ends, and then checked. The other keys are bisected, several at once and without
 * branches, so that their loads overlap. */
#include "sequences.h"

#include <math.h>

/* After a batch of keys with mostly wrong guesses, the next BATCHES_WITHOUT_GUESSES go without
 * guessing. */
enum { BATCH = 64, AT_ONCE = 8, BATCHES_WITHOUT_GUESSES = 15, LONGEST_WITHOUT_GUESSES = 4 };

typedef struct {
    const char *data;
    int64_t length, step;
} table;

/* Whether an entry lies before the key's place. NaNs sort last, so that this holds for a key that
 * is no NaN. */
#define IS_BEFORE(entry, key) (is_right ? (entry) <= (key) : (entry) < (key))

#define DEFINE_SEARCH(Type)                                                                        \
    /* Finds the places of the `count` keys that `which` lists. */                                 \
    INLINE void bisect_##Type(table t, bool is_right, const Type *keys, const int64_t *which,      \
                              int count, int64_t *places)                                          \
    {                                                                                              \
        int64_t low[AT_ONCE] = {0};                                                                \
        Type key[AT_ONCE];                                                                         \
        for (int k = 0; k < count; k++)                                                            \
            key[k] = keys[which[k]];                                                               \
        for (int64_t left = t.length; left > 1; left -= left / 2)                                  \
            for (int k = 0; k < count; k++)                                                        \
                low[k] += left / 2 & -(int64_t)IS_BEFORE(                                          \
                    AT(Type, t.data, low[k] + left / 2, t.step), key[k]);                          \
        for (int k = 0; k < count; k++)                                                            \
            places[which[k]] = low[k] + IS_BEFORE(AT(Type, t.data, low[k], t.step), key[k]);       \
    }                                                                                              \
                                                                                                   \
    static int64_t place_of_nan_##Type(table t, bool is_right)                                     \
    {                                                                                              \
        int64_t low = 0, high = t.length;                                                          \
        while (!is_right && low < high) {                                                          \
            const int64_t middle = low + (high - low) / 2;                                         \
            if (isnan((double)AT(Type, t.data, middle, t.step)))                                   \
                high = middle;                                                                     \
            else                                                                                   \
                low = middle + 1;                                                                  \
        }                                                                                          \
        return high;                                                                               \
    }                                                                                              \
                                                                                                   \
    /* Sets the places of the keys, and returns a bit for each that was guessed wrong. */          \
    INLINE uint64_t guess_##Type(table t, bool is_right, const Type *keys, int count,              \
                                 int64_t *places)                                                  \
    {                                                                                              \
        const double first = (double)AT(Type, t.data, 0, t.step), last = (double)(t.length - 2);   \
        const double span = (double)AT(Type, t.data, t.length - 1, t.step) - first;                \
        const double scale = (last + 1) / span;                                                    \
        uint64_t wrong = 0;                                                                        \
        for (int k = count - 1; k >= 0; k--) {                                                     \
            const Type key = keys[k];                                                              \
            double guess = ((double)key - first) * scale;                                          \
            guess = guess > 0 ? guess : 0; /* a NaN becomes 0 */                                   \
            const int64_t i = (int64_t)(guess < last ? guess : last);                              \
            const bool past_low = IS_BEFORE(AT(Type, t.data, i, t.step), key);                     \
            const bool past_high = IS_BEFORE(AT(Type, t.data, i + 1, t.step), key);                \
            places[k] = i + past_low + past_high;                                                  \
            wrong = 2 * wrong + ((!past_low & (i > 0)) | (past_high & (i < t.length - 2)));        \
        }                                                                                          \
        return wrong;                                                                              \
    }                                                                                              \
                                                                                                   \
    INLINE void search_side_##Type(table t, bool is_right, const Type *keys, int64_t n_keys,       \
                                   int64_t *places)                                                \
    {                                                                                              \
        for (int64_t rest = 0, first = 0; first < n_keys; first += BATCH) {                        \
            const int count = (int)hg_min(n_keys - first, BATCH);                                  \
            const bool guesses = rest-- <= 0 && t.length > LONGEST_WITHOUT_GUESSES;                \
            uint64_t left = UINT64_MAX >> (BATCH - count);                                         \
            if (guesses)                                                                           \
                left = guess_##Type(t, is_right, keys + first, count, places + first);             \
            int64_t which[BATCH];                                                                  \
            int n_left = 0, done = 0;                                                              \
            for (; left; left &= left - 1)                                                         \
                which[n_left++] = first + __builtin_ctzll(left);                                   \
            if (guesses && 4 * n_left > 3 * count)                                                 \
                rest = BATCHES_WITHOUT_GUESSES;                                                    \
            for (; done + AT_ONCE <= n_left; done += AT_ONCE)                                      \
                bisect_##Type(t, is_right, keys, which + done, AT_ONCE, places);                   \
            for (; done < n_left; done++)                                                          \
                bisect_##Type(t, is_right, keys, which + done, 1, places);                         \
        }                                                                                          \
        for (int64_t k = 0; k < n_keys; k++)                                                       \
            if (isnan((double)keys[k]))                                                            \
                places[k] = place_of_nan_##Type(t, is_right);                                      \
    }                                                                                              \
                                                                                                   \
    static void search_##Type(table t, bool is_right, const void *keys, int64_t n_keys,            \
                              int64_t *places)                                                     \
    {                                                                                              \
        if (is_right)                                                                              \
            search_side_##Type(t, true, keys, n_keys, places);                                     \
        else                                                                                       \
            search_side_##Type(t, false, keys, n_keys, places);                                    \
    }

DEFINE_SEARCH(float)
DEFINE_SEARCH(double)
DEFINE_SEARCH(int32_t)
DEFINE_SEARCH(int64_t)

bool hg_search_sorted(const hg_tensor *const *inputs, const hg_tensor *const *outputs,
                      const int64_t *params)
{
    static void (*const searches[HG_DTYPE_COUNT])(table, bool, const void *, int64_t, int64_t *) = {
        [HG_FLOAT32] = search_float, [HG_FLOAT64] = search_double,
        [HG_INT32] = search_int32_t, [HG_INT64] = search_int64_t};
    const hg_tensor *tables = inputs[0], *out = outputs[0];
    if (tables->size == 0 || out->size == 0) {
        memset(out->data, 0, hg_bytes(out));
        return true;
    }
    if (!searches[tables->dtype])
        return false;
    const int n_stacked = tables->ndim - 1;
    const int64_t n_keys = hg_size_of_axes(out, n_stacked, out->ndim);
    hg_workspace space;
    const char *keys = hg_contiguous_data(&space, inputs[1]);
    for (int64_t i = 0; keys && i * n_keys < out->size; i++) {
        const table t = {hg_member(tables, n_stacked, i), hg_last_dim(tables),
                         hg_last_stride(tables)};
        searches[tables->dtype](t, params[0], keys + i * n_keys * hg_itemsize(tables->dtype),
                                n_keys, (int64_t *)out->data + i * n_keys);
    }
    hg_workspace_close(&space);
    return keys != NULL;
}
