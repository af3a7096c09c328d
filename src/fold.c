#include "fold.h"

#include "execute/drivers.h"
#include "run.h"
#include "select/tile.h"

/* Whether there is one row, and every head's sees the same keys in the same way. */
static bool heads_are_alike(const dynattn_problem *p) {
    bool by_position = p->window_before >= 0 || p->window_after >= 0 || p->alibi_slopes ||
                       (p->causal && p->alignment == DYNATTN_TOP_LEFT);
    bool by_head = p->sinks || (p->mask.data && p->mask.shape[1] > 1) ||
                   (p->bias.data && p->bias.shape[1] > 1);
    return p->q.shape[2] == 1 && !by_position && !by_head && !p->extents;
}

/* The most heads to fold that still leave a task for every worker. */
static int64_t heads_to_fold(const dyn_call *call) {
    const int64_t *shape = call->problem->q.shape;
    if (shape[0] == 0 || shape[1] == 0 || !heads_are_alike(call->problem))
        return 1;
    int64_t sharing = shape[1] / call->problem->k.shape[1];
    int64_t count = dyn_min(sharing, DYN_FEW_ROWS);
    while (count > 1 && (sharing % count != 0 || shape[0] * shape[1] / count < call->workers))
        count--;
    return count;
}

static dynattn_tensor fold(dynattn_tensor t, int64_t count) {
    t.shape[1] /= count;
    t.shape[2] = count;
    t.stride[2] = t.stride[1];
    t.stride[1] *= count;
    return t;
}

static void unfold_counts(int64_t *counts, int64_t heads, int64_t count) {
    for (int64_t head = heads - 1; counts && head >= 0; head--)
        counts[head] = counts[head / count] / count;
}

dynattn_status dyn_run_folded(dyn_call *call, dynattn_stats *stats) {
    int64_t count = heads_to_fold(call);
    const char *reason = count > 1 && call->driver == &dyn_tile_driver ? dyn_why_dense(call) : NULL;
    if (count <= 1 || (call->driver != &dyn_dense_driver && !reason))
        return dyn_run(call, stats);

    dynattn_problem problem = *call->problem;
    dynattn_tensor output = fold(*call->output, count);
    problem.q = fold(problem.q, count);
    problem.causal = 0;
    dyn_call folded = *call;
    folded.problem = &problem;
    folded.output = &output;
    folded.driver = &dyn_dense_driver;
    folded.note = reason && !*call->note ? reason : call->note;
    dynattn_status status = dyn_run(&folded, stats);
    if (stats && status == DYNATTN_OK) {
        unfold_counts(stats->head_visible, call->problem->q.shape[1], count);
        unfold_counts(stats->head_kept, call->problem->q.shape[1], count);
    }
    return status;
}
