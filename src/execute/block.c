/* Reads a block's operands. */
#include "execute/block.h"

void dyn_read_query_panel(dyn_softmax *softmax, int first, float factor, float *panel) {
    const dyn_head *head = softmax->head;
    int rows = (int)dyn_min(DYN_PANEL, softmax->rows - first);
    int size = head->head_size;
    for (int r = 0; r < rows; r++)
        dyn_copy_row(&head->q, softmax->first_row + first + r, size, softmax->scratch + r * size);
    head->kernels->execute.scale(softmax->scratch, (int64_t)rows * size, factor);
    if (rows < DYN_PANEL)
        memset(panel, 0, sizeof(float) * DYN_PANEL * (size_t)size);
    head->kernels->convert.transpose(softmax->scratch, size, rows, size, panel, DYN_PANEL);
}

/* The more rows pass over a block, the sooner it pays to spread its keys over the cache. */
static int64_t crowding(const dyn_softmax *softmax) {
    return softmax->rows > DYN_PANEL ? 512 : softmax->by_rows ? 0 : 2048;
}

void dyn_gather_keys(dyn_softmax *softmax, const int32_t *keys, int count) {
    const dyn_head *head = softmax->head;
    dyn_gather(&head->k, keys, count, head->head_size, crowding(softmax), softmax->key_rows,
               softmax->keys);
}

void dyn_gather_values(dyn_softmax *softmax, const int32_t *keys, int count) {
    const dyn_head *head = softmax->head;
    if (head->value_size > 0)
        dyn_gather(&head->v, keys, count, head->value_size, crowding(softmax), softmax->value_rows,
                   softmax->values);
    else
        for (int j = 0; j < count + DYN_BLOCK_SLACK; j++)
            softmax->values[j] = softmax->zeros;
}
