#include "hard_inputs.h"

#include "fixtures.h"

static double uniform(double least, double most) {
    return least + (most - least) * (double)random_below(1 << 20) / (1 << 20);
}

static float *row_of(const dynattn_tensor *t, int64_t row) {
    return (float *)t->data + row * t->shape[3];
}

static int64_t keys_of(const dynattn_problem *p) {
    return p->k.shape[2];
}

static int size_of(const dynattn_problem *p) {
    return (int)p->k.shape[3];
}

static int rows_of(const dynattn_problem *p) {
    return (int)p->q.shape[2];
}

static void scale_row(const dynattn_tensor *t, int64_t row, double factor) {
    for (int c = 0; c < t->shape[3]; c++)
        row_of(t, row)[c] *= (float)factor;
}

/* Queries that are alike, with scores of this standard deviation. */
static void spread_queries(const dynattn_problem *p, double deviation) {
    double own = uniform(0.05, 0.5);
    for (int c = 0; c < size_of(p); c++) {
        double shared = sqrt(1 - own * own) * random_normal();
        for (int r = 0; r < rows_of(p); r++)
            row_of(&p->q, r)[c] = (float)(deviation * (shared + own * random_normal()));
    }
}

/* Makes channel 0 of a key add itself to every score. */
static void listen_to_channel_0(const dynattn_problem *p) {
    for (int r = 0; r < rows_of(p); r++)
        row_of(&p->q, r)[0] = sqrtf((float)size_of(p));
}

static void flat(dynattn_problem *p) {
    spread_queries(p, uniform(0, 1));
}

static void heavy_tailed(dynattn_problem *p) {
    spread_queries(p, uniform(0.5, 2));
    listen_to_channel_0(p);
    double scale = uniform(0.7, 2);
    for (int64_t key = 0; key < keys_of(p); key++)
        row_of(&p->k, key)[0] = (float)(-scale * log(uniform(1e-6, 1)));
}

static void peak_over_a_light_tail(dynattn_problem *p) {
    spread_queries(p, uniform(0, 0.5));
    listen_to_channel_0(p);
    for (int64_t key = 0; key < keys_of(p); key++)
        row_of(&p->k, key)[0] = 0;
    row_of(&p->k, one_in(2) ? 0 : random_below(keys_of(p)))[0] = (float)uniform(6, 12);
}

/* The tail shows itself only after the sample has found the near keys empty. */
static void late_tail(dynattn_problem *p) {
    peak_over_a_light_tail(p);
    for (int64_t key = 1024; key < keys_of(p); key++)
        row_of(&p->k, key)[0] -= 12;
}

static void clusters(dynattn_problem *p) {
    int64_t count = 4 + random_below(60);
    dynattn_tensor centres = new_tensor(DYNATTN_F32, 1, 1, count, size_of(p));
    fill_normal(&centres, 1);
    for (int64_t i = 0; i < keys_of(p) + rows_of(p); i++) {
        float *row = i < rows_of(p) ? row_of(&p->q, i) : row_of(&p->k, i - rows_of(p));
        const float *centre =
            row_of(&centres, i < rows_of(p) ? i / 16 % count : random_below(count));
        for (int c = 0; c < size_of(p); c++)
            row[c] =
                (i < rows_of(p) ? 8.5F / sqrtf((float)size_of(p)) : 1) * centre[c] + 0.3F * row[c];
    }
}

static void repeats(dynattn_problem *p) {
    spread_queries(p, uniform(2, 4));
    int64_t period = PICK(2, 32, 64, 377, 512);
    for (int64_t key = period; key < keys_of(p); key++)
        memcpy(row_of(&p->k, key), row_of(&p->k, key - period), sizeof(float) * (size_t)size_of(p));
}

static void outlying_keys(dynattn_problem *p) {
    spread_queries(p, uniform(3, 5));
    for (int64_t key = 0; key < keys_of(p); key++)
        row_of(&p->k, key)[3] += 100;
    for (int64_t key = 100; key < keys_of(p); key += 512)
        scale_row(&p->k, key, 8);
    for (int r = 0; r < rows_of(p); r++) /* or those keys would take every row's whole weight */
        row_of(&p->q, r)[3] = -fabsf(row_of(&p->q, r)[3]);
}

static void outlying_queries(dynattn_problem *p) {
    spread_queries(p, uniform(3, 5));
    for (int r = 0; r < rows_of(p); r += 32)
        scale_row(&p->q, r, 30);
}

/* One row wants one key, for a channel that is quiet in all the others. */
static void needle_in_a_quiet_channel(dynattn_problem *p) {
    spread_queries(p, 3);
    for (int64_t key = 0; key < keys_of(p); key++)
        row_of(&p->k, key)[5] *= 0.01F;
    for (int r = 3; r < rows_of(p); r += 32)
        row_of(&p->q, r)[5] = 40;
    row_of(&p->k, 200 + random_below(1000))[5] = 4;
}

static void huge_scores(dynattn_problem *p) {
    fill_normal(&p->q, uniform(30, 300));
}

static void large_offsets(dynattn_problem *p) {
    spread_queries(p, uniform(2, 4));
    for (int64_t key = 0; key < keys_of(p); key++) { /* one turns, as under rotary positions */
        row_of(&p->k, key)[1] += 300;
        row_of(&p->k, key)[2] += 20 * cosf(0.003F * (float)key);
    }
}

static void capped(dynattn_problem *p) {
    spread_queries(p, uniform(3, 12));
    p->softcap = uniform(3, 8);
}

static void a_broad_row_among_peaked_ones(dynattn_problem *p) {
    for (int r = 0; r < rows_of(p); r++)
        scale_row(&p->q, r, r % 32 == 2 ? 1 : 8);
}

