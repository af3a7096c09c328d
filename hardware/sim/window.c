#include "window.h"

#include <stdlib.h>

/* How many of the ascending `keys` are below `limit`. */
static int64_t count_below(const int32_t *keys, int64_t count, int64_t limit) {
    int64_t low = 0, high = count;
    while (low < high) {
        const int64_t middle = (low + high) / 2;
        if (keys[middle] < limit) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static bool reserve_indices(window *rows, int64_t count) {
    if (rows->indices && count <= rows->capacity) {
        return true;
    }
    int32_t *grown = realloc(rows->indices, (size_t)(2 * count + 1) * sizeof *grown);
    if (grown) {
        rows->indices = grown;
        rows->capacity = 2 * count + 1;
    }
    return grown != NULL;
}

dynattn_status window_load(window *rows, const dynattn_sim_design *design, const workload *work,
                           const job *task) {
    const dynattn_pattern *pattern = work->pattern;
    const int64_t head = task->head, first_row = task->select.first_row;
    if (!rows->offsets) {
        rows->offsets = calloc((size_t)min64(design->window_rows, work->rows) + 1, sizeof(int64_t));
    }
    if (!rows->offsets || !reserve_indices(rows, 0)) {
        return SIM_NO_MEMORY();
    }
    rows->head = head;
    rows->first_row = first_row;
    rows->rows = task->select.rows;
    rows->first_key = rows->end_key = task->first_key;
    rows->end_key += rows->rows > 0 ? page_seen_by(work, task, first_row + rows->rows - 1) : 0;
    const int64_t *tiles = pattern->offsets + head * ceil_div(work->rows, pattern->tile_rows);
    for (int64_t i = 0; i < rows->rows; i++) {
        const int64_t *tile = tiles + (first_row + i) / pattern->tile_rows;
        int64_t count = tile[1] - tile[0];
        if (count > 0) {
            const int32_t *keys = pattern->indices + tile[0];
            const int64_t before = count_below(keys, count, task->first_key);
            keys += before;
            count = count_below(keys, count - before,
                                task->first_key + page_seen_by(work, task, first_row + i));
            if (!reserve_indices(rows, rows->offsets[i] + count)) {
                return SIM_NO_MEMORY();
            }
            memcpy(rows->indices + rows->offsets[i], keys, (size_t)count * sizeof *keys);
        }
        rows->offsets[i + 1] = rows->offsets[i] + count;
    }
    return DYNATTN_OK;
}

void window_release(window *rows) {
    free(rows->offsets);
    free(rows->indices);
}

int64_t window_run(const window *rows, int64_t row, int64_t begin, int64_t end,
                   const int32_t **keys) {
    const int32_t *all = rows->indices + rows->offsets[row];
    const int64_t count = rows->offsets[row + 1] - rows->offsets[row];
    const int64_t before = count_below(all, count, begin);
    *keys = all + before;
    return count_below(*keys, min64(count - before, end - begin), end);
}
