/* The matrix ops of batched_linalg/ as straight-line formulas, for matrices up to order 6. */
#pragma once

#include "formula.h"

/* One matrix of nodes, by rows. A vector is one row. */
typedef struct {
    hg_node *nodes; /* NULL for a cotangent that is not given, or a gradient that is not wanted */
    int rows, columns;
} hg_node_matrix;

/* Whether a callback op with these params has a formula for matrices of some order. */
bool hg_has_matrix_formula(const int64_t *params, size_t n_params);
/* Builds the op's terms, and puts their nodes in `outputs`. Its preconditions decline every input
 * that the op's kernel would. False if there is no formula for these operands. */
bool hg_expand_matrix_op(hg_formula *f, const int64_t *params, const hg_node_matrix *inputs,
                         const hg_node_matrix *outputs);
