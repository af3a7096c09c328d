#include "select/rule.h"

#include "methods.h"
#include "pattern.h"
#include "predict/predictor.h"

typedef struct scratch {
    float *scores; /* [unit row][stride] */
    float *ranks, *weights, *spare;
    uint64_t *kept;
    int32_t *list;
} scratch;

/* One strip more than needed, so that rows do not share cache sets. */
static int64_t row_stride(const dyn_call *call) {
    return (dyn_ceil_div(call->problem->k.shape[2], DYN_STRIP) | 1) * DYN_STRIP;
}

static dynattn_status prepare(dyn_call *call) {
    enum { MOST_SCORES = 1 << 19 }; /* 2 MiB a thread */
    int64_t rows = dyn_clamp(MOST_SCORES / row_stride(call), 4, DYN_PANEL);
    call->softmax_rows = call->settings.tile_rows;
    call->unit_rows = dyn_whole_tiles((int)rows, call->settings.tile_rows);
    return call->settings.predictor->prepare(call);
}

static void reserve(dyn_worker *worker, dyn_arena *arena) {
    int64_t stride = row_stride(worker->call);
    scratch *placed = worker->driver_scratch = dyn_take(arena, 1, sizeof *placed);
    scratch s;
    s.scores = dyn_take(arena, worker->call->unit_rows * stride, sizeof(float));
    s.ranks = dyn_take(arena, stride, sizeof(float));
    s.weights = dyn_take(arena, stride, sizeof(float));
    s.spare = dyn_take(arena, stride, sizeof(float));
    s.kept = dyn_take(arena, stride / 64, sizeof(uint64_t));
    s.list = dyn_take(arena, stride, sizeof(int32_t));
    if (placed)
        *placed = s;
}

static dyn_range whole_strips(dyn_range keys) {
    return (dyn_range){keys.begin - keys.begin % DYN_STRIP, dyn_round_up(keys.end, DYN_STRIP)};
}

/* Softmax without its division. Returns the denominator, sink included. */
static float exponentiate(const dyn_head *head, const float *scores, dyn_range keys,
                          float *weights) {
    int64_t count = keys.end - keys.begin;
    float highest = fmaxf(head->kernels->row_max(scores + keys.begin, count), head->sink);
    float sum = head->kernels->row_exp(scores + keys.begin, count, highest, weights + keys.begin);
    return sum + expf(head->sink - highest);
}

static dyn_estimates pool(const dyn_unit *tile, const float *scores, int64_t stride,
                          const scratch *s) {
    const dyn_head *head = tile->head;
    dyn_estimates e = {head,    dyn_reach(head, tile->first_row, tile->rows), scores, s->weights, 1,
                       s->spare};
    dyn_range keys = whole_strips(e.keys);
    if (tile->rows == 1) {
        e.total = exponentiate(head, scores, keys, s->weights);
        return e;
    }
    for (int64_t key = keys.begin; key < keys.end; key++) {
        s->weights[key] = 0;
        s->ranks[key] = -INFINITY;
    }
    for (int r = 0; r < tile->rows; r++, scores += stride) {
        float total = exponentiate(head, scores, keys, s->spare);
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

/* Counts the scores that executing `list` would compute. */
static int64_t count_kept(const dyn_unit *tile, const float *scores, int64_t stride,
                          const int32_t *list, int64_t count) {
    int64_t kept = 0;
    for (int r = 0; r < tile->rows; r++)
        for (int64_t i = 0; i < count; i++)
            kept += scores[r * stride + list[i]] != -INFINITY;
    return kept;
}

static void run_tile(dyn_worker *worker, const dyn_unit *tile, const float *scores) {
    const dyn_call *call = worker->call;
    const scratch *s = worker->driver_scratch;
    int64_t stride = row_stride(call);
    dyn_estimates estimates = pool(tile, scores, stride, s);
    dyn_range keys = whole_strips(estimates.keys);
    memset(s->kept, 0, sizeof(uint64_t) * (size_t)(stride / 64));
    if (isnan(estimates.total)) { /* no rule can judge such a row, and its NaN must come out */
        for (int64_t key = estimates.keys.begin; key < estimates.keys.end; key++)
            if (estimates.ranks[key] != -INFINITY)
                dyn_set_bit(s->kept, key);
    } else if (estimates.keys.end > estimates.keys.begin) {
        call->settings.method->rule(&call->settings, &estimates, s->kept);
    }
    int64_t count =
        dyn_list_bits(s->kept + keys.begin / 64, (keys.end - keys.begin) / 64, keys.begin, s->list);
    dyn_lap(worker, DYN_SELECT);
    if (call->recorder) {
        worker->softmax.kept += count_kept(tile, scores, stride, s->list, count);
        dyn_record(worker, tile, s->kept);
        return;
    }
    dyn_softmax_begin(&worker->softmax, tile->head, tile->first_row, tile->rows);
    dyn_softmax_add(&worker->softmax, s->list, count);
    dyn_finish_tile(worker);
}

static void run(dyn_worker *worker, const dyn_unit *unit) {
    const scratch *s = worker->driver_scratch;
    int64_t stride = row_stride(worker->call);
    int tile_rows = worker->call->settings.tile_rows;
    dyn_range keys = dyn_reach(unit->head, unit->first_row, unit->rows);
    keys.begin = whole_strips(keys).begin;
    dyn_estimate(worker, unit, keys, s->scores + keys.begin, stride);
    for (int first = 0; first < unit->rows; first += tile_rows) {
        dyn_unit tile = dyn_tile_of(unit, first, tile_rows);
        run_tile(worker, &tile, s->scores + first * stride);
    }
}

const dyn_driver dyn_rule_driver = {prepare, reserve, run};
