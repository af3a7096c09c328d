/* Merges a group's KV splits in their order, checks each row against its promise, and writes it. */
#include "core/sampler.h"
#include "decode/group.h"
#include "head/visibility.h"

#include <float.h>

/* Fitted: how far a threshold may turn out to pass the highest that was planned. Beyond it,
 * too few keys were drawn for the sample to show its own variance. */
#define THRESHOLD_SLACK 4

/* Leaves the row's numerator in the worker's output. */
static dyn_partial merge_row(dyn_step_worker *w, int r) {
    const dyn_group *g = &w->group;
    const dyn_execute_kernels *execute = &w->heads->kernels->execute;
    int splits = g->item->splits;
    float *scales = w->by_segment;
    for (int split = 0; split < splits; split++)
        scales[split] = g->partials[(int64_t)split * g->rows + r].maximum;
    scales[splits] = dyn_row_sink(w, r);
    dyn_partial merged = {.maximum = execute->row_max(scales, splits + 1)};
    execute->row_exp(scales, splits + 1, merged.maximum, scales);
    merged.sums.weight = scales[splits];
    memset(w->output, 0, sizeof(float) * (size_t)w->value_size);
    const char *outputs[DYN_STEP_BLOCK];
    for (int first = 0; first < splits; first += DYN_STEP_BLOCK) {
        dyn_row_list list =
            dyn_list_floats(outputs, (int)dyn_min(DYN_STEP_BLOCK, splits - first), w->value_size);
        for (int i = 0; i < list.count; i++) {
            int64_t at = (int64_t)(first + i) * g->rows + r;
            outputs[i] = (const char *)(g->outputs + at * w->value_size);
            dyn_add_sums(&merged.sums, dyn_scaled_sums(g->partials[at].sums, scales[first + i]));
            merged.kept += g->partials[at].kept;
        }
        w->kernels->values(scales + first, 0, 1, &list, &(dyn_row_list){0}, w->output);
    }
    return merged;
}

/* With the row's output in the worker's, returns its relative variance, as the sample shows it. If
 * that or the threshold is too high, it lowers the threshold and clears `passes`. */
static float check_row(dyn_step_worker *w, int r, const dyn_partial *merged, bool *passes) {
    const dyn_group *g = &w->group;
    dyn_row_plan *plan = &g->plans[r];
    if (plan->norm == 0)
        return 0;
    const float *centre = g->centres + (int64_t)r * w->value_size;
    float output_squared = w->kernels->squared_distance(w->output, w->zeros, w->value_size);
    float offset_squared =
        w->kernels->squared_distance(w->output, centre, w->value_size) + plan->centre_variance;
    const dyn_sample_sums *sums = &merged->sums;
    float numerator_squared = output_squared * sums->weight * sums->weight;
    float variance =
        sums->distances + sums->squares * dyn_row_distance_squared(offset_squared, output_squared);
    float relative = dyn_relative_variance(variance, numerator_squared);
    float tolerance = dyn_row_tolerance(w, r), planned = dyn_planned_tolerance(w, r);
    float height = plan->threshold * plan->norm * expf(plan->reference - merged->maximum) /
                   dyn_highest_threshold(planned, numerator_squared);
    if (!(relative > tolerance * tolerance || height > THRESHOLD_SLACK))
        return relative; /* NaN too, which shows in the output */
    /* The variance falls at least as fast as the threshold does. */
    float lowering = fminf(fmaxf(relative / dyn_planned_variance(planned, 1), height), 0x1p30F);
    plan->threshold /= lowering;
    *passes = false;
    return relative;
}

static void write_row(const dyn_step_worker *w, int r, const dyn_partial *merged) {
    const dyn_head *head = w->heads;
    const dyn_step_row *row = &w->rows[r];
    const dynattn_tensor *log_sum_exp = &w->step->job.problem.log_sum_exp;
    dyn_matrix m = dyn_matrix_of(head->kernels, w->step->output, head->item, row->head_index,
                                 head->query_begin, 0);
    if (head->value_size > 0)
        dyn_write_row(&m, row->row, head->value_size, w->output);
    if (!log_sum_exp->data)
        return;
    m = dyn_matrix_of(head->kernels, log_sum_exp, head->item, row->head_index, head->query_begin,
                      0);
    dyn_write_row(&m, row->row, 1, &(float){merged->maximum + logf(merged->sums.weight)});
}

static int64_t in_fixed_point(float x, float most) {
    return x > 0 ? (int64_t)(fminf(x, most) * DYN_STEP_TALLY_ONE) : 0;
}

static void tally(dyn_step_worker *w, const dyn_partial *merged, const float *variances) {
    int64_t visible[DYNATTN_MAX_STEP_ROWS];
    for (int r = 0; r < w->group.rows; r++) {
        const dyn_step_row *row = &w->rows[r];
        if (r < w->group.item->rows || w->head_count > 1)
            visible[row->row] = dyn_count_visible(row->head, row->row, 1);
        w->counts[2 * row->head_index] += visible[row->row];
        w->counts[2 * row->head_index + 1] += merged[r].kept;
        w->dropped += in_fixed_point(merged[r].sums.dropped / merged[r].sums.weight, 1);
        w->variance += in_fixed_point(variances[r], 4);
    }
    w->tallied_rows += w->group.rows;
}

bool dyn_finish_group(dyn_step_worker *w) {
    const dyn_group *g = &w->group;
    bool is_sampled = g->item->sequence && g->progress->attempts < DYN_SAMPLED_ATTEMPTS;
    bool passes = true;
    dyn_partial merged[DYN_GROUP_ROWS];
    float variances[DYN_GROUP_ROWS];
    for (int r = 0; r < g->rows; r++) {
        merged[r] = merge_row(w, r);
        float denominator = merged[r].sums.weight;
        w->heads->kernels->execute.scale(w->output, w->value_size,
                                         denominator == 0 ? 0 : 1 / denominator);
        variances[r] = is_sampled ? check_row(w, r, &merged[r], &passes) : 0;
        write_row(w, r, &merged[r]);
    }
    if (!passes)
        dyn_set_factors(g);
    if (passes && w->step->settings.counts)
        tally(w, merged, variances);
    g->progress->attempts++;
    dyn_lap(&w->watch, DYN_EXECUTE);
    return passes;
}
