/* Each thread's last error, and the allocations and formatting that go with it. */
#include "engine.h"

#include <inttypes.h>
#include <stdarg.h>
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

static void *checked(void *block, size_t bytes)
{
    if (!block)
        hg_fail(HG_NO_MEMORY, "could not allocate %zu bytes; drop some Vars or use smaller ones",
                bytes);
    return block;
}

bool hg_out_of_memory(void) { return hg_fail(HG_NO_MEMORY, "no memory for a kernel; drop some Vars"); }

void *hg_malloc(size_t bytes) { return checked(malloc(bytes ? bytes : 1), bytes); }

void *hg_realloc(void *block, size_t bytes) { return checked(realloc(block, bytes), bytes); }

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
