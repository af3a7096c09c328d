// Finds a centre for each key head's values, and each value's squared distance from it.
//
// A distance is infinite if the key or its value is not finite, so that no tile drops that key.
#include "core/sampler.h"
#include "kernels/head.cuh"

#include <cfloat>

namespace dynattn {
namespace {

constexpr int THREADS = 256;

// A value more than four times as long as the median one is left out of the centre. Otherwise one
// huge value would move the centre away from all the others, and every key would be kept.
constexpr float OUTLYING_SQUARE = 16;

struct CentreMemory {
    float centre[GPU_MAX_WIDTH], squares[THREADS], median;
};

// Sets shared.squares to every thread's `square`, and returns their median.
DEVICE float median_of(float square, CentreMemory &shared) {
    square = square < INFINITY ? square : INFINITY; // NaN has no rank
    shared.squares[thread_index()] = square;
    barrier_wait(0, THREADS);
    int rank = 0;
    for (int i = 0; i < THREADS; i++)
        rank += shared.squares[i] < square || (shared.squares[i] == square && i < thread_index());
    if (rank == THREADS / 2)
        shared.median = square;
    barrier_wait(0, THREADS);
    return shared.median;
}

// The centre is the mean of one value for each thread, evenly spaced over the keys.
template <class T> KERNEL(THREADS, 1) find_centre(const gpu_problem problem, const gpu_tile plan) {
    auto &shared = *reinterpret_cast<CentreMemory *>(shared_memory());
    const Head head(problem, block_index() * (problem.heads / problem.key_heads));
    const int64_t keys = head.limit(0, head.rows);
    const Matrix v = head.by_key(problem.v);
    const int chunks = keys > 0 ? v.chunks : 0, channel = thread_index();
    const auto value = [&](int i) { return v.row(keys * (2 * i + 1) / (2 * THREADS)); };

    const float length = squared_distance<T>(value(thread_index()), chunks, nullptr);
    const float longest = fminf(OUTLYING_SQUARE * median_of(length, shared), FLT_MAX);
    if (channel < GPU_MAX_WIDTH) {
        float sum = 0, count = 0;
#pragma unroll 8
        for (int i = 0; i < (channel < 8 * chunks ? THREADS : 0); i++) {
            const Pair pair = widen<T>(reinterpret_cast<const uint32_t *>(value(i))[channel / 2]);
            if (shared.squares[i] <= longest) {
                sum += channel % 2 ? pair.high : pair.low;
                count++;
            }
        }
        shared.centre[channel] = sum / fmaxf(count, 1);
        plan.values[head.key_index].centre[channel] = shared.centre[channel];
    }
    barrier_wait(0, THREADS);

    const float spread =
        median_of(squared_distance<T>(value(thread_index()), chunks, shared.centre), shared);
    if (thread_index() == 0) {
        float centre_squared = 0;
        for (const float element : shared.centre)
            centre_squared = fmaf(element, element, centre_squared);
        plan.values[head.key_index].typical =
            fmaxf(dyn_row_distance_squared(spread, centre_squared), FLT_MIN);
    }
}

template <class T>
KERNEL(THREADS, 1)
measure_distances(const gpu_problem problem, const gpu_tile plan) {
    const int pieces = divide_up(plan.padded_keys, THREADS);
    const Head head(problem, block_index() / pieces * (problem.heads / problem.key_heads));
    const int key = block_index() % pieces * THREADS + thread_index();
    if (key >= plan.padded_keys)
        return;
    float square = 0;
    if (key < head.limit(0, head.rows)) {
        const Matrix k = head.by_key(problem.k), v = head.by_key(problem.v);
        square = squared_distance<T>(v.row(key), v.chunks, plan.values[head.key_index].centre);
        if (!(square < INFINITY && squared_distance<T>(k.row(key), k.chunks, nullptr) < INFINITY))
            square = INFINITY;
    }
    plan.distances[int64_t{head.key_index} * plan.padded_keys + key] = square;
}

} // namespace
} // namespace dynattn

const char *gpu_tile_distances(const gpu_problem *problem, const gpu_tile *plan, void *stream) {
    using namespace dynattn;
    const bool bf16 = problem->dtype == DYNATTN_BF16;
    const int64_t heads = int64_t{problem->batch} * problem->key_heads;
    if (const char *error = launch(bf16 ? find_centre<BF16> : find_centre<F16>, heads, THREADS,
                                   sizeof(CentreMemory), stream, *problem, *plan))
        return error;
    return launch(bf16 ? measure_distances<BF16> : measure_distances<F16>,
                  heads * blocks_for(plan->padded_keys, THREADS), THREADS, 0, stream, *problem,
                  *plan);
}
