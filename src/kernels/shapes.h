/* The sizes of the pieces of work. docs/architecture.md has a glossary. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Callers pass constant sizes, which must reach the loops for sums to stay in registers. */
#define DYN_INLINE static inline __attribute__((always_inline))
#define DYN_UNROLL _Pragma("GCC unroll 16")

enum {
    /* A panel lays this many rows across the vector lanes, as [anything][DYN_PANEL]. Key and value
     * elements are then broadcast, so any list of keys runs as fast as adjacent ones. */
    DYN_PANEL = 32,
    DYN_FEW_ROWS = 8, /* a tile of no more runs row by row, since it would waste most of a panel */
    DYN_BLOCK = 96,   /* keys in one step of online softmax */
    DYN_BLOCK_SLACK = 24, /* further row pointers that must be valid, and scores that may be lost */
    DYN_STRIP = 64,       /* keys across the lanes of strip_scores, top and above */
    DYN_SEGMENT = 512,    /* low-bit keys that share a centre, scales and a channel order */
    DYN_SEGMENT_WORDS = DYN_SEGMENT / 64,
    /* Inclusion probabilities count in units of 1 / DYN_CERTAIN, so that their sums are exact. */
    DYN_CERTAIN_BITS = 20,
    DYN_CERTAIN = 1 << DYN_CERTAIN_BITS
};

/* Asks for the cache lines of these bytes, which need not exist, and waits for none. Without the
 * empty statement, GCC drops every call to a function that only prefetches. */
DYN_INLINE void dyn_prefetch(uintptr_t start, int64_t bytes) {
    __asm__ volatile("");
    for (uintptr_t at = 0; at < (uintptr_t)bytes; at += 64)
        __builtin_prefetch((const void *)(start + at)); /* NOLINT(performance-no-int-to-ptr) */
}
