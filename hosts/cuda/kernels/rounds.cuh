// Which keys a tile meets in each round.
//
// Round 0 has the first key and the keys near the tile's own, which are always kept. Each later
// round has the keys that are left within a window that grows fourfold, so that its thresholds
// can follow from the output of the rounds before it.
#pragma once

#include "kernels/head.cuh"

namespace dynattn {

struct Span {
    int begin, end;
};

// The bits of the word starting at key `base` that stand for keys below `end`.
DEVICE uint32_t bits_below(int end, int base) {
    return end - base >= 32 ? ~0u : (1u << greater(end - base, 0)) - 1;
}

DEVICE int visible_keys(const Head &head, int tile) {
    return head.limit(tile * GPU_TILE_ROWS, GPU_TILE_ROWS);
}

// The part of `keys` that a tile sees, less the first key.
DEVICE Span crop(Span keys, int visible) {
    const int begin = clamp(keys.begin, lesser(1, visible), visible);
    return {begin, clamp(keys.end, begin, visible)};
}

DEVICE Span near_keys(const Head &head, int tile) {
    const int first = tile * GPU_TILE_ROWS, end = lesser(first + GPU_TILE_ROWS, head.rows);
    return crop({first + head.shift - GPU_NEAR_KEYS, end + head.shift + GPU_NEAR_KEYS},
                visible_keys(head, tile));
}

// The keys that rounds 0 to `round` cover, for `round` above 0. Tiles that are estimated together
// share their windows, which hold whole steps of the estimate.
DEVICE Span window(const gpu_tile &plan, const Head &head, int tile, int round) {
    const int first_row = tile * GPU_TILE_ROWS / GPU_SELECT_ROWS * GPU_SELECT_ROWS;
    const int own = clamp(first_row + head.shift, 0, head.keys);
    const int reach = plan.first_reach << GPU_GROWTH_BITS * (round - 1);
    const int end = lesser(own + GPU_SELECT_ROWS + reach, head.keys);
    return {greater(own - reach, 0) / GPU_SELECT_KEYS * GPU_SELECT_KEYS,
            divide_up(end, GPU_SELECT_KEYS) * GPU_SELECT_KEYS};
}

// The keys of `outer` that are not in `inner`, which lies within it.
struct KeySet {
    Span outer, inner;

    DEVICE int count() const {
        return outer.end - outer.begin - (inner.end - inner.begin);
    }

    // Its keys among the 32 from `base` on.
    DEVICE uint32_t mask(int base) const {
        return bits_below(outer.end, base) & ~bits_below(outer.begin, base) &
               (bits_below(inner.begin, base) | ~bits_below(inner.end, base));
    }

    // The first key of the i-th word of a bitmap that may hold any. It is outer.end or more once
    // the words have run out.
    DEVICE int word_base(int i) const {
        const int word = outer.begin / 32 + i, gap = divide_up(inner.begin, 32);
        return 32 * (word < gap ? word : word + greater(inner.end / 32 - gap, 0));
    }
};

DEVICE KeySet keys_of_round(const gpu_tile &plan, const Head &head, int tile, int round) {
    const int visible = visible_keys(head, tile);
    const Span near = near_keys(head, tile);
    if (round == 0)
        return {{0, near.end}, {lesser(1, visible), near.begin}};
    return {crop(window(plan, head, tile, round), visible),
            round == 1 ? near : crop(window(plan, head, tile, round - 1), visible)};
}

// Every key that is left after round 0.
DEVICE KeySet far_keys(const Head &head, int tile) {
    return {crop({0, head.keys}, visible_keys(head, tile)), near_keys(head, tile)};
}

// A tile's place among those of the heads in progress.
DEVICE int64_t tile_index(const gpu_tile &plan, const Head &head, int tile) {
    return int64_t{head.index - plan.first_head} * (plan.padded_rows / GPU_TILE_ROWS) + tile;
}

// A tile's planes of bits. Plane 0 tells which keys it keeps, and plane 1 + b holds bit b of their
// doublings.
struct Bitmaps {
    uint32_t *words;
    int plane_words;

    DEVICE Bitmaps(const gpu_tile &plan, const Head &head, int tile)
        : words(plan.bitmaps), plane_words(plan.padded_keys / 32) {
        if (words)
            words += tile_index(plan, head, tile) * plan.planes * plane_words;
    }

    DEVICE uint32_t &at(int plane, int base) const {
        return words[plane * plane_words + base / 32];
    }
};

// The doublings of the 32 keys from `base` on: 0 but for those in `sampled`.
struct Doublings {
    uint32_t planes[GPU_DOUBLING_BITS];

    DEVICE Doublings(const Bitmaps &bitmaps, int base, uint32_t sampled) {
#pragma unroll
        for (int bit = 0; bit < GPU_DOUBLING_BITS; bit++)
            planes[bit] = sampled ? bitmaps.at(1 + bit, base) & sampled : 0;
    }

    DEVICE int of(int place) const {
        int count = 0;
#pragma unroll
        for (int bit = 0; bit < GPU_DOUBLING_BITS; bit++)
            count |= (planes[bit] >> place & 1) << bit;
        return count;
    }

    // The keys that have `count` doublings.
    DEVICE uint32_t equal_to(int count) const {
        uint32_t keys = ~0u;
#pragma unroll
        for (int bit = 0; bit < GPU_DOUBLING_BITS; bit++)
            keys &= count >> bit & 1 ? planes[bit] : ~planes[bit];
        return keys;
    }
};

} // namespace dynattn
