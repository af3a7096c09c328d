/* The sums of the backward pass. */
#include "consume/backward.h"

#include "core/error.h"
#include "core/parallel.h"

/* A call with few key heads gets about this many chains in all, to occupy its threads. Each one
 * costs a pass over a key head's sums, so a short call gets fewer. */
enum { WANTED_CHAINS = 16, ROWS_A_CHAIN = 256 };

static int64_t key_heads(const dyn_backward *b) {
    return b->job->problem.k.shape[0] * b->job->problem.k.shape[1];
}

static int64_t head_floats(const dyn_backward *b) {
    return b->job->problem.k.shape[2] * b->stride;
}

/* The key heads' worth of rows, totals first, that follow b->totals. */
static int64_t count_buffers(const dyn_backward *b) {
    return key_heads(b) + (b->chains > 1 ? b->at_once : 0);
}

static void lay_out(void *argument, dyn_arena *arena) {
    dyn_backward *b = argument;
    const dynattn_problem *problem = &b->job->problem;
    int64_t rows = problem->q.shape[1] / dyn_max(problem->k.shape[1], 1) * problem->q.shape[2];
    int64_t wanted = dyn_ceil_div(WANTED_CHAINS, dyn_max(key_heads(b), 1));
    b->chains = dyn_clamp(rows / ROWS_A_CHAIN, 1, wanted);
    b->at_once = b->chains > 1 ? dyn_min(b->job->workers, key_heads(b) * b->chains) : key_heads(b);
    b->stride = dyn_copy_stride(problem->k.shape[3] + problem->v.shape[3]);
    b->totals = b->sums =
        dyn_take(arena, count_buffers(b) * problem->k.shape[2], sizeof(float) * (size_t)b->stride);
    if (b->totals && b->chains > 1)
        b->sums += key_heads(b) * head_floats(b);
}

static void clear_buffer(void *argument, int worker, int64_t task) {
    (void)worker;
    const dyn_backward *b = argument;
    memset(b->totals + task * head_floats(b), 0, sizeof(float) * (size_t)head_floats(b));
}

dynattn_status dyn_backward_open(dyn_backward *b) {
    const dyn_job *job = b->job;
    if (!dyn_allocate_parts(&job->hooks, lay_out, b).base)
        return DYN_NO_MEMORY("the gradients of k and v");
    dyn_run_tasks(&job->hooks, job->workers, count_buffers(b), clear_buffer, b);
    return DYNATTN_OK;
}

typedef struct gathering {
    const dyn_backward *backward;
    dyn_range chains;
} gathering;

/* Moves one segment of each chain's sums into its key head's totals. */
static void gather_segment(void *argument, int worker, int64_t task) {
    (void)worker;
    const gathering *g = argument;
    const dyn_backward *b = g->backward;
    int64_t first = task * DYN_SEGMENT * b->stride;
    int64_t count = dyn_min(DYN_SEGMENT * b->stride, head_floats(b) - first);
    for (int64_t chain = g->chains.begin; chain < g->chains.end; chain++) {
        float *restrict totals = b->totals + chain / b->chains * head_floats(b) + first;
        float *restrict sums = b->sums + (chain - g->chains.begin) * head_floats(b) + first;
        for (int64_t i = 0; i < count; i++) {
            totals[i] += sums[i];
            sums[i] = 0;
        }
    }
}

void dyn_backward_gather(void *target, dyn_range chains) {
    gathering g = {target, chains};
    const dyn_job *job = g.backward->job;
    if (g.backward->chains > 1)
        dyn_run_tasks(&job->hooks, job->workers, dyn_ceil_div(job->problem.k.shape[2], DYN_SEGMENT),
                      gather_segment, &g);
}

/* Writes one key head's gradients, and zeros for the padding of its keys. */
static void close_key_head(void *argument, int worker, int64_t task) {
    (void)worker;
    static const float zeros[2 * DYNATTN_MAX_HEAD_SIZE];
    const dyn_backward *b = argument;
    const dynattn_problem *problem = &b->job->problem;
    const int64_t *shape = problem->k.shape;
    int64_t item = task / shape[1];
    const float *totals = b->totals + task * head_floats(b);
    dynattn_extent extent = dyn_extent_of(problem, item);
    dyn_matrix dk = dyn_matrix_of(&b->job->kernels, &b->gradients.k, item, task % shape[1], 0, 0);
    dyn_matrix dv = dyn_matrix_of(&b->job->kernels, &b->gradients.v, item, task % shape[1], 0, 0);
    for (int64_t key = 0; key < shape[2]; key++) {
        bool inside = key >= extent.key_begin && key < extent.key_end;
        const float *row = inside ? totals + (key - extent.key_begin) * b->stride : zeros;
        dyn_write_row(&dk, key, shape[3], row);
        dyn_write_row(&dv, key, problem->v.shape[3], row + shape[3]);
    }
}

dynattn_status dyn_backward_close(dyn_backward *b, dynattn_status status) {
    const dyn_job *job = b->job;
    if (status == DYNATTN_OK) {
        dyn_run_tasks(&job->hooks, job->workers, key_heads(b), close_key_head, b);
        dyn_fill_padding(job, &b->gradients.q, false, 0);
    }
    dyn_free(b->totals);
    return status;
}
