#include "centered.h"

#include "core/sampler.h"

#include <stdlib.h>

enum { MEAN = DYN_PANEL }; /* stands for the mean, where a row is asked for */

static int layout; /* the interleave of the probe and keys in hand */

void plain_centre_rows(float *rows, int count, int size, float scale, float *mean,
                       float *variance) {
    for (int c = 0; c < size; c++) {
        double sum = 0, squares = 0;
        for (int r = 0; r < count; r++)
            sum += (double)scale * rows[r * size + c];
        for (float *x = rows + c; x < rows + count * size; x += size) {
            *x = (float)((double)scale * *x - sum / count);
            squares += (double)*x * *x;
        }
        mean[c] = (float)(sum / count);
        variance[c] = (float)(squares / count);
    }
}

void check_centre_rows(const dyn_kernels *k) {
    int count = draw_size(DYN_PANEL, 1, DYN_PANEL), size = draw_size(64, 1, 140);
    float scale = timing ? -1 : (float)random_normal();
    float *own[] = {draw_floats(count * size, 1), draw_floats(size, 1), draw_floats(size, 1)};
    float *plain[] = {copy_floats(own[0], count * size), draw_floats(size, 1),
                      draw_floats(size, 1)};
    CALL(k->predict.centre_rows(own[0], count, size, scale, own[1], own[2]));
    plain_centre_rows(plain[0], count, size, scale, plain[1], plain[2]);
    for (int i = 0; i < 3; i++)
        assert_floats(own[i], plain[i], i ? size : count * size, 2e-6, 2e-6);
}

static dyn_probe new_probe(int quads) {
    size_t count = (size_t)quads, words = 4 / (size_t)layout * count;
    return (dyn_probe){
        .quads = quads,
        .chosen = guarded(sizeof(int32_t) * count),
        .weights = guarded(sizeof(float) * ((count + 15) / 16 * 16)),
        .mean_steps = guarded(sizeof(float) * 4 * count),
        .mean = guarded(sizeof(uint32_t) * words),
        .mean_starts = guarded(sizeof(int32_t) * ((count + DYN_MEAN_QUADS - 1) / DYN_MEAN_QUADS)),
        .remainder = guarded(sizeof(uint32_t) * words * DYN_PANEL)};
}

/* A row's factors are counted along its chosen quads, and the mean's along all. */
static int factor_count(const dyn_probe *probe, int row) {
    return 4 * (row == MEAN ? probe->quads : probe->chosen_count);
}

static int place_of(const dyn_probe *probe, int row, int i) {
    return row == MEAN ? i : 4 * probe->chosen[i / 4] + i % 4;
}

/* When a word holds a pair, this is the first of the factor's two copies. */
static int8_t *factor_at(const dyn_probe *probe, int row, int i) {
    uint32_t *word =
        row == MEAN ? probe->mean + i / layout : probe->remainder + i / layout * DYN_PANEL + row;
    return (int8_t *)word + i % layout;
}

enum { MEAN_PLACES = 4 * DYN_MEAN_QUADS };

/* Of the sum that factor i belongs to. */
static int32_t *start_of(dyn_probe *probe, int row, int i) {
    return row == MEAN ? &probe->mean_starts[i / MEAN_PLACES] : &probe->start[row];
}

static double gain_of(const dyn_probe *probe, int row) {
    return row == MEAN ? probe->mean_gain : probe->gain;
}

static void put_factor(dyn_probe *probe, int row, int i, int factor) {
    int8_t *at = factor_at(probe, row, i);
    at[0] = at[layout % 4] = (int8_t)factor;
    *start_of(probe, row, i) -= factor * DYN_KEY_OFFSET;
}

static double element_of(const dyn_split_queries *queries, int row, int channel) {
    return row == MEAN ? queries->mean[channel] : queries->remainder[channel * DYN_PANEL + row];
}

