/* Rules that select from whole rows of estimates.  */
#pragma once

#include "select/methods.h"

/* One tile's estimates as a single row, indexed by key. Both arrays are valid over `keys`, rounded
 * outward to whole strips, and nothing outside `keys` is visible. */
typedef struct dyn_estimates {
    const dyn_head *head;
    dyn_range keys;
    /* What to rank by, and minus infinity where hidden: the scores of a single row, or the mean
     * probability over several. */
    const float *ranks;
    /* weights[key] / total is the probability. */
    const float *weights;
    float total;

} dyn_estimates;

int64_t dyn_count_above(const dyn_estimates *estimates, dyn_range keys, float threshold);

/* Keeps the `count` highest visible keys of `keys`, or all; the lower index wins a tie. */
void dyn_keep_top(const dyn_estimates *estimates, dyn_range keys, int64_t count, uint64_t *kept);

/* Estimates a band of rows at a time, and applies the method's rule to each tile. */
extern const dyn_selector dyn_rule_selector;

/* ---- For rules that need a selector of their own ---- */

/* Room for a row of estimates, in an odd number of strips so that rows do not share cache sets. */
static inline int64_t dyn_score_stride(const dyn_job *job) {
    return (dyn_ceil_div(job->problem.k.shape[2], DYN_STRIP) | 1) * DYN_STRIP;
}

static inline dyn_range dyn_whole_strips(dyn_range keys) {
    return (dyn_range){keys.begin - keys.begin % DYN_STRIP, dyn_round_up(keys.end, DYN_STRIP)};
}

/* Softmax without its division: weights = exp(scores - *highest), both indexed by key. Returns the
 * denominator, sink included. */
float dyn_exponentiate(const dyn_head *head, const float *scores, dyn_range keys, float *weights,
                       float *highest);
