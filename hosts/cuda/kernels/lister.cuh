// Turns a tile's bitmaps into a list of its keys, in shared memory.
#pragma once

#include "kernels/product.cuh"
#include "kernels/rounds.cuh"

namespace dynattn {

constexpr int WARPGROUP = 128;
constexpr int AMONG_LOADERS = 1; // a named barrier
constexpr int LIST = 5120; // a refill adds up to 4,096 keys while four blocks are still in use

// An entry of the list is a key above its doublings, so entries sort as keys do.
static_assert(DYNATTN_MAX_LENGTH < NO_KEY >> GPU_DOUBLING_BITS, "NO_KEY is no key's entry");
DEVICE int entry_of(int key) {
    return key << GPU_DOUBLING_BITS;
}
DEVICE int key_in(int entry) {
    return entry >> GPU_DOUBLING_BITS;
}
DEVICE int doublings_in(int entry) {
    return entry & GPU_MOST_DOUBLINGS;
}

// Calls visit(place, rank) for each set bit, where `rank` counts the set bits below it. Each lane
// starts at a different place, or the lanes' writes for full words would all fall in one bank.
template <class Visit> DEVICE void for_each_bit(uint32_t word, Visit visit) {
    for (uint32_t rest = word >> lane() | word << (32 - lane()) % 32; rest; rest &= rest - 1) {
        const int place = (lowest_bit(rest) + lane()) % 32;
        visit(place, count_bits(word & ((1u << place) - 1)));
    }
}

// Extends the list of kept keys, one word of the bitmap a thread at a time.
class Lister {
  public:
    // Lists all of `keys` unless `selective`, and reads their doublings only if `sampled`.
    DEVICE Lister(const KeySet &of, const Bitmaps &from, bool selective, bool sampled)
        : keys(of), bitmaps(from), is_selective(selective), is_sampled(sampled), kept(load()) {}

    // Returns once every loader can read list[position].
    template <class Memory> DEVICE void reach(Memory &shared, int position) {
        while (length <= position) {
            if (keys.word_base(first_word) < keys.outer.end) {
                append_kept(shared);
            } else {
                shared.list[static_cast<uint32_t>(length + thread_index() % WARPGROUP) % LIST] =
                    NO_KEY;
                length += WARPGROUP;
            }
            barrier_wait(AMONG_LOADERS, WARPGROUP);
        }
    }

  private:
    const KeySet keys;
    const Bitmaps bitmaps;
    const bool is_selective, is_sampled;
    int first_word = 0, length = 0;
    uint32_t kept; // loaded one refill ahead, and not masked yet so that nothing waits for it

    DEVICE int own_base() const {
        return keys.word_base(first_word + thread_index() % WARPGROUP);
    }

    DEVICE uint32_t load() const {
        return is_selective && keys.mask(own_base()) ? bitmaps.at(0, own_base()) : ~0u;
    }

    template <class Memory> DEVICE void append_kept(Memory &shared) {
        const int base = own_base(), warp = thread_index() / 32 % 4;
        const uint32_t word = kept & keys.mask(base);
        const Doublings doublings(bitmaps, base, is_sampled ? word : 0);
        first_word += WARPGROUP;
        kept = load();

        uint32_t position = sum_of_earlier_lanes(count_bits(word));
        if (lane() == 31)
            shared.warp_totals[warp] = position + count_bits(word);
        barrier_wait(AMONG_LOADERS, WARPGROUP);
        position += length;
#pragma unroll
        for (int other = 0; other < 4; other++) {
            position += other < warp ? shared.warp_totals[other] : 0;
            length += shared.warp_totals[other];
        }
        for_each_bit(word, [&](int place, int rank) {
            shared.list[(position + rank) % LIST] = entry_of(base + place) | doublings.of(place);
        });
    }
};

} // namespace dynattn