/* What one level of a key adds to the score. */
static double true_factor(const dyn_split_queries *queries, const dyn_key_scales *scales,
                          const dyn_probe *probe, int row, int i) {
    int place = place_of(probe, row, i);
    return element_of(queries, row, scales->order[place]) * scales->step[place];
}

static void choose_quads(const dyn_split_queries *queries, const dyn_key_scales *scales,
                         float left_out, dyn_probe *probe) {
    memset(probe->weights, 0, sizeof(float) * (size_t)probe->quads);
    for (int place = 0; place < 4 * probe->quads; place++)
        probe->weights[place / 4] +=
            queries->variance[scales->order[place]] * scales->variance[place];
    double total = 0;
    for (int quad = 0; quad < probe->quads; quad++)
        total += probe->weights[quad];
    left_out *= (float)fmin(fmax(total / 4, 0.5), 1);
    probe->chosen_count = 0;
    for (int quad = 0; quad < probe->quads; quad++) {
        double lighter = 0;
        for (int other = 0; other < probe->quads; other++)
            lighter += probe->weights[other] <= probe->weights[quad] ? probe->weights[other] : 0;
        if (lighter > left_out)
            probe->chosen[probe->chosen_count++] = quad;
    }
}

/* The variance of the channels left out, and of rounding the keys and the factors. */
static double variance_of(const dyn_split_queries *queries, const dyn_key_scales *scales,
                          const dyn_probe *probe, int row) {
    double variance = pow(scales->norm / probe->mean_gain, 2) / 12 +
                      pow(scales->norm / probe->gain, 2) / 12 * probe->chosen_count / probe->quads;
    for (int place = 0; place < 4 * probe->quads; place++) {
        bool chosen = false;
        for (int i = 0; i < probe->chosen_count; i++)
            chosen |= probe->chosen[i] == place / 4;
        double step = scales->step[place], rounding = step * step / 12;
        variance += pow(element_of(queries, MEAN, scales->order[place]), 2) * rounding;
        variance += pow(element_of(queries, row, scales->order[place]), 2) *
                    (chosen ? rounding : scales->variance[place]);
    }
    return variance;
}

/* Its gain leaves no room for rounding, so it is the most that a kernel may choose. */
bool plain_make_probe(const dyn_split_queries *queries, const dyn_key_scales *scales,
                      float left_out, int interleave, dyn_probe *probe) {
    layout = interleave;
    probe->rows = queries->rows;
    choose_quads(queries, scales, left_out, probe);
    double lengths[2] = {0},
           centres[MEAN + 1] = {0}; /* of the longest row, and of the mean's longest chunk */
    for (int row = 0; row <= MEAN; row++) {
        double squares = 0;
        for (int i = 0; i < factor_count(probe, row); i++) {
            squares = row == MEAN && i % MEAN_PLACES == 0 ? 0 : squares;
            squares += pow(true_factor(queries, scales, probe, row, i), 2);
            lengths[row == MEAN] = fmax(lengths[row == MEAN], sqrt(squares));
        }
        for (int place = 0; place < 4 * probe->quads; place++)
            centres[row] += element_of(queries, row, scales->order[place]) * scales->centre[place];
        if (!isfinite(squares + centres[row]))
            return false;
    }
    double norm = fmin(scales->norm, scales->top * sqrt(4 * probe->chosen_count));
    probe->mean_gain = (float)(127 / lengths[1]);
    probe->gain = (float)fmin(127 / lengths[0], DYN_ESTIMATE_LIMIT / fmax(norm * lengths[0], 16));
    for (int row = 0; row <= MEAN; row++) {
        for (int i = 0; i == 0 || i < factor_count(probe, row); i++)
            *start_of(probe, row, i) = 0;
        for (int i = 0; i < factor_count(probe, row); i++)
            put_factor(
                probe, row, i,
                (int)lrint(gain_of(probe, row) * true_factor(queries, scales, probe, row, i)));
        if (row == MEAN)
            continue;
        probe->offset[row] = (float)(centres[row] + centres[MEAN]);
        probe->variance[row] = (float)variance_of(queries, scales, probe, row);
    }
    return true;
}

