#include "host/rounds.h"

#include "core/base.h"

/* The bitmaps are quadratic, so heads take turns in this much memory. The tests lower it. */
#ifndef GPU_BITMAP_BYTES
#define GPU_BITMAP_BYTES (INT64_C(256) << 20)
#endif

/* A call with so few rows has too few tiles to fill a GPU, so it is split over its keys. */
enum { MOST_SPLIT_ROWS = 16 };

#define QUEUE(launch)                                                                              \
    do {                                                                                           \
        const char *refusal = (launch);                                                            \
        if (refusal)                                                                               \
            return refusal;                                                                        \
    } while (0)

gpu_tile gpu_lay_out_sparse(const gpu_problem *problem, const gpu_settings *settings,
                            dyn_arena *arena) {
    const int64_t heads = (int64_t)problem->batch * problem->heads;
    const int64_t group = problem->heads / problem->key_heads, key_heads = heads / group;
    const int64_t rows = dyn_round_up(problem->rows, GPU_SELECT_ROWS);
    const int64_t keys = dyn_round_up(dyn_max(problem->keys, 1), GPU_SELECT_KEYS);
    gpu_tile plan = {
        .padded_rows = (int32_t)rows,
        .padded_keys = (int32_t)keys,
        .planes = settings->samples ? 1 + GPU_DOUBLING_BITS : 1,
        .splits = 1,
        .first_reach = settings->samples ? GPU_FIRST_REACH : DYNATTN_MAX_LENGTH,
        .samples = settings->samples,
        .threshold = settings->threshold,
        .tolerance = settings->tolerance,
    };
    const int64_t bitmap_bytes = rows / GPU_TILE_ROWS * plan.planes * (keys / 8);
    plan.head_count =
        (int32_t)dyn_clamp(GPU_BITMAP_BYTES / bitmap_bytes / group * group, group, heads);
    plan.key_ranges = dyn_take(arena, key_heads * problem->width, sizeof *plan.key_ranges);
    plan.keys = dyn_take(arena, key_heads * keys, problem->width);
    plan.queries = dyn_take(arena, heads * rows, problem->width);
    plan.estimates = dyn_take(arena, heads * rows, sizeof *plan.estimates);
    plan.thresholds = dyn_take(arena, plan.head_count * rows, sizeof *plan.thresholds);
    plan.sums = dyn_take(arena, plan.head_count * rows, sizeof *plan.sums);
    if (plan.samples) {
        plan.values = dyn_take(arena, key_heads, sizeof *plan.values);
        plan.distances = dyn_take(arena, key_heads * keys, sizeof *plan.distances);
        plan.budgets = dyn_take(arena, plan.head_count * rows, sizeof *plan.budgets);
        plan.failed = dyn_take(arena, plan.head_count * rows / GPU_TILE_ROWS, sizeof *plan.failed);
    }
    plan.bitmaps = dyn_take(arena, plan.head_count, bitmap_bytes);
    return plan;
}

gpu_tile gpu_lay_out_dense(const gpu_problem *problem, dyn_arena *arena) {
    gpu_tile plan = {.head_count = problem->batch * problem->heads,
                     .padded_rows = problem->rows,
                     .splits = 1,
                     .round = GPU_ALL_KEYS};
    if (problem->rows > MOST_SPLIT_ROWS || problem->keys <= GPU_SPLIT_KEYS)
        return plan;
    plan.splits = (int32_t)dyn_ceil_div(problem->keys, GPU_SPLIT_KEYS);
    const int64_t rows = (int64_t)plan.splits * problem->rows;
    const int64_t row_bytes = INT64_C(16) * problem->output.chunks;
    plan.sums = dyn_take(arena, plan.head_count * rows, sizeof *plan.sums);
    plan.partials = (gpu_rows){dyn_take(arena, plan.head_count * rows, row_bytes),
                               problem->heads * rows * row_bytes, rows * row_bytes,
                               (uint32_t)row_bytes, problem->output.chunks};
    return plan;
}

/* Runs the round's kernels, and leaves the thresholds for the next one. */
static const char *queue_round(const gpu_problem *problem, const gpu_tile *plan, void *stream) {
    if (plan->round > 0)
        QUEUE(gpu_tile_select(problem, plan, stream));
    if (plan->round > 0 && plan->samples)
        QUEUE(gpu_tile_draw(problem, plan, stream));
    QUEUE(gpu_tile_attend(problem, plan, stream));
    return plan->round == 0 || plan->samples ? gpu_tile_threshold(problem, plan, stream) : NULL;
}

/* Runs the heads in progress from their first round to their last. */
static const char *queue_heads(const gpu_problem *problem, gpu_tile plan, void *stream) {
    const size_t tiles = (size_t)plan.head_count * (plan.padded_rows / GPU_TILE_ROWS);
    if (plan.samples)
        QUEUE(gpu_zero(plan.failed, tiles * sizeof *plan.failed, stream));
    int last = 1;
    for (int reach = plan.first_reach; reach < problem->keys; reach <<= GPU_GROWTH_BITS)
        last++;
    for (plan.round = 0; plan.round <= last; plan.round++)
        QUEUE(queue_round(problem, &plan, stream));
    plan.round = GPU_ALL_KEYS;
    if (plan.samples)
        QUEUE(gpu_tile_attend(problem, &plan, stream));
    return gpu_tile_report(problem, &plan, stream);
}

const char *gpu_queue_sparse(const gpu_problem *problem, gpu_tile plan, void *stream) {
    const int32_t heads = problem->batch * problem->heads;
    QUEUE(gpu_tile_pack(problem, &plan, stream));
    if (plan.samples)
        QUEUE(gpu_tile_distances(problem, &plan, stream));
    for (; plan.first_head < heads; plan.first_head += plan.head_count) {
        plan.head_count = (int32_t)dyn_min(plan.head_count, heads - plan.first_head);
        QUEUE(queue_heads(problem, plan, stream));
    }
    return NULL;
}

const char *gpu_queue_dense(const gpu_problem *problem, gpu_tile plan, void *stream) {
    QUEUE(gpu_tile_attend(problem, &plan, stream));
    if (plan.splits > 1)
        QUEUE(gpu_tile_merge(problem, &plan, stream));
    return gpu_tile_report(problem, &plan, stream);
}
