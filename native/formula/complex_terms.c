/* Complex arithmetic on real terms. A complex term is a call that pairs two real terms, and taking
 * a part of it gives that term back. So arithmetic goes from parts to parts, and the pairings in
 * between are dead code that is never scheduled. */
#include "complex_terms.h"

#include <string.h>

/* For complex64 and complex128. */
static hg_kernel pairings[2], imaginary_parts[2];

__attribute__((constructor)) static void make_kernels(void)
{
    for (int i = 0; i < 2; i++) {
        const int32_t whole = HG_COMPLEX64 + i, part = hg_part_dtype(whole);
        pairings[i] = (hg_kernel){.loop = (hg_loop)hg_own_loop("complex", part), .n_inputs = 2,
                                  .input_dtypes = {part, part}, .output_dtype = whole};
        imaginary_parts[i] = (hg_kernel){.loop = (hg_loop)hg_own_loop("imag", whole), .n_inputs = 1,
                                         .input_dtypes = {whole}, .output_dtype = part};
    }
}

/* A pair is never constant-folded, so that a part that is a symbolic zero stays one. */
hg_node hg_pair(hg_formula *f, hg_node real, hg_node imaginary)
{
    const hg_kernel *kernel = &pairings[hg_dtype_of(f, real) == HG_FLOAT64];
    return hg_intern(f, &(hg_term){.kernel = kernel, .operation = HG_OP_CALL,
                                   .dtype = kernel->output_dtype, .n_args = 2,
                                   .args = {real, imaginary}});
}

hg_node hg_part(hg_formula *f, hg_node z, bool is_imaginary)
{
    const int32_t dtype = hg_dtype_of(f, z);
    const int i = dtype == HG_COMPLEX128;
    if (f->terms[z].kernel == &pairings[i])
        return f->terms[z].args[is_imaginary];
    const hg_kernel *real_part = hg_cast_kernel(dtype, hg_part_dtype(dtype));
    return hg_call(f, NULL, is_imaginary ? &imaginary_parts[i] : real_part, &z);
}

static hg_node negated(hg_formula *f, hg_node x) { return hg_compute(f, HG_OP_NEGATIVE, x, 0, 0); }

hg_node hg_combine(hg_formula *f, hg_operation operation, hg_node x, hg_node y)
{
    if (!hg_is_complex(hg_dtype_of(f, x)))
        return hg_compute(f, operation, x, y, 0);
    const hg_node a = hg_part(f, x, false), b = hg_part(f, x, true);
    const hg_node c = hg_part(f, y, false), d = hg_part(f, y, true);
    if (operation == HG_OP_ADD || operation == HG_OP_SUBTRACT)
        return hg_pair(f, hg_compute(f, operation, a, c, 0), hg_compute(f, operation, b, d, 0));
    const hg_node ac = hg_compute(f, operation, a, c, 0), ad = hg_compute(f, operation, a, d, 0);
    const hg_node bc = hg_compute(f, operation, b, c, 0);
    const hg_node less_bd = hg_compute(f, operation, b, negated(f, d), 0);
    return hg_pair(f, hg_compute(f, HG_OP_ADD, ac, less_bd, 0),
                   hg_compute(f, HG_OP_ADD, ad, bc, 0));
}

static hg_node cast_by_parts(hg_formula *f, hg_node x, int32_t to)
{
    const int32_t from = hg_dtype_of(f, x), part = hg_part_dtype(to);
    hg_node parts[] = {hg_is_complex(from) ? hg_part(f, x, false) : x,
                       hg_is_complex(from) ? hg_part(f, x, true) : hg_number(f, part, 0)};
    for (int i = 0; i < 2; i++)
        parts[i] = hg_call(f, NULL, hg_cast_kernel(hg_dtype_of(f, parts[i]), part), &parts[i]);
    return hg_is_complex(to) ? hg_pair(f, parts[0], parts[1]) : parts[0];
}

hg_node hg_call_by_parts(hg_formula *f, const char *name, const hg_kernel *kernel,
                         const hg_node *args)
{
    static const struct {
        const char *name;
        hg_operation operation;
    } binary[] = {{"add", HG_OP_ADD},
                  {"subtract", HG_OP_SUBTRACT},
                  {"multiply", HG_OP_MULTIPLY},
                  {"chain", HG_OP_CHAIN},
                  {"chain_both", HG_OP_CHAIN_BOTH}};
    const int32_t from = kernel->input_dtypes[kernel->n_inputs - 1], to = kernel->output_dtype;
    const hg_node x = args[0];
    if (f->failed || from == HG_FLOAT16 || !(hg_is_complex(from) || hg_is_complex(to)))
        return hg_call(f, name, kernel, args);
    if (kernel == hg_cast_kernel(from, to) && (hg_is_complex(to) || hg_is_real(to)))
        return cast_by_parts(f, x, to);
    name = name ? name : "";
    for (size_t i = 0; i < sizeof binary / sizeof *binary; i++)
        if (strcmp(name, binary[i].name) == 0)
            return hg_combine(f, binary[i].operation, x, args[1]);
    if (strcmp(name, "square") == 0)
        return hg_combine(f, HG_OP_MULTIPLY, x, x);
    if (strcmp(name, "complex") == 0)
        return hg_pair(f, x, args[1]);
    if (strcmp(name, "imag") == 0)
        return hg_part(f, x, true);
    if (strcmp(name, "conjugate") == 0)
        return hg_pair(f, hg_part(f, x, false), negated(f, hg_part(f, x, true)));
    if (strcmp(name, "negative") == 0)
        return hg_pair(f, negated(f, hg_part(f, x, false)), negated(f, hg_part(f, x, true)));
    return hg_call(f, name, kernel, args);
}
