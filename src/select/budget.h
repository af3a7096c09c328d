/* What a tolerance lets a tile leave to chance.
 *
 * A key whose probability p is below a bar b runs with a chance of p / b, and then counts b / p
 * times. That leaves the output right on average, and adds a variance of p (b - p), at most b b /
 * 4, in units of the values' own. For unrelated values the output's squared size is the sum of p p,
 * so a tile may spend tolerance^2 times that sum. Everything here is a mean over the tile's rows.
 */
#pragma once

#include "select/selector.h"

/* The keys on each side of a tile that always stay. With the first key, a causal tile's fill one
 * block. */
enum { DYN_NEAR_KEYS = 63 };

/* Whether so many of a segment's keys stay that they all should. */
static inline bool dyn_is_flat(const dyn_settings *settings, int survivors, int candidates) {
    return settings->may_fall_back && 10 * survivors > 9 * candidates;
}

/* The highest bar, in tolerances. Above it a few sampled keys would carry all of a row's error. */
#define DYN_HIGHEST_BAR 0.06F

/* A key's margin tells only of the row that wants it most. *Risk* is the variance that there would
 * be if every row wanted it as much. */
typedef struct dyn_budget {
    float tolerance;
    float reach, searched; /* keys that the tile can see, and that have been dealt with */
    float level;           /* the mean logarithm of the rows' denominators */
    float bar, safe_bar;
    float allowed; /* risk, for the segment in hand */
    float latest, queued,
        ran;        /* risk: of the last segment, of keys in the queue, and of the others */
    int kept;       /* by the last segment */
    float variance; /* that those others proved to have */
} dyn_budget;

/* Takes up a tile that has run `searched` keys. */
void dyn_budget_begin(dyn_budget *budget, float tolerance, int64_t reach, int64_t searched);

/* Sets the bar for the next segment, as a share of each row's denominator. `mean` holds the mean
 * moments, and `waiting` keys have not run yet. */
void dyn_budget_plan(dyn_budget *budget, const float *mean, int waiting, float level);

/* Draws from a segment's `keys`, and leaves those that stay. If their margins over the planned bar
 * put too much at risk it lowers the bar, and changes them. */
void dyn_budget_draw(dyn_budget *budget, const dyn_predict_kernels *kernels, uint32_t seed,
                     float *margins, uint64_t *keys, float *multipliers);
