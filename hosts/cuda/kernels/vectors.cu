// DSA's three kernels. A vector is one key shared by 4 or 8 consecutive rows, and a warp takes all
// the vectors of one such tile.
//
// Both products are transposed, so that 16 gathered keys fill the long side of an mma and the
// tile's rows its short side. Rows of k and v go from global memory straight into fragments, 16
// bytes a lane. That permutes the channels, which a dot product does not notice, and which the
// output's store undoes.
#include "kernels/product.cuh"

namespace dynattn {
namespace {

constexpr int THREADS = 256, WARPS = THREADS / 32; // neighbouring tiles meet in the L1 cache

// This warp's tile. The host cannot check a pattern in device memory, so offsets are clamped, and
// an index out of range counts as hidden.
struct Tile {
    Head head;
    int first_row, visible = 0;
    int64_t begin = 0, end = 0;

    DEVICE Tile(const gpu_problem &problem, const gpu_vectors &vectors)
        : Tile(problem, vectors, divide_up(problem.rows, vectors.height)) {}

    // The key of an entry, if some row of the tile sees it.
    DEVICE int key(const gpu_vectors &vectors, int64_t entry) const {
        if (entry >= end)
            return NO_KEY;
        const uint32_t key = static_cast<uint32_t>(vectors.indices[entry]) - head.first_key;
        return key < static_cast<uint32_t>(visible) ? key : NO_KEY;
    }

