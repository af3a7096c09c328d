/* A panel's products in 32-bit floats. */
#include "execute/block.h"

static void begin(dyn_softmax *softmax) {
    for (int first = 0; first < softmax->rows; first += DYN_PANEL)
        dyn_read_query_panel(softmax, first, softmax->head->scale,
                             softmax->queries + first * softmax->head->head_size);
}

static void load(dyn_softmax *softmax, dyn_panel_block *b) {
    dyn_gather_keys(softmax, b->keys, b->count);
    dyn_gather_values(softmax, b->keys, b->count);
    b->wild_count = -1;
}

static void scores(dyn_softmax *softmax, const dyn_panel_block *b) {
    int size = softmax->head->head_size;
    if (b->rows < DYN_PANEL) /* lanes that the kernel skips must not hold slow or stale numbers */
        memset(softmax->scores, 0, sizeof(float) * DYN_PANEL * (size_t)b->reached);
    softmax->head->kernels->execute.panel_scores(softmax->queries + b->first * size, b->rows, size,
                                                 softmax->keys, softmax->values, b->reached,
                                                 softmax->scores);
}

static void set_wild_values_aside(dyn_softmax *softmax, dyn_panel_block *b) {
    b->wild_count = 0;
    for (int j = 0; j < b->count; j++) {
        if (isfinite(softmax->head->kernels->execute.row_sum(softmax->values[j],
                                                             softmax->head->value_size)))
            continue;
        b->wild[b->wild_count] = j;
        b->wild_values[b->wild_count++] = softmax->values[j];
        softmax->values[j] = softmax->zeros;
    }
}

static void add_wild_values(const dyn_softmax *softmax, const dyn_panel_block *b, float *outputs) {
    for (int i = 0; i < b->wild_count && b->wild[i] < b->reached; i++) {
        for (int r = 0; r < b->rows; r++) {
            float weight = softmax->scores[b->wild[i] * DYN_PANEL + r];
            for (int c = 0; weight != 0 && c < softmax->head->value_size; c++)
                outputs[c * DYN_PANEL + r] += weight * b->wild_values[i][c];
        }
    }
}

static void values(dyn_softmax *softmax, dyn_panel_block *b, float *outputs) {
    if (b->hides && b->wild_count < 0)
        set_wild_values_aside(softmax, b);
    softmax->head->kernels->execute.panel_values(softmax->scores, b->rows,
                                                 softmax->head->value_size, softmax->values,
                                                 b->reached, b->sums.shrink, outputs);
    add_wild_values(softmax, b, outputs);
}

const dyn_precision dyn_f32_precision = {begin, load, scores, values};