/* A sink logit, with no value, that takes from a tenth to nine tenths of a row's weight. */
static void a_sink_logit(dynattn_problem *p) {
    double deviation = uniform(1, 3);
    spread_queries(p, deviation);
    float *sinks = guarded(sizeof *sinks * HARD_HEADS);
    sinks[0] = (float)(log((double)keys_of(p)) + deviation * deviation / 2 + uniform(-2.2, 2.2));
    for (int head = 1; head < HARD_HEADS; head++)
        sinks[head] = sinks[0];
    p->sinks = sinks;
}

void (*const hard_scores[HARD_SCORES])(dynattn_problem *) = {flat,
                                                             heavy_tailed,
                                                             peak_over_a_light_tail,
                                                             late_tail,
                                                             clusters,
                                                             repeats,
                                                             outlying_keys,
                                                             outlying_queries,
                                                             needle_in_a_quiet_channel,
                                                             huge_scores,
                                                             large_offsets,
                                                             capped,
                                                             a_broad_row_among_peaked_ones,
                                                             a_sink_logit};

static void unrelated(dynattn_problem *p) {
    (void)p;
}

static void by_position(dynattn_problem *p) {
    FOR_EACH_ELEMENT(&p->v, b, h, key, c) {
        set(&p->v, b, h, key, c, cos((double)(key * (c + 1)) * 3 / (double)keys_of(p)));
    }
}

static void of_any_size(dynattn_problem *p) {
    double factor = pow(10, uniform(-8, 10));
    for (int64_t key = 0; key < keys_of(p); key++)
        scale_row(&p->v, key, factor * exp(random_normal()));
}

/* The offset may also turn round, so that the halves nearly cancel. */
static void with_an_offset(dynattn_problem *p) {
    double offset = pow(10, uniform(-0.5, 3));
    int64_t turn = one_in(2) ? keys_of(p) / 2 : 0;
    FOR_EACH_ELEMENT(&p->v, b, h, key, c) {
        set(&p->v, b, h, key, c, get(&p->v, b, h, key, c) + (key < turn ? -offset : offset));
    }
}

static void a_sink_key_with_a_tiny_value(dynattn_problem *p) {
    listen_to_channel_0(p);
    memset(row_of(&p->k, 0), 0, sizeof(float) * (size_t)size_of(p));
    row_of(&p->k, 0)[0] = (float)uniform(11, 16);
    scale_row(&p->v, 0, 0.001);
}

static void a_few_huge(dynattn_problem *p) {
    for (int i = 0; i < 3; i++)
        scale_row(&p->v, 100 + random_below(keys_of(p) - 300), pow(10, uniform(2, 6)));
}

static void periodic(dynattn_problem *p) {
    int64_t period = PICK(2, 4, 8, 16, 48);
    for (int64_t key = period; key < keys_of(p); key++)
        memcpy(row_of(&p->v, key), row_of(&p->v, key - period),
               sizeof(float) * (size_t)p->v.shape[3]);
}

/* As in a model, a value goes with its key. */
static void like_their_keys(dynattn_problem *p) {
    FOR_EACH_ELEMENT(&p->v, b, h, key, c) {
        set(&p->v, b, h, key, c, get(&p->k, b, h, key, 4 + c % (size_of(p) - 4)));
    }
}

void (*const hard_values[HARD_VALUES])(dynattn_problem *) = {
    unrelated,  by_position, of_any_size,    with_an_offset, a_sink_key_with_a_tiny_value,
    a_few_huge, periodic,    like_their_keys};

dynattn_problem normal_problem(int64_t rows, int64_t keys, int64_t size, int64_t value_size) {
    dynattn_problem p = dynattn_default_problem();
    p.q = new_tensor(DYNATTN_F32, 1, 1, rows, size);
    p.k = new_tensor(DYNATTN_F32, 1, 1, keys, size);
    p.v = new_tensor(DYNATTN_F32, 1, 1, keys, value_size);
    fill_normal(&p.q, 1);
    fill_normal(&p.k, 1);
    fill_normal(&p.v, 1);
    p.causal = 1;
    return p;
}

dynattn_problem with_equal_heads(dynattn_problem p, int64_t heads) {
    p.q.shape[1] = heads;
    p.q.stride[1] = 0;
    return p;
}

double *exact_weights(const dynattn_problem *p, int64_t row) {
    double *weights = guarded(sizeof *weights * (size_t)keys_of(p));
    int64_t seen = p->causal ? keys_of(p) - rows_of(p) + 1 + row : keys_of(p);
    double highest = p->sinks ? p->sinks[0] : -INFINITY;
    for (int64_t key = 0; key < seen; key++) {
        const float *q = row_of(&p->q, row), *k = row_of(&p->k, key);
        double score = 0;
        for (int c = 0; c < size_of(p); c++)
            score += (double)q[c] * k[c];
        score /= sqrt(size_of(p));
        weights[key] = p->softcap != 0 ? p->softcap * tanh(score / p->softcap) : score;
        highest = fmax(highest, weights[key]);
    }
    double total = p->sinks ? exp(p->sinks[0] - highest) : 0;
    for (int64_t key = 0; key < seen; key++)
        total += weights[key] = exp(weights[key] - highest);
    for (int64_t key = 0; key < seen; key++)
        weights[key] /= total;
    return weights;
}

double *exact_output(const dynattn_problem *p, const double *weights) {
    double *output = guarded(sizeof *output * (size_t)p->v.shape[3]);
    for (int64_t key = 0; key < keys_of(p); key++)
        for (int c = 0; weights[key] != 0 && c < p->v.shape[3]; c++)
            output[c] += weights[key] * row_of(&p->v, key)[c];
    return output;
}
