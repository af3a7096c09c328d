/* The callers' tensors as rows of floats. No other folder knows how an element is stored, or where
 * a row lies. */
#pragma once

#include "core/base.h"
#include "kernels/kernels.h"

typedef struct dyn_matrix dyn_matrix;

/* A way to store numbers: `elements` neighbours in a row share `bytes`. A format of more than one
 * element serves only for keys and values, whose rows must then be contiguous. */
typedef struct dyn_format {
    int elements, bytes;
    /* Reads the first `count` elements of a row. NULL for a mask's format. */
    void (*widen)(const dyn_matrix *m, const char *row, int64_t count, float *destination);
    bool has_kernels; /* the convert kernels know its dtype */
} dyn_format;

/* NULL for a number that names no format. */
const dyn_format *dyn_format_of(int dtype);

/* Strides are in bytes, and column_stride steps over format->elements columns. `data` is NULL for
 * an absent or empty matrix. */
struct dyn_matrix {
    const dyn_kernels *kernels;
    const dyn_format *format;
    char *data;
    int dtype;
    int64_t row_stride, column_stride;
    /* Optional: the rows lie in these pages, from row `first_row` of the first. Page p starts
     * p * page_step row strides after `data`. No row past the matrix's end may then be looked up.
     */
    const int32_t *pages;
    uint32_t page_rows, first_row;
    int32_t page_step;
};

/* tensor[item, head, row:, column:], where a dimension of 1 broadcasts. */
dyn_matrix dyn_matrix_of(const dyn_kernels *kernels, const dynattn_tensor *tensor, int64_t item,
                         int64_t head, int64_t row, int64_t column);

/* How many row strides after `data` a row of a paged matrix lies. */
static inline int32_t dyn_row_in_pool(const dyn_matrix *m, int64_t row) {
    if (m->page_rows == 1)
        return m->pages[row] * m->page_step;
    uint32_t at = m->first_row + (uint32_t)row;
    return m->pages[at / m->page_rows] * m->page_step + (int32_t)(at % m->page_rows);
}

static inline char *dyn_row_at(const dyn_matrix *m, int64_t row) {
    return m->data + (m->pages ? dyn_row_in_pool(m, row) : row) * m->row_stride;
}

/* Whether rows can be read in place: as floats, or as pairs of bf16 numbers. */
static inline bool dyn_holds_floats(const dyn_matrix *m) {
    return m->dtype == DYNATTN_F32 && m->column_stride == sizeof(float) &&
           (uintptr_t)m->data % sizeof(float) == 0;
}

static inline bool dyn_holds_bf16(const dyn_matrix *m, int columns) {
    return m->dtype == DYNATTN_BF16 && (m->column_stride == 2 || columns == 1);
}

static inline void dyn_copy_row(const dyn_matrix *m, int64_t row, int64_t columns,
                                float *destination) {
    m->format->widen(m, dyn_row_at(m, row), columns, destination);
}

/* The row as floats: in place if possible, else in `scratch`. */
static inline const float *dyn_read_row(const dyn_matrix *m, int64_t row, int64_t columns,
                                        float *scratch) {
    if (dyn_holds_floats(m))
        return (const float *)dyn_row_at(m, row);
    dyn_copy_row(m, row, columns, scratch);
    return scratch;
}

/* If its elements are adjacent. */
static inline int dyn_row_bytes(const dyn_matrix *m, int columns) {
    return (m->format->elements == 1 ? columns : columns / m->format->elements) * m->format->bytes;
}

static inline void dyn_prefetch_row(const dyn_matrix *m, int64_t row, int columns) {
    uintptr_t start = (uintptr_t)dyn_row_at(m, row);
    dyn_prefetch(start - start % 64, dyn_row_bytes(m, columns) + (int64_t)(start % 64));
}

/* Copied rows lie an odd number of cache lines apart, so that they spread over the cache's sets. */
static inline int64_t dyn_copy_stride(int64_t columns) {
    return (dyn_ceil_div(columns, 16) | 1) * 16;
}

/* Points `found` at up to DYN_BLOCK listed rows as floats, and then DYN_BLOCK_SLACK times at the
 * last. They go to `copies` if they need converting, or if they lie a multiple of `crowding` bytes
 * apart (a power of two, or 0 for never), since such rows share a few cache sets. */
void dyn_gather(const dyn_matrix *m, const int32_t *rows, int count, int columns, int64_t crowding,
                float *copies, const float **found);

/* The same in place, whatever the rows hold. */
void dyn_find_rows(const dyn_matrix *m, const int32_t *rows, int count, const char **found);

void dyn_write_row(const dyn_matrix *m, int64_t row, int64_t columns, const float *source);
void dyn_fill_row(const dyn_matrix *m, int64_t row, dyn_range columns, float value);
