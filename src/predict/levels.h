/* Symmetric rounding to a few bits. Levels are held as floats, whose sums of small integers are
 * exact. 32 bits means no rounding. */
#pragma once

#include "pack/segment.h"

#include <float.h>

/* The largest finite magnitude among `peak` and the elements. */
static inline float dyn_raise_peak(float peak, const float *elements, int count) {
    for (int i = 0; i < count; i++) {
        float x = fabsf(elements[i]);
        peak = x > peak && x <= FLT_MAX ? x : peak;
    }
    return peak;
}

/* The size of one level, for numbers whose largest magnitude is `peak`. */
static inline float dyn_level_step(int bits, float peak) {
    return bits == 32 || peak < 1e-30F ? 1 : peak / (float)((1 << (bits - 1)) - 1);
}

static inline void dyn_round_to_levels(int bits, float step, float *elements, int64_t count) {
    for (int64_t i = 0; i < count && bits != 32; i++)
        elements[i] = (elements[i] / step + 0x1.8p23F) - 0x1.8p23F;
}

/* The rest lay levels out for the kernel strip_scores_bytes. */
enum { DYN_MOST_BYTE_BITS = 7 }; /* so that a level plus DYN_KEY_OFFSET fits either kind of byte */

static inline int64_t dyn_byte_strip_size(int head_size) {
    return (int64_t)dyn_quads(head_size) * 4 * DYN_STRIP;
}

static inline int dyn_byte_query_words(int head_size) {
    return dyn_quads(head_size) + 1;
}

/* Both return false if a level is not finite. The arguments are those of strip_scores. */
bool dyn_strip_to_bytes(const float *strip, int head_size, uint8_t *bytes);
bool dyn_query_to_bytes(const float *elements, const int32_t *places, int count, int head_size,
                        int32_t *words);
