/* Deals a call's work to the threads: for each wave of key heads, its packing and then its units.
 */
#include "core/error.h"
#include "head/outline.h"
#include "head/visibility.h"
#include "run/workspace.h"

static dyn_worker *start_task(const dyn_workspace *w, int index) {
    dyn_worker *worker = dyn_worker_at(w, index);
    worker->watch.last = w->stats.time_stages ? dyn_now() : 0;
    return worker;
}

/* `number` counts query heads through the batch. */
static dyn_head head_at(const dyn_workspace *w, int64_t number) {
    const dyn_job *job = &w->call->job;
    int64_t heads = job->problem.q.shape[1];
    dyn_head head = dyn_head_of(job, number / heads, number % heads);
    if (w->plan.packs)
        head.packed = w->packed + (number / dyn_group_size(job) - w->wave.begin);
    return head;
}

static dyn_head first_head_of(const dyn_workspace *w, int64_t place) {
    return head_at(w, (w->wave.begin + place) * dyn_group_size(&w->call->job));
}

static void centres_task(void *argument, int index, int64_t place) {
    const dyn_workspace *w = argument;
    dyn_head head = first_head_of(w, place);
    if (head.rows == 0)
        return;
    dyn_worker *worker = start_task(w, index);
    dyn_find_centres(&w->call->job, &head, &worker->packing, w->packed + place);
    dyn_lap(&worker->watch, DYN_PACK);
}

static void packing_task(void *argument, int index, int64_t task) {
    const dyn_workspace *w = argument;
    int64_t segments = dyn_ceil_div(w->most_keys, DYN_SEGMENT);
    dyn_head head = first_head_of(w, task / segments);
    int64_t first_key = task % segments * DYN_SEGMENT;
    if (head.rows == 0 || first_key >= head.keys)
        return;
    dyn_worker *worker = start_task(w, index);
    dyn_pack_forms(&w->call->job, &head, first_key, &worker->packing, head.packed);
    dyn_lap(&worker->watch, DYN_PACK);
}

/* `unit` counts through all heads. A head's last rows come first: they are the slowest when causal,
 * so the threads end together. */
static void run_unit(const dyn_workspace *w, int index, int64_t unit) {
    const dyn_kernels *kernels = &w->call->job.kernels;
    dyn_head head = head_at(w, unit / w->units_per_head);
    int64_t first_row = (w->units_per_head - 1 - unit % w->units_per_head) * w->plan.unit_rows;
    if (first_row >= head.rows)
        return;
    dyn_worker *worker = start_task(w, index);
    int rows = (int)dyn_min(w->plan.unit_rows, head.rows - first_row);
    worker->unit = (dyn_rows){&head, first_row, rows};
    if (kernels->enter)
        kernels->enter();
    dyn_run_tiles(w->call, worker);
    if (kernels->leave)
        kernels->leave();
    if (w->given) {
        worker->rows += rows;
        worker->counts[2 * head.index] += dyn_count_visible(&head, first_row, rows);
    }
}

static void unit_task(void *argument, int index, int64_t task) {
    const dyn_workspace *w = argument;
    /* A few threads finish one head at a time, while its keys are in their caches. Many take every
     * head's slow rows first, so that none is left with one at the end. */
    int64_t group = dyn_group_size(&w->call->job);
    int64_t heads = (w->wave.end - w->wave.begin) * group;
    int64_t unit = w->size > heads ? task % heads * w->units_per_head + task / heads : task;
    run_unit(w, index, w->wave.begin * group * w->units_per_head + unit);
}

static void chain_task(void *argument, int index, int64_t place) {
    const dyn_workspace *w = argument;
    int64_t task = w->first_chain + place;
    int64_t chains = w->call->chains;
    int64_t units = dyn_group_size(&w->call->job) * w->units_per_head;
    dyn_worker_at(w, index)->tracks->receiver.chain = place;
    for (int64_t unit = task % chains; unit < units; unit += chains)
        run_unit(w, index, task / chains * units + unit);
}

/* A call with chains is one wave. */
static void run_chains(dyn_workspace *w) {
    const dyn_call *call = w->call;
    int64_t all = w->wave.end * call->chains;
    for (w->first_chain = 0; w->first_chain < all; w->first_chain += call->chains_at_once) {
        int64_t count = dyn_min(call->chains_at_once, all - w->first_chain);
        dyn_run_tasks(&call->job.hooks, w->size, count, chain_task, w);
        call->consumer->after_chains(call->target,
                                     (dyn_range){w->first_chain, w->first_chain + count});
    }
}

static void run_wave(dyn_workspace *w) {
    const dyn_job *job = &w->call->job;
    int64_t count = w->wave.end - w->wave.begin;
    bool has_rows = false;
    for (int64_t place = 0; place < count && !has_rows; place++)
        has_rows = first_head_of(w, place).rows > 0;
    if (!has_rows)
        return;
    if (w->plan.packs & DYN_PACKS_DISTANCES)
        dyn_run_tasks(&job->hooks, w->size, count, centres_task, w);
    if (w->plan.packs)
        dyn_run_tasks(&job->hooks, w->size, count * dyn_ceil_div(w->most_keys, DYN_SEGMENT),
                      packing_task, w);
    if (w->call->chains)
        run_chains(w);
    else
        dyn_run_tasks(&job->hooks, w->size, count * dyn_group_size(job) * w->units_per_head,
                      unit_task, w);
}

static dynattn_status pack_and_run(dyn_workspace *w) {
    dyn_call *call = w->call;
    dyn_prediction *prediction = &call->settings.prediction;
    double start = w->stats.time_stages ? dyn_now() : 0;
    dyn_outline_draw(&call->job);
    dyn_settle(&call->job, &call->settings);
    if (w->plan.predicts && prediction->predictor->pack)
        DYN_TRY(prediction->predictor->pack(prediction));
    w->pack_seconds = w->stats.time_stages ? dyn_now() - start : 0;
    int64_t key_heads = call->job.problem.k.shape[0] * call->job.problem.k.shape[1];
    for (int64_t first = 0; first < key_heads; first += w->wave_size) {
        w->wave = (dyn_range){first, dyn_min(first + w->wave_size, key_heads)};
        run_wave(w);
    }
    dyn_report(w);
    return DYNATTN_OK;
}

dynattn_status dyn_run(dyn_call *call, dynattn_stats *stats) {
    const int64_t *shape = call->job.problem.q.shape;
    dyn_workspace w = {.call = call, .given = stats, .most_rows = 1};
    if (stats)
        DYN_TRY(DYN_READ_STRUCT(stats, &w.stats, execute_seconds, "stats"));
    if (!shape[0] || !shape[1] || !shape[2]) {
        dyn_report(&w);
        return DYNATTN_OK;
    }
    for (int64_t item = 0; item < shape[0]; item++) {
        dyn_head head = dyn_head_of(&call->job, item, 0);
        w.most_rows = dyn_max(w.most_rows, head.rows);
        w.most_keys = dyn_max(w.most_keys, head.rows ? head.keys : 0);
    }
    /* With no mask to outline, the plan can already know the tolerance. */
    if (!call->job.problem.mask.data && !call->job.problem.bias.data)
        dyn_settle(&call->job, &call->settings);
    w.plan = call->selector->plan(&call->job, &call->settings);
    if (w.plan.predicts)
        w.plan.packs |= call->settings.prediction.predictor->packs;
    void *memory = dyn_workspace_allocate(&w);
    if (!memory)
        return DYN_NO_MEMORY("the workspace");
    dynattn_status status = pack_and_run(&w);
    dyn_free(call->settings.prediction.memory);
    dyn_free(memory);
    return status;
}
