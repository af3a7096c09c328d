// Runs after each round. It gives each row its threshold for the next round or, after a tile's
// last one, checks the tile against the promise. The formulas are those of core/sampler.h.
//
// Weights here are divided by the row's denominator so far, so the numerator is the row's output.
#include "core/sampler.h"
#include "kernels/rounds.cuh"

namespace dynattn {
namespace {

constexpr int THREADS = GPU_TILE_ROWS; // one for each row
constexpr float UNREACHABLE = 1 << 30;

// Fitted with tests/cuda/density.py: keys further away are lighter, so each is expected to add this
// fraction of the variance that a key of the latest round did.
constexpr float FADING = 0.4f;

// Chosen: a row that has spent its planned variance may still plan for this fraction of it. With
// none, one such row would make its whole tile keep every key. The final check guards the promise.
constexpr float RESERVE = 0.25f;

// Chosen: far values can cancel near ones, so that an early threshold proves too high for the final
// output. Beyond this factor, too few keys may have been drawn for the measured variance to be
// trusted.
constexpr float MOST_OVERSHOOT = 4;

// What a row knows after a round.
struct Progress {
    float output_squared, row_distance; // the second is dyn_row_distance_squared()
    float variance, latest_variance;    // of all rounds, and of the latest alone
};

// Adds the latest round to a row's budget.
template <class T>
DEVICE Progress account(gpu_budget &budget, const gpu_sums &sums, const char *output, int chunks,
                        const gpu_values &values) {
    const float output_squared = squared_distance<T>(output, chunks, nullptr);
    const float row_distance = dyn_row_distance_squared(
        squared_distance<T>(output, chunks, values.centre), output_squared);
    const gpu_sums &before = budget.sums;
    const float decay =
        before.total == 0 ? 0 : before.total * fast_exp2(before.peak - sums.peak) / sums.total;
    const float inverse = 1 / (sums.total * sums.total);
    budget.sums = {sums.peak, sums.total, before.squares * decay * decay + sums.squares * inverse,
                   before.distances * decay * decay + sums.distances * inverse};
    budget.threshold *= decay;
    budget.highest = fmaxf(budget.highest * decay, budget.threshold);
    return {output_squared, row_distance,
            budget.sums.distances + row_distance * budget.sums.squares,
            (sums.distances + row_distance * sums.squares) * inverse};
}

DEVICE bool keeps_promise(const gpu_budget &budget, const Progress &row, float tolerance) {
    return row.output_squared < INFINITY &&
           row.variance <= tolerance * tolerance * row.output_squared &&
           budget.highest <= MOST_OVERSHOOT * dyn_highest_threshold(tolerance, row.output_squared);
}

// The threshold for the `keys` that are left, which are taken to be like the `latest_keys` of the
// latest round. Their mass follows from the variance that was measured there, which is far below
// the bound for a row alone, since a row gains every key that its neighbours keep. Variance is
// taken to fall in proportion to a lower threshold, and to rise with the square of a higher one.
// Until there is some variance to go by, the threshold is the highest.
DEVICE float next_threshold(const gpu_budget &budget, const Progress &row, float tolerance,
                            float keys, float latest_keys) {
    if (!(row.output_squared < INFINITY))
        return 0;
    const float planned = dyn_planned_variance(tolerance, row.output_squared);
    const float unspent = fmaxf(planned - row.variance, RESERVE * planned);
    const float expected = FADING * row.latest_variance * keys / latest_keys;
    const float mass =
        expected == 0 ? 0 : fmaxf(expected, sqrtf(expected) * sqrtf(unspent)) / budget.threshold;
    return fminf(dyn_highest_threshold(tolerance, row.output_squared),
                 dyn_safe_threshold(unspent, mass, keys));
}

// The model's squared distance is a + b, where a is the key's term and b is the row's. The estimate
// can only afford a product, so it takes (a + t) (b + t) / 2t for the head's typical term t. That
// is exact if a or b is t, and never less than half of a + b. This is the row's factor.
DEVICE float distance_factor(float row_distance, float typical) {
    return sqrtf(row_distance / typical / 2 + 0.5f);
}

// The fraction of a row's near weight that a far key must pass under `threshold`: the CPU's
// formula. A short reach counts as 2,048 keys, so that by default flat scores keep every key.
DEVICE float fraction_to_pass(float threshold, int rows_left, int visible) {
    const float height_factor = sqrtf(clamp<int>(rows_left, 1, GPU_TILE_ROWS) / 32.0f);
    return threshold * sqrtf(height_factor / greater(visible, 2048));
}

// What the integers' product must pass for a key to weigh `fraction` of the row's denominator.
DEVICE int32_t least_product(const gpu_estimate &estimate, const gpu_sums &sums, float fraction) {
    float score = sums.peak + log2f(sums.total * fraction);
    score -= fabsf(score) * 0x1p-20f; // f32 blurs huge scores
    const float product = floorf((score - estimate.offset) / estimate.unit);
    return static_cast<int32_t>(fminf(fmaxf(product, -UNREACHABLE), UNREACHABLE)); // NaN keeps all
}

template <class T>
KERNEL(THREADS, 1)
tile_threshold(const gpu_problem problem, const gpu_tile plan) {
    const Work work(problem, plan.first_head, plan.padded_rows / GPU_TILE_ROWS);
    const Head head(problem, work.head);
    const int tile = work.piece, row = tile * GPU_TILE_ROWS + thread_index();
    const int64_t index = tile_index(plan, head, tile) * GPU_TILE_ROWS + thread_index();
    const KeySet latest = keys_of_round(plan, head, tile, plan.round);
    const int visible = visible_keys(head, tile);
    if (plan.round > 0 && latest.count() == 0)
        return;
    if (head.limit(row) == 0) {
        plan.thresholds[index] = static_cast<int32_t>(UNREACHABLE);
        return;
    }

    const gpu_estimate estimate = plan.estimates[int64_t{head.index} * plan.padded_rows + row];
    const gpu_sums sums = plan.sums[index];
    const float factor = problem.factors[head.head % GPU_MAX_FACTORS];
    if (!plan.samples) {
        const int rows_left = head.rows - tile * GPU_TILE_ROWS;
        plan.thresholds[index] = least_product(
            estimate, sums, fraction_to_pass(plan.threshold * factor, rows_left, visible));
        return;
    }

    const float tolerance = plan.tolerance * factor;
    const gpu_values &values = plan.values[head.key_index];
    gpu_budget budget = plan.round > 0 ? plan.budgets[index] : gpu_budget{};
    const Progress progress = account<T>(budget, sums, head.by_query(problem.output).row(row),
                                         problem.output.chunks, values);
    const int left = plan.round > 0 ? visible - 1 - (latest.outer.end - latest.outer.begin)
                                    : visible - latest.count();
    if (left == 0) {
        budget.result = dyn_relative_variance(progress.variance, progress.output_squared);
        if (plan.round > 0 && !keeps_promise(budget, progress, tolerance))
            atomic_or(plan.failed + tile_index(plan, head, tile), 1);
    }
    budget.threshold = next_threshold(budget, progress, tolerance, left, latest.count());
    plan.budgets[index] = budget;
    plan.thresholds[index] = least_product(
        estimate, sums, budget.threshold / distance_factor(progress.row_distance, values.typical));
}

} // namespace
} // namespace dynattn

const char *gpu_tile_threshold(const gpu_problem *problem, const gpu_tile *plan, void *stream) {
    using namespace dynattn;
    return launch(problem->dtype == DYNATTN_BF16 ? tile_threshold<BF16> : tile_threshold<F16>,
                  int64_t{plan->head_count} * (plan->padded_rows / GPU_TILE_ROWS), THREADS, 0,
                  stream, *problem, *plan);
}
