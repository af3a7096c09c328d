#include "select/budget.h"

#include "core/sampler.h"
#include "pack/packed.h"

#include <assert.h>

/* Fitted: keys further away are lighter, so each is expected to add this share of the variance that
 * those searched so far did. */
#define FADING 0.4F
/* Fitted: a row that has spent its plan may still spend this share of it again, at a threshold that
 * is safe for any scores. */
#define RESERVE 0.2F

void dyn_budget_begin(dyn_budget *b, const dyn_rows *tile, float tolerance, bool again,
                      int64_t reach, int64_t remaining) {
    b->rows = tile->rows;
    b->spread = tile->head->packed->spread;
    for (int r = 0; r < b->rows; r++) {
        b->tolerances[r] = again ? b->tolerances[r] : tolerance;
        b->thresholds[r] = b->exposures[r] = b->waiting[r] = 0;
    }
    b->reach = (float)dyn_max(reach, 1);
    b->remaining = (float)remaining;
    b->searched = 0;
    b->queued = 0;
    b->blocks = -1;
}

static void update_exposures(dyn_budget *b, int still_waiting) {
    float unrun = (float)still_waiting / (float)dyn_max(b->queued, dyn_max(still_waiting, 1));
    for (int r = 0; r < b->rows; r++) {
        float pending = b->waiting[r] + b->thresholds[r] * b->searched;
        b->exposures[r] += pending * (1 - unrun);
        b->waiting[r] = pending * unrun;
    }
    b->remaining = fmaxf(b->remaining - b->searched, 1);
    b->searched = 0;
    b->queued = still_waiting;
}

/* The score at which weight * distance = threshold * |numerator|. */
static void find_scores(dyn_budget *restrict b, const float *maxima, const float *sums,
                        const float *output_squares, const float *offset_squares) {
    for (int r = 0; r < b->rows; r++) {
        float distance_squared =
            b->spread + dyn_row_distance_squared(offset_squares[r], output_squares[r]);
        float weight = b->thresholds[r] * sums[r] * sqrtf(output_squares[r] / distance_squared);
        float score = maxima[r] + dyn_rough_log(weight);
        int usable = dyn_is_measurable(output_squares[r]) & (weight > 1e-30F);
        b->scores[r] = usable ? score : -INFINITY;
    }
    for (int r = 0; r < b->rows; r++)
        b->thresholds[r] = b->scores[r] > -INFINITY ? b->thresholds[r] : 0;
}

void dyn_budget_plan(dyn_budget *restrict b, const dyn_references *references) {
    if (references->blocks == b->blocks)
        return;
    b->blocks = references->blocks;
    update_exposures(b, references->waiting);
    float spent[DYNATTN_MAX_TILE_ROWS];
    dyn_find_relative_variances(references, b->rows, spent);
    for (int r = 0; r < b->rows; r++) {
        float planned = dyn_planned_variance(b->tolerances[r], 1);
        float rate = spent[r] / (b->exposures[r] + 1e-20F) + 1e-20F;
        float left = planned - spent[r] - rate * b->waiting[r];
        float measured =
            dyn_safe_threshold(left > 0 ? left : 0, FADING * rate * b->remaining, b->remaining);
        float least = dyn_safe_threshold(RESERVE * planned, INFINITY, b->reach);
        float most = dyn_highest_threshold(b->tolerances[r], 1);
        float threshold = measured > least ? measured : least;
        b->thresholds[r] = threshold < most ? threshold : most;
    }
    find_scores(b, references->sums->maxima, references->sums->sums, references->output_squares,
                references->offset_squares);
}

bool dyn_budget_holds(dyn_budget *b, const dyn_references *references, float tolerance) {
    float variances[DYNATTN_MAX_TILE_ROWS];
    dyn_find_relative_variances(references, b->rows, variances);
    assert(references->waiting == 0);
    bool holds = true;
    for (int r = 0; r < b->rows; r++) {
        holds &= variances[r] <= tolerance * tolerance;
        /* The variance falls at least in step with the threshold. */
        float excess = variances[r] / dyn_planned_variance(tolerance, 1);
        if (!(excess <= 1))
            b->tolerances[r] = excess < INFINITY ? b->tolerances[r] / excess : 0;
    }
    return holds;
}
