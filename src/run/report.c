/* Sums up what a call's workers did. */
#include "core/error.h"
#include "run/workspace.h"

static void report_counts(const dyn_workspace *t, dynattn_stats *stats) {
    stats->visible = stats->kept = 0;
    for (int64_t head = 0; head < t->call->job.problem.q.shape[1]; head++) {
        int64_t visible = 0;
        int64_t kept = 0;
        for (int i = 0; i < t->size; i++) {
            visible += t->workers[i] ? t->workers[i]->counts[2 * head] : 0;
            kept += t->workers[i] ? t->workers[i]->counts[2 * head + 1] : 0;
        }
        if (stats->head_visible)
            stats->head_visible[head] = visible;
        if (stats->head_kept)
            stats->head_kept[head] = kept;
        stats->visible += visible;
        stats->kept += kept;
    }
}

static void report_errors_and_times(const dyn_workspace *t, dynattn_stats *stats) {
    int64_t rows = 0, dropped = 0, variance = 0;
    double seconds[DYN_STAGES] = {[DYN_PACK] = t->pack_seconds * t->size};
    for (int i = 0; i < t->size; i++) {
        const dyn_worker *worker = t->workers[i];
        if (!worker)
            continue;
        rows += worker->rows;
        dropped += worker->dropped;
        variance += worker->variance;
        for (int stage = 0; stage < DYN_STAGES; stage++)
            seconds[stage] += worker->watch.seconds[stage];
    }
    bool known = t->plan.packs & DYN_PACKS_DISTANCES || stats->kept == stats->visible;
    double reciprocal = known ? 1 / (DYN_TALLY_ONE * (double)dyn_max(rows, 1)) : NAN;
    stats->dropped_weight = (double)dropped * reciprocal;
    stats->error = sqrt((double)variance * reciprocal);
    stats->pack_seconds = seconds[DYN_PACK];
    stats->predict_seconds = seconds[DYN_PREDICT];
    stats->select_seconds = seconds[DYN_SELECT];
    stats->execute_seconds = seconds[DYN_EXECUTE];
}

void dyn_report(dyn_workspace *workspace) {
    if (!workspace->given)
        return;
    dynattn_stats *stats = &workspace->stats;
    const dyn_call *call = workspace->call;
    report_counts(workspace, stats);
    report_errors_and_times(workspace, stats);
    stats->workspace_bytes = (int64_t)(workspace->bytes + call->settings.prediction.packed_bytes);
    stats->isa = call->job.kernels.name;
    bool fell_back = call->settings.may_fall_back && stats->kept == stats->visible;
    for (int i = 0; i < workspace->size; i++)
        fell_back &= !(workspace->workers[i] && workspace->workers[i]->is_inexact);
    stats->path = fell_back || call->selector->keeps_all ? "dense" : "sparse";
    const char *note = workspace->plan.why_dense;
    stats->note = !*call->note && note ? note : call->note;
    if (fell_back && !*stats->note)
        stats->note = "the scores are too flat for any to be dropped";
    dyn_write_struct(workspace->given, stats);
}
