/* dynattn_backward(): its checks, its buffers, and the sums over chains. */
#include "backward/backward.h"

#include "core/error.h"
#include "core/validate.h"
#include "methods.h"
#include "pattern.h"
#include "run.h"

/* A call with few key heads gets about this many chains in all, to occupy its threads. Each one
 * costs a key head's worth of memory, so a short one gets fewer. */
enum { WANTED_CHAINS = 16, ROWS_A_CHAIN = 256 };

static dynattn_status check_gradients(const dynattn_problem *problem, const dynattn_gradients *g) {
    DYN_TRY(dyn_check_struct(g, sizeof *g, "gradients"));
    DYN_TRY(dyn_check_per_query(problem, &g->output, problem->v.shape[3], "gradients.output"));
    const dynattn_tensor *const inputs[] = {&problem->q, &problem->k, &problem->v};
    const dynattn_tensor *const results[] = {&g->q, &g->k, &g->v};
    const char *const names[] = {"gradients.q", "gradients.k", "gradients.v"};
    for (int i = 0; i < 3; i++) {
        const int64_t *shape = inputs[i]->shape;
        DYN_TRY(dyn_check_like(inputs[i], results[i], shape[3], names[i]));
        DYN_TRY(dyn_check_writable(problem, results[i], names[i]));
        bool empty = !shape[0] || !shape[1] || !shape[2] || !shape[3];
        const void *data = results[i]->data;
        if (!empty && (data == g->output.data || data == results[(i + 1) % 3]->data))
            return DYN_INVALID("%s overlaps another gradient", names[i]);
    }
    return DYNATTN_OK;
}

static int64_t key_heads(const dynattn_problem *problem) {
    return problem->k.shape[0] * problem->k.shape[1];
}

static void lay_out(void *argument, dyn_arena *arena) {
    const dyn_call *call = argument;
    const dynattn_problem *problem = call->problem;
    dyn_backward *b = call->backward;
    int64_t rows = problem->q.shape[1] / dyn_max(problem->k.shape[1], 1) * problem->q.shape[2];
    int64_t wanted = dyn_ceil_div(WANTED_CHAINS, dyn_max(key_heads(problem), 1));
    b->chains = dyn_clamp(rows / ROWS_A_CHAIN, 1, wanted);
    /* An odd number of cache lines spreads the rows over the cache's sets. */
    b->stride = (dyn_ceil_div(problem->k.shape[3] + problem->v.shape[3], 16) | 1) * 16;
    int64_t keys = key_heads(problem) * problem->k.shape[2];
    b->operands = dyn_take(arena, keys, sizeof(float) * (size_t)b->stride);
    b->sums = dyn_take(arena, keys * b->chains, sizeof(float) * (size_t)b->stride);
}

/* Copies one key head's keys and values, from the start of its extent, and clears its sums. */
static void open_key_head(void *argument, int worker, int64_t task) {
    (void)worker;
    const dyn_call *call = argument;
    const dynattn_problem *problem = call->problem;
    const dyn_backward *b = call->backward;
    int64_t item = task / problem->k.shape[1];
    int64_t floats = problem->k.shape[2] * b->stride;
    dynattn_extent extent = dyn_extent_of(problem, item);
    dyn_matrix k =
        dyn_matrix_of(&problem->k, item, task % problem->k.shape[1], extent.key_begin, 0);
    dyn_matrix v =
        dyn_matrix_of(&problem->v, item, task % problem->k.shape[1], extent.key_begin, 0);
    for (int64_t key = 0; key < extent.key_end - extent.key_begin; key++) {
        float *row = b->operands + task * floats + key * b->stride;
        dyn_copy_row(&call->kernels, &k, key, problem->k.shape[3], row);
        if (problem->v.shape[3] > 0)
            dyn_copy_row(&call->kernels, &v, key, problem->v.shape[3], row + problem->k.shape[3]);
    }
    memset(b->sums + task * b->chains * floats, 0, sizeof(float) * (size_t)(b->chains * floats));
}

/* Writes one key head's gradients, and zeros for the padding of its keys and queries. */
static void close_key_head(void *argument, int worker, int64_t task) {
    (void)worker;
    static const float zeros[2 * DYNATTN_MAX_HEAD_SIZE];
    const dyn_call *call = argument;
    const dyn_backward *b = call->backward;
    const int64_t *shape = call->problem->k.shape;
    int64_t item = task / shape[1];
    int64_t floats = shape[2] * b->stride;
    float *sums = b->sums + task * b->chains * floats;
    for (int64_t chain = 1; chain < b->chains; chain++)
        for (int64_t i = 0; i < floats; i++)
            sums[i] += sums[chain * floats + i];
    dynattn_extent extent = dyn_extent_of(call->problem, item);
    dyn_matrix dk = dyn_matrix_of(&b->gradients->k, item, task % shape[1], 0, 0);
    dyn_matrix dv = dyn_matrix_of(&b->gradients->v, item, task % shape[1], 0, 0);
    for (int64_t key = 0; key < shape[2]; key++) {
        bool inside = key >= extent.key_begin && key < extent.key_end;
        const float *row = inside ? sums + (key - extent.key_begin) * b->stride : zeros;
        dyn_write_row(&call->kernels, &dk, key, shape[3], row);
        if (call->problem->v.shape[3] > 0)
            dyn_write_row(&call->kernels, &dv, key, call->problem->v.shape[3], row + shape[3]);
    }
    int64_t sharing = call->problem->q.shape[1] / shape[1];
    for (int64_t i = 0; i < sharing; i++) {
        dyn_matrix dq = dyn_matrix_of(&b->gradients->q, item, task % shape[1] * sharing + i, 0, 0);
        for (int64_t row = 0; row < call->problem->q.shape[2]; row++)
            if (row < extent.query_begin || row >= extent.query_end)
                dyn_write_row(&call->kernels, &dq, row, shape[3], zeros);
    }
}

dynattn_status dynattn_backward(const dynattn_problem *problem, const dynattn_options *options,
                                const dynattn_gradients *gradients) {
    DYN_TRY(dyn_check_problem(problem, true));
    DYN_TRY(check_gradients(problem, gradients));
    dyn_recorder unused = {0}; /* tells the drivers to select without executing */
    dyn_backward backward = {.gradients = gradients};
    dyn_call call = {.problem = problem, .recorder = &unused, .backward = &backward};
    DYN_TRY(dyn_read_options(options, true, &call));
    if (call.settings.cache)
        return DYN_UNSUPPORTED("a call with a cache has no backward pass");
    dyn_arena arena = dyn_allocate_parts(&call.hooks, lay_out, &call);
    if (!arena.base)
        return DYN_NO_MEMORY("the gradients of k and v");
    dyn_run_tasks(&call.hooks, call.workers, key_heads(problem), open_key_head, &call);
    dynattn_status status = dyn_run(&call, NULL);
    if (status == DYNATTN_OK)
        dyn_run_tasks(&call.hooks, call.workers, key_heads(problem), close_key_head, &call);
    dyn_free(arena.base);
    return status;
}
