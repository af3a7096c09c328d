/* The public entries for attention, its stages and its gradients. */
#include "api/options.h"
#include "api/values.h"
#include "consume/backward.h"
#include "consume/record.h"
#include "core/error.h"
#include "run/attend.h"
#include "schedule/pattern.h"
#include "select/methods.h"
#include "tensor/check.h"
#include "tensor/packed.h"

const char *dynattn_version(void) {
    return DYNATTN_VERSION;
}

static dynattn_status open_job(dyn_job *job, const dynattn_problem *problem, bool reads_values) {
    DYN_TRY(dyn_read_problem(problem, &job->problem));
    DYN_TRY(dyn_unpack_queries(&job->problem));
    DYN_TRY(dyn_open_pages(&job->problem, reads_values, &job->pools));
    DYN_TRY(dyn_check_problem(&job->problem, reads_values));
    return dyn_check_page_table(&job->problem, &job->pools);
}

/* For every entry but dynattn_attention(). */
static dynattn_status open_padded_job(dyn_job *job, const dynattn_problem *problem,
                                      bool reads_values) {
    DYN_TRY(open_job(job, problem, reads_values));
    if (job->problem.packed_items)
        return DYN_UNSUPPORTED("only dynattn_attention takes packed queries");
    return DYNATTN_OK;
}

static dynattn_status refuse_log_sum_exp(const dyn_job *job, const char *function) {
    if (job->problem.log_sum_exp.data)
        return DYN_UNSUPPORTED("%s does not write log_sum_exp", function);
    return DYNATTN_OK;
}

static dynattn_status check_log_sum_exp(const dynattn_problem *problem,
                                        const dynattn_tensor *output) {
    if (!problem->log_sum_exp.data)
        return DYNATTN_OK;
    if (problem->log_sum_exp.data == output->data && output->shape[3] > 0)
        return DYN_INVALID("log_sum_exp overlaps output");
    return dyn_check_output(problem, &problem->log_sum_exp, 1, "log_sum_exp");
}

/* `options` is NULL for a call that is given its pattern. */
static dynattn_status attend(dyn_call *call, const dynattn_options *options,
                             const dynattn_tensor *output, dynattn_stats *stats) {
    const dynattn_problem *problem = &call->job.problem;
    DYN_TRY(dyn_check_output(problem, output, problem->v.shape[3], "output"));
    DYN_TRY(check_log_sum_exp(problem, output));
    call->job.attends = call->job.has_values = true;
    call->consumer = &dyn_attend_consumer;
    call->target = (void *)output;
    DYN_TRY(options ? dyn_attend(call, options, stats) : dyn_run(call, stats));
    dyn_fill_padding(&call->job, output, false, 0);
    dyn_fill_padding(&call->job, &problem->log_sum_exp, false, -INFINITY);
    return DYNATTN_OK;
}

dynattn_status dynattn_attention(const dynattn_problem *problem, const dynattn_options *options,
                                 const dynattn_tensor *output, dynattn_stats *stats) {
    dyn_call call = {0};
    DYN_TRY(open_job(&call.job, problem, true));
    DYN_TRY(dyn_read_options(options, NULL, &call));
    dynattn_options copy;
    DYN_TRY(dyn_copy_options(options, &copy));
    return attend(&call, &copy, output, stats);
}

dynattn_status dynattn_execute(const dynattn_problem *problem, const dynattn_options *options,
                               const dynattn_pattern *pattern, const dynattn_tensor *output,
                               dynattn_stats *stats) {
    dynattn_pattern copy;
    dyn_call call = {.settings = {.argument = &copy}, .selector = &dyn_pattern_selector};
    DYN_TRY(dyn_read_pattern(pattern, &copy));
    DYN_TRY(open_padded_job(&call.job, problem, true));
    DYN_TRY(dyn_read_options(options, "when a pattern is given", &call));
    const int64_t *shape = problem->q.shape;
    if (copy.batch != shape[0] || copy.heads != shape[1] || copy.rows != shape[2] ||
        copy.keys != call.job.problem.k.shape[2])
        return DYN_INVALID("pattern's batch, heads, rows and keys must be those of q and k");
    DYN_TRY(dyn_check_pattern(&copy, pattern->size));
    call.settings.tile_rows = (int)copy.tile_rows;
    return attend(&call, NULL, output, stats);
}

static dynattn_status require_predictor(const dyn_call *call) {
    if (!call->settings.prediction.predictor)
        return DYN_INVALID("method \"%s\" has no estimates", call->settings.method->name);
    return DYNATTN_OK;
}

