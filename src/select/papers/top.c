/* The highest keys of a range. */
#include "select/papers/rule.h"

static uint64_t strip_above(const dyn_estimates *e, dyn_range keys, int64_t base, float threshold) {
    return e->head->kernels->predict.above(e->ranks + base, threshold) &
           dyn_bit_range(keys.begin - base, keys.end - base);
}

int64_t dyn_count_above(const dyn_estimates *estimates, dyn_range keys, float threshold) {
    int64_t count = 0;
    for (int64_t base = keys.begin - keys.begin % DYN_STRIP; base < keys.end; base += DYN_STRIP)
        count += dyn_count_bits(strip_above(estimates, keys, base, threshold));
    return count;
}

/* The floats in ascending order, from minus infinity at -INFINITE to plus infinity at INFINITE. */
enum { INFINITE = 0x7F800000 };
static float nth_float(int64_t n) {
    return n < 0 ? -dyn_float_from_bits((uint32_t)-n) : dyn_float_from_bits((uint32_t)n);
}

void dyn_keep_top(const dyn_estimates *estimates, dyn_range keys, int64_t count, uint64_t *kept) {
    keys.begin = dyn_max(keys.begin, estimates->keys.begin);
    keys.end = dyn_min(keys.end, estimates->keys.end);
    if (keys.end <= keys.begin || count <= 0)
        return;
    int64_t base = keys.begin - keys.begin % DYN_STRIP;
    if (keys.end <= base + DYN_STRIP) {
        kept[base / 64] |= estimates->head->kernels->predict.top(
            estimates->ranks + base, strip_above(estimates, keys, base, -INFINITY),
            (int)dyn_min(count, DYN_STRIP));
        return;
    }
    /* Bisects until all above `high` stay, and only ties lie between it and `low`. */
    int64_t low = -INFINITE, high = INFINITE, ties = count;
    while (high - low > 1 && ties > 0) {
        int64_t middle = (low + high) / 2;
        int64_t spare = count - dyn_count_above(estimates, keys, nth_float(middle));
        *(spare < 0 ? &low : &high) = middle;
        ties = spare < 0 ? ties : spare;
    }
    for (; base < keys.end; base += DYN_STRIP) {
        uint64_t sure = strip_above(estimates, keys, base, nth_float(high));
        uint64_t tied = strip_above(estimates, keys, base, nth_float(low)) & ~sure;
        for (; tied && ties > 0; tied &= tied - 1, ties--)
            sure |= tied & -tied;
        kept[base / 64] |= sure;
    }
}
