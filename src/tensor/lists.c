#include "tensor/lists.h"

dyn_row_list dyn_locate_rows(const dyn_matrix *m, const int32_t *restrict rows, int count,
                             int columns, const char **restrict room) {
    const char *data = m->data;
    int64_t stride = m->row_stride;
    if (!m->pages)
        for (int j = 0; j < count; j++)
            room[j] = data + rows[j] * stride;
    else
        for (int j = 0; j < count; j++)
            room[j] = data + dyn_row_in_pool(m, rows[j]) * stride;
    room[count] = count > 0 ? room[count - 1] : NULL;
    int bytes = m->column_stride == m->format->bytes ? dyn_row_bytes(m, columns) : 0;
    return (dyn_row_list){room, count, m->dtype, columns, bytes};
}

bool dyn_reads_in_place(const dyn_matrix *m, int columns) {
    return m->format->has_kernels && m->column_stride == m->format->bytes &&
           columns % DYN_STEP_LANES == 0;
}

void dyn_copy_listed_rows(const dyn_matrix *m, float *copies, dyn_row_list *list) {
    int padded = dyn_padded_columns(list->size);
    for (int j = 0; j < list->count; j++, copies += padded) {
        memset(copies + list->size, 0, sizeof(float) * (size_t)(padded - list->size));
        m->format->widen(m, list->rows[j], list->size, copies);
        list->rows[j] = (const char *)copies;
    }
    list->rows[list->count] = list->rows[0];
    list->dtype = DYNATTN_F32;
    list->size = padded;
    list->bytes = padded * (int)sizeof(float);
}
