#include "run/attend.h"

#include "core/error.h"
#include "decode/cache.h"
#include "decode/step.h"

/* The items of one call. */
typedef struct batch {
    dyn_call *call;
    dynattn_sequence *const *sequences;
    int64_t steps, other_rows; /* the rows of the other items, over all heads */
    bool *is_step;             /* [item], if there are both kinds */
} batch;

static int64_t rows_of(const batch *b, int64_t item) {
    dynattn_extent extent = dyn_extent_of(&b->call->job.problem, item);
    return extent.query_end - extent.query_begin;
}

static dynattn_sequence *sequence_of(const batch *b, int64_t item) {
    return b->sequences ? b->sequences[item] : NULL;
}

/* A step is exact unless it samples by a sequence. So it can serve "dense", and also "tile" with
 * its own predictor wherever that may fall back. */
static bool is_step(const batch *b, int64_t item) {
    const dyn_settings *s = &b->call->settings;
    if (rows_of(b, item) < 1 || rows_of(b, item) > DYNATTN_MAX_STEP_ROWS)
        return false;
    if (b->call->selector->keeps_all)
        return true;
    const dyn_predictor *predictor = s->prediction.predictor;
    return predictor && predictor->takes & DYN_TAKES_CACHE &&
           (s->may_fall_back || (s->samples && sequence_of(b, item)));
}

static void leave_sequences(const batch *b, int64_t items) {
    for (int64_t item = 0; item < items; item++)
        if (sequence_of(b, item) && is_step(b, item))
            dyn_sequence_leave(sequence_of(b, item));
}

static dynattn_status enter_sequences(const batch *b) {
    for (int64_t item = 0; item < b->call->job.problem.q.shape[0]; item++) {
        if (!sequence_of(b, item) || !is_step(b, item))
            continue;
        dynattn_status status = dyn_sequence_enter(sequence_of(b, item));
        if (status != DYNATTN_OK) {
            leave_sequences(b, item);
            return status;
        }
    }
    return DYNATTN_OK;
}

/* A longer item's own keys are new, as after a rollback or in another prompt. */
static dynattn_status forget_rewritten_keys(const batch *b) {
    for (int64_t item = 0; item < b->call->job.problem.q.shape[0]; item++) {
        if (!sequence_of(b, item) || rows_of(b, item) == 0 || is_step(b, item))
            continue;
        dynattn_extent extent = dyn_extent_of(&b->call->job.problem, item);
        int64_t earlier = extent.key_end - extent.key_begin - rows_of(b, item);
        DYN_TRY(dynattn_sequence_crop(sequence_of(b, item), dyn_max(earlier, 0)));
    }
    return DYNATTN_OK;
}

static void clear_results(const dyn_job *job, dynattn_stats *stats) {
    *stats = (dynattn_stats){.size = stats->size,
                             .head_visible = stats->head_visible,
                             .head_kept = stats->head_kept,
                             .time_stages = stats->time_stages,
                             .isa = job->kernels.name,
                             .note = ""};
    size_t bytes = sizeof(int64_t) * (size_t)job->problem.q.shape[1];
    if (stats->head_visible)
        memset(stats->head_visible, 0, bytes);
    if (stats->head_kept)
        memset(stats->head_kept, 0, bytes);
}

static void report(const batch *b, const dyn_step *step, dynattn_stats *stats) {
    const dyn_call *call = b->call;
    if (b->other_rows == 0)
        clear_results(&call->job, stats);
    dyn_step_report(step, b->other_rows, stats);
    bool fell_back = call->settings.may_fall_back && stats->kept == stats->visible;
    stats->path = fell_back || !call->settings.prediction.predictor ? "dense" : "sparse";
    if (*call->note)
        stats->note = call->note;
    else if (!*stats->note || !fell_back)
        stats->note = dyn_step_note(step, stats);
}

/* The steps take all their memory before the tiles run, so that a failure writes no output. */
static dynattn_status run_both(const batch *b, bool reports_changes, dynattn_stats *stats) {
    dyn_call *call = b->call;
    const dyn_settings *s = &call->settings;
    call->job.is_step = b->is_step;
    call->job.items = DYN_STEP_ITEMS;
    dyn_step step = {.job = call->job,
                     .output = call->target,
                     .settings = {.sequences = b->sequences,
                                  .reports_changes = reports_changes,
                                  .tolerance = s->samples ? s->tolerance : 0,
                                  .head_factors = s->head_factors,
                                  .may_fall_back = s->may_fall_back,
                                  .counts = stats != NULL,
                                  .times = stats && stats->time_stages}};
    dynattn_status status = dyn_step_open(&step);
    if (status == DYNATTN_OK && b->other_rows > 0) {
        call->job.items = DYN_TILED_ITEMS;
        status = dyn_run(call, stats);
    }
    if (status == DYNATTN_OK)
        dyn_step_run(&step);
    if (status == DYNATTN_OK && stats)
        report(b, &step, stats);
    dyn_step_close(&step);
    call->job.is_step = NULL;
    return status;
}

static dynattn_status run_batch(batch *b, bool reports_changes, dynattn_stats *given) {
    const dyn_job *job = &b->call->job;
    const int64_t *shape = job->problem.q.shape;
    for (int64_t item = 0; item < shape[0]; item++) {
        b->steps += is_step(b, item);
        b->other_rows += is_step(b, item) ? 0 : rows_of(b, item) * shape[1];
    }
    DYN_TRY(forget_rewritten_keys(b));
    if (b->steps == 0 || shape[1] == 0)
        return dyn_run(b->call, given);
    dynattn_stats stats = dynattn_default_stats();
    if (given)
        DYN_TRY(DYN_READ_STRUCT(given, &stats, execute_seconds, "stats"));
    stats.size = sizeof stats;
    DYN_TRY(enter_sequences(b));
    if (b->other_rows > 0)
        b->is_step = dyn_allocate(&job->hooks, sizeof(bool) * (size_t)shape[0]);
    for (int64_t item = 0; b->is_step && item < shape[0]; item++)
        b->is_step[item] = is_step(b, item);
    dynattn_status status = b->other_rows > 0 && !b->is_step
                                ? DYN_NO_MEMORY("the workspace")
                                : run_both(b, reports_changes, given ? &stats : NULL);
    dyn_free(b->is_step);
    leave_sequences(b, shape[0]);
    if (status == DYNATTN_OK && given)
        dyn_write_struct(given, &stats);
    return status;
}

dynattn_status dyn_attend(dyn_call *call, const dynattn_options *options, dynattn_stats *stats) {
    batch b = {.call = call};
    if (call->selector->keeps_all) /* it leaves a cache or a sequence as it is */
        return run_batch(&b, false, stats);
    b.sequences = options->sequences;
    if (options->cache)
        DYN_TRY(dyn_cache_open(options->cache, &call->job.problem, &b.sequences));
    dynattn_status status = run_batch(&b, options->reports_changes != 0, stats);
    if (options->cache)
        dyn_cache_close(options->cache);
    return status;
}
