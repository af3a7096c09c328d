/* Estimates against each row's threshold. */
#include "head/visibility.h"
#include "predict/predictor.h"

/* The score that softcap turns into `threshold`. */
static float before_softcap(float threshold, float cap) {
    return threshold <= -cap ? -INFINITY : cap * atanhf(fminf(threshold / cap, 1 - 1e-6F));
}

/* Softcap draws a key nearer to its threshold, and most of all for the lowest threshold or the
 * highest. */
static void follow_softcap(const dyn_rows *tile, const float *thresholds, int count,
                           float *margins) {
    const dyn_kernels *kernels = tile->head->kernels;
    float extremes[2] = {thresholds[0], thresholds[0]};
    for (int r = 1; r < tile->rows; r++) {
        extremes[0] = fminf(extremes[0], thresholds[r]);
        extremes[1] = fmaxf(extremes[1], thresholds[r]);
    }
    float scores[2][DYN_SEGMENT + 1];
    for (int i = 0; i < 2; i++) {
        for (int j = 0; j <= count; j++)
            scores[i][j] = extremes[i] + (j < count ? margins[j] : 0);
        kernels->execute.softcap(scores[i], count + 1, tile->head->softcap);
    }
    for (int i = 0; i < 2; i++)
        kernels->predict.raise_margins(scores[i], count, scores[i][count], 1, margins);
}

static void filter_fused(const dyn_estimator *e, const dyn_rows *tile, dyn_range keys,
                         const float *thresholds, float roughness, float *margins) {
    const dyn_head *head = tile->head;
    float uncapped[DYNATTN_MAX_TILE_ROWS];
    for (int r = 0; r < tile->rows && head->softcap != 0; r++)
        uncapped[r] = before_softcap(thresholds[r], head->softcap);
    thresholds = head->softcap != 0 ? uncapped : thresholds;
    e->prediction->predictor->filter(e, tile, keys, thresholds, roughness, margins);
    int count = (int)(keys.end - keys.begin);
    margins += keys.begin % DYN_SEGMENT;
    if (head->softcap != 0)
        follow_softcap(tile, thresholds, count, margins);
    bool plain = true;
    for (int64_t key = keys.begin; key < keys.end && dyn_has_modifiers(head); key += DYN_STRIP)
        plain &= dyn_view_of(tile, key / DYN_STRIP).plain == ~UINT64_C(0);
    if (plain)
        return;
    float bounds[DYN_SEGMENT];
    dyn_bound_modifiers(tile, keys, bounds);
    for (int j = 0; j < count; j++)
        margins[j] = bounds[j] == -INFINITY ? -INFINITY : margins[j] + bounds[j];
}

void dyn_filter(const dyn_estimator *e, const dyn_rows *tile, dyn_range keys,
                const float *thresholds, float roughness, float *room, float margins[DYN_SEGMENT]) {
    for (int j = 0; j < DYN_SEGMENT; j++)
        margins[j] = -INFINITY;
    if (e->prediction->predictor->filter) {
        filter_fused(e, tile, keys, thresholds, roughness, margins);
    } else {
        keys.begin -= keys.begin % DYN_SEGMENT;
        dyn_estimate(e, tile, keys, room, DYN_SEGMENT);
        for (int r = 0; r < tile->rows; r++)
            tile->head->kernels->predict.raise_margins(
                room + r * DYN_SEGMENT, (int)(keys.end - keys.begin), thresholds[r], 1, margins);
    }
    dyn_lap(e->watch, DYN_PREDICT);
}
