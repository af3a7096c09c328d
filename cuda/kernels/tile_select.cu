// The int8 estimate, with selection in its epilogue: one bit for each tile and key is all that
// reaches memory.
//
// Keys are the left operand. They stream from global memory straight into registers, already in
// fragment order, so the loop has no barrier. Queries stay in shared memory and their bars in
// registers. A key's estimates then lie along one row of the sums, and "does any query want it"
// is a subtraction and an OR of sign bits.
#include "kernels/product.cuh"

namespace dynattn {
namespace {

constexpr int WARPGROUP = 128, WARPGROUPS = 2; // which share the key stream through the L1 cache
constexpr int BLOCK_ROWS = WARPGROUPS * GPU_SELECT_ROWS;
constexpr int PARTS = GPU_SELECT_ROWS / 64; // products of 64 queries: two for each of two tiles
constexpr int SEGMENT = 8192;               // keys a block, which evens out causal work

// The parts lie side by side in a block of 64 rows.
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

// Bits 0 and 8 tell whether the thread's two keys pass any of its 16 queries' bars.
DEVICE uint32_t passes(const int32_t (&estimates)[32], const int32_t (&bars)[16]) {
    uint32_t signs[2] = {0, 0};
#pragma unroll
    for (int i = 0; i < 32; i++)
        signs[row_of(i)] |= bars[i / 4 * 2 + i % 2] - estimates[i];
    return signs[0] >> 31 | signs[1] >> 31 << 8;
}

template <bool Wgmma, int Width>
KERNEL(WARPGROUPS *WARPGROUP, 1)
tile_select(const gpu_problem problem, const gpu_tile tile) {
    constexpr int steps = Width / 32;
    const int row_blocks = divide_up(tile.padded_rows, BLOCK_ROWS);
    const Work work(problem, tile.first_head, row_blocks * divide_up(tile.padded_keys, SEGMENT));
    const Head head(problem, work.head);
    const int warpgroup = shuffle(thread_index() / WARPGROUP, 0), warp = thread_index() / 32 % 4;
    const int first_row = work.piece % row_blocks * BLOCK_ROWS + warpgroup * GPU_SELECT_ROWS;
    if (first_row >= head.rows)
        return;
    const int last_row = lesser(first_row + GPU_SELECT_ROWS, head.rows) - 1;
    const int begin = work.piece / row_blocks * SEGMENT;
    const int far_end =
        head.causal ? TileKeys(head, last_row / GPU_TILE_ROWS).near_begin : head.keys;
    const int end = lesser(begin + SEGMENT, far_end);
    if (begin >= end)
        return;

    const int64_t packed_row = int64_t{head.index} * tile.padded_rows + first_row;
    int32_t bars[PARTS][16];
#pragma unroll
    for (int i = 0; i < PARTS * 16; i++)
        bars[i / 16][i % 16] = tile.bars[packed_row + column_of(i / 2 * 4 + i % 2)];
    const int64_t first_key = int64_t{head.key_index} * tile.padded_keys + begin + 16 * warp;
    const Chunk *packed = reinterpret_cast<const Chunk *>(tile.keys + first_key * Width) + lane();
    Chunk keys[steps], next[steps];
    load_keys(next, packed);
    char *queries = shared_memory() + warpgroup * GPU_SELECT_ROWS * Width;
    load_queries<Wgmma, Width>(queries, tile.queries + packed_row * Width, warpgroup);

    // Lanes 0 and 1 write the warp's 16 bits, for one tile each.
    const int64_t own_tile =
        (packed_row - int64_t{tile.first_head} * tile.padded_rows) / GPU_TILE_ROWS + lane() % 2;
    uint16_t *out = reinterpret_cast<uint16_t *>(tile.selected) +
                    own_tile * (tile.padded_keys / 16) + begin / 16 + warp;
    int32_t estimates[2][32] = {};
    for (int key = begin; key < end; key += GPU_SELECT_KEYS, out += 4) {
#pragma unroll
        for (int s = 0; s < steps; s++)
            keys[s] = next[s];
        packed += GPU_SELECT_KEYS * Width / 16;
        if (key + GPU_SELECT_KEYS < end)
            load_keys(next, packed);
        pin_all(keys);
        uint32_t wanted = 0;
        dot_rows<Wgmma, Int8>(estimates[0], keys, queries);
#pragma unroll
        for (int part = 0; part < PARTS; part++) { // each part's epilogue runs under the next one
            if (part + 1 < PARTS) {
                dot_rows<Wgmma, Int8>(estimates[1 - part % 2], keys, queries,
                                      (part + 1) * Width / 16);
                finish<Wgmma, 1>(estimates[part % 2]);
            } else {
                finish<Wgmma, 0>(estimates[part % 2]);
            }
            wanted |= passes(estimates[part % 2], bars[part]) << part / 2 * 16;
        }
        wanted = warp_or(wanted << lane() / 4);
        if (lane() < 2)
            *out = static_cast<uint16_t>(wanted >> 16 * lane());
    }
}

template <bool Wgmma>
const char *launch_select(const gpu_problem &problem, const gpu_tile &tile, void *stream) {
    const int64_t blocks = tile.head_count * blocks_for(tile.padded_rows, BLOCK_ROWS) *
                           blocks_for(tile.padded_keys, SEGMENT);
    return launch(problem.width == 64 ? tile_select<Wgmma, 64> : tile_select<Wgmma, 128>, blocks,
                  WARPGROUPS * WARPGROUP, BLOCK_ROWS * problem.width, stream, problem, tile);
}

} // namespace
} // namespace dynattn

const char *gpu_tile_select(const gpu_problem *problem, const gpu_tile *tile, void *stream) {
    return problem->wgmma ? dynattn::launch_select<true>(*problem, *tile, stream)
                          : dynattn::launch_select<false>(*problem, *tile, stream);
}
