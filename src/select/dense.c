/* Every key. */
#include "head/visibility.h"
#include "select/methods.h"

/* A short call takes smaller units, so that even one head occupies two threads. The thread count
 * plays no part, since the result's bits must not depend on it. */
static dyn_plan plan(const dyn_job *job, const dyn_settings *settings) {
    (void)settings;
    bool is_short = job->problem.q.shape[2] <= 2 * DYN_DENSE_ROWS && job->attends;
    int rows = is_short ? DYN_DENSE_ROWS / 2 : DYN_DENSE_ROWS;
    return (dyn_plan){.unit_rows = rows, .tallest_tile = rows, .why_dense = ""};
}

/* Attention takes the whole unit as one tile, but a pattern has tiles of the method's height. */
static bool begin(dyn_selection *selection, int index, dyn_tile *tile) {
    const dyn_rows *unit = &selection->unit;
    int rows = selection->job->attends ? unit->rows : selection->settings->tile_rows;
    if (!dyn_nth_tile(unit, index, rows, tile))
        return false;
    dyn_range keys = tile->keys.range;
    if (!unit->head->views)
        return true;
    tile->keys = (dyn_keys){.range = keys, .bits = selection->seen};
    for (int64_t base = keys.begin - keys.begin % 64; base < keys.end; base += 64)
        selection->seen[base / 64] = dyn_view_of(&tile->rows, base / 64).seen &
                                     dyn_bit_range(keys.begin - base, keys.end - base);
    return true;
}

const dyn_selector dyn_dense_selector = {.plan = plan, .begin = begin, .keeps_all = true};
const dyn_method dyn_dense_method = {
    "dense", &dyn_dense_selector, NULL, 0, {.tile_rows = DYN_DENSE_ROWS}};
