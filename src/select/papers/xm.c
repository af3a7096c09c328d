/* DynaX's X:M rule. The paper's first step keeps each group's sum and its top N; its second keeps
 * X of those N once the row's total is known. The top X of the top N are the group's top X, so
 * ranking waits here until X is known, and a group that keeps nothing is never ranked. */
#include "select/papers/rule.h"

/* A weight equal to the last threshold passes it, and one equal to any other does not. */
static int keys_for_weight(const dyn_settings *settings, float weight, float factor) {
    int last = settings->level_count - 1;
    for (int level = 0; level < last; level++)
        if (weight > settings->thresholds[level] * factor)
            return settings->levels[level];
    return weight >= settings->thresholds[last] * factor ? settings->levels[last] : 0;
}

static void keep_xm(const dyn_settings *settings, const dyn_estimates *estimates, uint64_t *kept) {
    const dyn_head *head = estimates->head;
    dyn_range keys = estimates->keys;
    int m = settings->m;
    float factor = dyn_head_factor(settings, head);
    /* Under one group of keys, the published L / M would drop them all. */
    float to_weight = fmaxf((float)head->keys / (float)m, 1) / estimates->total;
    for (int64_t first = keys.begin - keys.begin % m; first < keys.end; first += m) {
        dyn_range group = {dyn_max(first, keys.begin), dyn_min(first + m, keys.end)};
        float sum = head->kernels->execute.row_sum(estimates->weights + group.begin,
                                                   group.end - group.begin);
        int count = keys_for_weight(settings, sum * to_weight, factor);
        if (count > 0)
            dyn_keep_top(estimates, group, count, kept);
    }
}

const dyn_method dyn_xm_method = {
    "xm",
    &dyn_rule_selector,
    keep_xm,
    DYN_READS_ESTIMATES | DYN_READS_GROUPS | DYN_READS_LEVELS | DYN_READS_FACTORS,
    {.prediction = {.predictor = &dyn_quantized_predictor, .query_pruning = 4, .bits = 6},
     .tile_rows = 1,
     .m = 64,
     .n = 16,
     .level_count = 2,
     .thresholds = {1.0F, 0.1F}}};
