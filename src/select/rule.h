/* Rules that select from whole rows of estimates. A new rule is one function of type dyn_rule. */
#ifndef DYN_RULE_H
#define DYN_RULE_H

#include "call.h"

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
    float *scratch; /* as long as the others */
} dyn_estimates;

/* Sets the bits of the keys to keep in `kept`, which starts clear. */
typedef void dyn_rule(const dyn_settings *settings, const dyn_estimates *estimates, uint64_t *kept);

dyn_rule dyn_select_xm, dyn_select_nm, dyn_select_topk, dyn_select_sanger, dyn_select_dsa;

/* Keeps the `count` highest visible keys of `keys`, or all; the lower index wins a tie. */
void dyn_keep_top(const dyn_estimates *estimates, dyn_range keys, int64_t count, uint64_t *kept);

/* Runs the method's rule, then the keys that it keeps. */
extern const dyn_driver dyn_rule_driver;

/* ---- For rules that need a driver of their own ---- */

extern const dyn_driver dyn_salo_driver, dyn_window_driver;

/* Room for a row of estimates, in an odd number of strips so that rows do not share cache sets. */
static inline int64_t dyn_row_stride(const dyn_call *call) {
    return (dyn_ceil_div(call->problem->k.shape[2], DYN_STRIP) | 1) * DYN_STRIP;
}

static inline dyn_range dyn_whole_strips(dyn_range keys) {
    return (dyn_range){keys.begin - keys.begin % DYN_STRIP, dyn_round_up(keys.end, DYN_STRIP)};
}

/* Softmax without its division: weights = exp(scores - *highest), both indexed by key. Returns the
 * denominator, sink included. */
float dyn_exponentiate(const dyn_head *head, const float *scores, dyn_range keys, float *weights,
                       float *highest);

#endif
