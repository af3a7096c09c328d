/* The memory of groups and workers, and a worker's change from one group to the next. */
#include "decode/group.h"

#include "head/visibility.h"

#include <assert.h>

void dyn_lay_out_group(const dyn_job *job, const dyn_step_item *item, int rows, dyn_group *g,
                       dyn_arena *arena) {
    int64_t value_size = dyn_padded_columns((int)job->problem.v.shape[3]);
    int64_t partials = (int64_t)item->splits * rows;
    g->progress = dyn_take(arena, 1, sizeof *g->progress);
    g->partials = dyn_take(arena, partials, sizeof *g->partials);
    g->outputs = dyn_take(arena, partials * value_size, sizeof(float));
    if (!item->sequence)
        return;
    int64_t estimates = (int64_t)item->segments * rows;
    g->keys = dyn_take(arena, item->segments, sizeof *g->keys);
    g->estimates = dyn_take(arena, estimates, sizeof *g->estimates);
    g->weights = dyn_take(arena, estimates * DYN_WEIGHT_WORDS, sizeof *g->weights);
    g->plans = dyn_take(arena, rows, sizeof *g->plans);
    g->unit_factors = dyn_take(arena, estimates, sizeof(float));
    g->factors = dyn_take(arena, estimates, sizeof(float));
    g->centres = dyn_take(arena, rows * value_size, sizeof(float));
}

dyn_step_worker *dyn_lay_out_step_worker(dyn_step *step, dyn_arena *arena) {
    const dynattn_problem *p = &step->job.problem;
    dyn_step_worker *placed = dyn_take(arena, 1, sizeof *placed);
    dyn_step_worker w = {.step = step,
                         .kernels = &step->job.kernels.step,
                         .key_size = dyn_padded_columns((int)p->k.shape[3]),
                         .value_size = dyn_padded_columns((int)p->v.shape[3]),
                         .watch = {.running = step->settings.times}};
    int64_t widest = dyn_max(w.key_size, w.value_size);
    int64_t listed = dyn_max(step->most_split_segments, 2) * DYN_SEGMENT + 2 * DYN_STEP_BLOCK;
    w.counts =
        dyn_take_zeros(arena, step->settings.counts ? 2 * p->q.shape[1] : 0, sizeof(int64_t));
    w.zeros = dyn_take_zeros(arena, w.value_size, sizeof(float));
    w.output = dyn_take(arena, 2 * w.value_size, sizeof(float));
    w.queries = dyn_take(arena, (int64_t)step->most_rows * w.key_size, sizeof(float));
    w.rounded = dyn_take(arena, DYN_QUERY_ROWS * w.key_size, sizeof *w.rounded);
    w.products = dyn_take(arena, DYN_QUERY_ROWS * DYN_SEGMENT, sizeof *w.products);
    w.scores = dyn_take(arena, step->most_rows * DYN_SCORE_STRIDE, sizeof(float));
    w.by_segment = dyn_take(arena, 3 * (int64_t)step->most_segments + 2, sizeof(float));
    w.sample.keys = dyn_take(arena, listed, sizeof(int32_t));
    w.sample.inverses = dyn_take(arena, listed, sizeof(float));
    w.sample.complements = dyn_take(arena, listed, sizeof(float));
    w.sample.distances = dyn_take(arena, listed, sizeof(float));
    w.heads = dyn_take(arena, step->most_rows, sizeof *w.heads);
    w.copies = dyn_take(arena, DYN_STEP_BLOCK * widest, sizeof(float));
    w.packing = dyn_take(arena, DYN_PACKING_ROWS * widest, sizeof(float));
    w.fused_memory = dyn_take(arena, (int64_t)step->fused_bytes, 1);
    if (placed)
        *placed = w;
    return placed;
}

dyn_step_worker *dyn_step_worker_at(dyn_step *step, int index) {
    if (!step->workers[index]) {
        dyn_arena arena = {step->room + (size_t)index * step->worker_bytes, 0};
        step->workers[index] = dyn_lay_out_step_worker(step, &arena);
    }
    return step->workers[index];
}

/* Heads differ only in their queries and sinks, unless a mask, a bias or ALiBi sets them apart. */
static void find_rows(dyn_step_worker *w) {
    const dyn_job *job = &w->step->job;
    const dyn_group *g = &w->group;
    bool heads_differ = job->outline.heads > 1 || job->problem.alibi_slopes;
    int64_t index = g->kv_index * dyn_group_size(job) + g->first_row / g->item->rows;
    int64_t row = g->first_row % g->item->rows;
    w->head_count = 0;
    for (int r = 0; r < g->rows; r++) {
        if (r == 0 || (heads_differ && row == 0))
            w->heads[w->head_count++] = dyn_head_of(job, g->item->index, index);
        w->rows[r] = (dyn_step_row){&w->heads[w->head_count - 1], index, row};
        if (++row == g->item->rows) {
            row = 0;
            index++;
        }
    }
}

static void load_queries(dyn_step_worker *w) {
    const dyn_head *head = w->heads;
    const dyn_step *step = w->step;
    int64_t floats = (int64_t)w->group.rows * w->key_size;
    if (w->key_size > head->head_size)
        memset(w->queries, 0, sizeof(float) * (size_t)floats);
    for (int r = 0; r < w->group.rows; r++) {
        dyn_matrix q = dyn_matrix_of(head->kernels, &step->job.problem.q, head->item,
                                     w->rows[r].head_index, head->query_begin, 0);
        dyn_copy_row(&q, w->rows[r].row, head->head_size, w->queries + r * w->key_size);
    }
    head->kernels->execute.scale(w->queries, floats, head->scale);
}

void dyn_take_up_group(dyn_step_worker *w, const dyn_step_item *item, int64_t number) {
    dyn_group *g = &w->group;
    if (g->item == item && g->number == number)
        return;
    const dyn_job *job = &w->step->job;
    *g = (dyn_group){.item = item,
                     .number = number,
                     .kv_index = number / item->head_groups,
                     .first_row = number % item->head_groups * item->group_rows};
    g->rows = (int)dyn_min(item->group_rows, dyn_group_size(job) * item->rows - g->first_row);
    assert(g->rows > 0 && g->rows <= w->step->most_rows);
    char *memory =
        item->is_fused ? w->fused_memory : item->memory + (size_t)number * item->group_bytes;
    dyn_lay_out_group(job, item, g->rows, g, &(dyn_arena){memory, 0});
    find_rows(w);
    load_queries(w);
}

int dyn_group_sees(const dyn_step_worker *w, int segment, uint64_t seen[DYN_SEGMENT_WORDS]) {
    const dyn_step_item *item = w->group.item;
    int64_t first_key = dyn_first_key(item, segment);
    int count = dyn_find_seen(&(dyn_rows){w->heads, 0, item->rows}, item->keys, first_key, seen);
    for (int i = 1; i < w->head_count && count < DYN_SEGMENT && w->heads->views; i++) {
        uint64_t more[DYN_SEGMENT_WORDS];
        dyn_find_seen(&(dyn_rows){w->heads + i, 0, item->rows}, item->keys, first_key, more);
        for (int word = 0; word < DYN_SEGMENT_WORDS; word++)
            seen[word] |= more[word];
        count = dyn_count_in(seen, DYN_SEGMENT_WORDS);
    }
    return count;
}
