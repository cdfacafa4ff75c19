/* Each thread's last error, and the allocations and formatting that go with it. */
#include "base.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local hg_error last_code;
static _Thread_local char last_message[2048];

hg_error hg_error_code(void) { return last_code; }

const char *hg_error_message(void) { return last_message; }

int hg_fail(hg_error code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_message, sizeof last_message, format, arguments);
    va_end(arguments);
    last_code = code;
    return 0;
}

static _Atomic int64_t allocations_until_failure = -1;

int64_t hg_fail_allocation_after(int64_t count)
{
    return atomic_exchange(&allocations_until_failure, count);
}

bool hg_may_allocate(void)
{
    return allocations_until_failure < 0 || allocations_until_failure-- != 0;
}

bool hg_out_of_memory(void)
{
    return hg_fail(HG_NO_MEMORY,
                   "the engine ran out of memory; drop some Vars or use smaller ones");
}

void *hg_realloc(void *block, size_t bytes)
{
    void *moved = hg_may_allocate() ? realloc(block, bytes ? bytes : 1) : NULL;
    if (!moved)
        hg_out_of_memory();
    return moved;
}

void *hg_malloc(size_t bytes)
{
    void *block = hg_may_allocate() ? malloc(bytes ? bytes : 1) : NULL;
    if (!block)
        hg_out_of_memory();
    return block;
}

void hg_free(void *block) { free(block); }

char *hg_copy_text(const char *text)
{
    size_t bytes = strlen(text) + 1;
    char *copy = hg_malloc(bytes);
    return copy ? memcpy(copy, text, bytes) : NULL;
}

const char *hg_dtype_name(int32_t dtype)
{
    static const char *const names[HG_DTYPE_COUNT] = {
        "bool",   "int8",   "int16",   "int32",   "int64",   "uint8",     "uint16",
        "uint32", "uint64", "float16", "float32", "float64", "complex64", "complex128",
    };
    return names[dtype];
}

hg_shape_text hg_format_dims(int ndim, const int64_t *dims)
{
    hg_shape_text shape;
    char *end = shape.text;
    *end++ = '(';
    for (int axis = 0; axis < ndim; axis++)
        end += snprintf(end, 23, axis ? ", %" PRId64 : "%" PRId64, dims[axis]);
    strcpy(end, ndim == 1 ? ",)" : ")");
    return shape;
}
