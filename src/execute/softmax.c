#include "execute/block.h"

#include <assert.h>
#include <float.h>

static void reserve_block(dyn_softmax *softmax, const dyn_head *head, dyn_arena *arena) {
    int widest = dyn_padded_size((int)dyn_max(head->head_size, head->value_size));
    softmax->scores = dyn_take(arena, (DYN_BLOCK + DYN_BLOCK_SLACK) * DYN_PANEL, sizeof(float));
    softmax->scratch = dyn_take(arena, DYN_PANEL * widest, sizeof(float));
    softmax->key_rows =
        dyn_take(arena, DYN_BLOCK * dyn_copy_stride(head->head_size), sizeof(float));
    softmax->value_rows =
        dyn_take(arena, DYN_BLOCK * dyn_copy_stride(head->value_size), sizeof(float));
    softmax->zeros = dyn_take_zeros(arena, widest, sizeof(float));
    softmax->held_outputs = dyn_take(arena, DYN_PANEL * head->value_size, sizeof(float));
}

void dyn_softmax_reserve(dyn_softmax *softmax, const dyn_head *head, int rows, unsigned packs,
                         const dyn_softmax *sibling, dyn_arena *arena) {
    if (sibling)
        *softmax = *sibling;
    else
        reserve_block(softmax, head, arena);
    int64_t lanes = dyn_round_up(rows, DYN_PANEL);
    softmax->queries = dyn_take(arena, lanes * head->head_size, sizeof(float));
    softmax->outputs = dyn_take(arena, lanes * dyn_padded_size(head->value_size), sizeof(float));
    dyn_row_sums *s = &softmax->sums;
    float **by_row[] = {&s->maxima,
                        &s->sums,
                        &s->dropped,
                        &s->key_variances,
                        &s->row_variances,
                        &softmax->output_squares,
                        &softmax->offset_squares};
    for (size_t i = 0; i < sizeof by_row / sizeof *by_row; i++)
        *by_row[i] = dyn_take(arena, lanes, sizeof(float));
    int panels = (int)(lanes / DYN_PANEL);
    if (rows > DYN_FEW_ROWS || packs & DYN_PACKS_DISTANCES)
        dyn_bf16_reserve(softmax, head, panels, !sibling, arena);
    if (packs & DYN_PACKS_BYTES)
        dyn_bytes_reserve(softmax, head, panels, !sibling, arena);
}

static void clear_sums(dyn_softmax *softmax, int lanes) {
    const dyn_head *head = softmax->head;
    const dyn_row_sums *s = &softmax->sums;
    bool has_sink = head->sink > -FLT_MAX;
    for (int r = 0; r < lanes; r++) {
        s->maxima[r] = has_sink ? head->sink : -FLT_MAX;
        s->sums[r] = has_sink ? 1 : 0;
        s->dropped[r] = s->key_variances[r] = s->row_variances[r] = 0;
    }
    memset(softmax->outputs, 0, sizeof(float) * (size_t)lanes * dyn_padded_size(head->value_size));
}

void dyn_softmax_begin(dyn_softmax *softmax, const dyn_rows *tile, bool sampled) {
    const dyn_head *head = softmax->head = tile->head;
    int rows = softmax->rows = tile->rows;
    softmax->first_row = tile->first_row;
    assert(!sampled || (head->packed && head->packed->summaries));
    softmax->by_rows = rows <= DYN_FEW_ROWS && !sampled;
    softmax->is_inexact = false;
    softmax->rounding = (dyn_query_rounding){INFINITY, INFINITY};
    clear_sums(softmax, softmax->by_rows ? rows : (int)dyn_round_up(rows, DYN_PANEL));
    if (softmax->by_rows) {
        int size = head->head_size;
        for (int r = 0; r < rows; r++)
            dyn_copy_row(&head->q, tile->first_row + r, size, softmax->queries + r * size);
        head->kernels->execute.scale(softmax->queries, (int64_t)rows * size, head->scale);
        return;
    }
    softmax->exact = dyn_runs_in_bf16(head) ? &dyn_bf16_precision : &dyn_f32_precision;
    softmax->exact->begin(softmax);
    if (sampled && head->packed->rows)
        dyn_byte_precision.begin(softmax);
}

void dyn_softmax_add(dyn_softmax *softmax, const dyn_block *block) {
    if (softmax->known_scores)
        dyn_run_block_of_known_scores(softmax, block->keys, block->count);
    else if (softmax->by_rows)
        dyn_run_block_by_rows(softmax, block->keys, block->count);
    else
        dyn_run_block_by_panels(softmax, block);
}

void dyn_softmax_measure(dyn_softmax *softmax) {
    const dyn_head *head = softmax->head;
    for (int first = 0; first < softmax->rows; first += DYN_PANEL)
        head->kernels->execute.measure_outputs(
            softmax->outputs + first * dyn_padded_size(head->value_size), head->value_size,
            softmax->sums.sums + first, head->packed->value_centre, softmax->output_squares + first,
            softmax->offset_squares + first);
}

void dyn_softmax_hold(dyn_softmax *softmax) {
    int64_t lane = softmax->first_row % DYN_PANEL;
    int size = softmax->head->value_size;
    softmax->held_maxima[lane] = softmax->sums.maxima[0];
    softmax->held_sums[lane] = softmax->sums.sums[0];
    memcpy(softmax->held_outputs + lane * size, softmax->outputs, sizeof(float) * (size_t)size);
}

void dyn_softmax_resume(dyn_softmax *softmax) {
    int size = softmax->head->value_size;
    memcpy(softmax->sums.maxima, softmax->held_maxima, sizeof(float) * (size_t)softmax->rows);
    memcpy(softmax->sums.sums, softmax->held_sums, sizeof(float) * (size_t)softmax->rows);
    softmax->head->kernels->convert.transpose(softmax->held_outputs, size, softmax->rows, size,
                                              softmax->outputs, DYN_PANEL);
}

void dyn_softmax_finish(dyn_softmax *softmax, const dyn_matrix *output) {
    const dyn_head *head = softmax->head;
    for (int r = 0; head->log_sum_exp.data && r < softmax->rows; r++)
        dyn_write_row(&head->log_sum_exp, softmax->first_row + r, 1,
                      &(float){softmax->sums.maxima[r] + logf(softmax->sums.sums[r])});
    int size = head->value_size;
    int stride = dyn_padded_size(size);
    for (int first = 0; first < softmax->rows && size > 0; first += DYN_PANEL) {
        int rows = (int)dyn_min(DYN_PANEL, softmax->rows - first);
        float *by_row = softmax->outputs;
        if (!softmax->by_rows) {
            by_row = softmax->scratch;
            head->kernels->convert.transpose(softmax->outputs + first * stride, DYN_PANEL, size,
                                             rows, by_row, stride);
        }
        for (int r = 0; r < rows; r++, by_row += stride) {
            float sum = softmax->sums.sums[first + r];
            head->kernels->execute.scale(by_row, size, sum == 0 ? 0 : 1 / sum);
            dyn_write_row(output, softmax->first_row + first + r, size, by_row);
        }
    }
}
