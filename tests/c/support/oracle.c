#include "oracle.h"

#include "elements.h"
#include "fixtures.h"

#include <stdlib.h>

static dynattn_extent extent_of(const dynattn_problem *p, int64_t b) {
    return p->extents ? p->extents[b] : (dynattn_extent){0, p->q.shape[2], 0, p->k.shape[2]};
}

/* What is added to the score, or minus infinity. */
static double addend(const dynattn_problem *p, int64_t b, int64_t h, int64_t row, int64_t key) {
    dynattn_extent e = extent_of(p, b);
    if (row < e.query_begin || row >= e.query_end || key < e.key_begin || key >= e.key_end)
        return -INFINITY;
    int64_t own = p->alignment == DYNATTN_TOP_LEFT ? row - e.query_begin + e.key_begin
                                                   : row - e.query_end + e.key_end;
    if ((p->causal && key > own) || (p->window_before >= 0 && own - key > p->window_before) ||
        (p->window_after >= 0 && key - own > p->window_after) ||
        (p->mask.data && get(&p->mask, b, h, row, key) == 0))
        return -INFINITY;
    double bias = p->bias.data ? get(&p->bias, b, h, row, key) : 0;
    if (p->bias.data && bias <= lowest_finite(p->bias.dtype))
        return -INFINITY;
    return bias - (p->alibi_slopes ? p->alibi_slopes[h] * fabs((double)(key - own)) : 0);
}

static double finish_score(const dynattn_problem *p, double product, double added) {
    double score = product * (isnan(p->scale) ? 1 / sqrt((double)p->q.shape[3]) : p->scale);
    return (p->softcap != 0 ? p->softcap * tanh(score / p->softcap) : score) + added;
}

static int64_t key_head(const dynattn_problem *p, int64_t h) {
    return h / (p->q.shape[1] / p->k.shape[1]);
}

double oracle_score(const dynattn_problem *p, int64_t b, int64_t h, int64_t row, int64_t key) {
    double added = addend(p, b, h, row, key);
    double product = 0;
    for (int64_t c = 0; c < p->q.shape[3]; c++)
        product += get(&p->q, b, h, row, c) * get(&p->k, b, key_head(p, h), key, c);
    return added == -INFINITY ? added : finish_score(p, product, added);
}

/* One head in float64, with room to work on one row. */
typedef struct head {
    int64_t b, h;
    double *q, *k, *v, *scores, *sums;
    float *kept; /* each key's multiplier, or 0 */
} head;

static double *widen(const dynattn_tensor *t, int64_t b, int64_t h) {
    double *copy = calloc((size_t)(t->shape[2] * t->shape[3] + 1), sizeof *copy);
    for (int64_t r = 0; r < t->shape[2]; r++)
        for (int64_t c = 0; c < t->shape[3]; c++)
            copy[r * t->shape[3] + c] = get(t, b, h, r, c);
    return copy;
}

static void mark_kept(const dynattn_problem *p, const dynattn_pattern *pattern, const head *x,
                      int64_t row) {
    for (int64_t key = 0; key < p->k.shape[2]; key++)
        x->kept[key] = pattern ? 0 : 1;
    int64_t cropped = row - extent_of(p, x->b).query_begin;
    if (!pattern || cropped < 0)
        return;
    int64_t tiles = (pattern->rows + pattern->tile_rows - 1) / pattern->tile_rows;
    int64_t tile = (x->b * pattern->heads + x->h) * tiles + cropped / pattern->tile_rows;
    for (int64_t i = pattern->offsets[tile]; i < pattern->offsets[tile + 1]; i++)
        x->kept[pattern->indices[i]] = pattern->multipliers ? pattern->multipliers[i] : 1;
}

