#include "execute/drivers.h"

#include "core/visibility.h"
#include "pattern.h"

static void record_everything(dyn_worker *worker, const dyn_unit *unit) {
    int tile_rows = worker->call->settings.tile_rows;
    for (int first = 0; first < unit->rows; first += tile_rows) {
        dyn_unit tile = dyn_tile_of(unit, first, tile_rows);
        dyn_range reach = dyn_reach(tile.head, tile.first_row, tile.rows);
        for (int64_t key = 0; key < tile.head->keys; key += 64)
            worker->kept_keys[key / 64] = dyn_bit_range(reach.begin - key, reach.end - key);
        dyn_record(worker, &tile, worker->kept_keys);
    }
    worker->softmax.kept += dyn_count_visible(unit->head, unit->first_row, unit->rows);
}

void dyn_run_dense(dyn_worker *worker, const dyn_unit *unit) {
    if (worker->call->recorder) {
        record_everything(worker, unit);
        return;
    }
    dyn_softmax_begin(&worker->softmax, unit->head, unit->first_row, unit->rows);
    dyn_softmax_add_range(&worker->softmax, dyn_reach(unit->head, unit->first_row, unit->rows));
    dyn_finish_tile(worker);
}

static dynattn_status prepare(dyn_call *call) {
    call->unit_rows = call->softmax_rows = dyn_dense_rows(call);
    return DYNATTN_OK;
}

const dyn_driver dyn_dense_driver = {prepare, NULL, dyn_run_dense};
