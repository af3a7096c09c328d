/* Deals a call's work to the threads. */
#include "run/team.h"

#include "core/error.h"
#include "head/outline.h"
#include "head/visibility.h"
#include "predict/cache.h"

static void lay_out_track(const dyn_team *t, const dyn_head *head, dyn_stopwatch *watch,
                          const dyn_track *sibling, dyn_track *track, dyn_arena *arena) {
    const dyn_call *call = t->call;
    const dyn_prediction *prediction = &call->settings.prediction;
    dyn_selection *selection = &track->selection;
    dyn_receiver *receiver = &track->receiver;
    *selection = (dyn_selection){.job = &call->job,
                                 .settings = &call->settings,
                                 .estimator = {prediction, NULL, watch},
                                 .shared = t->shared};
    *receiver = (dyn_receiver){.job = &call->job,
                               .target = call->target,
                               .counts = t->given != NULL,
                               .tile = &track->tile};
    track->queue.take = call->sink->add;
    track->queue.kernels = &call->job.kernels;
    track->queue.user = receiver;
    track->queue.count = 0;
    dyn_softmax_reserve(&receiver->softmax, head, t->plan.tallest_tile,
                        sibling ? &sibling->receiver.softmax : NULL, arena);
    selection->crew = dyn_take(arena, t->plan.splits, sizeof(dyn_crew));
    if (selection->crew && t->plan.splits)
        selection->crew->count = 0;
    selection->seen = dyn_take(arena, call->job.outline.strips, sizeof(uint64_t));
    if (call->sink->reserve)
        call->sink->reserve(receiver, arena);
    if (t->plan.predicts && prediction->predictor->reserve)
        selection->estimator.scratch = prediction->predictor->reserve(prediction, arena);
    if (call->selector->reserve)
        selection->scratch = call->selector->reserve(selection, arena);
}

static dyn_worker *lay_out_worker(const dyn_team *t, dyn_arena *arena) {
    const dyn_job *job = &t->call->job;
    dyn_worker *placed = dyn_take(arena, 1, sizeof *placed);
    dyn_worker w = {.track_count = (int)dyn_max(t->plan.tracks, 1),
                    .watch = {.running = t->stats.time_stages}};
    w.counts = dyn_take_zeros(arena, 2 * job->problem.q.shape[1], sizeof(int64_t));
    w.tracks = dyn_take(arena, w.track_count, sizeof *w.tracks);
    dyn_head head = dyn_head_of(job, 0, 0);
    dyn_track measured[2];
    dyn_track *tracks = placed ? w.tracks : measured;
    for (int i = 0; i < w.track_count; i++)
        lay_out_track(t, &head, placed ? &placed->watch : NULL, i ? tracks : NULL,
                      tracks + (placed ? i : i > 0), arena);
    if (placed)
        *placed = w;
    return placed;
}

static void lay_out_team(void *argument, dyn_arena *arena) {
    dyn_team *t = argument;
    dyn_call *call = t->call;
    dyn_prediction *prediction = &call->settings.prediction;
    dyn_outline_reserve(&call->job, arena);
    dyn_parts_reserve(&call->parts, &call->job, t->plan.splits, arena);
    if (t->plan.predicts && prediction->predictor->reserve_shared)
        prediction->shared = prediction->predictor->reserve_shared(&call->job, arena);
    if (call->selector->reserve_shared)
        t->shared = call->selector->reserve_shared(&call->job, arena);
    if (!arena->base) {
        const int64_t *shape = call->job.problem.q.shape;
        int64_t units = shape[0] * shape[1] * t->units_per_head * call->parts.most;
        t->size = (int)dyn_min(call->job.workers, units);
        dyn_arena one = {0};
        lay_out_worker(t, &one);
        t->worker_bytes = one.used;
    }
    t->workers = dyn_take_zeros(arena, t->size, sizeof(dyn_worker *));
    t->room = dyn_take(arena, t->size, t->worker_bytes);
}

static dyn_worker *start_task(const dyn_team *t, int index) {
    if (!t->workers[index])
        t->workers[index] =
            lay_out_worker(t, &(dyn_arena){t->room + (size_t)index * t->worker_bytes, 0});
    t->workers[index]->watch.last = t->stats.time_stages ? dyn_now() : 0;
    if (t->call->job.kernels.enter)
        t->call->job.kernels.enter();
    return t->workers[index];
}

static void end_task(const dyn_team *t) {
    if (t->call->job.kernels.leave)
        t->call->job.kernels.leave();
}

static void run_unit(const dyn_team *t, dyn_worker *worker, const dyn_head *head, int64_t first_row,
                     int64_t part) {
    int64_t parts = dyn_count_parts(&t->call->parts, head);
    if (first_row >= head->rows || part >= parts)
        return;
    int rows = (int)dyn_min(t->plan.unit_rows, head->rows - first_row);
    worker->unit = (dyn_rows){head, first_row, rows};
    worker->part =
        (dyn_range){part * DYN_PART, part + 1 < parts ? (part + 1) * DYN_PART : head->keys};
    dyn_run_tiles(t->call, worker);
    if (t->given && part == 0) {
        worker->rows += rows;
        worker->counts[2 * head->index] += dyn_count_visible(head, first_row, rows);
    }
}

static void run_numbered_unit(const dyn_team *t, dyn_worker *worker, int64_t unit) {
    int64_t heads = t->call->job.problem.q.shape[1];
    int64_t number = unit / t->units_per_head;
    dyn_head head = dyn_head_of(&t->call->job, number / heads, number % heads);
    /* Last rows first: they are the slowest when causal, so the threads end together. */
    run_unit(t, worker, &head,
             (t->units_per_head - 1 - unit % t->units_per_head) * t->plan.unit_rows, 0);
}

