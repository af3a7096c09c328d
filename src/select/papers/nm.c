/* Fixed N:M: the top n of every m keys. */
#include "select/papers/rule.h"

static void keep_nm(const dyn_settings *settings, const dyn_estimates *estimates, uint64_t *kept) {
    dyn_range keys = estimates->keys;
    int m = settings->m;
    for (int64_t first = keys.begin - keys.begin % m; first < keys.end; first += m)
        dyn_keep_top(estimates, (dyn_range){first, first + m}, settings->n, kept);
}

const dyn_method dyn_nm_method = {
    "nm",
    &dyn_rule_selector,
    keep_nm,
    DYN_READS_ESTIMATES | DYN_READS_GROUPS,
    {.prediction = {.predictor = &dyn_exact_predictor}, .tile_rows = 1, .m = 64, .n = 16}};
