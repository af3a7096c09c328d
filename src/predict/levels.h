/* Symmetric rounding to a few bits. Levels are held as floats, whose sums of small integers are
 * exact. 32 bits means no rounding. */
#ifndef DYN_LEVELS_H
#define DYN_LEVELS_H

#include <float.h>
#include <math.h>
#include <stdint.h>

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

#endif
