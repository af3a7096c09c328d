#include "execute/block.h"

#include <float.h>

static void reserve_block(dyn_softmax *softmax, const dyn_head *head, int rows, dyn_arena *arena) {
    int widest = dyn_padded_size((int)dyn_max(head->head_size, head->value_size));
    softmax->scores = dyn_take(arena, (DYN_BLOCK + DYN_BLOCK_SLACK) * DYN_PANEL, sizeof(float));
    softmax->scratch = dyn_take(arena, DYN_PANEL * widest, sizeof(float));
    softmax->key_rows =
        dyn_take(arena, DYN_BLOCK * dyn_copy_stride(head->head_size), sizeof(float));
    softmax->value_rows =
        dyn_take(arena, DYN_BLOCK * dyn_copy_stride(head->value_size), sizeof(float));
    softmax->zeros = dyn_take_zeros(arena, widest, sizeof(float));
    softmax->held_outputs = dyn_take(arena, DYN_PANEL * head->value_size, sizeof(float));
    if (rows > DYN_FEW_ROWS) {
        dyn_pairs_reserve_block(softmax, head, arena);
        dyn_shorts_reserve_block(softmax, head, arena);
    }
}

void dyn_softmax_reserve(dyn_softmax *softmax, const dyn_head *head, int rows,
                         const dyn_softmax *sibling, dyn_arena *arena) {
    if (sibling)
        *softmax = *sibling;
    else
        reserve_block(softmax, head, rows, arena);
    int64_t lanes = dyn_round_up(rows, DYN_PANEL);
    softmax->queries = dyn_take(arena, lanes * head->head_size, sizeof(float));
    softmax->outputs = dyn_take(arena, lanes * dyn_padded_size(head->value_size), sizeof(float));
    softmax->maxima = dyn_take(arena, lanes, sizeof(float));
    softmax->sums = dyn_take(arena, lanes, sizeof(float));
    softmax->moments = dyn_take(arena, lanes * DYN_MOMENTS, sizeof(float));
    if (rows > DYN_FEW_ROWS) {
        dyn_pairs_reserve_queries(softmax, head, (int)(lanes / DYN_PANEL), arena);
        dyn_shorts_reserve_queries(softmax, head, arena);
    }
}

void dyn_softmax_begin(dyn_softmax *softmax, const dyn_head *head, int64_t first_row, int rows) {
    softmax->head = head;
    softmax->first_row = first_row;
    softmax->rows = rows;
    softmax->tried_split = softmax->has_split = softmax->has_shorts = false;
    softmax->tolerance = 0;
    softmax->in_pairs = rows > DYN_FEW_ROWS && dyn_runs_in_pairs(head);
    int size = head->head_size;
    int lanes = rows <= DYN_FEW_ROWS ? rows : (int)dyn_round_up(rows, DYN_PANEL);
    bool has_sink = head->sink > -FLT_MAX;
    for (int r = 0; r < lanes; r++) {
        softmax->maxima[r] = has_sink ? head->sink : -FLT_MAX;
        float *moments = softmax->moments + r * DYN_MOMENTS;
        moments[DYN_DROPPED] = moments[DYN_VARIANCE] = 0;
        softmax->sums[r] = moments[DYN_SQUARES] = has_sink ? 1 : 0;
    }
    memset(softmax->outputs, 0, sizeof(float) * (size_t)lanes * dyn_padded_size(head->value_size));
    if (rows <= DYN_FEW_ROWS) {
        for (int r = 0; r < rows; r++)
            dyn_copy_row(&head->q, first_row + r, size, softmax->queries + r * size);
        head->kernels->execute.scale(softmax->queries, (int64_t)rows * size, head->scale);
        return;
    }
    for (int r = 0; r < rows; r += DYN_PANEL) {
        int panel_rows = (int)dyn_min(DYN_PANEL, rows - r);
        if (softmax->in_pairs)
            dyn_pairs_begin_panel(softmax, r / DYN_PANEL, panel_rows);
        else
            dyn_read_query_panel(softmax, r, panel_rows, head->scale, softmax->queries + r * size);
    }
}

void dyn_softmax_add(dyn_softmax *softmax, const int32_t *keys, const float *multipliers,
                     int count) {
    softmax->multipliers = multipliers;
    if (softmax->known_scores)
        dyn_run_block_of_known_scores(softmax, keys, count);
    else if (softmax->rows <= DYN_FEW_ROWS)
        dyn_run_block_by_rows(softmax, keys, count);
    else
        dyn_run_block_by_panels(softmax, keys, count);
}

void dyn_softmax_hold(dyn_softmax *softmax) {
    int64_t lane = softmax->first_row % DYN_PANEL;
    int size = softmax->head->value_size;
    softmax->held_maxima[lane] = softmax->maxima[0];
    softmax->held_sums[lane] = softmax->sums[0];
    memcpy(softmax->held_outputs + lane * size, softmax->outputs, sizeof(float) * (size_t)size);
}

void dyn_softmax_resume(dyn_softmax *softmax) {
    int size = softmax->head->value_size;
    memcpy(softmax->maxima, softmax->held_maxima, sizeof(float) * (size_t)softmax->rows);
    memcpy(softmax->sums, softmax->held_sums, sizeof(float) * (size_t)softmax->rows);
    softmax->head->kernels->convert.transpose(softmax->held_outputs, size, softmax->rows, size,
                                              softmax->outputs, DYN_PANEL);
}

void dyn_softmax_finish(dyn_softmax *softmax, const dyn_matrix *output) {
    const dyn_head *head = softmax->head;
    for (int r = 0; head->log_sum_exp.data && r < softmax->rows; r++)
        dyn_write_row(&head->log_sum_exp, softmax->first_row + r, 1,
                      &(float){softmax->maxima[r] + logf(softmax->sums[r])});
    int size = head->value_size;
    int stride = dyn_padded_size(size);
    for (int first = 0; first < softmax->rows && size > 0; first += DYN_PANEL) {
        int rows = (int)dyn_min(DYN_PANEL, softmax->rows - first);
        float *by_row = softmax->outputs;
        if (softmax->rows > DYN_FEW_ROWS) {
            by_row = softmax->scratch;
            head->kernels->convert.transpose(softmax->outputs + first * stride, DYN_PANEL, size,
                                             rows, by_row, stride);
        }
        for (int r = 0; r < rows; r++, by_row += stride) {
            float sum = softmax->sums[first + r];
            head->kernels->execute.scale(by_row, size, sum == 0 ? 0 : 1 / sum);
            dyn_write_row(output, softmax->first_row + first + r, size, by_row);
        }
    }
}
