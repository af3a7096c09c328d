// DynaX's X:M rule, row by row, with no score or mask in memory.
//
// A first pass over the estimate gives each row's total. A second takes one group at a time,
// weighs it, keeps its top X and runs exact online softmax on them. Rows keep different keys, and
// gathering them row by row would cost more than the tensor cores take for the whole group, so a
// warp multiplies the group whole unless none of its 16 rows keeps any of it.
#include "kernels/range.cuh"
#include "kernels/softmax.cuh"

namespace dynattn {
namespace {

constexpr int THREADS = 128, ROWS = GPU_MAX_GROUP, PACKED_ROWS = 128;

// The size of one quantisation step of a batch item, or 1 when nothing is rounded.
template <int Width> DEVICE float step_of(const gpu_xm &xm, const gpu_range *ranges, int item) {
    if (xm.largest == 0)
        return 1;
    float peak = 0;
    for (int c = lane(); c < Width; c += 32) {
        const gpu_range range = ranges[int64_t{item} * Width + c];
        peak = fmaxf(peak, fmaxf(from_ordered(range.high), from_ordered(range.negated_low)));
    }
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2)
        peak = fmaxf(peak, shuffle_xor(peak, distance));
    return peak < 1e-30f ? 1 : peak / xm.largest;
}

// Zeroes all but the largest of every `run` values; the earliest wins a tie.
DEVICE void prune(float (&values)[8], int run) {
    bool beaten[8] = {};
#pragma unroll
    for (int late = 1; late < 8; late++)
#pragma unroll
        for (int early = late / 4 * 4; early < late; early++) {
            const bool rivals = (early ^ late) < run;
            const bool late_wins = fabsf(values[late]) > fabsf(values[early]);
            beaten[early] |= rivals && late_wins;
            beaten[late] |= rivals && !late_wins;
        }
#pragma unroll
    for (int i = 0; i < 8; i++)
        values[i] = beaten[i] ? 0 : values[i];
}

// Quantised values are stored as 16-bit floats, which hold them exactly, so that one kernel serves
// every predictor.
template <class T, int Width>
KERNEL(THREADS, 1)
xm_pack(const gpu_problem problem, const gpu_xm xm, bool queries, int pieces) {
    const int which = block_index() / pieces, begin = block_index() % pieces * PACKED_ROWS;
    const Head head(problem, queries ? which : which * (problem.heads / problem.key_heads));
    const Matrix from = queries ? head.by_query(problem.q) : head.by_key(problem.k);
    const Matrix to = queries ? head.by_query(xm.q) : head.by_key(xm.k);
    const int end = lesser(begin + PACKED_ROWS, queries ? head.rows : head.limit(0, head.rows));
    const float step = step_of<Width>(xm, queries ? xm.query_ranges : xm.key_ranges, head.item);
    for (int i = thread_index(); i < (end - begin) * from.chunks; i += THREADS) {
        const int row = begin + i / from.chunks, offset = i % from.chunks * 16;
        Chunk chunk = load_chunk(from.row(row) + offset);
        float values[8];
#pragma unroll
        for (int e = 0; e < 8; e++)
            values[e] = e % 2 ? widen<T>(chunk.word[e / 2]).high : widen<T>(chunk.word[e / 2]).low;
        prune(values, queries ? xm.query_pruning : 1);
#pragma unroll
        for (float &value : values)
            value = xm.largest ? rintf(value / step) : value;
#pragma unroll
        for (int w = 0; w < 4; w++)
            chunk.word[w] = narrow<T>(values[2 * w], values[2 * w + 1]);
        *reinterpret_cast<Chunk *>(to.row(row) + offset) = chunk;
    }
}

// Orders a group's scores with no ties: the column replaces the six lowest bits, so that the lower
// one wins. That is exact for integer estimates below 2^18. A hidden key ranks 0.
DEVICE uint32_t rank_of(float estimate, int column) {
    return estimate == -INFINITY ? 0 : (ordered(estimate + 0.0f) | 63) - column;
}

// The steps of a descending bitonic sort of 64 ranks, of which each of a row's 4 lanes holds 16.
template <int Partner> DEVICE void exchange_within(uint32_t (&ranks)[16]) {
#pragma unroll
    for (int i = 0; i < 16; i++)
        if (i < (i ^ Partner)) {
            const uint32_t a = ranks[i], b = ranks[i ^ Partner];
            ranks[i] = greater(a, b);
            ranks[i ^ Partner] = lesser(a, b);
        }
}

template <int Partner> DEVICE void exchange(uint32_t (&ranks)[16]) {
    if constexpr (Partner < 16) {
        exchange_within<Partner>(ranks);
    } else {
        uint32_t theirs[16];
#pragma unroll
        for (int i = 0; i < 16; i++)
            theirs[i] = shuffle_xor(ranks[i ^ Partner % 16], Partner / 16);
        const bool first = lane() < (lane() ^ Partner / 16);
#pragma unroll
        for (int i = 0; i < 16; i++)
            ranks[i] = first ? greater(ranks[i], theirs[i]) : lesser(ranks[i], theirs[i]);
    }
}

template <int... Partners> DEVICE void exchange_each(uint32_t (&ranks)[16]) {
    (exchange<Partners>(ranks), ...);
}

// The count-th greatest of a row's 64 ranks.
DEVICE uint32_t nth_greatest(uint32_t (&ranks)[16], int count) {
    exchange_each<1, 3, 1, 7, 2, 1, 15, 4, 2, 1, 31, 8, 4, 2, 1, 63, 16, 8, 4, 2, 1>(ranks);
    uint32_t own = 0;
#pragma unroll
    for (int i = 0; i < 16; i++)
        own = i <= (count - 1) % 16 ? ranks[i] : own;
    return shuffle(own, lane() / 4 * 4 + (count - 1) / 16);
}

// The X of a group of this weight. A weight equal to the last threshold passes it, and one equal to
// any other does not.
DEVICE int count_for(const gpu_xm &xm, float weight, float factor) {
    int count = 0;
#pragma unroll
    for (int i = DYNATTN_MAX_LEVELS - 1; i >= 0; i--) {
        const float threshold = xm.thresholds[i] * factor;
        const bool is_last = i + 1 == xm.threshold_count;
        if (i < xm.threshold_count && (weight > threshold || (weight == threshold && is_last)))
            count = xm.kept_counts[i];
    }
    return count;
}

// Bit i tells whether to keep estimates[i]. `per_weight` takes a probability to a weight.
DEVICE uint32_t select(const gpu_xm &xm, const float (&estimates)[32], float scale,
                       const float (&totals)[2], float per_weight, float factor) {
    uint32_t kept = 0;
#pragma unroll
    for (int r = 0; r < 2; r++) {
        const auto at = [r](int i) { return i / 2 * 4 + 2 * r + i % 2; };
        float mass = 0;
#pragma unroll
        for (int i = 0; i < 16; i++)
            mass += fast_exp2(fmaf(estimates[at(i)], scale, -totals[r]));
        const int count = count_for(xm, row_sum(mass) * per_weight, factor);
        if (warp_or(count) == 0)
            continue;
        uint32_t ranks[16];
#pragma unroll
        for (int i = 0; i < 16; i++)
            ranks[i] = rank_of(estimates[at(i)], column_of(at(i)));
        const uint32_t least = greater(nth_greatest(ranks, greater(count, 1)), 1u);
#pragma unroll
        for (int i = 0; i < 16; i++)
            if (count > 0 && rank_of(estimates[at(i)], column_of(at(i))) >= least)
                kept |= 1u << at(i);
    }
    return kept;
}

// Queries stay in shared memory, since the sort needs their registers.
template <int Width> struct Shared {
    using Block = char[ROWS * Width * 2];
    Block predictor_q, predictor_k, q, k, v;
};

template <int Steps> DEVICE void load_own_rows(Chunk (&left)[Steps], const char *block) {
    int offset = chunk_offset<ROWS>(thread_index() / 32 * 16 + lane() % 16, lane() / 16);
    pin(offset);
#pragma unroll
    for (int s = 0; s < Steps; s++)
        left[s] = load_matrices<false>(block + along_row<ROWS>(offset, 2 * s));
}

// Starts copying `count` rows from `first` on, short of `end`.
template <int Width>
DEVICE void fetch(char *block, const Matrix &from, int first, int count, int end) {
    end = lesser(first + count, end);
    gather<ROWS, Width, THREADS>(block, from,
                                 [=](int i) { return first + i < end ? first + i : NO_KEY; });
    copy_commit();
}

DEVICE void await_fetches() {
    copy_wait<0>();
    barrier_wait(0, THREADS);
}

template <class T, int Width>
KERNEL(THREADS, 2)
xm_attend(const gpu_problem problem, const gpu_xm xm) {
    auto &shared = *reinterpret_cast<Shared<Width> *>(shared_memory());
    const Work work(problem, 0, divide_up(problem.rows, ROWS));
    const Head head(problem, work.head);
    const int first_row = work.piece * ROWS, visible = head.limit(first_row, ROWS);
    const int row = first_row + own_row(), limits[2] = {head.limit(row), head.limit(row + 8)};
    const float scale = problem.scale * step_of<Width>(xm, xm.query_ranges, head.item) *
                        step_of<Width>(xm, xm.key_ranges, head.item);
    const float factor = problem.factors[head.head % GPU_MAX_FACTORS];
    const float per_weight = static_cast<float>(head.keys) / xm.m;
    fetch<Width>(shared.predictor_q, head.by_query(xm.q), first_row, ROWS, head.rows);
    fetch<Width>(shared.q, head.by_query(problem.q), first_row, ROWS, head.rows);
    await_fetches();
    Chunk queries[Width / 16], weights[4];
    load_own_rows(queries, shared.predictor_q);
    const auto itself = [](int key) { return key; };
    const Softmax whole = softmax_over<T, THREADS>(queries, head.by_key(xm.k), visible, itself,
                                                   limits, scale, shared.predictor_k);
    const float totals[2] = {whole.log2_total(0), whole.log2_total(1)};

    Softmax softmax;
    softmax.start_with_sink(problem, head);
    float output[Width / 2] = {}, scores[32];
    uint32_t kept_count = 0;
    fetch<Width>(shared.predictor_k, head.by_key(xm.k), 0, xm.m, visible);
    for (int first = 0; first < visible; first += xm.m) {
        await_fetches();
        fetch<Width>(shared.k, head.by_key(problem.k), first, xm.m, visible);
        fetch<Width>(shared.v, head.by_key(problem.v), first, xm.m, visible);
        load_own_rows(queries, shared.predictor_q);
        dot_rows<false, T>(scores, queries, shared.predictor_k);
        hide(scores, {lesser(limits[0] - first, xm.m), lesser(limits[1] - first, xm.m)}, itself);
        const uint32_t kept = select(xm, scores, scale, totals, per_weight, factor);
        kept_count += count_bits(kept);
        for (uint32_t rest = problem.kept ? kept : 0; rest; rest &= rest - 1)
            head.record(problem, problem.rows, row + 8 * row_of(lowest_bit(rest)),
                        first + column_of(lowest_bit(rest)));
        await_fetches();
        fetch<Width>(shared.predictor_k, head.by_key(xm.k), first + xm.m, xm.m, visible);
        if (warp_or(kept) == 0)
            continue;

        load_own_rows(queries, shared.q);
        dot_rows<false, T>(scores, queries, shared.k);
#pragma unroll
        for (int i = 0; i < 32; i++)
            scores[i] = kept >> i & 1 ? scores[i] : -INFINITY;
        softmax.weigh(scores, problem.scale);
        softmax.rescale(output);
        to_left<T>(weights, scores);
        mix_rows<false, T>(output, weights, shared.v);
    }
    copy_wait<0>();
    softmax.store<T>(problem, head, row, output, problem.output);
    if (problem.errors && thread_index() == 0) // keys were dropped with no sample
        atomic_add(problem.errors, double{NAN});
    head.count(problem, lane() % 4 == 0 ? limits[0] + limits[1] : 0, kept_count);
}

const char *pack(const gpu_problem &problem, const gpu_xm &xm, bool queries, void *stream) {
    if (xm.largest)
        if (const char *error = gpu_measure(&problem, queries ? GPU_QUERIES : GPU_KEYS,
                                            queries ? xm.query_ranges : xm.key_ranges, stream))
            return error;
    const int pieces = blocks_for(queries ? problem.rows : problem.keys, PACKED_ROWS);
    const int64_t heads = int64_t{problem.batch} * (queries ? problem.heads : problem.key_heads);
    return with_format(problem, [&](auto type, auto width) {
        return launch(xm_pack<decltype(type), width()>, heads * pieces, THREADS, 0, stream, problem,
                      xm, queries, pieces);
    });
}

} // namespace
} // namespace dynattn

using namespace dynattn;

const char *gpu_xm_attend(const gpu_problem *problem, const gpu_xm *xm, void *stream) {
    const char *error = xm->q.data == problem->q.data ? nullptr : pack(*problem, *xm, true, stream);
    if (!error && xm->k.data != problem->k.data)
        error = pack(*problem, *xm, false, stream);
    return error ? error : with_format(*problem, [&](auto type, auto width) {
        return launch(xm_attend<decltype(type), width()>,
                      blocks_for(problem->rows, ROWS) * problem->batch * problem->heads, THREADS,
                      sizeof(Shared<width()>), stream, *problem, *xm);
    });
}
