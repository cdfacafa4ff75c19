/* A search for what a callback reaches, which outside.c makes for watched.c. */
#pragma once

#include "glue.h"

enum {
    MOST_FUNCTIONS = 32, /* functions searched for one callback, the nearest first */
    MOST_ITEMS = 64,     /* items looked at in one container; of a sequence, the last ones */
    DEEPEST_NEST = 3,
    /* Elements of an array that are compared: to tell whether the program has changed it, and to
     * tell whether a call has written into it. */
    MANY_SAMPLES = 512,
    FEW_SAMPLES = 32
};

/* The fields of a binding. The owner is a cell, or a module's dict. */
enum { OWNER, NAME, VALUE };

/* A function to search, and the arguments that a method or a partial has bound to it. */
typedef struct {
    PyObject *function, *self, *args, *keywords;
} bound_function;

/* The state of one search. Its pointers are borrowed, as no Python but `glue.names_in` runs. */
typedef struct {
    bound_function found[MOST_FUNCTIONS];
    int n_found;
    PyObject *bindings, *values, *updated, **assigned; /* lists, made on first use */
    bool reaches_state, reads_state, may_wait, failed;
    /* Of the use that is being followed: it only stores into its object or counts it up; and it
     * has passed through an object that can change. */
    bool is_update, is_within_state;
    /* Hashes of the numbers, texts and arrays that it reads and that can change in place, or 0 if
     * there are none. `rough_digest` takes FEW_SAMPLES of each array. `digest` takes MANY_SAMPLES
     * if the search `is_thorough`, and is otherwise the same. */
    uint64_t digest, rough_digest;
    bool is_thorough;
    bool is_shared; /* some callback stores into a name or a key that leads to that state */
} search;

static inline PyObject *bound_in(PyObject *owner, PyObject *name)
{
    return PyCell_Check(owner) ? PyCell_GET(owner) : PyDict_GetItem(owner, name);
}

static inline bool holds_var(PyObject *value)
{
    return PyObject_TypeCheck(value, glue.var_holder_type);
}

/* Fills in `s`. `assigned` collects the variables that the callback assigns. */
void glue_search_callback(search *s, PyObject *callback, PyObject **assigned, bool is_thorough);
