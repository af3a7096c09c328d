// Which head a thread block works on, and which keys its rows see.
#pragma once

#include "kernels/launch.h"
#include "primitives.cuh"

namespace dynattn {

// Sorts after every key, and no row sees it.
constexpr int NO_KEY = INT32_MAX;

template <class T> DEVICE T lesser(T a, T b) {
    return a < b ? a : b;
}
template <class T> DEVICE T greater(T a, T b) {
    return a > b ? a : b;
}
template <class T> DEVICE T clamp(T value, T low, T high) {
    return lesser(greater(value, low), high);
}
DEVICE int divide_up(int count, int size) {
    return (count + size - 1) / size;
}
inline int64_t blocks_for(int64_t count, int64_t size) {
    return (count + size - 1) / size;
}

// One head's rows.
struct Matrix {
    char *data;
    uint32_t stride;
    int chunks;

    DEVICE char *row(int index) const {
        return data + uint64_t{stride} * static_cast<uint32_t>(index);
    }
};

// A query head, cropped to its item's extent: rows and keys count from the first unpadded one.
struct Head {
    int index, key_index; // among batch x heads, and batch x key_heads
    int item, head, key_head;
    int first_row, rows, first_key, keys;
    int shift; // row r stands at key r + shift
    bool causal;

    DEVICE Head(const gpu_problem &problem, int flat_head)
        : index(flat_head), key_index(flat_head / (problem.heads / problem.key_heads)),
          item(flat_head / problem.heads), head(flat_head % problem.heads),
          key_head(key_index % problem.key_heads), first_row(0), rows(problem.rows), first_key(0),
          keys(problem.keys), causal(problem.causal != 0) {
        if (problem.extents) {
            // The host cannot check what it may not read, so an extent is clamped to the tensor.
            const dynattn_extent extent = problem.extents[item];
            first_row = clamp<int64_t>(extent.query_begin, 0, rows);
            rows = clamp<int64_t>(extent.query_end, first_row, rows) - first_row;
            first_key = clamp<int64_t>(extent.key_begin, 0, keys);
            keys = clamp<int64_t>(extent.key_end, first_key, keys) - first_key;
        }
        shift = problem.top_left ? 0 : keys - rows;
    }

    // Row r sees the keys below limit(r).
    DEVICE int limit(int row) const {
        if (row >= rows)
            return 0;
        return causal ? clamp(row + shift + 1, 0, keys) : keys;
    }

    // The greatest limit among `count` rows.
    DEVICE int limit(int first, int count) const {
        return first < rows ? limit(lesser(first + count, rows) - 1) : 0;
    }

    DEVICE Matrix by_query(const gpu_rows &all) const {
        return at(all, head, first_row);
    }
    DEVICE Matrix by_key(const gpu_rows &all) const {
        return at(all, key_head, first_key);
    }

    // Where to write a row below problem.rows. The rows past the extent wrap round, so that they
    // cover the padding on both of its sides.
    DEVICE char *output_row(const gpu_problem &problem, int row) const {
        row += first_row;
        return at(problem.output, head, 0).row(row < problem.rows ? row : row - problem.rows);
    }

    // Adds a warp's counts to the caller's.
    DEVICE void count(const gpu_problem &problem, uint32_t visible, uint32_t kept) const {
        if (!problem.counts)
            return;
        visible = warp_add(visible);
        kept = warp_add(kept);
        if (thread_index() % 32 == 0) {
            atomic_add(problem.counts + 2 * head, visible);
            atomic_add(problem.counts + 2 * head + 1, kept);
        }
    }

    // Tells a caller who asked that `tile`, one of this head's `tiles`, kept `key`.
    DEVICE void record(const gpu_problem &problem, int tiles, int tile, int key) const {
        const int bit = first_key + key;
        const int64_t row = int64_t{index} * tiles + tile;
        atomic_or(problem.kept + row * divide_up(problem.keys, 32) + bit / 32, 1u << bit % 32);
    }

  private:
    DEVICE Matrix at(const gpu_rows &all, int which, int first) const {
        return {all.data + item * all.batch_stride + which * all.head_stride +
                    int64_t{first} * all.row_stride,
                all.row_stride, all.chunks};
    }
};

// This block's share, where each head is cut into `pieces`. Heads that share keys run side by side
// so that they meet in the L2 cache, and late pieces, which see the most keys, start first.
struct Work {
    int head, piece;

    DEVICE Work(const gpu_problem &problem, int first_head, int pieces) {
        const int group = problem.heads / problem.key_heads;
        const int rest = block_index() / group;
        head = first_head + rest / pieces * group + block_index() % group;
        piece = pieces - 1 - rest % pieces;
    }
};

// The keys that a tile keeps whatever their scores: the first, and [near_begin, near_end).
struct TileKeys {
    int visible, near_begin, near_end;

    DEVICE TileKeys(const Head &head, int tile) {
        const int first = tile * GPU_TILE_ROWS;
        const int end = lesser(first + GPU_TILE_ROWS, head.rows);
        visible = head.limit(first, GPU_TILE_ROWS);
        near_begin = clamp(first + head.shift - GPU_NEAR_KEYS, lesser(1, visible), visible);
        near_end = clamp(end + head.shift + GPU_NEAR_KEYS, near_begin, visible);
    }
};

// Calls body(element type, width), both as types.
template <class Body> const char *with_format(const gpu_problem &problem, Body body) {
    const auto with_width = [&](auto type) {
        return problem.width == 64 ? body(type, std::integral_constant<int, 64>{})
                                   : body(type, std::integral_constant<int, 128>{});
    };
    return problem.dtype == DYNATTN_BF16 ? with_width(BF16{}) : with_width(F16{});
}

} // namespace dynattn
