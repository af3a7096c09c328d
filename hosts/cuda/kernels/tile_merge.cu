// Joins the outputs of a dense call's KV splits, each weighted by its softmax denominator.
#include "kernels/head.cuh"

namespace dynattn {
namespace {

constexpr int THREADS = GPU_MAX_WIDTH / 2; // a block has one row, and a thread two of its columns

template <class T> KERNEL(THREADS, 1) tile_merge(const gpu_problem problem, const gpu_tile plan) {
    const Head head(problem, block_index() / problem.rows);
    const int row = block_index() % problem.rows;
    if (thread_index() / 4 >= problem.output.chunks)
        return;
    const int splits = row < head.rows ? plan.splits : 0;
    const gpu_sums *sums = plan.sums + int64_t{head.index} * plan.splits * problem.rows + row;
    float peak = -INFINITY, total = 0;
    for (int split = 0; split < splits; split++)
        peak = fmaxf(peak, sums[split * problem.rows].peak);
    const auto weight_of = [&](int split) {
        const gpu_sums &own = sums[split * problem.rows];
        return own.total == 0 ? 0 : own.total * fast_exp2(own.peak - peak);
    };
    for (int split = 0; split < splits; split++)
        total += weight_of(split);

    Pair output = {0, 0};
    for (int split = 0; split < splits && total != 0; split++) {
        const char *partial = head.output_row(problem, plan.partials, row, split);
        const Pair values = widen<T>(reinterpret_cast<const uint32_t *>(partial)[thread_index()]);
        const float weight = weight_of(split) / total;
        output = {fmaf(values.low, weight, output.low), fmaf(values.high, weight, output.high)};
    }
    reinterpret_cast<uint32_t *>(head.output_row(problem, problem.output, row))[thread_index()] =
        narrow<T>(output.low, output.high);
}

} // namespace
} // namespace dynattn

const char *gpu_tile_merge(const gpu_problem *problem, const gpu_tile *plan, void *stream) {
    using namespace dynattn;
    return launch(problem->dtype == DYNATTN_BF16 ? tile_merge<BF16> : tile_merge<F16>,
                  int64_t{plan->head_count} * problem->rows, THREADS, 0, stream, *problem, *plan);
}
