#include "tensor/matrix.h"

#include "kernels/floats.h"

#define FORMAT(format) extern const dyn_format format;
#include "tensor/formats.def"
#undef FORMAT

const dyn_format *dyn_format_of(int dtype) {
    static const dyn_format *const formats[] = {
#define FORMAT(format) &(format),
#include "tensor/formats.def"
    };
    return (size_t)dtype < sizeof formats / sizeof(const dyn_format *) ? formats[dtype] : NULL;
}

dyn_matrix dyn_matrix_of(const dyn_kernels *kernels, const dynattn_tensor *tensor, int64_t item,
                         int64_t head, int64_t row, int64_t column) {
    if (!tensor->data)
        return (dyn_matrix){.kernels = kernels, .format = &dyn_f32_format};
    const dyn_format *format = dyn_format_of(tensor->dtype);
    const int64_t index[4] = {item, head, row, column};
    int64_t stride[4];
    int64_t offset = 0;
    for (int axis = 0; axis < 4; axis++) {
        stride[axis] = tensor->shape[axis] > 1 ? tensor->stride[axis] * format->bytes : 0;
        if (format->elements > 1 && axis < 3)
            stride[axis] /= format->elements;
        offset += index[axis] < tensor->shape[axis] ? index[axis] * stride[axis] : 0;
    }
    return (dyn_matrix){.kernels = kernels,
                        .format = format,
                        .data = (char *)tensor->data + offset,
                        .dtype = tensor->dtype,
                        .row_stride = stride[2],
                        .column_stride = stride[3]};
}

/* How many row strides after `data` each listed row lies. */
static const int32_t *places_of(const dyn_matrix *m, const int32_t *rows, int count,
                                int32_t *room) {
    for (int j = 0; m->pages && j < count; j++)
        room[j] = dyn_row_in_pool(m, rows[j]);
    return m->pages ? room : rows;
}

void dyn_find_rows(const dyn_matrix *m, const int32_t *rows, int count, const char **found) {
    int32_t room[DYN_BLOCK];
    const int32_t *places = places_of(m, rows, count, room);
    for (int j = 0; j < count; j++)
        found[j] = m->data + places[j] * m->row_stride;
    for (int j = count; j < count + DYN_BLOCK_SLACK; j++)
        found[j] = found[count - 1];
}

void dyn_gather(const dyn_matrix *m, const int32_t *rows, int count, int columns, int64_t crowding,
                float *copies, const float **found) {
    const dyn_convert_kernels *convert = &m->kernels->convert;
    int32_t room[DYN_BLOCK];
    const int32_t *places = places_of(m, rows, count, room);
    if (dyn_holds_floats(m) && (!crowding || m->row_stride & (crowding - 1))) {
        convert->find_rows(m->data, m->row_stride, places, count, found);
        return;
    }
    int64_t stride = dyn_copy_stride(columns);
    if (m->format->has_kernels && m->column_stride == m->format->bytes)
        convert->widen_rows(m->dtype, m->data, m->row_stride, places, count, columns, copies,
                            stride);
    else
        for (int j = 0; j < count; j++)
            dyn_copy_row(m, rows[j], columns, copies + j * stride);
    for (int j = 0; j < count + DYN_BLOCK_SLACK; j++)
        found[j] = copies + dyn_min(j, count - 1) * stride;
}

void dyn_write_row(const dyn_matrix *m, int64_t row, int64_t columns, const float *source) {
    char *destination = dyn_row_at(m, row);
    if (m->column_stride == m->format->bytes) {
        m->kernels->convert.narrow(m->dtype, source, columns, destination);
        return;
    }
    for (int64_t column = 0; column < columns; column++)
        dyn_store(m->dtype, destination + column * m->column_stride, source[column]);
}

void dyn_fill_row(const dyn_matrix *m, int64_t row, dyn_range columns, float value) {
    float values[DYN_STRIP];
    for (int i = 0; i < DYN_STRIP; i++)
        values[i] = value;
    for (int64_t first = columns.begin; first < columns.end; first += DYN_STRIP) {
        dyn_matrix rest = *m;
        rest.data += first * m->column_stride;
        dyn_write_row(&rest, row, dyn_min(DYN_STRIP, columns.end - first), values);
    }
}
