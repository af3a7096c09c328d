#include "methods.h"

#include "execute/drivers.h"
#include "predict/predictor.h"
#include "select/tile.h"

enum { RULE = DYN_READS_PREDICTOR | DYN_READS_TILE_ROWS };

/* The first is the default. */
static const dyn_method methods[] = {
    {"tile",
     &dyn_tile_driver,
     NULL,
     RULE | DYN_READS_THRESHOLD | DYN_READS_FACTORS | DYN_READS_CACHE | DYN_FALLS_BACK,
     {.predictor = &dyn_centered_predictor, .tile_rows = 32, .threshold = 0.1F}},
    {"dense", &dyn_dense_driver, NULL, 0, {.tile_rows = DYN_DENSE_ROWS}},
    {"xm",
     &dyn_rule_driver,
     dyn_select_xm,
     RULE | DYN_READS_GROUPS | DYN_READS_LEVELS | DYN_READS_FACTORS,
     {.predictor = &dyn_quantized_predictor,
      .query_pruning = 4,
      .bits = 6,
      .tile_rows = 1,
      .m = 64,
      .n = 16,
      .level_count = 2,
      .thresholds = {1.0F, 0.1F}}},
    {"dsa",
     &dyn_rule_driver,
     dyn_select_dsa,
     RULE | DYN_READS_TOP_K | DYN_READS_THRESHOLD | DYN_READS_FACTORS,
     {.predictor = &dyn_learned_predictor, .bits = 4, .tile_rows = 1, .density = 0.1}},
    {"nm",
     &dyn_rule_driver,
     dyn_select_nm,
     RULE | DYN_READS_GROUPS,
     {.predictor = &dyn_exact_predictor, .tile_rows = 1, .m = 64, .n = 16}},
    {"topk",
     &dyn_rule_driver,
     dyn_select_topk,
     RULE | DYN_READS_TOP_K,
     {.predictor = &dyn_exact_predictor, .tile_rows = 1, .top_k = 400}},
    {"sanger",
     &dyn_rule_driver,
     dyn_select_sanger,
     RULE | DYN_READS_THRESHOLD | DYN_READS_FACTORS,
     {.predictor = &dyn_quantized_predictor, .bits = 4, .tile_rows = 1, .threshold = 0.002F}},
    {"salo",
     &dyn_salo_driver,
     NULL,
     DYN_READS_PREDICTOR,
     {.predictor = &dyn_quantized_predictor, .bits = 4, .tile_rows = 1}},
    {"window",
     &dyn_window_driver,
     NULL,
     DYN_READS_TILE_ROWS | DYN_READS_WINDOW,
     {.tile_rows = 1, .near_keys = 128, .global_tokens = 4}},
};

const dyn_method *dyn_method_at(int index) {
    return index >= 0 && (size_t)index < sizeof methods / sizeof *methods ? &methods[index] : NULL;
}

const char *dynattn_method_name(int32_t index) {
    const dyn_method *method = dyn_method_at(index);
    return method ? method->name : NULL;
}

void dyn_describe_path(const dyn_call *call, dynattn_stats *stats) {
    bool may_fall_back = call->driver == &dyn_tile_driver && !call->settings.never_dense;
    bool fell_back = may_fall_back && stats->kept == stats->visible;
    stats->path = fell_back || call->driver == &dyn_dense_driver ? "dense" : "sparse";
    if (fell_back && !*stats->note)
        stats->note = "the scores are too flat for any to be dropped";
}
