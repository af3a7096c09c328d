// Products of 16 rows a warp, held in registers, with a block of rows in shared memory.
//
// In a product's sums, lane 4g + t holds rows g and g + 8: sum[4j + 2r + e] is row g + 8r, column
// 8j + 2t + e. That holds for mma and wgmma alike, so the kernels are written once for both.
#pragma once

#include "kernels/head.cuh"

namespace dynattn {

// The first of this thread's two rows among the block's.
DEVICE int own_row() {
    return thread_index() / 32 * 16 + lane() / 4;
}
// Which of the thread's two rows, and which column, sum[i] is.
DEVICE constexpr int row_of(int i) {
    return i / 2 % 2;
}
DEVICE int column_of(int i) {
    return i / 4 * 8 + lane() % 4 * 2 + i % 2;
}

// A block is cut into panels 128 bytes wide, each swizzled in the way that wgmma calls 128B, which
// also spares ldmatrix and the copies any bank conflict. It starts on a 1,024-byte boundary.
template <int Rows> DEVICE int chunk_offset(int row, int chunk) {
    return chunk / 8 * Rows * 128 + row * 128 + ((chunk ^ row) & 7) * 16;
}

// The offset of the chunk `chunks` further along the row, where that is even and `offset` is of a
// row's first or second chunk.
template <int Rows> DEVICE int along_row(int offset, int chunks) {
    return (offset ^ chunks % 8 * 16) + chunks / 8 * Rows * 128;
}

template <int Rows> DEVICE uint64_t describe(const char *block, int offset) {
    constexpr uint64_t swizzle_128 = 1, next_8_rows = 1024, next_panel = Rows * 128;
    const uint32_t low = (shared_address(block) % (1u << 18) >> 4) + (offset >> 4) +
                         static_cast<uint32_t>(next_panel >> 4 << 16);
    return swizzle_128 << 62 | next_8_rows >> 4 << 32 | low;
}

// Starts copying row index_of(r) of `from` to row r of `block`. From `rows` on, it is zeros.
template <int Rows, int Width, int Threads, class IndexOf>
DEVICE void gather(char *block, const Matrix &from, IndexOf index_of, int rows = NO_KEY) {
    constexpr int chunks = Width / 8, step = Threads / chunks;
    const int thread = thread_index() % Threads, chunk = thread % chunks, first = thread / chunks;
    Matrix column = {from.data + 16 * chunk, from.stride, 1};
    pin(column.data); // or its terms are added again for every row
    const int end = chunk < from.chunks ? rows : 0;
    char *target = block + chunk_offset<Rows>(first, chunk);
    static_assert(step % 8 == 0, "every row that a thread copies has the same swizzle");
    int index[Rows / step];
#pragma unroll
    for (int i = 0; i < Rows / step; i++)
        index[i] = index_of(first + i * step);
#pragma unroll
    for (int i = 0; i < Rows / step; i++)
        copy_async(target + i * step * 128, column.row(index[i]), index[i] < end);
}

// Loads `row` and `row` + 8 as a left operand. What lies outside the matrix is zero.
template <int Steps>
DEVICE void load_left(Chunk (&left)[Steps], const Matrix &from, int row, int rows) {
#pragma unroll
    for (int r = 0; r < 2; r++, row += 8) {
        const auto *words = reinterpret_cast<const uint32_t *>(from.row(row)) + lane() % 4;
        const int chunks = row < rows ? from.chunks : 0;
#pragma unroll
        for (int c = 0; c < 2 * Steps; c++)
            left[c / 2].word[c % 2 * 2 + r] = c < chunks ? words[4 * c] : 0;
    }
}

// Rounds sums into the left operand of a next product.
template <class T, int Steps>
DEVICE void to_left(Chunk (&left)[Steps], const float (&sums)[8 * Steps]) {
#pragma unroll
    for (int i = 0; i < 4 * Steps; i++)
        left[i / 4].word[i % 4] = narrow<T>(sums[2 * i], sums[2 * i + 1]);
}

template <class T, int Count> DEVICE void pin_all(T (&values)[Count]) {
#pragma unroll
    for (int i = 0; i < Count; i++) {
        if constexpr (std::is_same_v<T, Chunk>)
            pin_all(values[i].word);
        else
            pin(values[i]);
    }
}

// With Wgmma, a product is only started: finish() it before its operands or sums are touched.
// That ends the products started so far but for the `Pending` latest.
template <bool Wgmma, int Pending, class Sum, int Count> DEVICE void finish(Sum (&sums)[Count]) {
    if constexpr (Wgmma) {
        wgmma_wait<Pending>();
        pin_all(sums);
    }
}

// sums = left x (the block's rows, from `first_chunk` on) transposed.
template <bool Wgmma, class T, int Count, int Steps>
DEVICE void dot_rows(typename T::Sum (&sums)[Count], const Chunk (&left)[Steps], const char *block,
                     int first_chunk = 0) {
    constexpr int rows = 2 * Count;
    if constexpr (Wgmma) {
        pin_all(sums);
        wgmma_fence();
#pragma unroll
        for (int s = 0; s < Steps; s++) {
            const int offset = chunk_offset<rows>(0, first_chunk + 2 * s);
            wgmma<T, false>(sums, left[s], describe<rows>(block, offset), s > 0);
        }
        wgmma_commit();
    } else {
#pragma unroll
        for (int i = 0; i < Count; i++)
            sums[i] = 0;
        int offset = chunk_offset<rows>(lane() / 16 * 8 + lane() % 8, lane() / 8 % 2);
        pin(offset); // or every address is kept in a register of its own across the caller's loop
#pragma unroll
        for (int s = 0; s < Steps; s++) {
            const char *own = block + along_row<rows>(offset, first_chunk + 2 * s);
#pragma unroll
            for (int j = 0; j < rows / 16; j++) {
                const Chunk right = load_matrices<false>(own + j * 16 * 128);
                mma<T>(sums + 8 * j, left[s], right.word[0], right.word[1]);
                mma<T>(sums + 8 * j + 4, left[s], right.word[2], right.word[3]);
            }
        }
    }
}

// sums += weights x the block's rows.
template <bool Wgmma, class T, int Count, int Steps>
DEVICE void mix_rows(float (&sums)[Count], Chunk (&weights)[Steps], const char *block) {
    constexpr int rows = 16 * Steps;
    if constexpr (Wgmma) {
        pin_all(sums);
        pin_all(weights);
        wgmma_fence();
#pragma unroll
        for (int s = 0; s < Steps; s++)
            wgmma<T, true>(sums, weights[s], describe<rows>(block, s * 16 * 128), true);
        wgmma_commit();
    } else {
        int offset = chunk_offset<rows>(lane() % 16, lane() / 16);
        pin(offset);
#pragma unroll
        for (int s = 0; s < Steps; s++) {
#pragma unroll
            for (int j = 0; j < Count / 8; j++) {
                const Chunk right =
                    load_matrices<true>(block + along_row<rows>(offset, 2 * j) + s * 16 * 128);
                mma<T>(sums + 8 * j, weights[s], right.word[0], right.word[1]);
                mma<T>(sums + 8 * j + 4, weights[s], right.word[2], right.word[3]);
            }
        }
    }
}

} // namespace dynattn
