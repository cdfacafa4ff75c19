/* Compiles every kernel into the table VARIANT, for REAL_BITS and VECTOR_BITS. */
#include "vector.h"

#include "arithmetic.h"
#include "function_loops.h"

const hg_vector_kernels VARIANT = {
    .exact = exact_loops,
    .rounded = rounded_loops,
    .special = special_loops,
};

END_OF_INSTRUCTION_SET
