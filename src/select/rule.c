#include "select/rule.h"

#include "core/visibility.h"
#include "methods.h"
#include "pattern.h"
#include "predict/predictor.h"

typedef struct scratch {
    float *scores; /* [unit row][stride] */
    float *ranks, *weights, *spare;
    uint64_t *kept;
} scratch;

static dynattn_status prepare(dyn_call *call) {
    enum { MOST_SCORES = 1 << 19 }; /* 2 MiB a thread */
    enum { MOST_ROWS = 48 };        /* a multiple of every instruction set's register tile */
    int64_t rows = dyn_clamp(MOST_SCORES / dyn_row_stride(call), 4, MOST_ROWS);
    call->softmax_rows = call->settings.tile_rows;
    call->unit_rows = dyn_whole_tiles((int)rows, call->settings.tile_rows);
    return call->settings.predictor->prepare(call);
}

static void reserve(dyn_worker *worker, dyn_arena *arena) {
    int64_t stride = dyn_row_stride(worker->call);
    scratch *placed = worker->driver_scratch = dyn_take(arena, 1, sizeof *placed);
    scratch s;
    s.scores = dyn_take(arena, worker->call->unit_rows * stride, sizeof(float));
    s.ranks = dyn_take(arena, stride, sizeof(float));
    s.weights = dyn_take(arena, stride, sizeof(float));
    s.spare = dyn_take(arena, stride, sizeof(float));
    s.kept = dyn_take(arena, stride / 64, sizeof(uint64_t));
    if (placed)
        *placed = s;
}

float dyn_exponentiate(const dyn_head *head, const float *scores, dyn_range keys, float *weights,
                       float *highest) {
    int64_t count = keys.end - keys.begin;
    *highest = fmaxf(head->kernels->row_max(scores + keys.begin, count), head->sink);
    float sum = head->kernels->row_exp(scores + keys.begin, count, *highest, weights + keys.begin);
    return sum + expf(head->sink - *highest);
}

static dyn_estimates pool(const dyn_unit *tile, const float *scores, int64_t stride,
                          const scratch *s) {
    const dyn_head *head = tile->head;
    dyn_estimates e = {head,    dyn_reach(head, tile->first_row, tile->rows), scores, s->weights, 1,
                       s->spare};
    dyn_range keys = dyn_whole_strips(e.keys);
    float highest;
    if (tile->rows == 1) {
        e.total = dyn_exponentiate(head, scores, keys, s->weights, &highest);
        return e;
    }
    for (int64_t key = keys.begin; key < keys.end; key++) {
        s->weights[key] = 0;
        s->ranks[key] = -INFINITY;
    }
    for (int r = 0; r < tile->rows; r++, scores += stride) {
        float total = dyn_exponentiate(head, scores, keys, s->spare, &highest);
        float share = total == 0 ? 0 : 1 / (total * (float)tile->rows);
        for (int64_t key = keys.begin; key < keys.end; key++) {
            s->weights[key] += s->spare[key] * share;
            s->ranks[key] = scores[key] == -INFINITY ? s->ranks[key] : 0;
        }
    }
    for (int64_t key = keys.begin; key < keys.end; key++)
        s->ranks[key] += s->weights[key];
    e.ranks = s->ranks;
    return e;
}

/* Executes the listed keys, or when recording counts the scores that doing so would compute. */
static void use_block(dyn_worker *worker, const dyn_unit *tile, const int32_t *keys, int count) {
    if (!worker->call->recorder) {
        dyn_softmax_add(&worker->softmax, keys, count);
        return;
    }
    for (int r = 0; r < tile->rows && worker->call->counts; r++) {
        float scores[DYN_BLOCK] = {0};
        worker->softmax.kept +=
            count - dyn_modify_scores(tile->head, tile->first_row + r, keys, count, scores, 1);
    }
}

void dyn_use_keys(dyn_worker *worker, const dyn_unit *tile, uint64_t *kept) {
    dyn_lap(worker, DYN_SELECT);
    if (!worker->call->recorder)
        dyn_softmax_begin(&worker->softmax, tile->head, tile->first_row, tile->rows);
    dyn_range reach = dyn_whole_strips(dyn_reach(tile->head, tile->first_row, tile->rows));
    int32_t keys[DYN_BLOCK + 64];
    int count = 0;
    for (int64_t first = reach.begin; first < reach.end; first += 64) {
        count += (int)dyn_list_bits(kept + first / 64, 1, first, keys + count);
        if (count >= DYN_BLOCK) {
            use_block(worker, tile, keys, DYN_BLOCK);
            count -= DYN_BLOCK;
            memcpy(keys, keys + DYN_BLOCK, sizeof *keys * (size_t)count);
        }
    }
    use_block(worker, tile, keys, count);
    if (worker->call->recorder)
        dyn_record(worker, tile, kept);
    else
        dyn_finish_tile(worker);
}

static void run_tile(dyn_worker *worker, const dyn_unit *tile, const float *scores) {
    const dyn_call *call = worker->call;
    const scratch *s = worker->driver_scratch;
    int64_t stride = dyn_row_stride(call);
    dyn_estimates estimates = pool(tile, scores, stride, s);
    memset(s->kept, 0, sizeof(uint64_t) * (size_t)(stride / 64));
    if (isnan(estimates.total)) { /* no rule can judge such a row, and its NaN must come out */
        for (int64_t key = estimates.keys.begin; key < estimates.keys.end; key++)
            if (estimates.ranks[key] != -INFINITY)
                dyn_set_bit(s->kept, key);
    } else if (estimates.keys.end > estimates.keys.begin) {
        call->settings.method->rule(&call->settings, &estimates, s->kept);
    }
    bool exact =
        call->settings.predictor == &dyn_exact_predictor && call->settings.query_pruning == 1;
    worker->softmax.known_scores = exact && tile->rows == 1 ? scores : NULL;
    dyn_use_keys(worker, tile, s->kept);
}

static void run(dyn_worker *worker, const dyn_unit *unit) {
    const scratch *s = worker->driver_scratch;
    int64_t stride = dyn_row_stride(worker->call);
    int tile_rows = worker->call->settings.tile_rows;
    dyn_range keys = dyn_reach(unit->head, unit->first_row, unit->rows);
    keys.begin = dyn_whole_strips(keys).begin;
    dyn_estimate(worker, unit, keys, s->scores + keys.begin, stride);
    for (int first = 0; first < unit->rows; first += tile_rows) {
        dyn_unit tile = dyn_tile_of(unit, first, tile_rows);
        run_tile(worker, &tile, s->scores + first * stride);
    }
}

const dyn_driver dyn_rule_driver = {prepare, reserve, run};
