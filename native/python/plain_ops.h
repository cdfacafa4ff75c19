/* What plain_ops.c and plain_rules.c share. They make instances of the op classes of
 * runtime/_custom/ by filling their `__slots__` directly. */
#ifndef HG_PLAIN_OPS_H
#define HG_PLAIN_OPS_H

#include "glue.h"

typedef int64_t packed_spec[2 + HG_MAX_RANK];

/* CallbackOp, and the offsets of its slots. */
typedef struct {
    PyTypeObject *type;
    Py_ssize_t backward, batch_dims, code, contiguous, forward_name, is_built_in, label, offset;
    Py_ssize_t saved, vjp;
} forward_class;

extern forward_class forward_op;

/* Fills an empty slot with a new reference, which may be NULL after an error. */
static inline bool fill(PyObject *op, Py_ssize_t offset, PyObject *value)
{
    return (*glue_slot(op, offset) = value) != NULL;
}

static inline PyObject *field(PyObject *op, Py_ssize_t offset) { return *glue_slot(op, offset); }

bool configure_plain_rules(PyObject *backward_type, PyObject *vjp_type, const hg_rule *rule);

#endif