/* Multiples of 1/64, whose sums and products are exact, so that no choice of quads is a near tie.
 */
static float *draw_variances(int count, int padded) {
    float *variances = guarded(sizeof(float) * (size_t)padded);
    for (int i = 0; i < count; i++)
        variances[i] = (float)random_below(PICK(2, 16, 64)) / 64;
    return variances;
}

static dyn_key_scales draw_scales(int size, int quads) {
    int32_t *order = guarded(sizeof *order * 4 * (size_t)quads);
    float *centre = draw_floats(4 * quads, 1), *step = draw_floats(4 * quads, 0.1);
    for (int place = 0; place < size; place++) {
        int other = (int)random_below(place + 1);
        order[place] = order[other];
        order[other] = place;
        step[place] = fabsf(step[place]) + 0.01F;
    }
    for (int place = size; place < 4 * quads; place++)
        centre[place] = step[place] = 0;
    return (dyn_key_scales){
        order, centre, step, draw_variances(size, 4 * quads), (float)draw_size(80, 1, 400), 31};
}

static dyn_split_queries draw_queries(int size) {
    int rows = draw_size(DYN_PANEL, 1, DYN_PANEL);
    dyn_split_queries queries = {rows, draw_floats(size, 1),
                                 draw_variances(rows > 1 ? size : 0, size),
                                 draw_floats(size * DYN_PANEL, 1)};
    for (int i = 0; i < size * DYN_PANEL; i++)
        queries.remainder[i] = rows > 1 && i % DYN_PANEL < rows ? queries.remainder[i] : 0;
    if (!timing && one_in(8))
        queries.mean[random_below(size)] = one_in(2) ? NAN : INFINITY;
    return queries;
}

/* Checks one row's factors and starts, and gives the length of the factors in its longest sum. */
static double check_factors(const dyn_split_queries *queries, const dyn_key_scales *scales,
                            dyn_probe *probe, int row) {
    int count = factor_count(probe, row), span = row == MEAN ? MEAN_PLACES : count + 1;
    double longest = 0;
    for (int first = 0; first == 0 || first < count; first += span) {
        int sum = 0, squares = 0;
        for (int i = first; i < count && i < first + span; i++) {
            const int8_t *factor = factor_at(probe, row, i);
            assert_near(*factor, gain_of(probe, row) * true_factor(queries, scales, probe, row, i),
                        0.501);
            assert_int_equal(factor[layout % 4], *factor);
            sum += *factor;
            squares += *factor * *factor;
        }
        assert_int_equal(*start_of(probe, row, first), -sum * DYN_KEY_OFFSET);
        longest = fmax(longest, sqrt(squares));
    }
    return longest;
}

void check_make_probe(const dyn_kernels *k) {
    int size = draw_size(64, 1, 140), quads = (size + 3) / 4;
    layout = timing ? k->predict.interleave : PICK(2, 4);
    float left_out = (float)draw_size(1, 0, 12) / 4;
    dyn_key_scales scales = draw_scales(size, quads);
    dyn_split_queries queries = draw_queries(size);
    freeze_fixtures();
    dyn_probe own = new_probe(quads), plain = new_probe(quads);
    bool made = false;
    CALL(made = k->predict.make_probe(&queries, &scales, left_out, layout, &own));
    assert_int_equal(made, plain_make_probe(&queries, &scales, left_out, layout, &plain));
    if (!made)
        return;
    assert_int_equal(own.rows, plain.rows);
    assert_int_equal(own.chosen_count, plain.chosen_count);
    assert_true(memcmp(own.chosen, plain.chosen, sizeof(int32_t) * (size_t)own.chosen_count) == 0);
    assert_floats(own.offset, plain.offset, own.rows, sum_error(2 * size), 0);
    assert_true(own.gain > 0.49 * plain.gain && own.gain < 1.001 * plain.gain);
    for (int row = 0; row < own.rows; row++)
        assert_near(own.variance[row], variance_of(&queries, &scales, &own, row),
                    1e-4 * own.variance[row]);
    assert_near(own.mean_gain, plain.mean_gain, 1e-3 * plain.mean_gain);
    assert_true(check_factors(&queries, &scales, &own, MEAN) * DYN_LONGEST_CHUNK <= INT16_MAX);
    double norm = fmin(scales.norm, scales.top * sqrt(4 * own.chosen_count));
    for (int row = 0; row < DYN_PANEL; row++)
        assert_true(check_factors(&queries, &scales, &own, row) * norm <= DYN_ESTIMATE_LIMIT);
}

