/* Runs the steps' tasks on the threads, and sums up what they did. */
#include "decode/group.h"

#include <assert.h>

static void run_whole_group(dyn_step_worker *w) {
    const dyn_group *g = &w->group;
    *g->progress = (dyn_progress){.attempts = 0};
    if (g->item->sequence) {
        for (int split = 0; split < g->item->splits; split++)
            dyn_estimate_split(w, split);
        for (int r = 0; r < g->rows; r++)
            dyn_run_pilot(w, r);
        dyn_set_thresholds(w);
    }
    do
        for (int split = 0; split < g->item->splits; split++)
            dyn_attend_split(w, split);
    while (!dyn_finish_group(w));
}

/* Whichever thread ends a group's last pilot also sets its thresholds. */
static void plan_row(dyn_step_worker *w, int r) {
    if (r < w->group.rows)
        dyn_run_pilot(w, r);
    if (atomic_fetch_sub(&w->group.progress->rows_left, 1) == 1)
        dyn_set_thresholds(w);
}

/* Whichever thread ends a group's last split also merges them all. */
static void attend_and_merge(dyn_step_worker *w, int split) {
    dyn_progress *progress = w->group.progress;
    if (progress->is_done)
        return;
    dyn_attend_split(w, split);
    if (atomic_fetch_sub(&progress->splits_left, 1) > 1)
        return;
    progress->is_done = dyn_finish_group(w);
    assert(progress->is_done || progress->attempts <= DYN_SAMPLED_ATTEMPTS);
    if (!progress->is_done) {
        atomic_store(&progress->splits_left, w->group.item->splits);
        atomic_store(&w->step->must_repeat, true);
    }
}

static void run_task(void *argument, int worker, int64_t task) {
    dyn_step *step = argument;
    dyn_step_worker *w = dyn_step_worker_at(step, worker);
    w->watch.last = w->watch.running ? dyn_now() : 0;
    const dyn_step_item *item = dyn_item_of(step, step->phase, task);
    task -= item->first_task[step->phase];
    if (item->is_fused) {
        dyn_take_up_group(w, item, task);
        run_whole_group(w);
    } else if (step->phase == DYN_THRESHOLDING) {
        dyn_take_up_group(w, item, task / item->group_rows);
        plan_row(w, (int)(task % item->group_rows));
    } else {
        /* Groups whose keys lie together take each split in turn, and so find in the processor's
         * cache what it fetched for the one before. */
        int64_t together =
            step->heads_interleave && !item->sequence ? item->groups : item->head_groups;
        int64_t split = task / together % item->splits;
        dyn_take_up_group(w, item, task / together / item->splits * together + task % together);
        (step->phase == DYN_ESTIMATING ? dyn_estimate_split : attend_and_merge)(w, (int)split);
    }
}

static void run_phase(dyn_step *step, dyn_phase phase) {
    int workers = step->job.workers;
    step->phase = phase;
    if (step->tasks[phase] > 0)
        dyn_run_ranges(&step->job.hooks, workers, workers, step->tasks[phase], run_task, step);
}

void dyn_step_run(dyn_step *step) {
    run_phase(step, DYN_ESTIMATING);
    run_phase(step, DYN_THRESHOLDING);
    do
        run_phase(step, DYN_ATTENDING);
    while (atomic_exchange(&step->must_repeat, false));
}

static void add_counts(const dyn_step_worker *w, dynattn_stats *stats) {
    for (int64_t head = 0; head < w->step->job.problem.q.shape[1]; head++) {
        if (stats->head_visible)
            stats->head_visible[head] += w->counts[2 * head];
        if (stats->head_kept)
            stats->head_kept[head] += w->counts[2 * head + 1];
        stats->visible += w->counts[2 * head];
        stats->kept += w->counts[2 * head + 1];
    }
    stats->predict_seconds += w->watch.seconds[DYN_PREDICT];
    stats->select_seconds += w->watch.seconds[DYN_SELECT];
    stats->execute_seconds += w->watch.seconds[DYN_EXECUTE];
}

void dyn_step_report(const dyn_step *step, int64_t other_rows, dynattn_stats *stats) {
    int64_t rows = other_rows, dropped = 0, variance = 0;
    for (int i = 0; i < step->job.workers; i++) {
        const dyn_step_worker *w = step->workers[i];
        if (!w)
            continue;
        add_counts(w, stats);
        rows += w->tallied_rows;
        dropped += w->dropped;
        variance += w->variance;
    }
    double others = (double)other_rows / (double)rows;
    double unit = 1 / (DYN_STEP_TALLY_ONE * (double)rows);
    stats->dropped_weight = stats->dropped_weight * others + (double)dropped * unit;
    stats->error = sqrt(stats->error * stats->error * others + (double)variance * unit);
    stats->pack_seconds += step->pack_seconds * step->job.workers;
    stats->workspace_bytes += (int64_t)step->bytes;
    for (const dyn_step_item *item = step->items; item < step->items + step->count; item++)
        stats->workspace_bytes += item->sequence ? (int64_t)dyn_sequence_bytes(item->sequence) : 0;
}

const char *dyn_step_note(const dyn_step *step, const dynattn_stats *stats) {
    for (const dyn_step_item *item = step->items; item < step->items + step->count; item++)
        if (atomic_load(&item->found_changes))
            return "keys had changed under the cache, which has followed them";
    if (stats->kept < stats->visible || !step->settings.may_fall_back)
        return "";
    const char *note = "too few visible keys to repay an estimate";
    for (const dyn_step_item *item = step->items; item < step->items + step->count; item++) {
        if (item->sequence)
            return "the scores are too flat for any to be dropped";
        if (!item->has_few_keys)
            note = step->settings.tolerance > 0
                       ? "too few rows to repay packing the keys; pass a cache"
                       : "a decoding step is exact unless it has a tolerance above 0";
    }
    return note;
}
