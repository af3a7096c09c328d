/* A static window with global tokens. It predicts nothing. */
#include "select/methods.h"

static void *reserve(const dyn_selection *selection, dyn_arena *arena) {
    return dyn_take(arena, dyn_ceil_div(selection->job->problem.k.shape[2], 64), sizeof(uint64_t));
}

static bool begin(dyn_selection *selection, int index, dyn_tile *tile) {
    const dyn_settings *settings = selection->settings;
    if (!dyn_nth_tile(&selection->unit, index, settings->tile_rows, tile))
        return false;
    int64_t position = tile->rows.first_row + tile->rows.head->shift;
    if (position < settings->global_tokens)
        return true;
    dyn_range reach = tile->keys.range;
    dyn_range near = {position - settings->near_keys,
                      position + tile->rows.rows + settings->near_keys};
    uint64_t *kept = selection->scratch;
    for (int64_t key = 0; key < reach.end; key += 64)
        kept[key / 64] = (dyn_bit_range(near.begin - key, near.end - key) |
                          dyn_bit_range(0, settings->global_tokens - key)) &
                         dyn_bit_range(reach.begin - key, reach.end - key);
    tile->keys.bits = kept;
    return true;
}

static const dyn_selector selector = {.plan = dyn_plain_plan, .reserve = reserve, .begin = begin};
const dyn_method dyn_window_method = {"window",
                                      &selector,
                                      NULL,
                                      DYN_READS_TILE_ROWS | DYN_READS_WINDOW,
                                      {.tile_rows = 1, .near_keys = 128, .global_tokens = 4}};
