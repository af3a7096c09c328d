/* The public entries for attention and its stages. */
#include "core/error.h"
#include "core/validate.h"
#include "execute/drivers.h"
#include "fold.h"
#include "methods.h"
#include "pattern.h"
#include "predict/predictor.h"
#include "run.h"

const char *dynattn_version(void) {
    return DYNATTN_VERSION;
}

static dynattn_status open_call(dyn_call *call, const dynattn_options *options,
                                const dynattn_stats *stats, bool executes) {
    DYN_TRY(dyn_check_problem(call->problem, executes));
    if (executes)
        DYN_TRY(dyn_check_output(call->problem, call->output, call->problem->v.shape[3], "output"));
    if (stats)
        DYN_TRY(dyn_check_struct(stats, sizeof *stats, "stats"));
    return dyn_read_options(options, !call->pattern, call);
}

dynattn_status dynattn_attention(const dynattn_problem *problem, const dynattn_options *options,
                                 const dynattn_tensor *output, dynattn_stats *stats) {
    dyn_call call = {.problem = problem, .output = output};
    DYN_TRY(open_call(&call, options, stats, true));
    return dyn_run_folded(&call, stats);
}

static dynattn_status require_predictor(const dyn_call *call) {
    if (!call->settings.predictor)
        return DYN_INVALID("method \"%s\" has no estimates", call->settings.method->name);
    return DYNATTN_OK;
}

dynattn_status dynattn_predict(const dynattn_problem *problem, const dynattn_options *options,
                               const dynattn_tensor *estimates) {
    dyn_call call = {.problem = problem, .estimates = estimates};
    DYN_TRY(open_call(&call, options, NULL, false));
    DYN_TRY(require_predictor(&call));
    DYN_TRY(dyn_check_output(problem, estimates, problem->k.shape[2], "estimates"));
    call.driver = &dyn_predict_driver;
    return dyn_run(&call, NULL);
}

dynattn_status dynattn_select(const dynattn_problem *problem, const dynattn_options *options,
                              const dynattn_tensor *estimates, dynattn_pattern *pattern,
                              dynattn_stats *stats) {
    dyn_recorder recorder;
    dyn_call call = {.problem = problem, .given_estimates = estimates, .recorder = &recorder};
    DYN_TRY(open_call(&call, options, stats, false));
    DYN_TRY(dyn_check_struct(pattern, sizeof *pattern, "pattern"));
    if (estimates) {
        DYN_TRY(require_predictor(&call));
        DYN_TRY(dyn_check_per_query(problem, estimates, problem->k.shape[2], "estimates"));
        call.settings.predictor = &dyn_given_predictor;
    }
    DYN_TRY(dyn_recorder_open(&recorder, &call));
    return dyn_recorder_close(&recorder, &call, dyn_run(&call, stats), pattern);
}

dynattn_status dynattn_execute(const dynattn_problem *problem, const dynattn_options *options,
                               const dynattn_pattern *pattern, const dynattn_tensor *output,
                               dynattn_stats *stats) {
    DYN_TRY(dyn_check_struct(pattern, sizeof *pattern, "pattern"));
    dyn_call call = {
        .problem = problem, .output = output, .pattern = pattern, .driver = &dyn_pattern_driver};
    DYN_TRY(open_call(&call, options, stats, true));
    const int64_t *shape = problem->q.shape;
    if (pattern->batch != shape[0] || pattern->heads != shape[1] || pattern->rows != shape[2] ||
        pattern->keys != problem->k.shape[2])
        return DYN_INVALID("pattern's batch, heads, rows and keys must be those of q and k");
    DYN_TRY(dyn_check_pattern(pattern));
    return dyn_run(&call, stats);
}
