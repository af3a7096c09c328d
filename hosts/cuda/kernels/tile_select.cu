// The int8 estimate of a round's keys. All that reaches memory is one bit for each tile and key,
// which tells whether to keep it, or if sampling three bits that give its inclusion probability.
//
// Keys are the left operand. They stream from global memory straight into registers, already in
// fragment order, so the loop has no barrier. Queries stay in shared memory and their thresholds in
// registers. A key's estimates then lie along one row of the sums, and its shortfall, the least by
// which it is under any query's threshold, is a subtraction and a minimum.
#include "kernels/product.cuh"
#include "kernels/rounds.cuh"

#include <algorithm>

namespace dynattn {
namespace {

constexpr int WARPGROUP = 128, WARPGROUPS = 2; // which share the key stream through the L1 cache
constexpr int BLOCK_ROWS = WARPGROUPS * GPU_SELECT_ROWS;
constexpr int PRODUCTS = GPU_SELECT_ROWS / 64; // of 64 queries: two for each of two tiles
constexpr int SEGMENT = 8192;                  // keys a block, which evens out causal work

// The products' queries lie side by side in a block of 64 rows.
template <bool Wgmma, int Width>
DEVICE void load_queries(char *block, const char *packed, int warpgroup) {
    constexpr int chunks = Width / 16;
    for (int i = thread_index() % WARPGROUP; i < GPU_SELECT_ROWS * chunks; i += WARPGROUP) {
        const int row = i / chunks;
        copy_async(block + chunk_offset<64>(row % 64, row / 64 * chunks + i % chunks),
                   packed + 16 * i, true);
    }
    copy_commit();
    copy_wait<0>();
    if constexpr (Wgmma)
        wgmma_publish();
    barrier_wait(1 + warpgroup, WARPGROUP);
}

template <int Steps> DEVICE void load_keys(Chunk (&keys)[Steps], const Chunk *packed) {
#pragma unroll
    for (int s = 0; s < Steps; s++)
        keys[s] = load_chunk(packed + 32 * s);
}

// Lowers the shortfalls of the thread's two keys to those under 16 more queries' thresholds.
DEVICE void lower(int32_t (&shortfalls)[2], const int32_t (&estimates)[32],
                  const int32_t (&thresholds)[16]) {
#pragma unroll
    for (int i = 0; i < 32; i++)
        shortfalls[row_of(i)] =
            lesser(shortfalls[row_of(i)], thresholds[i / 4 * 2 + i % 2] - estimates[i]);
}

// Of two lanes that differ in `bit`, one gets their least `first` and the other their least
// `second`.
DEVICE int32_t exchange_least(int32_t first, int32_t second, int bit) {
    const bool is_second = (lane() & bit) != 0;
    return lesser(is_second ? second : first, shuffle_xor(is_second ? first : second, bit));
}

// The inclusion probability is weight x distance / threshold, rounded to the nearest power of two.
// `shortfall` is log2(threshold / weight). An infinite distance, like NaN, keeps the key for sure.
DEVICE uint32_t doublings_for(float shortfall, float distance_squared) {
    const float octaves = shortfall - fast_log2(distance_squared) / 2;
    return static_cast<uint32_t>(fminf(fmaxf(octaves + 0.5f, 0), GPU_MOST_DOUBLINGS));
}

// The keys of the round that a pair of tiles must estimate, before its own or after them.
DEVICE Span keys_on_side(const gpu_tile &plan, const Head &head, int tile, bool after) {
    const Span outer = window(plan, head, tile, plan.round);
    if (plan.round > 1) {
        const Span inner = window(plan, head, tile, plan.round - 1);
        return after ? Span{inner.end, outer.end} : Span{outer.begin, inner.begin};
    }
    const int last = lesser(tile + 1, (head.rows - 1) / GPU_TILE_ROWS);
    const int middle = divide_up(near_keys(head, last).begin, GPU_SELECT_KEYS) * GPU_SELECT_KEYS;
    return after ? Span{middle, outer.end} : Span{outer.begin, middle};
}

// `segments` is the most that one side of the round can have.
template <bool Wgmma, int Width>
KERNEL(WARPGROUPS *WARPGROUP, 1)
tile_select(const gpu_problem problem, const gpu_tile plan, int segments) {
    constexpr int steps = Width / 32;
    const int row_blocks = divide_up(plan.padded_rows, BLOCK_ROWS);
    const Work work(problem, plan.first_head, row_blocks * segments * (problem.causal ? 1 : 2));
    const Head head(problem, work.head);
    const int warpgroup = shuffle(thread_index() / WARPGROUP, 0), warp = thread_index() / 32 % 4;
    const int first_row = work.piece % row_blocks * BLOCK_ROWS + warpgroup * GPU_SELECT_ROWS;
    if (first_row >= head.rows)
        return;
    const int tile = first_row / GPU_TILE_ROWS, segment = work.piece / row_blocks;
    const Span side = keys_on_side(plan, head, tile, segment >= segments);
    const int begin = side.begin + segment % segments * SEGMENT;
    const int end = lesser(begin + SEGMENT, side.end);
    if (begin >= end)
        return;

    const int64_t packed_row = int64_t{head.index} * plan.padded_rows + first_row;
    const int32_t *given = plan.thresholds + tile_index(plan, head, tile) * GPU_TILE_ROWS;
    int32_t thresholds[PRODUCTS][16];
#pragma unroll
    for (int i = 0; i < PRODUCTS * 16; i++)
        thresholds[i / 16][i % 16] = given[column_of(i / 2 * 4 + i % 2)];
    const int64_t first_key = int64_t{head.key_index} * plan.padded_keys + begin + 16 * warp;
    const Chunk *packed = reinterpret_cast<const Chunk *>(plan.keys + first_key * Width) + lane();
    Chunk keys[steps], next[steps];
    load_keys(next, packed);
    char *queries = shared_memory() + warpgroup * GPU_SELECT_ROWS * Width;
    load_queries<Wgmma, Width>(queries, plan.queries + packed_row * Width, warpgroup);

    // A lane decides on one of the warp's 16 keys, for one tile. Lanes 0 and 1 write their tile's.
    const int second = lane() % 2, own_key = lane() / 4 + lane() / 2 % 2 * 8;
    const Bitmaps bitmaps(plan, head, tile + second);
    auto *out = reinterpret_cast<uint16_t *>(&bitmaps.at(plan.samples ? 1 : 0, begin)) + warp;
    const float unit = plan.estimates[packed_row + second * GPU_TILE_ROWS].unit;
    const float typical = plan.samples ? plan.values[head.key_index].typical : 0;
    int32_t estimates[2][32] = {};
    for (int key = begin; key < end; key += GPU_SELECT_KEYS, out += 4) {
#pragma unroll
        for (int s = 0; s < steps; s++)
            keys[s] = next[s];
        packed += GPU_SELECT_KEYS * Width / 16;
        if (key + GPU_SELECT_KEYS < end)
            load_keys(next, packed);
        const float distance = plan.samples ? plan.distances[first_key + key - begin + own_key] : 0;
        pin_all(keys);
        int32_t least[2][2] = {{INT32_MAX, INT32_MAX}, {INT32_MAX, INT32_MAX}}; // [tile][key]
        dot_rows<Wgmma, Int8>(estimates[0], keys, queries);
#pragma unroll
        for (int i = 0; i < PRODUCTS; i++) { // each product's epilogue runs under the next one
            if (i + 1 < PRODUCTS) {
                dot_rows<Wgmma, Int8>(estimates[1 - i % 2], keys, queries, (i + 1) * Width / 16);
                finish<Wgmma, 1>(estimates[i % 2]);
            } else {
                finish<Wgmma, 0>(estimates[i % 2]);
            }
            lower(least[i / 2], estimates[i % 2], thresholds[i]);
        }
        const int32_t low = exchange_least(least[0][0], least[1][0], 1);
        const int32_t shortfall =
            exchange_least(low, exchange_least(least[0][1], least[1][1], 1), 2);
        const uint32_t bits =
            plan.samples ? doublings_for(shortfall * unit, distance + typical) : shortfall < 0;
#pragma unroll
        for (int bit = 0; bit < GPU_DOUBLING_BITS; bit++) {
            if (bit > 0 && !plan.samples)
                break;
            const uint32_t both = warp_or((bits >> bit & 1) << (16 * second + own_key));
            if (lane() < 2)
                out[bit * 2 * bitmaps.plane_words] = static_cast<uint16_t>(both >> 16 * second);
        }
    }
}

template <bool Wgmma>
const char *launch_select(const gpu_problem &problem, const gpu_tile &plan, void *stream) {
    const int reach = plan.first_reach << GPU_GROWTH_BITS * (plan.round - 1);
    // Only the first sample also covers the tiles' own keys.
    const int longest = reach + (plan.round == 1 ? 2 * GPU_SELECT_ROWS : 0);
    const int segments = blocks_for(std::min(longest, plan.padded_keys), SEGMENT);
    const int64_t blocks = plan.head_count * blocks_for(plan.padded_rows, BLOCK_ROWS) * segments *
                           (problem.causal ? 1 : 2);
    return launch(problem.width == 64 ? tile_select<Wgmma, 64> : tile_select<Wgmma, 128>, blocks,
                  WARPGROUPS * WARPGROUP, BLOCK_ROWS * problem.width, stream, problem, plan,
                  segments);
}

} // namespace
} // namespace dynattn

const char *gpu_tile_select(const gpu_problem *problem, const gpu_tile *plan, void *stream) {
    return problem->wgmma ? dynattn::launch_select<true>(*problem, *plan, stream)
                          : dynattn::launch_select<false>(*problem, *plan, stream);
}
