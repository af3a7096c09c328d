/* A panel's products in 8-bit integers, for light keys. The keys and values were rounded when the
 * head was packed, and the selector has charged the rounding to each row's error. */
#include "execute/block.h"

#include <assert.h>

void dyn_bytes_reserve(dyn_softmax *softmax, const dyn_head *head, int panels, bool for_blocks,
                       dyn_arena *arena) {
    int64_t words = (int64_t)dyn_quads(head->head_size) * DYN_PANEL;
    int64_t starts = dyn_ceil_div(head->head_size, DYN_CHUNK_CHANNELS) * DYN_PANEL;
    softmax->bytes.queries = dyn_take(arena, panels, sizeof(dyn_byte_queries));
    for (int panel = 0; panel < panels; panel++) {
        uint32_t *room = dyn_take(arena, words + starts, sizeof(uint32_t));
        if (room)
            softmax->bytes.queries[panel] =
                (dyn_byte_queries){.words = room, .starts = room + words};
    }
    if (for_blocks)
        softmax->bytes.values =
            dyn_take(arena, DYN_BLOCK / 4 * dyn_padded_size(head->value_size), sizeof(uint32_t));
}

static void begin(dyn_softmax *softmax) {
    const dyn_head *head = softmax->head;
    dyn_query_rounding most = {0};
    for (int first = 0; first < softmax->rows; first += DYN_PANEL) {
        dyn_byte_queries *queries = softmax->bytes.queries + first / DYN_PANEL;
        float squares[DYN_PANEL];
        if (!head->kernels->bytes.round_queries(softmax->queries + first * head->head_size,
                                                head->head_size, head->packed->key_centre, queries,
                                                squares))
            return;
        head->kernels->bytes.start_queries(queries);
        float step = head->kernels->execute.row_max(queries->steps, DYN_PANEL);
        most.step_squared = fmaxf(most.step_squared, step * step);
        most.squares = fmaxf(most.squares, head->kernels->execute.row_max(squares, DYN_PANEL));
    }
    softmax->rounding = most;
}

static void load(dyn_softmax *softmax, dyn_panel_block *b) {
    const dyn_packed_head *packed = softmax->head->packed;
    assert(isfinite(softmax->rounding.squares));
    for (int j = 0; j < b->count; j++) {
        b->byte_rows[j] = packed->rows + (int64_t)b->keys[j] * packed->row_bytes;
        b->key_steps[j] = packed->summaries[b->keys[j]].key_step;
    }
    for (int j = b->count; j < b->count + DYN_BLOCK_SLACK; j++) {
        b->byte_rows[j] = b->byte_rows[b->count - 1];
        b->key_steps[j] = 0;
    }
}

static void scores(dyn_softmax *softmax, const dyn_panel_block *b) {
    const dyn_head *head = softmax->head;
    head->kernels->bytes.scores(softmax->bytes.queries + b->first / DYN_PANEL, b->byte_rows,
                                b->key_steps, b->reached, head->packed->row_bytes, softmax->scores);
}

static void values(dyn_softmax *softmax, dyn_panel_block *b, float *outputs) {
    const dyn_head *head = softmax->head;
    const dyn_byte_kernels *kernels = &head->kernels->bytes;
    int size = dyn_padded_size(head->value_size);
    int quads = (int)dyn_ceil_div(b->reached, 4);
    const uint8_t *rows[DYN_BLOCK];
    for (int j = 0; j < 4 * quads; j++)
        rows[j] = b->byte_rows[j] + head->packed->key_bytes;
    kernels->interleave_values(rows, quads, size, softmax->bytes.values);
    memset(softmax->scores + b->reached * DYN_PANEL, 0,
           sizeof(float) * DYN_PANEL * (size_t)(4 * quads - b->reached));
    _Alignas(64) dyn_byte_weights weights;
    kernels->round_weights(softmax->scores, b->reached, &weights);
    memcpy(weights.sums, b->sums.sums, sizeof weights.sums);
    kernels->values(&weights, softmax->bytes.values, quads, size, head->packed->value_centre,
                    b->sums.shrink, outputs);
}

const dyn_precision dyn_byte_precision = {begin, load, scores, values};
