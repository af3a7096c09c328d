/* The keys of a pattern that the caller passed. */
#include "schedule/pattern.h"
#include "select/selector.h"

static dyn_plan plan(const dyn_job *job, const dyn_settings *settings) {
    dyn_plan result = dyn_plain_plan(job, settings);
    if (((const dynattn_pattern *)settings->argument)->multipliers)
        result.packs = DYN_PACKS_DISTANCES; /* for the statistics */
    return result;
}

static bool begin(dyn_selection *selection, int index, dyn_tile *tile) {
    const dynattn_pattern *pattern = selection->settings->argument;
    if (!dyn_nth_tile(&selection->unit, index, selection->settings->tile_rows, tile))
        return false;
    const int64_t *offsets = pattern->offsets + dyn_tile_number(pattern, &tile->rows);
    if (offsets[1] == offsets[0])
        tile->keys = (dyn_keys){0};
    else
        tile->keys =
            (dyn_keys){.range = tile->keys.range,
                       .list = pattern->indices + offsets[0],
                       .listed = offsets[1] - offsets[0],
                       .base = -tile->rows.head->key_begin,
                       .inverse_probabilities =
                           pattern->multipliers ? pattern->multipliers + offsets[0] : NULL};
    tile->sampled = pattern->multipliers != NULL;
    return true;
}

const dyn_selector dyn_pattern_selector = {.plan = plan, .begin = begin};
