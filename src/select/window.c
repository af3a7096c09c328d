/* A static window with global tokens. It predicts nothing. */
#include "execute/kept.h"
#include "select/rule.h"

#include "pattern.h"

static dynattn_status prepare(dyn_call *call) {
    call->softmax_rows = call->settings.tile_rows;
    call->unit_rows = dyn_whole_tiles(DYN_PANEL, call->settings.tile_rows);
    return DYNATTN_OK;
}

static void reserve(dyn_worker *worker, dyn_arena *arena) {
    worker->driver_scratch = dyn_take(arena, dyn_key_words(worker->call->problem), sizeof(int64_t));
}

static void run_tile(dyn_worker *worker, const dyn_unit *tile) {
    const dyn_settings *settings = &worker->call->settings;
    int64_t position = tile->first_row + tile->head->shift;
    dyn_range reach = dyn_reach(tile->head, tile->first_row, tile->rows);
    dyn_range near = {position - settings->near_keys, position + tile->rows + settings->near_keys};
    if (position < settings->global_tokens)
        near = reach;
    uint64_t *kept = worker->driver_scratch;
    for (int64_t key = 0; key < tile->head->keys; key += 64)
        kept[key / 64] = (dyn_bit_range(near.begin - key, near.end - key) |
                          dyn_bit_range(0, settings->global_tokens - key)) &
                         dyn_bit_range(reach.begin - key, reach.end - key);
    dyn_use_keys(worker, tile, kept);
}

static void run(dyn_worker *worker, const dyn_unit *unit) {
    int tile_rows = worker->call->settings.tile_rows;
    for (int first = 0; first < unit->rows; first += tile_rows) {
        dyn_unit tile = dyn_tile_of(unit, first, tile_rows);
        run_tile(worker, &tile);
    }
}

const dyn_driver dyn_window_driver = {prepare, reserve, run};
