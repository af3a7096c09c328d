/* Listed rows of keys or values, for kernels that read them as they are stored. */
#pragma once

#include "tensor/matrix.h"

/* Rows as the step kernels take them are padded with zeros to this many columns. */
static inline int dyn_padded_columns(int columns) {
    return (int)dyn_round_up(columns, DYN_STEP_LANES);
}

/* Finds `count` rows, and reads none. `room` takes count + 1 pointers. */
dyn_row_list dyn_locate_rows(const dyn_matrix *m, const int32_t *rows, int count, int columns,
                             const char **room);

/* Whether the kernels can read the rows where they are. */
bool dyn_reads_in_place(const dyn_matrix *m, int columns);

/* If not, this replaces the located rows with padded copies. */
void dyn_copy_listed_rows(const dyn_matrix *m, float *copies, dyn_row_list *list);

/* A list of rows of floats, of a padded size, whose pointers are for the caller to fill in. */
static inline dyn_row_list dyn_list_floats(const char **rows, int count, int size) {
    return (dyn_row_list){rows, count, DYNATTN_F32, size, 0};
}

static inline void dyn_prefetch_rows(const dyn_row_list *list) {
    for (int j = 0; list->bytes && j < list->count; j++) {
        uintptr_t start = (uintptr_t)list->rows[j];
        dyn_prefetch(start - start % 64, list->bytes + (int64_t)(start % 64));
    }
}

/* Whether the same row of the next head lies nearer than the next row of the same head. */
static inline bool dyn_heads_interleave(const dynattn_tensor *t) {
    return t->shape[1] > 1 && t->stride[1] > 0 && t->stride[1] < t->stride[2];
}

/* Whether a row of every head, one after another, makes one longer row of a size that an int holds.
 */
static inline bool dyn_heads_adjoin(const dynattn_tensor *t) {
    return t->stride[3] == 1 && t->stride[1] == t->shape[3] && t->shape[3] > 1 &&
           t->shape[1] * t->shape[3] <= DYNATTN_MAX_LENGTH;
}
