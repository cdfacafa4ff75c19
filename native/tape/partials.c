/* The partial derivatives of elementwise ops. The host records each from its rule, as a program on
 * numbers. Its steps are elementwise too, so they serve arrays of any size. */
#include "records.h"

#include <math.h>

enum { MOST_RULES = 512 };
const hg_taped_rule *hg_taped_rules[MOST_RULES];
static int32_t n_rules = 1; /* 0 is for a rule that has not been learned */

/* Operations that are done inline on one number, where calling a loop costs several times as
 * much. */
enum { BY_KERNEL, ADD, SUBTRACT, MULTIPLY, DIVIDE, NEGATIVE, CHAIN, SINE, COSINE, POWER };
static const struct {
    const char *name;
    uint8_t operation;
} OPERATIONS[] = {
    {"add", ADD},       {"subtract", SUBTRACT}, {"multiply", MULTIPLY}, {"divide", DIVIDE},
    {"chain", CHAIN},   {"chain_both", CHAIN},  {"negative", NEGATIVE}, {"sin", SINE},
    {"cos", COSINE},    {"power", POWER},       {NULL, BY_KERNEL},
};

static uint8_t operation_of(const hg_action *action)
{
    size_t i = 0;
    while (OPERATIONS[i].name && strcmp(OPERATIONS[i].name, action->rule->name) != 0)
        i++;
    return action->kernel->output_dtype == HG_FLOAT64 ? OPERATIONS[i].operation : BY_KERNEL;
}

static bool fits_register(const hg_tensor *t)
{
    return t->ndim == 0 && hg_itemsize(t->dtype) <= (int64_t)sizeof(double);
}

static void classify(hg_partial *partial)
{
    const hg_partial_step *only = partial->n_steps == 1 ? partial->steps : NULL;
    const bool scales = only && only->inputs[0] == HG_DERIVATIVE && only->output == partial->term;
    partial->kind = partial->term == HG_DERIVATIVE          ? HG_ONE
                    : scales && only->operation == NEGATIVE ? HG_MINUS_ONE
                    : scales && only->operation == CHAIN && only->inputs[1] < HG_FIRST_CONSTANT
                        ? HG_FACTOR
                        : HG_STEPS;
    partial->factor = only ? only->inputs[1] : 0;
}

static bool translate(const hg_program *program, hg_partial *partial)
{
    uint8_t registers[HG_MOST_REGISTERS];
    if (program->n_outputs == 0)
        return true;
    if (program->n_variables >= HG_MOST_REGISTERS || program->n_hosts > 0)
        return false;
    uint8_t next = HG_FIRST_CONSTANT;
    for (size_t i = 0; i < program->n_variables; i++) {
        const hg_tensor *t = &program->variables[i].tensor;
        if (!fits_register(t))
            return false;
        registers[i] = i + 1 == program->n_inputs ? HG_RESULT : (uint8_t)i;
        if (program->variables[i].constant) {
            memcpy(&partial->constants[partial->n_constants++], t->data,
                   (size_t)hg_itemsize(t->dtype));
            registers[i] = next++;
        }
    }
    for (size_t i = 0; i < program->n_instructions; i++) {
        const hg_action *action = &program->instructions[i].action;
        const uint32_t *operands = program->instructions[i].operands, last = action->n_inputs;
        if (action->kind == HG_ALIAS && action->n_outputs == 1) {
            registers[operands[last]] = registers[operands[last - 1]];
            continue;
        }
        if (action->kind != HG_ELEMENTWISE || partial->n_steps == HG_MOST_PARTIAL_STEPS)
            return false;
        hg_partial_step *step = &partial->steps[partial->n_steps++];
        *step = (hg_partial_step){action->kernel, operation_of(action), .output = next++};
        for (uint32_t k = 0; k < last; k++)
            step->inputs[k] = registers[operands[k]];
        registers[operands[last]] = step->output;
    }
    partial->term = registers[program->outputs[0]];
    classify(partial);
    return program->variables[program->outputs[0]].tensor.dtype == HG_FLOAT64;
}

