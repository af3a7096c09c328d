#include "head/head.h"

#include "core/parallel.h"

dynattn_extent dyn_extent_of(const dynattn_problem *problem, int64_t item) {
    if (problem->extents)
        return problem->extents[item];
    return (dynattn_extent){0, problem->q.shape[2], 0, problem->k.shape[2]};
}

static int64_t window_span(int64_t window) {
    const int64_t unlimited = INT64_C(4) * DYNATTN_MAX_LENGTH;
    return window < 0 ? unlimited : dyn_min(window, unlimited);
}

dyn_head dyn_head_of(const dyn_job *job, int64_t item, int64_t index) {
    const dynattn_problem *problem = &job->problem;
    const dyn_kernels *kernels = &job->kernels;
    dynattn_extent extent = dyn_extent_of(problem, item);
    if (job->is_step && job->is_step[item] != (job->items == DYN_STEP_ITEMS))
        extent = (dynattn_extent){0};
    int64_t kv_index = index / dyn_group_size(job);
    double scale = isnan(problem->scale) ? 1 / sqrt((double)problem->q.shape[3]) : problem->scale;
    dyn_head head = {
        .kernels = kernels,
        .item = item,
        .index = index,
        .kv_index = kv_index,
        .query_begin = extent.query_begin,
        .key_begin = extent.key_begin,
        .rows = extent.query_end - extent.query_begin,
        .keys = extent.key_end - extent.key_begin,
        .head_size = (int)problem->q.shape[3],
        .before = window_span(problem->window_before),
        .after = problem->causal ? 0 : window_span(problem->window_after),
        .q = dyn_matrix_of(kernels, &problem->q, item, index, extent.query_begin, 0),
        .k = dyn_through_pages(kernels, problem, &job->pools, false, item, kv_index,
                               extent.key_begin),
        .mask = dyn_matrix_of(kernels, &problem->mask, item, index, extent.query_begin,
                              extent.key_begin),
        .bias = dyn_matrix_of(kernels, &problem->bias, item, index, extent.query_begin,
                              extent.key_begin),
        .scale = (float)scale,
        .softcap = (float)problem->softcap,
        .slope = problem->alibi_slopes ? problem->alibi_slopes[index] : 0,
        .sink = problem->sinks ? problem->sinks[index] : -INFINITY,
    };
    head.shift = problem->alignment == DYNATTN_TOP_LEFT ? 0 : head.keys - head.rows;
    const dyn_outline *o = &job->outline;
    if (o->views) {
        head.views = o->views + (item * o->heads + index % o->heads) * o->panels * o->strips;
        head.view_stride = o->panels > 1 ? o->strips : 0;
    }
    if (job->has_values) {
        head.value_size = (int)problem->v.shape[3];
        head.v = dyn_through_pages(kernels, problem, &job->pools, true, item, kv_index,
                                   extent.key_begin);
        head.log_sum_exp = dyn_by_query(&head, &problem->log_sum_exp, 0);
    }
    return head;
}

typedef struct padding {
    const dyn_job *job;
    const dynattn_tensor *tensor;
    bool by_key;
    float value;
} padding;

static void fill_head(void *argument, int worker, int64_t task) {
    (void)worker;
    const padding *p = argument;
    const int64_t *shape = p->tensor->shape;
    dynattn_extent e = dyn_extent_of(&p->job->problem, task / shape[1]);
    dyn_matrix m =
        dyn_matrix_of(&p->job->kernels, p->tensor, task / shape[1], task % shape[1], 0, 0);
    for (int64_t row = 0; row < shape[2]; row++) {
        if (row < e.query_begin || row >= e.query_end) {
            dyn_fill_row(&m, row, (dyn_range){0, shape[3]}, p->value);
        } else if (p->by_key) {
            dyn_fill_row(&m, row, (dyn_range){0, e.key_begin}, p->value);
            dyn_fill_row(&m, row, (dyn_range){e.key_end, shape[3]}, p->value);
        }
    }
}

/* The rows before, between and after the items of a packed batch. */
static void fill_gaps(const dyn_job *job, const dynattn_tensor *tensor, float value) {
    const dynattn_extent *extents = job->problem.extents;
    int64_t items = job->problem.packed_items;
    for (int64_t item = 0; item <= items; item++) {
        int64_t end = item < items ? extents[item].query_begin : tensor->shape[2];
        for (int64_t row = item ? extents[item - 1].query_end : 0; row < end; row++) {
            for (int64_t head = 0; head < tensor->shape[1]; head++) {
                dyn_matrix m = dyn_matrix_of(&job->kernels, tensor, 0, head, 0, 0);
                dyn_fill_row(&m, row, (dyn_range){0, tensor->shape[3]}, value);
            }
        }
    }
}

void dyn_fill_padding(const dyn_job *job, const dynattn_tensor *tensor, bool by_key, float value) {
    if (job->problem.packed_items && tensor->data)
        fill_gaps(job, tensor, value);
    else if (job->problem.extents && tensor->data)
        dyn_run_tasks(&job->hooks, tensor->shape[2] > 1 ? job->workers : 1,
                      tensor->shape[0] * tensor->shape[1], fill_head,
                      &(padding){job, tensor, by_key, value});
}
