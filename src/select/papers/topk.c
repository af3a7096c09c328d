/* Rules that judge a whole row at once: top-k, Sanger's threshold, and DSA's choice of the two. */
#include "select/papers/rule.h"

static void keep_topk(const dyn_settings *settings, const dyn_estimates *estimates,
                      uint64_t *kept) {
    int64_t count = settings->top_k;
    if (count == 0)
        count = llround(settings->density *
                        (double)dyn_count_above(estimates, estimates->keys, -INFINITY));
    dyn_keep_top(estimates, estimates->keys, dyn_max(count, 1), kept);
}

static void keep_sanger(const dyn_settings *settings, const dyn_estimates *estimates,
                        uint64_t *kept) {
    const dyn_kernels *kernels = estimates->head->kernels;
    dyn_range keys = dyn_whole_strips(estimates->keys);
    float threshold =
        settings->threshold * dyn_head_factor(settings, estimates->head) * estimates->total;
    uint64_t any = 0;
    for (int64_t key = keys.begin; key < keys.end; key += DYN_STRIP)
        any |= kept[key / 64] = kernels->predict.above(estimates->weights + key, threshold);
    if (!any)
        dyn_keep_top(estimates, estimates->keys, 1, kept);
}

static void keep_dsa(const dyn_settings *settings, const dyn_estimates *estimates, uint64_t *kept) {
    bool counts = settings->top_k != 0 || settings->density != 0;
    (counts ? keep_topk : keep_sanger)(settings, estimates, kept);
}

const dyn_method dyn_topk_method = {
    "topk",
    &dyn_rule_selector,
    keep_topk,
    DYN_READS_ESTIMATES | DYN_READS_TOP_K,
    {.prediction = {.predictor = &dyn_exact_predictor}, .tile_rows = 1, .top_k = 400}};

const dyn_method dyn_sanger_method = {
    "sanger",
    &dyn_rule_selector,
    keep_sanger,
    DYN_READS_ESTIMATES | DYN_READS_THRESHOLD | DYN_READS_FACTORS,
    {.prediction = {.predictor = &dyn_quantized_predictor, .bits = 4},
     .tile_rows = 1,
     .threshold = 0.002F}};

const dyn_method dyn_dsa_method = {
    "dsa",
    &dyn_rule_selector,
    keep_dsa,
    DYN_READS_ESTIMATES | DYN_READS_TOP_K | DYN_READS_THRESHOLD | DYN_READS_FACTORS,
    {.prediction = {.predictor = &dyn_learned_predictor}, .tile_rows = 1, .density = 0.1}};
