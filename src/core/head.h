/* One query head of one batch item, cropped to its extent: rows and keys count from 0 here. */
#ifndef DYN_HEAD_H
#define DYN_HEAD_H

#include "core/base.h"
#include "kernels/kernels.h"

#include <dynattn/dynattn.h>

/* Strides are in bytes. `data` is NULL for an absent or empty matrix. */
typedef struct dyn_matrix {
    char *data;
    int dtype;
    int64_t row_stride, column_stride;
} dyn_matrix;

typedef struct dyn_head {
    const dyn_kernels *kernels;
    int64_t item, index, kv_index;
    int64_t query_begin, key_begin; /* where the crop starts in the caller's tensors */
    int64_t rows, keys;
    int head_size, value_size;
    int64_t shift;         /* row r stands at key r + shift */
    int64_t before, after; /* how far it sees from there */
    dyn_matrix q, k, v, mask, bias;
    float scale, softcap, slope, sink;
} dyn_head;

typedef struct dyn_range {
    int64_t begin, end;
} dyn_range;

dynattn_extent dyn_extent_of(const dynattn_problem *problem, int64_t item);

/* With `reads_values` false, problem->v is not looked at and value_size is 0. */
dyn_head dyn_head_of(const dynattn_problem *problem, const dyn_kernels *kernels, bool reads_values,
                     int64_t item, int64_t index);

/* tensor[item, head, row:, column:], where a dimension of 1 broadcasts. */
dyn_matrix dyn_matrix_of(const dynattn_tensor *tensor, int64_t item, int64_t head, int64_t row,
                         int64_t column);

/* The keys that causality and the window leave to at least one of these rows. */
static inline dyn_range dyn_reach(const dyn_head *head, int64_t first_row, int64_t rows) {
    int64_t position = first_row + head->shift;
    return (dyn_range){dyn_clamp(position - head->before, 0, head->keys),
                       dyn_clamp(position + rows + head->after, 0, head->keys)};
}

/* Whether rows can be read in place as floats. */
static inline bool dyn_is_plain(const dyn_matrix *m) {
    return m->dtype == DYNATTN_F32 && m->column_stride == sizeof(float) &&
           (uintptr_t)m->data % sizeof(float) == 0;
}

void dyn_copy_row(const dyn_kernels *kernels, const dyn_matrix *m, int64_t row, int64_t columns,
                  float *destination);

/* The row as floats: in place if possible, else in `scratch`. */
static inline const float *dyn_read_row(const dyn_kernels *kernels, const dyn_matrix *m,
                                        int64_t row, int64_t columns, float *scratch) {
    if (dyn_is_plain(m))
        return (const float *)(m->data + row * m->row_stride);
    dyn_copy_row(kernels, m, row, columns, scratch);
    return scratch;
}

void dyn_write_row(const dyn_kernels *kernels, const dyn_matrix *m, int64_t row, int64_t columns,
                   const float *source);

/* Writes `value` to the head's part of `tensor`, if there is one, but for `columns` of the rows in
 * its extent. */
void dyn_fill_padding(const dyn_head *head, const dynattn_tensor *tensor, dyn_range columns,
                      float value);

/* Reads up to DYN_PANEL rows of q, times `factor`, as panel[channel][DYN_PANEL], with zeros in the
 * lanes left over. `scratch` is of the panel's size. */
void dyn_read_query_panel(const dyn_head *head, int64_t first_row, int rows, float factor,
                          float *scratch, float *panel);

#endif