static void unit_task(void *argument, int index, int64_t task) {
    const dyn_team *t = argument;
    /* A few threads finish one head at a time, while its keys are in their caches. Many take every
     * head's slow rows first, so that none is left with one at the end. */
    int64_t heads = t->call->job.problem.q.shape[0] * t->call->job.problem.q.shape[1];
    int64_t unit = t->size > heads ? task % heads * t->units_per_head + task / heads : task;
    run_numbered_unit(t, start_task(t, index), unit);
    end_task(t);
}

static void chain_task(void *argument, int index, int64_t place) {
    const dyn_team *t = argument;
    int64_t task = t->first_chain + place;
    dyn_worker *worker = start_task(t, index);
    int64_t chains = t->call->chains;
    int64_t units = dyn_sharing(&t->call->job) * t->units_per_head;
    worker->tracks->receiver.chain = place;
    for (int64_t unit = task % chains; unit < units; unit += chains)
        run_numbered_unit(t, worker, task / chains * units + unit);
    end_task(t);
}

static void run_chains(dyn_team *t) {
    const dyn_call *call = t->call;
    int64_t all = call->job.problem.k.shape[0] * call->job.problem.k.shape[1] * call->chains;
    for (t->first_chain = 0; t->first_chain < all; t->first_chain += call->chains_at_once) {
        int64_t count = dyn_min(call->chains_at_once, all - t->first_chain);
        dyn_run_tasks(&call->job.hooks, t->size, count, chain_task, t);
        call->sink->after_chains(call->target, (dyn_range){t->first_chain, t->first_chain + count});
    }
}

/* One part for each head of a crew, which then finds the keys and values in the nearest cache. The
 * last parts come first, since they keep the most. */
static void part_task(void *argument, int index, int64_t task) {
    const dyn_team *t = argument;
    dyn_worker *worker = start_task(t, index);
    int64_t parts = t->call->parts.most;
    dyn_crew *crew = worker->tracks->selection.crew;
    dyn_find_crew(&t->call->job, task / parts, crew);
    for (int i = 0; i < crew->count; i++)
        run_unit(t, worker, crew->heads + i, 0, parts - 1 - task % parts);
    end_task(t);
}

static void preparing_task(void *argument, int index, int64_t task) {
    const dyn_team *t = argument;
    t->call->selector->prepare(&start_task(t, index)->tracks->selection, t->phase, task);
    end_task(t);
}

static void run_tasks(dyn_team *t) {
    const dyn_call *call = t->call;
    const dyn_job *job = &call->job;
    for (t->phase = 0; call->selector->prepare && t->phase < DYN_PHASES; t->phase++)
        dyn_run_shares(&job->hooks, t->size, t->size, call->selector->count_tasks(job, t->phase),
                       preparing_task, t);
    const int64_t *shape = job->problem.q.shape;
    if (call->chains)
        run_chains(t);
    else if (call->parts.most > 1)
        dyn_run_shares(&job->hooks, t->size, t->size, dyn_count_crews(job) * call->parts.most,
                       part_task, t);
    else
        dyn_run_tasks(&job->hooks, t->size, shape[0] * shape[1] * t->units_per_head, unit_task, t);
}

static dynattn_status pack_and_run(dyn_team *t) {
    dyn_call *call = t->call;
    dyn_prediction *prediction = &call->settings.prediction;
    const dyn_predictor *predictor = t->plan.predicts ? prediction->predictor : NULL;
    double start = t->stats.time_stages ? dyn_now() : 0;
    dyn_outline_draw(&call->job);
    dyn_settle(&call->job, &call->settings);
    dynattn_status status = predictor && predictor->pack ? predictor->pack(prediction) : DYNATTN_OK;
    t->pack_seconds = t->stats.time_stages ? dyn_now() - start : 0;
    if (status == DYNATTN_OK) {
        run_tasks(t);
        dyn_report(t);
    }
    if (predictor && predictor->release)
        predictor->release(prediction);
    dyn_free(prediction->memory);
    return status;
}

dynattn_status dyn_run(dyn_call *call, dynattn_stats *stats) {
    const int64_t *shape = call->job.problem.q.shape;
    dyn_team t = {.call = call, .given = stats};
    if (stats)
        DYN_TRY(DYN_READ_STRUCT(stats, &t.stats, execute_seconds, "stats"));
    if (!shape[0] || !shape[1] || !shape[2]) {
        dyn_report(&t);
        return DYNATTN_OK;
    }
    t.plan = call->selector->plan(&call->job, &call->settings);
    call->selector = t.plan.instead ? t.plan.instead : call->selector;
    t.units_per_head = dyn_ceil_div(shape[2], t.plan.unit_rows);
    dyn_prediction *prediction = &call->settings.prediction;
    prediction->job = &call->job;
    prediction->tile_rows = call->settings.tile_rows;
    prediction->most_rows = t.plan.unit_rows;

    dyn_shelf shelf = dyn_shelf_for(prediction->cache, &call->job);
    dyn_arena arena = dyn_borrow_parts(&shelf, lay_out_team, &t);
    if (!arena.base)
        return DYN_NO_MEMORY("the workspace");
    t.bytes = arena.used;
    dynattn_status status = pack_and_run(&t);
    dyn_give_back(&shelf, arena.base);
    return status;
}