bool hg_learn_partials(hg_rule *rule, const hg_program *const *partials)
{
    hg_taped_rule *learned = hg_malloc(sizeof *learned);
    if (!learned)
        return false;
    *learned = (hg_taped_rule){.rule = rule, .kernel = rule->by_dtype[HG_FLOAT64]};
    bool is_plain = n_rules < MOST_RULES;
    for (int i = 0; is_plain && i < learned->kernel->n_inputs; i++)
        is_plain = translate(partials[i], &learned->partials[i]);
    if (is_plain)
        hg_taped_rules[n_rules] = learned;
    else
        hg_free(learned);
    rule->on_tape = is_plain ? n_rules++ : -1;
    return true;
}

static void call_on_numbers(const hg_partial_step *step, double *registers)
{
    const hg_kernel *kernel = step->kernel;
    char *data[HG_MAX_OPERANDS];
    intptr_t one = 1, steps[HG_MAX_OPERANDS];
    for (int i = 0; i < kernel->n_inputs; i++) {
        data[i] = (char *)&registers[step->inputs[i]];
        steps[i] = hg_itemsize(kernel->input_dtypes[i]);
    }
    data[kernel->n_inputs] = (char *)&registers[step->output];
    steps[kernel->n_inputs] = hg_itemsize(kernel->output_dtype);
    (kernel->strided_loop ? kernel->strided_loop : kernel->loop)(data, &one, steps, kernel->data);
}

double hg_apply_partial(const hg_partial *partial, double *registers)
{
    for (int i = 0; i < partial->n_constants; i++)
        registers[HG_FIRST_CONSTANT + i] = partial->constants[i];
    for (const hg_partial_step *step = partial->steps; step < partial->steps + partial->n_steps;
         step++) {
        const double x = registers[step->inputs[0]], y = registers[step->inputs[1]];
        double *out = &registers[step->output];
        switch (step->operation) {
        case ADD: *out = x + y; break;
        case SUBTRACT: *out = x - y; break;
        case MULTIPLY: *out = x * y; break;
        case DIVIDE: *out = x / y; break;
        case NEGATIVE: *out = -x; break;
        case SINE: *out = sin(x); break;
        case COSINE: *out = cos(x); break;
        case POWER: *out = pow(x, y); break;
        case CHAIN: /* only the kernel knows what wins over an infinity, and raises the alarm */
            if (!isfinite(*out = x * y))
                call_on_numbers(step, registers);
            break;
        default:
            call_on_numbers(step, registers);
        }
    }
    return registers[partial->term];
}

hg_register hg_apply_partial_to_arrays(const hg_partial *partial, hg_register *registers,
                                       int32_t size, double *scratch)
{
    for (int i = 0; i < partial->n_constants; i++)
        registers[HG_FIRST_CONSTANT + i] = (hg_register){&partial->constants[i], true};
    for (const hg_partial_step *step = partial->steps; step < partial->steps + partial->n_steps;
         step++) {
        const hg_kernel *kernel = step->kernel;
        char *data[HG_MAX_OPERANDS];
        intptr_t steps[HG_MAX_OPERANDS];
        bool is_single = true;
        for (int i = 0; i < kernel->n_inputs; i++) {
            const hg_register *input = &registers[step->inputs[i]];
            data[i] = (char *)input->data;
            steps[i] = input->is_single ? 0 : hg_itemsize(kernel->input_dtypes[i]);
            is_single &= input->is_single;
        }
        data[kernel->n_inputs] = (char *)scratch;
        steps[kernel->n_inputs] = hg_itemsize(kernel->output_dtype);
        const intptr_t count = is_single ? 1 : size;
        hg_fast_loop(kernel)(data, &count, steps, kernel->data);
        registers[step->output] = (hg_register){scratch, is_single};
        scratch += count;
    }
    return registers[partial->term];
}
