/* What the two selectors of "tile" share. The keys near a tile run first, exactly, and give each
 * row a reference. The other keys are then estimated a segment at a time, against a threshold for
 * each row. Kept keys run as soon as they fill a block, which moves the thresholds for the segments
 * still to come. */
#pragma once

#include "select/selector.h"

enum { DYN_MOST_NEAR_KEYS = 63 };

/* The search for one tile's keys. */
typedef struct dyn_search {
    int near_keys; /* on each side of the tile, which always stay */
    dyn_rows tile;
    dyn_range reach, near;
    dyn_range inner; /* the reach less the first and last keys, which act as attention sinks */
    int64_t next;    /* the first key of the next segment */
    int flat_streak;
    float *room; /* for dyn_filter() */
    int32_t first_keys[DYNATTN_MAX_TILE_ROWS + 2 * DYN_MOST_NEAR_KEYS + 2];

    /* The segment in hand: its keys that are still to be decided, and the strips that hold them. */
    int64_t first_key;
    uint64_t candidates[DYN_SEGMENT_WORDS];
    int candidate_count;
    dyn_range strips;
} dyn_search;

dyn_plan dyn_search_plan(const dyn_job *job, const dyn_settings *settings);
dyn_search dyn_search_reserve(const dyn_selection *selection, int near_keys, dyn_arena *arena);

/* A selector's `begin`. The tile is adaptive unless it is to run dense. */
bool dyn_search_begin(dyn_search *search, dyn_selection *selection, int index, dyn_tile *tile);

/* Where the tile's first row stands among the keys. */
int64_t dyn_search_position(const dyn_search *search);

/* Takes up the next segment, or returns false past the last. */
bool dyn_search_advance(dyn_search *search);

/* Whether the scores are so flat that the rest of the tile runs dense. */
bool dyn_search_gave_up(const dyn_search *search);

/* Whether the segment is worth an estimate. If not, all its candidates stay. */
bool dyn_search_estimates(const dyn_search *search);

/* Records that the estimate left `needed` of the candidates to run at full cost. Returns whether
 * that is so many that they all should. */
bool dyn_search_is_flat(dyn_search *search, const dyn_settings *settings, int needed);

/* The keys of the segment in hand whose bits are set. */
static inline dyn_keys dyn_search_keys(const dyn_search *search, const uint64_t *bits) {
    return (dyn_keys){.range = {search->first_key, search->first_key + DYN_SEGMENT},
                      .bits = bits,
                      .base = search->first_key};
}
