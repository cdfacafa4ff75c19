/* Compiles every inner loop of this folder into one table. Each file such as avx2_float32.c defines
 * the table's name VARIANT, and REAL_BITS and VECTOR_BITS, and then includes this. */
#include "vector.h"

#include "arithmetic.h"
#include "complex_loops.h"
#include "function_loops.h"
#include "sums.h"
#if !IS_PORTABLE
#include "products.h"
#endif

const hg_vector_kernels VARIANT = {
    .exact = exact_loops,
    .rounded = rounded_loops,
    .special = special_loops,
    .on_complex = complex_loops,
    .twins = twin_loops,
    .add_row_sums = add_row_sums,
    .add_rows = add_rows,
#if !IS_PORTABLE
    .multiply = multiply,
#endif
};

END_OF_INSTRUCTION_SET
