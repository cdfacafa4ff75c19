/* Drives the public header from several threads, without Python, for ThreadSanitizer and
 * LeakSanitizer. It exits with 1 if a value is wrong or anything is left alive. */
#include "../../native/hatchgrad.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum { N_THREADS = 4, N_ROUNDS = 40, LARGE = 300000 };

static hg_rule *product, *sum, *callback, *looping;
static const hg_kernel *adding;
static hg_handle shared; /* pending when the threads start: 3 everywhere */
static hg_program *squaring;
static hg_plan *plan, *body;
static _Atomic int shared_calls;

#define CHECK(condition)                                                                          \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

static void add(char **args, const intptr_t *count, const intptr_t *steps, void *data)
{
    (void)data;
    for (intptr_t i = 0; i < *count; i++)
        *(double *)(args[2] + i * steps[2]) =
            *(double *)(args[0] + i * steps[0]) + *(double *)(args[1] + i * steps[1]);
}

static hg_handle filled(int64_t size, double value)
{
    hg_loan loan;
    hg_handle leaf = hg_leaf((int64_t[]){HG_FLOAT64, 1, size}, &loan);
    CHECK(leaf);
    for (int64_t i = 0; i < size; i++)
        ((double *)loan.tensor.data)[i] = value;
    hg_return_buffer(loan.buffer);
    return leaf;
}

/* Its output has the type of the vector `x`. `form` is NULL but for a loop. */
static hg_handle host_op(const hg_rule *rule, hg_handle x, const hg_loop_form *form)
{
    const int64_t spec[] = {HG_FLOAT64, 1, hg_type_of(x)->size};
    hg_host_op request = {
        .rule = rule, .payload = malloc(1),
        .inputs = &x, .n_inputs = 1, .n_differentiable = 1,
        .specs = (const int64_t *[]){spec}, .n_outputs = 1,
        .params = (const int64_t *)form, .n_params = form ? sizeof *form / sizeof(int64_t) : 0,
    };
    hg_handle output;
    CHECK(hg_build_host_op(&request, &output));
    return output;
}

/* Adds 1 to a single value, when first_value serves the request. */
static hg_handle incremented(hg_handle x) { return host_op(callback, x, NULL); }

static double first_value(hg_handle x)
{
    hg_run *run = hg_run_open(&x, 1);
    hg_request request;
    hg_loan loans[2];
    for (hg_status status; (status = hg_run_resume(run, &request)) != HG_FINISHED;) {
        CHECK(status == HG_CALL || status == HG_PAUSED);
        if (status == HG_PAUSED)
            continue;
        hg_run_borrow(run, loans);
        shared_calls += *(double *)loans[0].tensor.data == 2;
        *(double *)loans[1].tensor.data = *(double *)loans[0].tensor.data + 1;
        hg_return_buffer(loans[0].buffer);
        hg_return_buffer(loans[1].buffer);
    }
    hg_run_close(run);
    CHECK(hg_borrow(x, loans));
    double value = *(double *)loans[0].tensor.data;
    hg_return_buffer(loans[0].buffer);
    return value;
}

static void release_all(const hg_handle *handles, size_t count)
{
    for (size_t i = 0; i < count; i++)
        hg_release(handles[i]);
    for (void *payload; hg_take_dead(&payload, 1);)
        free(payload);
}

static void one_graph(int64_t size, double value)
{
    hg_handle seed = filled(1, value), offset = incremented(seed), x = filled(size, value);
    hg_handle scaled = hg_binary(product, x, shared), twice = hg_binary(product, scaled, offset);
    hg_handle total = hg_reduce(sum, adding, twice, 1, false, 0), unread = incremented(offset);
    hg_release(scaled);
    CHECK(first_value(total) == (double)size * value * 3 * (value + 1));
    hg_subgraph *subgraph = hg_subgraph_new(&total, 1, &x, 1, HG_FOLLOW_GRADIENTS, 0);
    CHECK(subgraph && subgraph->n_steps == 3);
    hg_subgraph_free(subgraph);
    CHECK(hg_sever(&total, 1, &x, 1));
    hg_free(hg_describe_graph());
    int64_t owner;
    hg_census_free(hg_census_new(&unread, 1, &owner));
    release_all((hg_handle[]){seed, offset, x, twice, total, unread}, 6);
}

static void one_replay(double value)
{
    hg_handle x = filled(LARGE, value), square;
    hg_loan loan;
    hg_request request;
    CHECK(hg_borrow(x, &loan));
    hg_run *run = hg_run_open_plan(plan, &loan, 1);
    CHECK(run && hg_run_resume(run, &request) == HG_FINISHED);
    CHECK(hg_run_results(run, &square));
    hg_run_close(run);
    CHECK(first_value(square) == value * value);
    release_all((hg_handle[]){x, square}, 2);
}

static void one_loop(double value)
{
    const hg_loop_form form = {.forward = body, .n_carries = 1, .length = 2};
    hg_handle x = filled(LARGE, value), power = host_op(looping, x, &form);
    CHECK(first_value(power) == value * value * value * value);
    release_all((hg_handle[]){x, power}, 2);
}

static void *work(void *unused)
{
    for (int round = 0; round < N_ROUNDS; round++) {
        one_graph(round % 10 ? 5 : LARGE, 10 + round);
        if (round % 10 == 5)
            one_replay(round);
        if (round % 10 == 7)
            one_loop(round);
    }
    return unused;
}

static void set_up(void)
{
    const int32_t doubles[] = {HG_FLOAT64, HG_FLOAT64, HG_FLOAT64};
    product = hg_rule_new("product", 0);
    product->reads[0] = HG_READS_SECOND;
    product->reads[1] = HG_READS_FIRST;
    product->by_dtype[HG_FLOAT64] =
        hg_kernel_new("chain", hg_own_loop("chain", HG_FLOAT64), 0, 2, doubles);
    sum = hg_rule_new("sum", 1);
    adding = hg_kernel_new("add", (uintptr_t)add, 0, 2, doubles);
    callback = hg_rule_new("callback", 2);
    looping = hg_rule_new("loop", 3);
    looping->is_loop = true;
    hg_set_thread_count(3);

    hg_handle two = filled(1, 2), example = filled(LARGE, 0);
    shared = incremented(two);
    hg_set_recording(hg_next_serial());
    hg_handle square = hg_binary(product, example, example);
    CHECK((squaring = hg_program_new(&square, 1, &example, 1)));
    CHECK((plan = hg_plan_new(squaring, HG_WHOLE_RUN, 0, 0)));
    CHECK((body = hg_plan_new(squaring, HG_FORWARD_BODY, 0, 1)));
    hg_set_recording(0);
    release_all((hg_handle[]){two, example, square}, 3);
}

int main(void)
{
    set_up();
    pthread_t threads[N_THREADS];
    for (int i = 0; i < N_THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, work, NULL) == 0);
    for (int i = 0; i < N_THREADS; i++)
        pthread_join(threads[i], NULL);
    release_all(&shared, 1);
    hg_plan_free(plan);
    hg_plan_free(body);
    hg_program_free(squaring);
    hg_empty_cache();
    hg_stats stats = hg_get_stats();
    CHECK(shared_calls == 1 && stats.vars == 0 && stats.ops == 0 && stats.active_bytes == 0);
    puts("driver: all values right, nothing left alive");
    return 0;
}
