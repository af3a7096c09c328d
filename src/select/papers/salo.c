/* SALO2. Each square of 64 x 64 estimated probabilities keeps its heaviest column, its heaviest
 * row and its heaviest 8 adjacent diagonals, and then each row's 3 best of the rest. */
#include "select/papers/rule.h"

enum { SIDE = DYN_STRIP, DIAGONALS = 8, EXTRAS = 3 };

/* A band is one row of squares. */
typedef struct band {
    int64_t stride;
    float *scores;  /* [SIDE][stride] */
    float *weights; /* [stride] */
    uint64_t *kept; /* [SIDE][stride / 64] */
    float highest[SIDE], totals[SIDE];
} band;

typedef struct match {
    int column, row;
    int diagonal; /* column - row on the first of them */
} match;

static dyn_plan plan(const dyn_job *job, const dyn_settings *settings) {
    (void)job, (void)settings;
    return (dyn_plan){.unit_rows = SIDE, .tallest_tile = 1, .predicts = true};
}

static void *reserve(const dyn_selection *selection, dyn_arena *arena) {
    band b = {.stride = dyn_score_stride(selection->job)};
    b.scores = dyn_take(arena, SIDE * b.stride, sizeof(float));
    b.weights = dyn_take(arena, b.stride, sizeof(float));
    b.kept = dyn_take(arena, SIDE * b.stride / 64, sizeof(uint64_t));
    return dyn_place(arena, &b, sizeof b);
}

/* Where the `width` neighbours of largest total start; the first wins a tie. */
static int heaviest(const float *sums, int count, int width) {
    int best = 0;
    float most = 0;
    for (int first = 0; first + width <= count; first++) {
        float total = 0;
        for (int i = 0; i < width; i++)
            total += sums[first + i];
        best = total > most ? first : best;
        most = total > most ? total : most;
    }
    return best;
}

static match match_square(const dyn_rows *unit, const band *b, int64_t first_key) {
    float columns[SIDE] = {0};
    float rows[SIDE] = {0};
    float diagonals[2 * SIDE - 1] = {0};
    for (int r = 0; r < unit->rows; r++) {
        if (!(b->totals[r] > 0))
            continue;
        float weights[SIDE];
        float reciprocal = 1 / b->totals[r];
        rows[r] =
            reciprocal * unit->head->kernels->execute.row_exp(b->scores + r * b->stride + first_key,
                                                              SIDE, b->highest[r], weights);
        for (int c = 0; c < SIDE; c++) {
            columns[c] += weights[c] * reciprocal;
            diagonals[c - r + SIDE - 1] += weights[c] * reciprocal;
        }
    }
    return (match){heaviest(columns, SIDE, 1), heaviest(rows, SIDE, 1),
                   heaviest(diagonals, 2 * SIDE - 1, DIAGONALS) - (SIDE - 1)};
}

static void select_square(const dyn_rows *unit, const band *b, int64_t first_key) {
    const dyn_kernels *kernels = unit->head->kernels;
    match m = match_square(unit, b, first_key);
    for (int r = 0; r < unit->rows; r++) {
        const float *scores = b->scores + r * b->stride + first_key;
        uint64_t *kept = b->kept + (r * b->stride + first_key) / 64;
        if (isnan(b->totals[r])) { /* the row's NaN must come out */
            for (int c = 0; c < SIDE; c++)
                *kept |= (uint64_t)(scores[c] != -INFINITY) << c;
            continue;
        }
        uint64_t visible = kernels->predict.above(scores, -INFINITY);
        uint64_t matched =
            UINT64_C(1) << m.column | dyn_bit_range(r + m.diagonal, r + m.diagonal + DIAGONALS);
        *kept = r == m.row ? visible : visible & matched;
        *kept |= kernels->predict.top(scores, visible & ~*kept, EXTRAS);
    }
}

static void select_band(const dyn_estimator *estimator, const dyn_rows *unit, band *b) {
    dyn_range reach = dyn_reach(unit->head, unit->first_row, unit->rows);
    dyn_range keys = dyn_whole_strips(reach);
    dyn_estimate(estimator, unit, (dyn_range){keys.begin, reach.end}, b->scores + keys.begin,
                 b->stride);
    for (int r = 0; r < unit->rows; r++)
        b->totals[r] = dyn_exponentiate(unit->head, b->scores + r * b->stride, keys, b->weights,
                                        &b->highest[r]);
    memset(b->kept, 0, sizeof(uint64_t) * (size_t)(SIDE * b->stride / 64));
    for (int64_t key = keys.begin; key < keys.end; key += SIDE)
        select_square(unit, b, key);
}

static bool begin(dyn_selection *selection, int index, dyn_tile *tile) {
    band *b = selection->scratch;
    if (index == 0)
        select_band(&selection->estimator, &selection->unit, b);
    tile->keys.bits = b->kept + index * b->stride / 64;
    return dyn_nth_tile(&selection->unit, index, 1, tile);
}

static const dyn_selector selector = {.plan = plan, .reserve = reserve, .begin = begin};
const dyn_method dyn_salo_method = {
    "salo",
    &selector,
    NULL,
    DYN_READS_PREDICTOR,
    {.prediction = {.predictor = &dyn_quantized_predictor, .bits = 4}, .tile_rows = 1}};
