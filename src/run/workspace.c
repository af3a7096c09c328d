/* Sizes and divides a call's memory. */
#include "run/workspace.h"

#include "head/outline.h"

enum {
    /* A wave's packed keys fit a processor's last cache, and glibc reuses a block of this size in
     * place of mapping fresh pages. A wave is larger only to give every thread enough tiles. */
    WAVE_BYTES = 24 << 20,
    TILES_A_WORKER = 8,
    UNITS_A_WORKER = 16
};

static void lay_out_track(const dyn_workspace *w, const dyn_head *head, dyn_stopwatch *watch,
                          const dyn_track *sibling, dyn_track *track, dyn_arena *arena) {
    const dyn_call *call = w->call;
    const dyn_prediction *prediction = &call->settings.prediction;
    dyn_selection *selection = &track->selection;
    dyn_receiver *receiver = &track->receiver;
    *selection = (dyn_selection){.job = &call->job,
                                 .settings = &call->settings,
                                 .plan = &w->plan,
                                 .estimator = {prediction, NULL, watch}};
    *receiver = (dyn_receiver){.job = &call->job,
                               .target = call->target,
                               .counts = w->given != NULL,
                               .tile = &track->tile};
    dyn_queue_open(&track->exact, &call->job.kernels, false, call->consumer->add, receiver);
    dyn_queue_open(&track->light, &call->job.kernels, true, call->consumer->add, receiver);
    dyn_softmax_reserve(&receiver->softmax, head, w->plan.tallest_tile, w->plan.packs,
                        sibling ? &sibling->receiver.softmax : NULL, arena);
    selection->seen = dyn_take(arena, call->job.outline.strips, sizeof(uint64_t));
    if (call->consumer->reserve)
        call->consumer->reserve(receiver, arena);
    if (w->plan.predicts && prediction->predictor->reserve)
        selection->estimator.scratch = prediction->predictor->reserve(prediction, arena);
    if (call->selector->reserve)
        selection->scratch = call->selector->reserve(selection, arena);
}

static dyn_worker *lay_out_worker(const dyn_workspace *w, dyn_arena *arena) {
    const dyn_job *job = &w->call->job;
    dyn_worker *placed = dyn_take(arena, 1, sizeof *placed);
    dyn_worker worker = {.track_count = (int)dyn_max(w->plan.tracks, 1),
                         .watch = {.running = w->stats.time_stages}};
    worker.counts = dyn_take_zeros(arena, 2 * job->problem.q.shape[1], sizeof(int64_t));
    worker.tracks = dyn_take(arena, worker.track_count, sizeof *worker.tracks);
    dyn_head head = dyn_head_of(job, 0, 0);
    if (w->plan.packs)
        worker.packing = dyn_pack_scratch_reserve(&head, w->plan.packs, arena);
    dyn_track measured[2];
    dyn_track *tracks = placed ? worker.tracks : measured;
    for (int i = 0; i < worker.track_count; i++)
        lay_out_track(w, &head, placed ? &placed->watch : NULL, i ? tracks : NULL,
                      tracks + (placed ? i : i > 0), arena);
    if (placed)
        *placed = worker;
    return placed;
}

dyn_worker *dyn_worker_at(const dyn_workspace *w, int index) {
    if (!w->workers[index])
        w->workers[index] =
            lay_out_worker(w, &(dyn_arena){w->room + (size_t)index * w->worker_bytes, 0});
    return w->workers[index];
}

static void lay_out(void *argument, dyn_arena *arena) {
    dyn_workspace *w = argument;
    dyn_job *job = &w->call->job;
    dyn_head head = dyn_head_of(job, 0, 0);
    dyn_outline_reserve(job, arena);
    w->packed = dyn_take(arena, w->plan.packs ? w->wave_size : 0, sizeof *w->packed);
    for (int64_t i = 0; w->plan.packs && i < w->wave_size; i++) {
        dyn_packed_head packed = dyn_packed_reserve(&head, w->most_keys, w->plan.packs, arena);
        if (w->packed)
            w->packed[i] = packed;
    }
    if (!arena->base) {
        dyn_arena one = {0};
        lay_out_worker(w, &one);
        w->worker_bytes = one.used;
    }
    w->workers = dyn_take_zeros(arena, w->size, sizeof(dyn_worker *));
    w->room = dyn_take(arena, w->size, w->worker_bytes);
}

/* Tiles owe nothing to their wave or their unit, so the thread count may decide both. */
static void plan_waves(dyn_workspace *w) {
    const dyn_job *job = &w->call->job;
    dyn_plan *plan = &w->plan;
    int64_t key_heads = w->wave_size = job->problem.k.shape[0] * job->problem.k.shape[1];
    int64_t tiles = dyn_group_size(job) * dyn_ceil_div(w->most_rows, plan->tallest_tile);
    if (plan->packs && !w->call->chains) {
        dyn_arena one = {0};
        dyn_head head = dyn_head_of(job, 0, 0);
        dyn_packed_reserve(&head, w->most_keys, plan->packs, &one);
        int64_t most = dyn_max((int64_t)(WAVE_BYTES / (one.used + 1)),
                               dyn_ceil_div(TILES_A_WORKER * job->workers, tiles));
        w->wave_size = dyn_ceil_div(key_heads, dyn_ceil_div(key_heads, most));
    }
    if (plan->unit_may_shrink && job->workers > 1) {
        plan->tracks =
            (int)dyn_clamp(w->wave_size * tiles / (UNITS_A_WORKER * job->workers), 1, plan->tracks);
        plan->unit_rows = plan->tracks * plan->tallest_tile;
    }
    w->units_per_head = dyn_ceil_div(w->most_rows, plan->unit_rows);
    int64_t tasks = dyn_group_size(job) * w->units_per_head;
    if (plan->packs)
        tasks = dyn_max(tasks, dyn_ceil_div(w->most_keys, DYN_SEGMENT));
    w->size = (int)dyn_min(job->workers, w->wave_size * tasks);
}

void *dyn_workspace_allocate(dyn_workspace *w) {
    plan_waves(w);
    dyn_prediction *prediction = &w->call->settings.prediction;
    prediction->job = &w->call->job;
    prediction->tile_rows = w->call->settings.tile_rows;
    prediction->most_rows = w->plan.unit_rows;
    dyn_arena arena = dyn_allocate_parts(&w->call->job.hooks, lay_out, w);
    w->bytes = arena.used;
    return arena.base;
}
