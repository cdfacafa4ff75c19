/* Prints the live graph, as text or in Graphviz's language, for debugging. */
#define _DEFAULT_SOURCE
#include "graph.h"

#include <inttypes.h>
#include <stdio.h>

static const char *state_of(const hg_var *var)
{
    return !hg_has(var, HG_COMPUTED) ? "pending" : var->buffer ? "computed" : "freed";
}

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
    fprintf(text, "  [%s%s%s]\n", state_of(var),
            var->handles ? ", held" : "", hg_has(var, HG_STOPPED) ? ", stop_grad" : "");
}

static void write_label_line(FILE *text, const char *line)
{
    for (; *line; line++) {
        if (*line == '"' || *line == '\\')
            fputc('\\', text);
        fputc(*line, text);
    }
    fputs("\\n", text);
}

static void draw_var(FILE *text, const hg_var *var)
{
    const hg_op *op = var->producer;
    fprintf(text, "  v%" PRIu64 " [label=\"", var->serial);
    if (var->name && *var->name)
        write_label_line(text, var->name);
    write_label_line(text, op ? op->rule->name : "value");
    fprintf(text, "%s%s\\n%s\", style=%s];\n", hg_dtype_name(var->tensor.dtype),
            HG_SHAPE(&var->tensor), state_of(var), hg_has(var, HG_COMPUTED) ? "solid" : "dashed");
    for (uint32_t i = 0; op && i < op->n_inputs; i++) {
        op->inputs[i].var->mark = hg_engine.last_mark;
        fprintf(text, "  v%" PRIu64 " -> v%" PRIu64 ";\n", op->inputs[i].var->serial, var->serial);
    }
}

static void draw(FILE *text, const hg_handle *roots, size_t n_roots)
{
    hg_engine.last_mark++;
    for (size_t i = 0; i < n_roots; i++)
        hg_var_of(roots[i])->mark = hg_engine.last_mark;
    fputs("digraph {\n  node [shape=box];\n", text);
    for (const hg_var *var = hg_engine.newest; var; var = var->older)
        if (var->mark == hg_engine.last_mark)
            draw_var(text, var);
    fputs("}\n", text);
}

static char *as_text(bool is_drawing, const hg_handle *roots, size_t n_roots)
{
    char *description = NULL;
    size_t length;
    FILE *text = open_memstream(&description, &length);
    if (text) {
        hg_lock();
        if (is_drawing)
            draw(text, roots, n_roots);
        else
            for (const hg_var *var = hg_engine.oldest; var; var = var->newer)
                describe_var(text, var);
        hg_unlock();
        fclose(text);
    }
    if (!description)
        hg_out_of_memory();
    return description;
}

char *hg_describe_graph(void) { return as_text(false, NULL, 0); }

char *hg_draw_graph(const hg_handle *roots, size_t n_roots)
{
    return as_text(true, roots, n_roots);
}
