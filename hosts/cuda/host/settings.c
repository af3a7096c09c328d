/* The CPU library reads the options, so that defaults and errors are the same on both. */
#include "host/settings.h"

#include "api/options.h"
#include "core/error.h"
#include "select/methods.h"

static dynattn_status read_running(const dynattn_options *options, gpu_isa *isa) {
    const char *unused = options->threads           ? "threads"
                         : options->cache           ? "cache"
                         : options->sequences       ? "sequences"
                         : options->reports_changes ? "reports_changes"
                         : options->hooks           ? "hooks"
                                                    : NULL;
    if (unused)
        return DYN_UNSUPPORTED("%s is not supported on CUDA", unused);
    if (!options->isa)
        *isa = GPU_BEST_ISA;
    else if (strcmp(options->isa, "sm_80") == 0)
        *isa = GPU_SM_80;
    else if (strcmp(options->isa, "sm_90a") == 0)
        *isa = GPU_SM_90A;
    else
        return DYN_UNSUPPORTED("isa \"%.40s\" is not one of sm_80, sm_90a", options->isa);
    return DYNATTN_OK;
}

static bool predicts_with(const dyn_settings *given, const char *name) {
    return strcmp(given->prediction.predictor->name, name) == 0;
}

static dynattn_status refuse_predictor(const dyn_settings *given) {
    return DYN_UNSUPPORTED("predictor \"%s\" is not supported with method \"%s\" on CUDA",
                           given->prediction.predictor->name, given->method->name);
}

static dynattn_status read_tile(const dyn_settings *given, int tile_rows, gpu_settings *settings) {
    if (!predicts_with(given, "centered"))
        return refuse_predictor(given);
    if (tile_rows && tile_rows != GPU_TILE_ROWS)
        return DYN_UNSUPPORTED("tile_rows is %d, but \"tile\" has %d on CUDA", tile_rows,
                               GPU_TILE_ROWS);
    settings->method = GPU_TILE;
    settings->threshold = given->threshold;
    settings->tolerance = given->tolerance;
    settings->samples = given->samples;
    settings->never_dense = !given->may_fall_back;
    return DYNATTN_OK;
}

static dynattn_status read_xm(const dyn_settings *given, gpu_settings *settings) {
    if (!predicts_with(given, "exact") && !predicts_with(given, "quantized"))
        return refuse_predictor(given);
    if (given->tile_rows != 1)
        return DYN_UNSUPPORTED("tile_rows is %d, but \"xm\" has 1 on CUDA", given->tile_rows);
    if (given->m > GPU_MAX_GROUP)
        return DYN_UNSUPPORTED("m is %d, over the limit of %d on CUDA", given->m, GPU_MAX_GROUP);
    settings->method = GPU_XM;
    gpu_xm *xm = &settings->xm;
    xm->query_pruning = given->prediction.query_pruning;
    xm->largest = given->prediction.bits == 32 ? 0 : (1 << (given->prediction.bits - 1)) - 1;
    xm->m = given->m;
    xm->threshold_count = given->level_count;
    for (int i = 0; i < given->level_count; i++) {
        xm->thresholds[i] = given->thresholds[i];
        xm->kept_counts[i] = given->levels[i];
    }
    return DYNATTN_OK;
}

dynattn_status gpu_read_settings(const dynattn_problem *problem, const dynattn_options *options,
                                 gpu_settings *settings, float factors[GPU_MAX_FACTORS]) {
    dynattn_options rest;
    DYN_TRY(dyn_copy_options(options, &rest));
    DYN_TRY(read_running(&rest, &settings->isa));
    rest.isa = NULL;
    dyn_call call = {.job = {.problem = *problem}};
    DYN_TRY(dyn_read_options(&rest, NULL, &call));
    dyn_settle(&call.job, &call.settings); /* with no mask, the job needs no outline */
    const dyn_settings *given = &call.settings;

    int64_t heads = problem->q.shape[1];
    if (given->head_factors && heads > GPU_MAX_FACTORS)
        return DYN_UNSUPPORTED("head_factors is limited to %d heads on CUDA", GPU_MAX_FACTORS);
    for (int head = 0; head < GPU_MAX_FACTORS; head++)
        factors[head] = given->head_factors && head < heads ? given->head_factors[head] : 1;

    const char *method = given->method->name;
    if (strcmp(method, "tile") == 0)
        return read_tile(given, rest.tile_rows, settings);
    if (strcmp(method, "xm") == 0)
        return read_xm(given, settings);
    if (strcmp(method, "dense") != 0)
        return DYN_UNSUPPORTED("method \"%s\" is not supported on CUDA", method);
    settings->method = GPU_DENSE;
    return DYNATTN_OK;
}
