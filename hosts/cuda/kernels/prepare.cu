// Passes over whole tensors that more than one method needs.
#include "kernels/range.cuh"

namespace dynattn {
namespace {

constexpr int THREADS = 256, COPIED_ROWS = THREADS / 32, MEASURED_ROWS = 512;

DEVICE uint16_t *row_in(const dynattn_tensor &tensor, int64_t flat_row) {
    const int64_t head = flat_row / tensor.shape[2];
    return static_cast<uint16_t *>(tensor.data) + head / tensor.shape[1] * tensor.stride[0] +
           head % tensor.shape[1] * tensor.stride[1] +
           flat_row % tensor.shape[2] * tensor.stride[2];
}

KERNEL(THREADS, 1) copy(const dynattn_tensor to, const dynattn_tensor from, int64_t rows) {
    const int64_t row = int64_t{block_index()} * COPIED_ROWS + thread_index() / 32;
    if (row >= rows)
        return;
    uint16_t *target = row_in(to, row);
    const uint16_t *source = row_in(from, row);
    for (int column = thread_index() % 32; column < to.shape[3]; column += 32)
        target[column * to.stride[3]] =
            column < from.shape[3] ? source[column * from.stride[3]] : 0;
}

// Each channel's range, over the unpadded rows or the keys that some row sees. Only finite values
// count.
template <class T, int Width>
KERNEL(THREADS, 1)
measure(const gpu_problem problem, gpu_measured what, int pieces, gpu_range *ranges) {
    const bool queries = what == GPU_QUERIES;
    const int which = block_index() / pieces, begin = block_index() % pieces * MEASURED_ROWS;
    const Head head(problem, queries ? which : which * (problem.heads / problem.key_heads));
    const Matrix matrix = queries ? head.by_query(problem.q) : head.by_key(problem.k);
    const int end = lesser(begin + MEASURED_ROWS, queries ? head.rows : head.limit(0, head.rows));
    const int chunk = thread_index() % (Width / 8);

    float peaks[16]; // as eight gpu_range
#pragma unroll
    for (float &peak : peaks)
        peak = -INFINITY;
    const int first = greater(begin, what == GPU_KEYS_BUT_FIRST ? 1 : 0);
#pragma unroll 4
    for (int row = first + thread_index() / (Width / 8); row < end; row += THREADS / (Width / 8)) {
        const Chunk values =
            chunk < matrix.chunks ? load_chunk(matrix.row(row) + 16 * chunk) : Chunk{};
#pragma unroll
        for (int i = 0; i < 16; i++) {
            const Pair pair = widen<T>(values.word[i / 4]);
            const float value = i / 2 % 2 ? pair.high : pair.low;
            if (fabsf(value) < INFINITY)
                peaks[i] = fmaxf(peaks[i], i % 2 ? -value : value);
        }
    }

    auto *merged = reinterpret_cast<uint32_t *>(shared_memory());
    static_assert(2 * Width <= THREADS);
    merged[thread_index()] = 0;
    barrier_wait(0, THREADS);
#pragma unroll
    for (int i = 0; i < 16; i++)
        atomic_max(merged + 16 * chunk + i, ordered(peaks[i]));
    barrier_wait(0, THREADS);
    const int64_t owner = what == GPU_KEYS_BUT_FIRST ? which : head.item;
    if (thread_index() < 2 * Width)
        atomic_max(reinterpret_cast<uint32_t *>(ranges + owner * Width) + thread_index(),
                   merged[thread_index()]);
}

} // namespace
} // namespace dynattn

using namespace dynattn;

const char *gpu_copy(const dynattn_tensor *to, const dynattn_tensor *from, void *stream) {
    const int64_t rows = to->shape[0] * to->shape[1] * to->shape[2];
    return launch(copy, blocks_for(rows, COPIED_ROWS), THREADS, 0, stream, *to, *from, rows);
}

const char *gpu_measure(const gpu_problem *problem, gpu_measured what, gpu_range *ranges,
                        void *stream) {
    const bool queries = what == GPU_QUERIES;
    const int pieces = blocks_for(queries ? problem->rows : problem->keys, MEASURED_ROWS);
    const int64_t heads = int64_t{problem->batch} * (queries ? problem->heads : problem->key_heads);
    const int64_t owners = what == GPU_KEYS_BUT_FIRST ? heads : problem->batch;
    if (const char *error = gpu_zero(ranges, owners * problem->width * sizeof *ranges, stream))
        return error;
    return with_format(*problem, [&](auto type, auto width) {
        return launch(measure<decltype(type), width()>, heads * pieces, THREADS,
                      THREADS * sizeof(uint32_t), stream, *problem, what, pieces, ranges);
    });
}