/* Returns the row's log-sum-exp. */
static double attend(const dynattn_problem *p, const head *x, int64_t row, verdict *result) {
    int64_t size = p->q.shape[3];
    int64_t value_size = p->v.shape[3];
    double sink = p->sinks ? p->sinks[x->h] : -INFINITY;
    double highest = sink;
    for (int64_t key = 0; key < p->k.shape[2]; key++) {
        double added = addend(p, x->b, x->h, row, key);
        result->visible += added != -INFINITY;
        x->kept[key] = added == -INFINITY ? 0 : x->kept[key];
        if (!x->kept[key])
            continue;
        result->kept++;
        double product = 0;
        for (int64_t c = 0; c < size; c++)
            product += x->q[row * size + c] * x->k[key * size + c];
        x->scores[key] = finish_score(p, product, added);
        highest = fmax(highest, x->scores[key]);
    }
    double total = sink == -INFINITY ? 0 : exp(sink - highest);
    memset(x->sums, 0, sizeof(double) * (size_t)value_size);
    for (int64_t key = 0; key < p->k.shape[2]; key++) {
        double weight = x->kept[key] ? x->kept[key] * exp(x->scores[key] - highest) : 0;
        total += weight;
        for (int64_t c = 0; x->kept[key] && c < value_size; c++)
            x->sums[c] += weight * x->v[key * value_size + c];
    }
    for (int64_t c = 0; c < value_size && total != 0; c++)
        x->sums[c] /= total;
    dynattn_extent e = extent_of(p, x->b);
    return row < e.query_begin || row >= e.query_end ? -INFINITY : highest + log(total);
}

static double difference(double got, double expected) {
    if (isnan(got) || isnan(expected))
        return isnan(got) && isnan(expected) ? 0 : INFINITY;
    return got == expected ? 0 : fabs(got - expected);
}

verdict judge(const dynattn_problem *p, const dynattn_pattern *pattern,
              const dynattn_tensor *output) {
    verdict result = {0};
    size_t keys = (size_t)p->k.shape[2] + 1;
    for (int64_t number = 0; number < p->q.shape[0] * p->q.shape[1]; number++) {
        head x = {.b = number / p->q.shape[1], .h = number % p->q.shape[1]};
        x.q = widen(&p->q, x.b, x.h);
        x.k = widen(&p->k, x.b, key_head(p, x.h));
        x.v = widen(&p->v, x.b, key_head(p, x.h));
        x.scores = calloc(keys + (size_t)p->v.shape[3], sizeof(double));
        x.sums = x.scores + keys;
        x.kept = calloc(keys, sizeof *x.kept);
        for (int64_t row = 0; row < p->q.shape[2]; row++) {
            mark_kept(p, pattern, &x, row);
            double log_sum_exp = attend(p, &x, row, &result);
            if (p->log_sum_exp.data)
                result.error = fmax(
                    result.error, difference(get(&p->log_sum_exp, x.b, x.h, row, 0), log_sum_exp));
            for (int64_t c = 0; c < p->v.shape[3]; c++)
                result.error =
                    fmax(result.error, difference(get(output, x.b, x.h, row, c), x.sums[c]));
        }
        free(x.q);
        free(x.k);
        free(x.v);
        free(x.scores);
        free(x.kept);
    }
    return result;
}

double allowed_error(const dynattn_problem *p, const char *isa, int output_dtype) {
    bool rounds_weights =
        p->q.dtype == DYNATTN_BF16 && (strcmp(isa, "amx") == 0 || strstr(isa, "bf16"));
    const double last_place[] = {0, 0x1p-7, 0x1p-10}; /* half of it, for outputs below 4 */
    return 6e-5 + last_place[output_dtype] + (rounds_weights ? 3.5 * 0x1p-8 : 0);
}

double allowed_fused_error(const dynattn_problem *p, const dynattn_options *o, int output_dtype) {
    bool samples = (!o->method || strcmp(o->method, "tile") == 0) && isnan(o->threshold);
    /* Light keys run in bytes from a tolerance of 0.005, and head_factors are drawn up to 3. */
    double tolerance = (isnan(o->tolerance) ? 0.15 : o->tolerance) * (o->head_factors ? 3 : 1);
    return allowed_error(p, o->isa, output_dtype) + (samples && tolerance >= 0.005 ? tolerance : 0);
}
