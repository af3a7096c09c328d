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

DEVICE int lane() {
    return thread_index() % 32;
}
DEVICE float warp_sum(float value) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2)
        value += shuffle_xor(value, distance);
    return value;
}
DEVICE int sum_of_earlier_lanes(int value) {
    int sum = value;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        const int before = shuffle(sum, greater(lane() - distance, 0));
        sum += lane() >= distance ? before : 0;
    }
    return sum - value;
}

// |row - centre|^2, or |row|^2 if `centre` is null. The row lies in global memory.
template <class T> DEVICE float squared_distance(const char *row, int chunks, const float *centre) {
    float sum = 0;
    for (int c = 0; c < chunks; c++) {
        const Chunk chunk = load_chunk(row + 16 * c);
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const Pair pair = widen<T>(chunk.word[i / 2]);
            const float offset = (i % 2 ? pair.high : pair.low) - (centre ? centre[8 * c + i] : 0);
            sum = fmaf(offset, offset, sum);
        }
    }
    return sum;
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
    DEVICE char *output_row(const gpu_problem &problem, const gpu_rows &output, int row,
                            int split = 0) const {
        row += first_row;
        return at(output, head, split * problem.rows)
            .row(row < problem.rows ? row : row - problem.rows);
    }

    // Adds a warp's counts to the caller's.
    DEVICE void count(const gpu_problem &problem, uint32_t visible, uint32_t kept) const {
        if (!problem.counts)
            return;
        visible = warp_add(visible);
        kept = warp_add(kept);
        if (lane() == 0) {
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

// This block's work, where each head is cut into `pieces`. Heads that share keys run side by side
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

// Calls body(element type, width), both as types.
template <class Body> const char *with_format(const gpu_problem &problem, Body body) {
    const auto with_width = [&](auto type) {
        return problem.width == 64 ? body(type, std::integral_constant<int, 64>{})
                                   : body(type, std::integral_constant<int, 128>{});
    };
    return problem.dtype == DYNATTN_BF16 ? with_width(BF16{}) : with_width(F16{});
}

} // namespace dynattn
