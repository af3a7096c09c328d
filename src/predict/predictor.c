/* Estimates on their way to a rule, and to and from the caller. */
#include "predict/predictor.h"

#include "core/error.h"
#include "core/visibility.h"

dynattn_status dyn_allocate_prepared(dyn_call *call,
                                     void (*lay_out)(void *call, dyn_arena *arena)) {
    dyn_arena arena = dyn_allocate_parts(&call->hooks, lay_out, call);
    call->prepared = arena.base;
    call->prepared_bytes = arena.used;
    return arena.base ? DYNATTN_OK : DYN_NO_MEMORY("the packed keys");
}

void dyn_free_prepared(dyn_call *call) {
    dyn_free(call->prepared);
}

static void hide_only(const dyn_head *head, int64_t row, dyn_range keys, float *scores) {
    for (int64_t first = keys.begin; first < keys.end; first += DYN_SEGMENT) {
        dyn_range part = {first, dyn_min(first + DYN_SEGMENT, keys.end)};
        float bounds[DYN_SEGMENT];
        dyn_bound_modifiers(head, row, 1, part, bounds);
        for (int64_t key = part.begin; key < part.end; key++)
            if (bounds[key - first] == -INFINITY)
                scores[key - keys.begin] = -INFINITY;
    }
}

void dyn_estimate(dyn_worker *worker, const dyn_unit *rows, dyn_range keys, float *scores,
                  int64_t stride) {
    const dyn_predictor *predictor = worker->call->settings.predictor;
    predictor->estimate(worker, rows, keys, scores, stride);
    for (int r = 0; r < rows->rows; r++, scores += stride) {
        if (predictor->modified)
            hide_only(rows->head, rows->first_row + r, keys, scores);
        else
            dyn_modify_span(rows->head, rows->first_row + r, keys, scores);
        for (int64_t key = keys.end; key % DYN_STRIP != 0; key++)
            scores[key - keys.begin] = -INFINITY;
    }
    dyn_lap(worker, DYN_PREDICT);
}

static dyn_matrix estimates_of(const dynattn_tensor *tensor, const dyn_head *head,
                               int64_t first_key) {
    return dyn_matrix_of(tensor, head->item, head->index, head->query_begin,
                         head->key_begin + first_key);
}

static dynattn_status prepare_given(dyn_call *call) {
    (void)call;
    return DYNATTN_OK;
}

static void read_given(dyn_worker *worker, const dyn_unit *rows, dyn_range keys, float *scores,
                       int64_t stride) {
    dyn_matrix given = estimates_of(worker->call->given_estimates, rows->head, keys.begin);
    for (int r = 0; r < rows->rows && keys.end > keys.begin; r++)
        dyn_copy_row(rows->head->kernels, &given, rows->first_row + r, keys.end - keys.begin,
                     scores + r * stride);
}

const dyn_predictor dyn_given_predictor = {
    .name = "given", .prepare = prepare_given, .estimate = read_given, .modified = true};

static dynattn_status prepare_writing(dyn_call *call) {
    /* Estimates depend on which rows are quantised together, so units are the method's tiles. */
    bool by_tile = call->settings.predictor == &dyn_centered_predictor;
    call->unit_rows = by_tile ? call->settings.tile_rows : DYN_PANEL;
    call->softmax_rows = 1;
    return call->settings.predictor->prepare(call);
}

static void reserve_writing(dyn_worker *worker, dyn_arena *arena) {
    worker->driver_scratch = dyn_take(arena, worker->call->unit_rows * DYN_SEGMENT, sizeof(float));
}

static void write_estimates(dyn_worker *worker, const dyn_unit *unit) {
    const dyn_head *head = unit->head;
    float *scores = worker->driver_scratch;
    for (int64_t first = 0; first < head->keys; first += DYN_SEGMENT) {
        dyn_range keys = {first, dyn_min(first + DYN_SEGMENT, head->keys)};
        dyn_matrix estimates = estimates_of(worker->call->estimates, head, first);
        dyn_estimate(worker, unit, keys, scores, DYN_SEGMENT);
        for (int r = 0; r < unit->rows; r++)
            dyn_write_row(head->kernels, &estimates, unit->first_row + r, keys.end - first,
                          scores + r * DYN_SEGMENT);
    }
}

const dyn_driver dyn_predict_driver = {prepare_writing, reserve_writing, write_estimates};
