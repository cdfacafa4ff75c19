/* The live graph as text. */
#define _DEFAULT_SOURCE
#include "engine.h"

#include <inttypes.h>
#include <stdio.h>

static void describe_var(FILE *text, const hg_var *var)
{
    const hg_op *op = var->producer;
    fprintf(text, "%%%" PRIu64, var->serial);
    if (var->name)
        fprintf(text, " '%s'", var->name);
    fprintf(text, ": %s%s = %s", hg_dtype_name(var->tensor.dtype), HG_SHAPE(&var->tensor),
            op ? op->rule->name : "value");
    for (uint32_t i = 0; op && i < op->n_inputs; i++)
        fprintf(text, " %%%" PRIu64, op->inputs[i].var->serial);
    fprintf(text, "  [%s%s%s]\n",
            !hg_has(var, HG_COMPUTED) ? "pending" : var->buffer ? "computed" : "freed",
            var->handles ? ", held" : "", hg_has(var, HG_STOPPED) ? ", stop_grad" : "");
}

char *hg_describe_graph(void)
{
    char *description = NULL;
    size_t length;
    FILE *text = open_memstream(&description, &length);
    if (text) {
        hg_lock();
        for (const hg_var *var = hg_engine.oldest; var; var = var->newer)
            describe_var(text, var);
        hg_unlock();
        fclose(text);
    }
    if (!description)
        hg_fail(HG_NO_MEMORY, "dump_all_graphs: no memory for the text; drop some Vars");
    return description;
}
