/* The C parts of `Var` and of the `Memory` that a Var shares with its views.
 *
 * A Var on its own is a handle. Once it has a view, both lie in a Memory, whose `contents` is the
 * value of all the elements. Each then has a `layout`: an ndarray of which only the address, shape
 * and strides count, so that NumPy itself says which elements it has. Its handle is then a cache,
 * which a write to the memory empties and the next use fills again.
 *
 * A Var on its own, or the contents of a Memory, may instead be taped: its value is on a tape, and
 * it gets a handle only when something asks for one. See taping.h. */
#ifndef HG_VARS_H
#define HG_VARS_H

#include "glue.h"

typedef struct glue_var {
    PyObject_HEAD
    glue_handle *handle;        /* NULL after a write to its memory */
    glue_handle *earlier;       /* NULL, or its handle before a write through another Var */
    struct glue_memory *memory; /* NULL while it is on its own, and so is `layout` */
    PyArrayObject *layout;
    /* Links in a list. While its handle is up to date, a Var in a memory is in that memory's
     * `readers`. A taped Var is in its tape's `live`. `link` is the address of the pointer to this
     * Var in the list, or NULL if it is in none. */
    struct glue_var *next_reader, **link;
    PyObject *weak_references;
    struct glue_tape *tape; /* NULL unless it is taped, and then it has this `shape` */
    int64_t *slots;         /* NULL, or the slot of each element, once some have been written */
    hg_slot slot;           /* if `slots` is NULL, the slot of its first element */
    hg_shape shape;
    /* For a large array: how often the tape has wanted a part of it, and how often the threshold
     * for moving it to the tape has doubled. See glue_is_worth_moving. */
    uint32_t n_requests;
    uint8_t n_doublings;
    /* Python's garbage collector does not track it. A new taped Var is left so, which saves
     * time. */
    bool skips_gc;
    bool is_array;  /* even without axes it stands for an ndarray, and not a scalar */
    bool is_number; /* it stands for a Python number, which takes the other operand's precision */
} glue_var;

typedef struct glue_memory {
    PyObject_HEAD
    glue_var *contents;        /* in the shape of `root`, or a reshape of that; or NULL */
    PyObject *root;            /* the layout of all its elements */
    /* NULL, or the memory that this one is a part of. The outer one lists the readers of both. */
    struct glue_memory *outer;
    glue_var *readers;
    char *address;
    bool is_direct; /* `root` is in C order and `contents` is set, so C can place views in it */
    /* Whether a tape has used views of this memory, or written into it. The graph has no var for
     * such a view or write. */
    bool has_taped_views, has_taped_writes;
} glue_memory;

/* vars.c */
extern PyTypeObject glue_var_type, glue_memory_type;

static inline glue_var *glue_as_var(PyObject *object)
{
    return Py_IS_TYPE(object, glue.var_type) ? (glue_var *)object : NULL;
}

static inline bool glue_is_array(const glue_var *var)
{
    return var->is_array || var->memory || (var->handle && hg_type_of(var->handle->var)->ndim > 0);
}

static inline bool glue_is_array_var(PyObject *object)
{
    return glue_as_var(object) && glue_is_array(glue_as_var(object));
}

/* -1 for a Var that was never given a value. Neither of these brings a Var up to date. */
int32_t glue_dtype_of_var(const glue_var *var);
int glue_rank_of_var(const glue_var *var);
/* Puts a Var into a memory. It takes over `layout`, which may be NULL after an error. */
bool glue_join(glue_var *var, glue_memory *memory, PyObject *layout);
/* Gives a Var that is on its own a new memory. `layout` is as above, or None for C order. */
bool glue_give_memory(glue_var *var, PyObject *layout);
void glue_forget_handle(glue_var *var);
/* Takes over `handle`, which may be NULL, and takes the Var out of any memory or tape. */
void glue_give_handle(glue_var *var, glue_handle *handle);
void glue_prepare_var_type(PyTypeObject *type);

static inline void glue_unlist(glue_var *var)
{
    if (var->link && (*var->link = var->next_reader))
        var->next_reader->link = var->link;
    var->link = NULL;
}

static inline void glue_enlist(glue_var *var, glue_var **list)
{
    var->link = list;
    if ((var->next_reader = *list))
        var->next_reader->link = &var->next_reader;
    *list = var;
}

/* A new Var that is in a memory, and gets its value at its first use. */
PyObject *glue_var_within(glue_memory *memory, PyArrayObject *layout);

/* layouts.c. A function that returns false or NULL has declined, unless an error is set. */

/* Where some elements are: a view of the value `base`. */
typedef struct {
    hg_handle base;
    int ndim;
    int64_t dims[HG_MAX_RANK], map[3 * HG_MAX_RANK];
    bool is_whole;
} placement;

bool glue_place_layout(const glue_memory *memory, PyArrayObject *layout, placement *place);
/* Finds the placement of `x[key]` in an `x` of this shape. It declines unless the key has only
 * integers, slices, None and `...`. */
bool glue_place_key(PyObject *key, int ndim, const int64_t *dims, placement *place, bool *is_view);
PyObject *glue_layout_within(PyArrayObject *base, int ndim, const int64_t *dims,
                             const int64_t *strides, char *data);
PyObject *glue_layout_at(PyArrayObject *layout, int ndim, const int64_t *dims, const int64_t *map);
/* The announced view of a Var whose handle is up to date. It shares the memory of an array. */
PyObject *glue_take_view(glue_var *base, int ndim, const int64_t *dims, const int64_t *map);
/* False only if two layouts in a memory with this root surely have no element in common. */
bool glue_may_overlap(PyArrayObject *first, PyArrayObject *second, PyObject *root);
bool glue_has_other_order(PyObject *operand);
/* Gives the new result of an elementwise op the order in memory that NumPy would give it. */
bool glue_lay_out_like(PyObject *result, PyObject *const *operands, Py_ssize_t count);
GLUE_FUNCTION(glue_view);
GLUE_FUNCTION(glue_reshape);
GLUE_FUNCTION(glue_is_reordered);
GLUE_FUNCTION(glue_lay_out);

/* var_ops.c. These give the announced result, or decline. */
PyObject *glue_apply_ufunc(const hg_rule *rule, PyObject *const *operands, Py_ssize_t count);
PyObject *glue_apply_product(const hg_rule *matmul, PyObject *const *operands);

/* adoption.c */
/* The ndarray that owns an array's memory (borrowed), or NULL if another kind of object owns it. */
PyObject *glue_owner_of(PyObject *array);
/* False only if the ndarray surely has not been adopted. */
bool glue_may_be_adopted(PyObject *array);
/* Borrowed: the memory that has adopted a real array, if that is quickly found. */
glue_memory *glue_adopter_of(PyObject *array);
GLUE_FUNCTION(glue_array_subclass);
GLUE_FUNCTION(glue_set_class);

#endif