  private:
    DEVICE Tile(const gpu_problem &problem, const gpu_vectors &vectors, int tiles)
        : head(problem, block_index() / divide_up(tiles, WARPS)) {
        const int tile = block_index() % divide_up(tiles, WARPS) * WARPS + thread_index() / 32;
        first_row = tile * vectors.height;
        if (tile >= tiles)
            return;
        const int64_t *offsets = vectors.offsets + int64_t{head.index} * tiles + tile;
        begin = clamp<int64_t>(offsets[0], 0, vectors.count);
        end = clamp(offsets[1], begin, vectors.count);
        visible = head.limit(first_row, vectors.height);
    }
};

DEVICE Chunk chunk_of(const Matrix &matrix, int row, int chunk) {
    return row != NO_KEY && chunk < matrix.chunks ? load_chunk(matrix.row(row) + 16 * chunk)
                                                  : Chunk{};
}

template <class T, int Width>
KERNEL(THREADS, 3)
sddmm(const gpu_problem problem, const gpu_vectors vectors) {
    const Tile tile(problem, vectors);
    const Matrix q = tile.head.by_query(problem.q), k = tile.head.by_key(problem.k);
    const int g = lane() / 4, t = lane() % 4, row = tile.first_row + g;
    const int limits[2] = {tile.head.limit(tile.first_row + 2 * t),
                           tile.head.limit(tile.first_row + 2 * t + 1)};
    const float scale = problem.scale * 0.69314718f; // back from base 2
    Chunk queries[Width / 32];
#pragma unroll
    for (int c = 0; c < Width / 32; c++)
        queries[c] =
            chunk_of(q, g < vectors.height && row < tile.head.rows ? row : NO_KEY, 4 * c + t);

    int next[2] = {tile.key(vectors, tile.begin + g), tile.key(vectors, tile.begin + g + 8)};
    for (int64_t first = tile.begin; first < tile.end; first += 16) {
        const int keys[2] = {next[0], next[1]};
        next[0] = tile.key(vectors, first + 16 + g);
        next[1] = tile.key(vectors, first + 24 + g);
        float sums[4] = {};
#pragma unroll
        for (int c = 0; c < Width / 32; c++) {
            const Chunk a = chunk_of(k, keys[0], 4 * c + t), b = chunk_of(k, keys[1], 4 * c + t);
#pragma unroll
            for (int i = 0; i < 4; i += 2)
                mma<T>(sums, {{a.word[i], b.word[i], a.word[i + 1], b.word[i + 1]}},
                       queries[c].word[i], queries[c].word[i + 1]);
        }
#pragma unroll
        for (int r = 0; r < 2; r++) {
            const int64_t entry = first + g + 8 * r;
            if (entry < tile.end && 2 * t < vectors.height)
                reinterpret_cast<Pair *>(vectors.scores + entry * vectors.height)[t] = {
                    keys[r] < limits[0] ? sums[2 * r] * scale : -INFINITY,
                    keys[r] < limits[1] ? sums[2 * r + 1] * scale : -INFINITY};
        }
    }
}

// A lane reads four rows of a vector at once; with 8 rows, odd lanes take the later four.
template <class T>
KERNEL(THREADS, 4)
softmax(const gpu_problem problem, const gpu_vectors vectors) {
    const Tile tile(problem, vectors);
    const int per_vector = vectors.height / 4;
    const int64_t begin = tile.begin * per_vector + lane(), end = tile.end * per_vector;
    const auto *scores = reinterpret_cast<const Chunk *>(vectors.scores);
    const auto exponential = [](float x) { return fast_exp2(x * 1.44269504f); };

    float peak[4], total[4] = {};
#pragma unroll
    for (float &value : peak)
        value = -0x1p127f; // finite, so that a hidden score's distance from it is never NaN
#pragma unroll 4
    for (int64_t at = begin; at < end; at += 32) {
        const Chunk four = load_chunk(scores + at);
#pragma unroll
        for (int r = 0; r < 4; r++) {
            const float score = float_of(four.word[r]), next = fmaxf(peak[r], score);
            total[r] = total[r] * exponential(peak[r] - next) + exponential(score - next);
            peak[r] = next;
        }
    }
    float inverse[4];
#pragma unroll
    for (int r = 0; r < 4; r++) {
        const float own = peak[r];
        for (int distance = per_vector; distance < 32; distance *= 2)
            peak[r] = fmaxf(peak[r], shuffle_xor(peak[r], distance));
        total[r] *= exponential(own - peak[r]);
        for (int distance = per_vector; distance < 32; distance *= 2)
            total[r] += shuffle_xor(total[r], distance);
        inverse[r] = total[r] == 0 ? 0 : 1 / total[r];
    }
#pragma unroll 4
    for (int64_t at = begin; at < end; at += 32) {
        const Chunk four = load_chunk(scores + at);
        float probs[4];
#pragma unroll
        for (int r = 0; r < 4; r++)
            probs[r] = exponential(float_of(four.word[r]) - peak[r]) * inverse[r];
        reinterpret_cast<uint64_t *>(vectors.probs)[at] =
            narrow<T>(probs[0], probs[1]) | uint64_t{narrow<T>(probs[2], probs[3])} << 32;
    }
}

DEVICE uint32_t low_halves(uint32_t a, uint32_t b) {
    return (a & 0xffff) | b << 16;
}
DEVICE uint32_t high_halves(uint32_t a, uint32_t b) {
    return a >> 16 | (b & 0xffff0000);
}

// Lane 4g + t reads channels 8g to 8g + 7 of four keys in each panel of 64 channels, and ends with
// the same channels of rows 2t and 2t + 1.
template <class T, int Width>
KERNEL(THREADS, 2)
spmm(const gpu_problem problem, const gpu_vectors vectors) {
    const Tile tile(problem, vectors);
    const Matrix v = tile.head.by_key(problem.v);
    const int g = lane() / 4, t = lane() % 4;
    const int limit = g < vectors.height ? tile.head.limit(tile.first_row + g) : 0;
    float sums[Width / 64][16] = {};
    int next[4];
#pragma unroll
    for (int i = 0; i < 4; i++)
        next[i] = tile.key(vectors, tile.begin + 4 * i + t);
    for (int64_t first = tile.begin; first < tile.end; first += 16) {
        Chunk rows[Width / 64][4];
        uint32_t probs[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int64_t entry = first + 4 * i + t;
#pragma unroll
            for (int panel = 0; panel < Width / 64; panel++)
                rows[panel][i] = chunk_of(v, next[i], 8 * panel + g);
            probs[i] = next[i] < limit ? vectors.probs[entry * vectors.height + g] : 0;
            next[i] = tile.key(vectors, entry + 16);
        }
#pragma unroll
        for (int j = 0; j < Width / 16; j++) {
            const Chunk(&four)[4] = rows[j / 4];
            const int w = j % 4;
            const Chunk left = {{low_halves(four[0].word[w], four[1].word[w]),
                                 high_halves(four[0].word[w], four[1].word[w]),
                                 low_halves(four[2].word[w], four[3].word[w]),
                                 high_halves(four[2].word[w], four[3].word[w])}};
            mma<T>(sums[j / 4] + 4 * w, left, low_halves(probs[0], probs[1]),
                   low_halves(probs[2], probs[3]));
        }
    }
#pragma unroll
    for (int e = 0; e < 2; e++) {
        const int row = tile.first_row + 2 * t + e;
        if (2 * t >= vectors.height || row >= problem.rows)
            continue;
#pragma unroll
        for (int panel = 0; panel < Width / 64; panel++) {
            Chunk channels;
#pragma unroll
            for (int w = 0; w < 4; w++)
                channels.word[w] = narrow<T>(sums[panel][4 * w + e], sums[panel][4 * w + 2 + e]);
            if (8 * panel + g < problem.output.chunks)
                reinterpret_cast<Chunk *>(
                    tile.head.output_row(problem, problem.output, row))[8 * panel + g] =
                    tile.head.limit(row) > 0 ? channels : Chunk{};
        }
    }
}

const char *launch_tiles(void (*kernel)(gpu_problem, gpu_vectors), const gpu_problem &problem,
                         const gpu_vectors &vectors, void *stream) {
    const int64_t blocks = blocks_for(blocks_for(problem.rows, vectors.height), WARPS);
    return launch(kernel, blocks * problem.batch * problem.heads, THREADS, 0, stream, problem,
                  vectors);
}

} // namespace
} // namespace dynattn

using namespace dynattn;

const char *gpu_sddmm(const gpu_problem *problem, const gpu_vectors *vectors, void *stream) {
    return with_format(*problem, [&](auto type, auto width) {
        return launch_tiles(sddmm<decltype(type), width()>, *problem, *vectors, stream);
    });
}

const char *gpu_softmax(const gpu_problem *problem, const gpu_vectors *vectors, void *stream) {
    return launch_tiles(problem->dtype == DYNATTN_BF16 ? softmax<BF16> : softmax<F16>, *problem,
                        *vectors, stream);
}

const char *gpu_spmm(const gpu_problem *problem, const gpu_vectors *vectors, void *stream) {
    return with_format(*problem, [&](auto type, auto width) {
        return launch_tiles(spmm<decltype(type), width()>, *problem, *vectors, stream);
    });
}
