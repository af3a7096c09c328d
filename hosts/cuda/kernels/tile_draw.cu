// Draws a round's sample, from the inclusion probabilities that the estimate gave its keys.
//
// The draw is systematic among the keys of one probability: of each run of 2^n successive keys
// whose probability is 2^-n, exactly one is kept. Every run has a random start of its own, because
// with a single start, values that repeat with a period of 2^n would all be drawn alike. The starts
// are hashes of the head, the tile's position and the run, so a call can be repeated bit for bit.
#include "kernels/rounds.cuh"

namespace dynattn {
namespace {

constexpr int THREADS = 128;

// Turns neighbouring numbers into ones whose high bits are unrelated.
DEVICE uint32_t hash(uint32_t number) {
#pragma unroll
    for (int i = 0; i < 2; i++) {
        number *= 0x9E3779B1u;
        number ^= number >> 15;
    }
    return number * 0x85EBCA6Bu;
}

// Those of this lane's `candidates` that are kept. Runs go on from lane to lane. A warp's last run
// may be short, and then keeps a key only if its start falls within it.
DEVICE uint32_t draw(uint32_t candidates, int doublings, uint32_t seed) {
    uint32_t rank = sum_of_earlier_lanes(count_bits(candidates)), kept = 0;
    for (; candidates; candidates &= candidates - 1, rank++) {
        const uint32_t start = hash(seed + (rank >> doublings)) >> (32 - doublings);
        if ((rank & ((1u << doublings) - 1)) == start)
            kept |= 1u << lowest_bit(candidates);
    }
    return kept;
}

KERNEL(THREADS, 1) tile_draw(const gpu_problem problem, const gpu_tile plan) {
    const Work work(problem, plan.first_head, divide_up(problem.rows, GPU_TILE_ROWS));
    const Head head(problem, work.head);
    const KeySet keys = keys_of_round(plan, head, work.piece, plan.round);
    const Bitmaps bitmaps(plan, head, work.piece);
    const uint32_t seed = hash(hash(head.head + 1) + work.piece * GPU_TILE_ROWS + head.shift);
    for (int first = thread_index() - lane(); keys.word_base(first) < keys.outer.end;
         first += THREADS) {
        const int base = keys.word_base(first + lane());
        const uint32_t candidates = keys.mask(base);
        const Doublings doublings(bitmaps, base, candidates);
        const uint32_t warp_seed = hash(hash(seed + plan.round) + first);
        uint32_t kept = candidates & doublings.equal_to(0);
        for (int count = 1; count <= GPU_MOST_DOUBLINGS; count++)
            kept |= draw(doublings.equal_to(count), count, hash(warp_seed + count));
        if (candidates)
            bitmaps.at(0, base) = kept;
    }
}

} // namespace
} // namespace dynattn

const char *gpu_tile_draw(const gpu_problem *problem, const gpu_tile *plan, void *stream) {
    using namespace dynattn;
    return launch(tile_draw, plan->head_count * blocks_for(problem->rows, GPU_TILE_ROWS), THREADS,
                  0, stream, *problem, *plan);
}