float plain_handicap(dyn_probe *probe, const float *thresholds) {
    double heights[DYN_PANEL], lowest = INFINITY;
    for (int r = 0; r < probe->rows; r++) {
        double allowance = dyn_estimate_allowance(probe->variance[r]);
        heights[r] = (thresholds[r] - allowance - probe->offset[r]) * probe->gain;
        lowest = isnan(heights[r]) ? -INFINITY : fmin(lowest, heights[r]);
    }
    for (int r = 0; r < DYN_PANEL; r++)
        probe->start[r] -=
            (int32_t)fmin(r < probe->rows ? heights[r] - lowest : INFINITY, DYN_ESTIMATE_LIMIT);
    return (float)lowest;
}

void check_handicap(const dyn_kernels *k) {
    dyn_probe own = {.rows = draw_size(DYN_PANEL, 1, DYN_PANEL), .gain = (float)PICK(30, 900)};
    for (int r = 0; r < DYN_PANEL; r++) {
        own.offset[r] = (float)(3 * random_normal());
        own.variance[r] = (float)exp(2 * random_normal());
    }
    float *thresholds = draw_floats(own.rows, 3), lowest = 0;
    if (!timing && one_in(4))
        thresholds[random_below(own.rows)] = one_in(2) ? NAN : -INFINITY;
    freeze_fixtures();
    dyn_probe plain = own;
    CALL(lowest = (memset(own.start, 0, sizeof own.start), k->predict.handicap(&own, thresholds)));
    float expected = plain_handicap(&plain, thresholds);
    assert_floats(&lowest, &expected, 1, 0.01, 1e-5);
    for (int r = 0; r < DYN_PANEL; r++)
        assert_near(own.start[r], plain.start[r], 1);
}

static int integer_sum(const dyn_probe *probe, int row, const uint8_t *keys, int key) {
    int sum = row == MEAN ? 0 : probe->start[row];
    for (int i = 0; row == MEAN && i < 4 * probe->quads; i += MEAN_PLACES)
        sum += probe->mean_starts[i / MEAN_PLACES];
    keys += key / DYN_BUNDLE * probe->quads * DYN_QUAD_BYTES + key % DYN_BUNDLE * layout;
    for (int i = 0; i < factor_count(probe, row); i += layout) {
        const int8_t *factors = factor_at(probe, row, i);
        const uint8_t *bytes = keys + place_of(probe, row, i) * DYN_BUNDLE;
        for (int j = 0; j < layout; j++)
            sum += factors[j] * bytes[j];
    }
    return sum;
}

void plain_best_estimates(const dyn_probe *probe, const uint8_t *keys, int bundles, float *best) {
    for (int key = 0; key < bundles * DYN_BUNDLE; key++) {
        int highest = INT32_MIN;
        for (int row = 0; row < probe->rows; row++) {
            int sum = integer_sum(probe, row, keys, key);
            highest = sum > highest ? sum : highest;
        }
        best[key] += (float)highest;
    }
}

void plain_mean_estimates(const dyn_probe *probe, const uint8_t *keys, int bundles, float *sums) {
    for (int key = 0; key < bundles * DYN_BUNDLE; key++)
        sums[key] += (float)integer_sum(probe, MEAN, keys, key) * probe->gain / probe->mean_gain;
}

