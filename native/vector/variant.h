/* Compiles every kernel into the table VARIANT, for REAL_BITS and VECTOR_BITS. */
#include "vector.h"

#include "arithmetic.h"

static const hg_named_loop rounded_loops[] = {{NULL, NULL}};

const hg_vector_kernels VARIANT = {.exact = exact_loops, .rounded = rounded_loops};

END_OF_INSTRUCTION_SET
