/* Levels that are held as floats, laid out for the kernel strip_scores_bytes. */
#ifndef DYN_BYTES_H
#define DYN_BYTES_H

#include "predict/segment.h"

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

#endif
