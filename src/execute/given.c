/* Executes a pattern that the caller passed. */
#include "execute/drivers.h"

#include "pattern.h"

static dynattn_status prepare(dyn_call *call) {
    call->softmax_rows = (int)call->pattern->tile_rows;
    call->unit_rows = dyn_whole_tiles(DYN_PANEL, call->softmax_rows);
    return DYNATTN_OK;
}

static void run_tile(dyn_worker *worker, const dyn_unit *tile) {
    const dynattn_pattern *pattern = worker->call->pattern;
    const int64_t *offsets = pattern->offsets + dyn_tile_number(pattern, tile);
    dyn_range reach = dyn_reach(tile->head, tile->first_row, tile->rows);
    dyn_softmax_begin(&worker->softmax, tile->head, tile->first_row, tile->rows);
    int32_t block[DYN_BLOCK];
    int count = 0;
    for (int64_t i = offsets[0]; i < offsets[1]; i++) {
        int64_t key = pattern->indices[i] - tile->head->key_begin;
        if (key >= reach.begin && key < reach.end)
            block[count++] = (int32_t)key;
        if (count == DYN_BLOCK) {
            dyn_softmax_add(&worker->softmax, block, count);
            count = 0;
        }
    }
    dyn_softmax_add(&worker->softmax, block, count);
    dyn_finish_tile(worker);
}

static void run(dyn_worker *worker, const dyn_unit *unit) {
    int tile_rows = worker->call->softmax_rows;
    for (int first = 0; first < unit->rows; first += tile_rows) {
        dyn_unit tile = dyn_tile_of(unit, first, tile_rows);
        run_tile(worker, &tile);
    }
}

const dyn_driver dyn_pattern_driver = {prepare, NULL, run};
