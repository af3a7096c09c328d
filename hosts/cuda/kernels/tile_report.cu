// Gives the caller the statistics and the pattern of the tiles that have just run.
#include "kernels/rounds.cuh"

namespace dynattn {
namespace {

constexpr int THREADS = GPU_TILE_ROWS;

// The scores that a tile's rows see, of the keys in `word`.
DEVICE uint32_t scores_of(const Head &head, int tile, int base, uint32_t word) {
    const int first_row = tile * GPU_TILE_ROWS, seen_by_all = head.limit(first_row);
    uint32_t scores = count_bits(word) * lesser<int>(head.rows - first_row, GPU_TILE_ROWS);
    for (word &= ~bits_below(seen_by_all, base); word; word &= word - 1)
        scores -= base + lowest_bit(word) - first_row - head.shift;
    return scores;
}

DEVICE void record(const gpu_problem &problem, const Head &head, int tile, int base, uint32_t word,
                   const Doublings &doublings) {
    const int tiles = divide_up(problem.rows, GPU_TILE_ROWS);
    for (; word; word &= word - 1) {
        const int place = lowest_bit(word);
        if (problem.kept)
            head.record(problem, tiles, tile, base + place);
        if (problem.doublings)
            problem.doublings[(int64_t{head.index} * tiles + tile) * problem.keys + head.first_key +
                              base + place] = doublings.of(place);
    }
}

KERNEL(THREADS, 1) tile_report(const gpu_problem problem, const gpu_tile plan) {
    const Work work(problem, plan.first_head, divide_up(problem.rows, GPU_TILE_ROWS));
    const Head head(problem, work.head);
    const int tile = work.piece, row = tile * GPU_TILE_ROWS + thread_index();
    const int64_t index = tile_index(plan, head, tile);
    const bool is_sparse = plan.bitmaps && !(plan.samples && plan.failed[index]);
    const KeySet far = far_keys(head, tile);
    const Bitmaps bitmaps(plan, head, tile);
    uint32_t kept = 0;
    for (int base = 32 * thread_index(); base < far.outer.end; base += 32 * THREADS) {
        const uint32_t candidates = is_sparse ? far.mask(base) : 0;
        const uint32_t dropped = candidates ? candidates & ~bitmaps.at(0, base) : 0;
        const uint32_t word = bits_below(far.outer.end, base) & ~dropped;
        kept += scores_of(head, tile, base, word);
        if (problem.kept || problem.doublings)
            record(problem, head, tile, base, word,
                   Doublings(bitmaps, base, plan.samples ? candidates : 0));
    }
    head.count(problem, head.limit(row), kept);
    if (!problem.errors)
        return;
    const bool sees_keys = head.limit(row) > 0;
    float variance = 0;
    if (is_sparse && sees_keys)
        variance = plan.samples ? plan.budgets[index * GPU_TILE_ROWS + thread_index()].result : NAN;
    variance = warp_sum(variance);
    const uint32_t rows = warp_add(sees_keys);
    if (lane() == 0) {
        atomic_add(problem.errors, double{variance});
        atomic_add(problem.errors + 1, static_cast<double>(rows));
    }
}

} // namespace
} // namespace dynattn

const char *gpu_tile_report(const gpu_problem *problem, const gpu_tile *plan, void *stream) {
    using namespace dynattn;
    if (!problem->counts && !problem->errors && !problem->kept && !problem->doublings)
        return nullptr;
    return launch(tile_report, plan->head_count * blocks_for(problem->rows, GPU_TILE_ROWS), THREADS,
                  0, stream, *problem, *plan);
}