/* Factors that keep a sum within the limit, for keys of up to `most_level`. */
static void draw_factors(dyn_probe *probe, int row, int most_level) {
    int count = factor_count(probe, row), left = DYN_ESTIMATE_LIMIT / most_level;
    for (int i = 0, first = (int)random_below(count + 1); i < count; i++) {
        int reach = one_in(8) ? 127 : 2 * left / (count - i);
        reach = reach < left ? reach : left;
        reach = reach < 127 ? reach : 127;
        int factor = (int)random_below(2 * reach + 1) - reach;
        put_factor(probe, row, (first + i) % count, factor);
        left -= abs(factor);
    }
}

static const uint8_t *draw_levels(int count, int most_level) {
    uint8_t *keys = guarded((size_t)count);
    for (int i = 0; i < count; i++)
        keys[i] = (uint8_t)(DYN_KEY_OFFSET - most_level + random_below(2 * most_level + 1));
    return keys;
}

static dyn_probe draw_chosen(int quads, int rows) {
    dyn_probe probe = new_probe(quads);
    probe.rows = rows;
    for (int quad = 0, of_four = draw_size(3, 0, 4); quad < quads; quad++)
        if ((timing ? quad % 4 : random_below(4)) < of_four)
            probe.chosen[probe.chosen_count++] = quad;
    return probe;
}

void check_best_estimates(const dyn_kernels *k) {
    layout = k->predict.interleave;
    int quads = one_in(3) ? 16 * draw_size(1, 1, 5) : draw_size(16, 1, 35);
    int bundles = draw_size(DYN_SEGMENT / DYN_BUNDLE, 1, 5), most_level = draw_size(31, 1, 63);
    const uint8_t *keys = draw_levels(bundles * quads * DYN_QUAD_BYTES, most_level);
    dyn_probe probe = draw_chosen(quads, draw_size(DYN_PANEL, 1, DYN_PANEL));
    /* As in the library, one row has no handicap, and the lanes past the rows cannot win. */
    for (int row = 0, free_row = (int)random_below(probe.rows); row < DYN_PANEL; row++) {
        if (row < probe.rows)
            draw_factors(&probe, row, most_level);
        if (row != free_row)
            probe.start[row] -=
                row >= probe.rows || one_in(8) ? DYN_ESTIMATE_LIMIT : (int)random_below(50);
    }
    freeze_fixtures();
    float *own = draw_floats(bundles * DYN_BUNDLE, 1),
          *plain = copy_floats(own, bundles * DYN_BUNDLE);
    CALL(k->predict.best_estimates(&probe, keys, bundles, own));
    plain_best_estimates(&probe, keys, bundles, plain);
    assert_floats(own, plain, bundles * DYN_BUNDLE, 0, 0);
}

/* With every factor 16 and every level 31, each chunk's sum is near its limit. */
void check_mean_estimates(const dyn_kernels *k) {
    layout = k->predict.interleave;
    int quads = draw_size(16, 1, 40), bundles = draw_size(DYN_SEGMENT / DYN_BUNDLE, 1, 5);
    bool aligned = !timing && one_in(3);
    uint8_t *keys = (uint8_t *)draw_levels(bundles * quads * DYN_QUAD_BYTES, 31);
    if (aligned)
        memset(keys, DYN_KEY_OFFSET + 31, (size_t)bundles * (size_t)quads * DYN_QUAD_BYTES);
    dyn_probe probe = new_probe(quads);
    probe.gain = 100;
    probe.mean_gain = 400;
    for (int i = 0; i < 4 * quads; i++)
        put_factor(&probe, MEAN, i, aligned ? 16 : (int)random_below(33) - 16);
    freeze_fixtures();
    float *own = draw_floats(bundles * DYN_BUNDLE, 1);
    float *plain = copy_floats(own, bundles * DYN_BUNDLE);
    CALL(k->predict.mean_estimates(&probe, keys, bundles, own));
    plain_mean_estimates(&probe, keys, bundles, plain);
    assert_floats(own, plain, bundles * DYN_BUNDLE, 0.01, 0);
}
