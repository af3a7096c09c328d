#include "run.h"

#include "backward/backward.h"
#include "core/error.h"
#include "core/visibility.h"
#include "methods.h"
#include "pattern.h"
#include "predict/predictor.h"

typedef struct team {
    dyn_call *call;
    dyn_worker **workers;
    int64_t units_per_head;
} team;

static dyn_worker *lay_out_worker(dyn_call *call, dyn_arena *arena) {
    dyn_worker measured;
    dyn_worker *placed = dyn_take(arena, 1, sizeof *placed);
    dyn_worker *worker = placed ? placed : &measured;
    *worker = (dyn_worker){.call = call};
    dyn_head head = dyn_call_head(call, 0, 0);
    int64_t heads = call->problem->q.shape[1];
    dyn_softmax_reserve(&worker->softmax, &head, call->softmax_rows, arena);
    worker->head_visible = dyn_take(arena, 2 * heads, sizeof(int64_t));
    if (placed) {
        memset(worker->head_visible, 0, sizeof(int64_t) * 2 * (size_t)heads);
        worker->head_kept = worker->head_visible + heads;
    }
    if (call->recorder)
        worker->kept_keys = dyn_take(arena, dyn_key_words(call->problem), sizeof(uint64_t));
    if (call->backward)
        dyn_backward_reserve(worker, arena);
    if (call->prepared)
        call->settings.predictor->reserve(worker, arena);
    if (call->driver->reserve)
        call->driver->reserve(worker, arena);
    return placed;
}

static void lay_out_team(void *argument, dyn_arena *arena) {
    team *t = argument;
    t->workers = dyn_take(arena, t->call->workers, sizeof(dyn_worker *));
    for (int i = 0; i < t->call->workers; i++) {
        dyn_worker *worker = lay_out_worker(t->call, arena);
        if (t->workers)
            t->workers[i] = worker;
    }
}

static void run_task(void *argument, int index, int64_t task) {
    const team *t = argument;
    const dyn_call *call = t->call;
    dyn_worker *worker = t->workers[index];
    int64_t heads = call->problem->q.shape[1];
    int64_t number = task / t->units_per_head;
    dyn_head head = dyn_call_head(call, number / heads, number % heads);
    /* Last rows first: they are the slowest when causal, so the threads end together. */
    int64_t first_row = (t->units_per_head - 1 - task % t->units_per_head) * call->unit_rows;
    if (first_row == 0 && call->problem->extents) {
        dyn_range keys = {head.key_begin, head.key_begin + head.keys};
        dyn_fill_padding(&head, call->output, (dyn_range){0, head.value_size}, 0);
        dyn_fill_padding(&head, call->estimates, keys, -INFINITY);
    }
    if (first_row >= head.rows)
        return;

    dyn_unit unit = {&head, first_row, (int)dyn_min(call->unit_rows, head.rows - first_row)};
    worker->softmax.kept = 0;
    worker->clock = call->times ? dyn_now() : 0;
    if (call->kernels.enter)
        call->kernels.enter();
    call->driver->run(worker, &unit);
    if (call->kernels.leave)
        call->kernels.leave();
    if (call->counts) {
        worker->head_visible[head.index] += dyn_count_visible(&head, first_row, unit.rows);
        worker->head_kept[head.index] += worker->softmax.kept;
    }
}

/* Runs every unit of one key head that falls to one chain of the backward pass. */
static void run_chain(void *argument, int index, int64_t task) {
    const team *t = argument;
    const dynattn_problem *problem = t->call->problem;
    int64_t chains = t->call->backward->chains;
    int64_t units = problem->q.shape[1] / problem->k.shape[1] * t->units_per_head;
    t->workers[index]->chain = task % chains;
    for (int64_t unit = task % chains; unit < units; unit += chains)
        run_task(argument, index, task / chains * units + unit);
}

static void report(const team *t, size_t bytes, double pack_seconds, dynattn_stats *stats) {
    const dyn_call *call = t->call;
    int workers = t->workers ? call->workers : 0;
    stats->visible = stats->kept = 0;
    for (int64_t head = 0; head < call->problem->q.shape[1]; head++) {
        int64_t visible = 0;
        int64_t kept = 0;
        for (int i = 0; i < workers; i++) {
            visible += t->workers[i]->head_visible[head];
            kept += t->workers[i]->head_kept[head];
        }
        if (stats->head_visible)
            stats->head_visible[head] = visible;
        if (stats->head_kept)
            stats->head_kept[head] = kept;
        stats->visible += visible;
        stats->kept += kept;
    }
    double seconds[DYN_STAGES] = {[DYN_PACK] = pack_seconds * workers};
    for (int i = 0; i < workers; i++)
        for (int stage = 0; stage < DYN_STAGES; stage++)
            seconds[stage] += t->workers[i]->seconds[stage];
    stats->pack_seconds = seconds[DYN_PACK];
    stats->predict_seconds = seconds[DYN_PREDICT];
    stats->select_seconds = seconds[DYN_SELECT];
    stats->execute_seconds = seconds[DYN_EXECUTE];
    stats->workspace_bytes = (int64_t)(bytes + call->prepared_bytes);
    stats->isa = call->kernels.name;
    stats->note = call->note;
    dyn_describe_path(call, stats);
}

static dynattn_status run_units(dyn_call *call, double pack_seconds, dynattn_stats *stats) {
    const int64_t *shape = call->problem->q.shape;
    team t = {call, NULL, dyn_ceil_div(shape[2], call->unit_rows)};
    int64_t tasks = shape[0] * shape[1] * t.units_per_head;
    if (call->backward)
        tasks = shape[0] * call->problem->k.shape[1] * call->backward->chains;
    call->workers = (int)dyn_min(call->workers, tasks);
    dyn_arena arena = dyn_allocate_parts(&call->hooks, lay_out_team, &t);
    if (!arena.base)
        return DYN_NO_MEMORY("the workspace");
    dyn_run_tasks(&call->hooks, call->workers, tasks, call->backward ? run_chain : run_task, &t);
    if (stats)
        report(&t, arena.used, pack_seconds, stats);
    dyn_free(arena.base);
    return DYNATTN_OK;
}

dynattn_status dyn_run(dyn_call *call, dynattn_stats *stats) {
    const int64_t *shape = call->problem->q.shape;
    call->counts = stats != NULL;
    call->times = stats && stats->time_stages;
    if (!shape[0] || !shape[1] || !shape[2]) {
        if (stats)
            report(&(team){call, NULL, 0}, 0, 0, stats);
        return DYNATTN_OK;
    }
    double start = call->times ? dyn_now() : 0;
    dynattn_status status = call->driver->prepare(call);
    if (status == DYNATTN_OK)
        status = run_units(call, call->times ? dyn_now() - start : 0, stats);
    if (call->prepared)
        call->settings.predictor->release(call);
    return status;
}
