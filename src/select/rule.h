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

dyn_rule dyn_select_xm;

/* Keeps the `count` highest visible keys of `keys`, or all; the lower index wins a tie. */
void dyn_keep_top(const dyn_estimates *estimates, dyn_range keys, int64_t count, uint64_t *kept);

/* Runs the method's rule, then the keys that it keeps. */
extern const dyn_driver dyn_rule_driver;

#endif
