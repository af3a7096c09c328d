// Rounds keys and queries to int8 for the estimate.
//
// A key's channel is centre + step x an integer. A query takes in the steps, and is then a unit
// x integers. So a score is about unit x (the integers' product) + q.centre, and a row's threshold
// can be stated on that product. When sampling, a tile's rows share one unit, so that the amounts
// by which a key falls short of their thresholds can be compared as integers.
//
// Both sides are packed from 16-bit left operands, which reorders their channels alike.
#include "core/sampler.h"
#include "kernels/range.cuh"
#include "kernels/softmax.cuh"

namespace dynattn {
namespace {

constexpr int THREADS = 2 * GPU_TILE_ROWS;
constexpr float LARGEST = 127;

// In octaves. Equal keys have no steps, but their shortfall under a threshold still needs a unit.
constexpr float FINEST_UNIT = 0x1p-20f;

template <int Width> struct Channels {
    float centre[Width], step[Width], inverse[Width];

    DEVICE void load(const gpu_tile &plan, const Head &head) {
        if (const int c = thread_index(); c < Width) {
            const gpu_range range = plan.key_ranges[int64_t{head.key_index} * Width + c];
            const float high = from_ordered(range.high), low = -from_ordered(range.negated_low);
            centre[c] = high / 2 + low / 2;
            step[c] = (high / 2 - low / 2) / LARGEST;
            inverse[c] = step[c] > 0 ? 1 / step[c] : 0;
        }
        barrier_wait(0, THREADS);
    }
};

// Calls visit(value, channel) for the four elements of row `r` in step `s` of a left operand.
template <class T, class Visit> DEVICE void for_each(const Chunk &left, int s, int r, Visit visit) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const Pair pair = widen<T>(left.word[2 * half + r]);
        const int channel = 16 * s + column_of(4 * half);
        visit(pair.low, channel);
        visit(pair.high, channel + 1);
    }
}

// Those four elements as bytes, each rounded from scaled(value, channel).
template <class T, class Scaled>
DEVICE uint32_t to_bytes(const Chunk &left, int s, int r, Scaled scaled) {
    uint32_t bytes = 0;
    for_each<T>(left, s, r, [&](float value, int channel) {
        const float bounded = fminf(fmaxf(scaled(value, channel), -LARGEST), LARGEST);
        bytes = bytes >> 8 | bits_of(bounded + 0x1.8p23f) << 24; // the sum's low bits round it
    });
    return bytes;
}

template <class T, int Width>
KERNEL(THREADS, 2)
pack_keys(const gpu_problem problem, const gpu_tile plan) {
    const int pieces = divide_up(plan.padded_keys, GPU_TILE_ROWS);
    const Head head(problem, block_index() / pieces * (problem.heads / problem.key_heads));
    const int key = block_index() % pieces * GPU_TILE_ROWS + own_row();
    Chunk keys[Width / 16];
    load_left(keys, head.by_key(problem.k), key, head.limit(0, head.rows));
    auto &channels = *reinterpret_cast<Channels<Width> *>(shared_memory());
    channels.load(plan, head);
    if (key >= plan.padded_keys)
        return;

    const int64_t first_key = int64_t{head.key_index} * plan.padded_keys + key - lane() / 4;
    Chunk *packed = reinterpret_cast<Chunk *>(plan.keys + first_key * Width) + lane();
#pragma unroll
    for (int s = 0; s < Width / 32; s++) {
        Chunk bytes;
#pragma unroll
        for (int i = 0; i < 4; i++)
            bytes.word[i] =
                to_bytes<T>(keys[2 * s + i / 2], 2 * s + i / 2, i % 2, [&](float value, int c) {
                    return (value - channels.centre[c]) * channels.inverse[c];
                });
        packed[32 * s] = bytes;
    }
}

// What rounding may do to the product of a query with any key, in units.
struct Rounding {
    float variance = 0, worst = 0;

    // `exact` is a channel of the query before it is rounded.
    DEVICE void add(float exact) {
        const float lost = LARGEST * fabsf(exact - rintf(exact));
        variance += exact * exact / 12 + lost * lost / 3;
        worst += fabsf(exact) / 2 + lost;
    }

    // The octaves by which a sampling row's estimates are raised. The errors of the channels can
    // also line up, and even then a key whose weight is the whole allowed error must be kept.
    DEVICE float allowance(float unit) const {
        const float nats = unit / LOG2_E;
        return fmaxf(LOG2_E * dyn_estimate_allowance(row_sum(variance) * nats * nats),
                     row_sum(worst) * unit + log2f(dyn_highest_threshold(1, 1)));
    }
};

