/* The matrix ops of native/small as formulas, for the smallest orders. */
#pragma once

#include "formula.h"

/* One matrix of nodes, by rows. A vector is one row. */
typedef struct {
    hg_node *nodes; /* NULL if it is absent */
    int rows, columns;
} hg_grid;

/* Whether a callback op with these params has a formula for matrices of some order. */
bool hg_has_matrix_formula(const int64_t *params, size_t n_params);
/* Fills the outputs. Its guards decline whatever the op's kernel would. False if the order is too
 * high. */
bool hg_expand_matrix_op(hg_formula *f, const int64_t *params, const hg_grid *inputs,
                         const hg_grid *outputs);