dynattn_status dynattn_predict(const dynattn_problem *problem, const dynattn_options *options,
                               const dynattn_tensor *estimates) {
    dyn_call call = {.consumer = &dyn_attend_consumer}; /* which no tile reaches */
    DYN_TRY(open_padded_job(&call.job, problem, false));
    DYN_TRY(dyn_read_options(options, NULL, &call));
    DYN_TRY(require_predictor(&call));
    DYN_TRY(refuse_log_sum_exp(&call.job, "dynattn_predict"));
    DYN_TRY(
        dyn_check_output(&call.job.problem, estimates, call.job.problem.k.shape[2], "estimates"));
    call.selector = &dyn_estimates_selector;
    call.settings.argument = estimates;
    DYN_TRY(dyn_run(&call, NULL));
    dyn_fill_padding(&call.job, estimates, true, -INFINITY);
    return DYNATTN_OK;
}

static dynattn_status record(dyn_call *call, dyn_recorder *recorder, dynattn_stats *stats) {
    DYN_TRY(dyn_recorder_open(recorder, &call->job, call->settings.tile_rows));
    return dyn_recorder_close(recorder, &call->job, dyn_run(call, stats));
}

dynattn_status dynattn_select(const dynattn_problem *problem, const dynattn_options *options,
                              const dynattn_tensor *estimates, dynattn_pattern *pattern,
                              dynattn_stats *stats) {
    dyn_recorder recorder;
    dyn_call call = {.consumer = &dyn_record_consumer, .target = &recorder};
    DYN_TRY(open_padded_job(&call.job, problem, false));
    DYN_TRY(dyn_read_options(options, NULL, &call));
    DYN_TRY(refuse_log_sum_exp(&call.job, "dynattn_select"));
    DYN_TRY(dyn_read_pattern(pattern, &recorder.pattern));
    if (estimates) {
        DYN_TRY(require_predictor(&call));
        DYN_TRY(dyn_check_like(&problem->q, estimates, call.job.problem.k.shape[2], "estimates"));
        call.settings.prediction.predictor = &dyn_given_predictor;
        call.settings.prediction.given = estimates;
    }
    void *assumed = NULL;
    call.job.has_values = call.settings.samples;
    if (call.job.has_values)
        DYN_TRY(problem->v.data ? open_padded_job(&call.job, problem, true)
                                : dyn_assume_values(&call.job, &assumed));
    dynattn_status status = record(&call, &recorder, stats);
    dyn_free(assumed);
    DYN_TRY(status);
    dyn_write_struct(pattern, &recorder.pattern);
    return DYNATTN_OK;
}

static dynattn_status check_gradients(const dynattn_problem *problem, const dynattn_gradients *g) {
    DYN_TRY(dyn_check_like(&problem->q, &g->output, problem->v.shape[3], "gradients.output"));
    const dynattn_tensor *const inputs[] = {&problem->q, &problem->k, &problem->v};
    const dynattn_tensor *const results[] = {&g->q, &g->k, &g->v};
    const char *const names[] = {"gradients.q", "gradients.k", "gradients.v"};
    for (int i = 0; i < 3; i++) {
        const int64_t *shape = inputs[i]->shape;
        DYN_TRY(dyn_check_like(inputs[i], results[i], shape[3], names[i]));
        DYN_TRY(dyn_check_writable(problem, results[i], names[i]));
        bool empty = !shape[0] || !shape[1] || !shape[2] || !shape[3];
        const void *data = results[i]->data;
        if (!empty && (data == g->output.data || data == results[(i + 1) % 3]->data))
            return DYN_INVALID("%s overlaps another gradient", names[i]);
    }
    return DYNATTN_OK;
}

dynattn_status dynattn_backward(const dynattn_problem *problem, const dynattn_options *options,
                                const dynattn_gradients *gradients) {
    dyn_backward backward = {0};
    dyn_call call = {.consumer = &dyn_backward_consumer, .target = &backward};
    DYN_TRY(open_padded_job(&call.job, problem, true));
    DYN_TRY(refuse_log_sum_exp(&call.job, "dynattn_backward"));
    if (call.job.problem.page_table)
        return DYN_UNSUPPORTED("a call with a page_table has no backward pass");
    DYN_TRY(DYN_READ_STRUCT(gradients, &backward.gradients, v, "gradients"));
    DYN_TRY(check_gradients(problem, &backward.gradients));
    DYN_TRY(dyn_read_options(options, NULL, &call));
    dynattn_options copy;
    DYN_TRY(dyn_copy_options(options, &copy));
    if (copy.cache || copy.sequences)
        return DYN_UNSUPPORTED("a call with a cache or sequences has no backward pass");
    call.job.has_values = call.settings.samples;
    backward.job = &call.job;
    backward.tile_rows = call.settings.tile_rows;
    DYN_TRY(dyn_backward_open(&backward));
    call.chains = backward.chains;
    call.chains_at_once = backward.at_once;
    return dyn_backward_close(&backward, dyn_run(&call, NULL));
}
