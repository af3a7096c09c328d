// Online softmax in base 2, over the sums of a product. Four neighbouring lanes share a row.
#pragma once

#include "kernels/product.cuh"

namespace dynattn {

constexpr float LOG2_E = 1.44269504f;

DEVICE float row_max(float value) {
    value = fmaxf(value, shuffle_xor(value, 1));
    return fmaxf(value, shuffle_xor(value, 2));
}
DEVICE float row_sum(float value) {
    value += shuffle_xor(value, 1);
    return value + shuffle_xor(value, 2);
}

// Hides the columns whose key the row does not see.
template <int Count, class KeyOf>
DEVICE void hide(float (&scores)[Count], const int (&limits)[2], KeyOf key_of) {
#pragma unroll
    for (int i = 0; i < Count; i++)
        if (key_of(column_of(i)) >= limits[row_of(i)])
            scores[i] = -INFINITY;
}

struct Softmax {
    float peak[2] = {-INFINITY, -INFINITY}; // the greatest scaled score so far
    float total[2] = {0, 0};                // this lane's terms of the denominator
    float decay[2] = {0, 0};                // what the last weigh() did to the older weights

    // Starts row r as if it had met keys of this greatest score and this denominator.
    DEVICE void start(int r, float greatest, float denominator) {
        peak[r] = greatest;
        total[r] = lane() % 4 == 0 ? denominator : 0;
    }

    // An attention sink is one more score, with no value. The peak starts 24 octaves under it,
    // since weights relative to a sink that outweighs every key would underflow in f16.
    DEVICE void start_with_sink(const gpu_problem &problem, const Head &head) {
        if (const float sink = problem.sinks ? problem.sinks[head.head] : -INFINITY;
            sink != -INFINITY) {
            start(0, sink * LOG2_E - 24, 0x1p24f);
            start(1, sink * LOG2_E - 24, 0x1p24f);
        }
    }

    // Turns unscaled scores into weights.
    template <int Count> DEVICE void weigh(float (&scores)[Count], float scale) {
#pragma unroll
        for (int r = 0; r < 2; r++) {
            float even = scores[2 * r], odd = scores[2 * r + 1];
#pragma unroll
            for (int i = 4 + 2 * r; i < Count; i += 4) {
                even = fmaxf(even, scores[i]);
                odd = fmaxf(odd, scores[i + 1]);
            }
            const float next = fmaxf(peak[r], row_max(fmaxf(even, odd)) * scale);
            const float base = next == -INFINITY ? 0 : next;
            decay[r] = fast_exp2(peak[r] - base);
            peak[r] = next;
            total[r] *= decay[r];
#pragma unroll
            for (int i = 2 * r; i < Count; i += 4) {
                scores[i] = fast_exp2(fmaf(scores[i], scale, -base));
                scores[i + 1] = fast_exp2(fmaf(scores[i + 1], scale, -base));
                total[r] += scores[i] + scores[i + 1];
            }
        }
    }

    DEVICE float log2_total(int r) const {
        return peak[r] + log2f(row_sum(total[r]));
    }

    template <int Count> DEVICE void rescale(float (&output)[Count]) const {
#pragma unroll
        for (int i = 0; i < Count; i++)
            output[i] *= decay[row_of(i)];
    }

    // Divides and writes `row` and `row` + 8. Padding, and a row that kept nothing, get zeros.
    template <class T, int Count>
    DEVICE void store(const gpu_problem &problem, const Head &head, int row,
                      const float (&output)[Count], const gpu_rows &to, int split = 0) const {
#pragma unroll
        for (int r = 0; r < 2; r++, row += 8) {
            const float denominator = row_sum(total[r]), inverse = 1 / denominator;
            if (row >= problem.rows)
                continue;
            const bool empty = row >= head.rows || denominator == 0;
            auto *words =
                reinterpret_cast<uint32_t *>(head.output_row(problem, to, row, split)) + lane() % 4;
#pragma unroll
            for (int i = 2 * r; i < Count; i += 4)
                if (i / 4 < problem.output.chunks)
                    words[i / 4 * 4] =
                        empty ? 0 : narrow<T>(output[i] * inverse, output[i + 1] * inverse);
        }
    }
};

// The softmax of each of the thread's rows over those it sees of the keys key_of(0) to
// key_of(count - 1). The whole thread block takes part; `block` holds 64 rows.
template <class T, int Threads, int Steps, class KeyOf>
DEVICE Softmax softmax_over(const Chunk (&queries)[Steps], const Matrix &keys, int count,
                            KeyOf key_of, const int (&limits)[2], float scale, char *block) {
    Softmax softmax;
    for (int first = 0; first < count; first += 64) {
        const auto key_at = [&](int i) { return first + i < count ? key_of(first + i) : NO_KEY; };
        gather<64, 16 * Steps, Threads>(block, keys, key_at);
        copy_commit();
        copy_wait<0>();
        barrier_wait(0, Threads);
        float scores[32];
        dot_rows<false, T>(scores, queries, block);
        barrier_wait(0, Threads);
        hide(scores, limits, key_at);
        softmax.weigh(scores, scale);
    }
    return softmax;
}

} // namespace dynattn
