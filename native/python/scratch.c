/* Help for built-in callbacks on large arrays. Their temporaries come from the engine's pool:
 * malloc gives such blocks back to the system, and faulting them in again costs a quarter of the
 * time of a 512x512 gradient. */
#include "glue.h"

static void *pooled_malloc(void *context __attribute__((unused)), size_t bytes)
{
    return hg_scratch_new(bytes);
}

static void *pooled_calloc(void *context __attribute__((unused)), size_t count, size_t size)
{
    size_t bytes;
    void *block = __builtin_mul_overflow(count, size, &bytes) ? NULL : hg_scratch_new(bytes);
    return block ? memset(block, 0, bytes) : NULL;
}

static void *pooled_realloc(void *context __attribute__((unused)), void *old, size_t bytes)
{
    if (old && bytes <= hg_scratch_capacity(old))
        return old;
    void *block = hg_scratch_new(bytes);
    if (block && old) {
        memcpy(block, old, hg_scratch_capacity(old));
        hg_scratch_free(old);
    }
    return block;
}

static void pooled_free(void *context __attribute__((unused)), void *block,
                        size_t bytes __attribute__((unused)))
{
    hg_scratch_free(block);
}

/* call_pooled(function, *args) */
GLUE_FUNCTION(glue_call_pooled)
{
    static PyDataMem_Handler handler = {
        .name = "hatchgrad",
        .version = 1,
        .allocator = {.malloc = pooled_malloc, .calloc = pooled_calloc, .realloc = pooled_realloc,
                      .free = pooled_free},
    };
    static PyObject *capsule;
    if (!capsule && !(capsule = PyCapsule_New(&handler, GLUE_HANDLER_NAME, NULL)))
        return NULL;
    return glue_call_with_handler(capsule, args, n_args);
}

bool glue_as_tensor(PyObject *object, hg_tensor *t)
{
    PyArrayObject *array = (PyArrayObject *)object;
    if (!PyArray_Check(object) || PyArray_NDIM(array) > HG_MAX_RANK)
        return false;
    *t = (hg_tensor){
        .data = PyArray_BYTES(array),
        .dims = (int64_t *)PyArray_DIMS(array),
        .strides = (int64_t *)PyArray_STRIDES(array),
        .size = PyArray_SIZE(array),
        .ndim = PyArray_NDIM(array),
        .dtype = glue_dtype_code((PyObject *)PyArray_DESCR(array)),
    };
    return t->dtype >= 0;
}

/* copy_tiled(target, source) -> False unless both are arrays of one shape */
GLUE_FUNCTION(glue_copy_tiled)
{
    hg_tensor to, from;
    if (!glue_as_tensor(args[0], &to) || !glue_as_tensor(args[1], &from) ||
        !PyArray_SAMESHAPE((PyArrayObject *)args[0], (PyArrayObject *)args[1]))
        Py_RETURN_FALSE;
    Py_BEGIN_ALLOW_THREADS
    hg_copy(&from, &to);
    Py_END_ALLOW_THREADS
    Py_RETURN_TRUE;
}