// The same under `threshold`. One outlying key can stretch the steps until the estimate says
// little, so this is three times the amount by which the error's deviation may pass one octave.
template <int Width> DEVICE float allowance_without_sample(float unit) {
    return 3 * fmaxf(LARGEST * unit * sqrtf(Width / 6.0f) - 1, 0);
}

// The greatest of the rows' values. The whole thread block takes part, once.
DEVICE float tile_max(float value, float (&by_warp)[THREADS / 32]) {
#pragma unroll
    for (int distance = 4; distance < 32; distance *= 2)
        value = fmaxf(value, shuffle_xor(value, distance));
    if (lane() == 0)
        by_warp[thread_index() / 32] = value;
    barrier_wait(0, THREADS);
    for (const float other : by_warp)
        value = fmaxf(value, other);
    return value;
}

template <int Width> struct QueryMemory {
    Channels<Width> channels;
    float largest[THREADS / 32];
};

template <class T, int Width>
KERNEL(THREADS, 2)
pack_queries(const gpu_problem problem, const gpu_tile plan) {
    const Work work(problem, 0, plan.padded_rows / GPU_TILE_ROWS);
    const Head head(problem, work.head);
    const int row = work.piece * GPU_TILE_ROWS + own_row();
    Chunk queries[Width / 16];
    load_left(queries, head.by_query(problem.q), row, head.rows);
    auto &shared = *reinterpret_cast<QueryMemory<Width> *>(shared_memory());
    const Channels<Width> &channels = shared.channels;
    shared.channels.load(plan, head);

    float largest[2] = {0, 0}, at_centre[2] = {0, 0};
#pragma unroll
    for (int r = 0; r < 2; r++) {
#pragma unroll
        for (int s = 0; s < Width / 16; s++)
            for_each<T>(queries[s], s, r, [&](float value, int c) {
                largest[r] = fmaxf(largest[r], fabsf(value * channels.step[c]));
                at_centre[r] = fmaf(value, channels.centre[c], at_centre[r]);
            });
        largest[r] = row_max(largest[r]);
        at_centre[r] = row_sum(at_centre[r]) * problem.scale;
    }
    const int64_t first_row = int64_t{head.index} * plan.padded_rows + row;
    if (plan.samples)
        largest[0] = largest[1] = fmaxf(tile_max(fmaxf(largest[0], largest[1]), shared.largest),
                                        FINEST_UNIT * LARGEST / problem.scale);

#pragma unroll
    for (int r = 0; r < 2; r++) {
        const int64_t packed_row = first_row + 8 * r;
        auto *packed = reinterpret_cast<uint32_t *>(plan.queries + packed_row * Width) + lane() % 4;
        const float inverse = largest[r] > 0 ? LARGEST / largest[r] : 0;
        Rounding rounding;
#pragma unroll
        for (int s = 0; s < Width / 16; s++)
            packed[4 * s] = to_bytes<T>(queries[s], s, r, [&](float value, int c) {
                const float exact = value * channels.step[c] * inverse;
                rounding.add(exact);
                return exact;
            });

        const float unit = largest[r] * problem.scale / LARGEST;
        const float allowance =
            plan.samples ? rounding.allowance(unit) : allowance_without_sample<Width>(unit);
        if (lane() % 4 == 0)
            plan.estimates[packed_row] = {unit, at_centre[r] + allowance};
    }
}

} // namespace
} // namespace dynattn

const char *gpu_tile_pack(const gpu_problem *problem, const gpu_tile *plan, void *stream) {
    using namespace dynattn;
    if (const char *error = gpu_measure(problem, GPU_KEYS_BUT_FIRST, plan->key_ranges, stream))
        return error;
    return with_format(*problem, [&](auto type, auto width) {
        using T = decltype(type);
        const int64_t batch = problem->batch;
        if (const char *error =
                launch(pack_keys<T, width()>,
                       batch * problem->key_heads * blocks_for(plan->padded_keys, GPU_TILE_ROWS),
                       THREADS, sizeof(Channels<width()>), stream, *problem, *plan))
            return error;
        return launch(pack_queries<T, width()>,
                      batch * problem->heads * (plan->padded_rows / GPU_TILE_ROWS), THREADS,
                      sizeof(QueryMemory<width()>), stream, *problem, *plan);
    });
}
