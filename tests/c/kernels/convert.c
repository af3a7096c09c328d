/* kernels/convert.h. Every result is exact. */
#include "check.h"

static int draw_dtype(void) {
    return timing ? DYNATTN_F16 : (int)random_below(3);
}

/* For the kernels that widen: any dtype that keys may have, and a row's length to suit it. */
static int draw_key_dtype(void) {
    return timing || one_in(2) ? draw_dtype() : PICK(DYNATTN_Q8_0, DYNATTN_Q4_0);
}

static int draw_length(int dtype, int least, int most) {
    return has_blocks(dtype) ? 32 * draw_size(2, least, most / 32) : draw_size(64, least, most);
}

/* Any bits, so every kind of number, at any alignment. */
static char *draw_bytes(int64_t count) {
    int unaligned = !timing && one_in(4);
    char *bytes = (char *)guarded((size_t)count + 2 * (size_t)unaligned) + unaligned;
    for (int64_t i = 0; i < count; i++)
        bytes[i] = (char)(timing      ? 0x3C
                          : one_in(4) ? PICK(0, 0x7C, 0x7F, 0x80)
                                      : random_below(256));
    return bytes;
}

static int32_t *draw_rows(int count, int total) {
    int32_t *rows = guarded(sizeof *rows * (size_t)count);
    for (int j = 0; j < count; j++)
        rows[j] = (int32_t)random_below(total);
    rows[random_below(count)] = total - 1;
    return rows;
}

/* Any NaN will do for a NaN. */
static void assert_elements(int dtype, const void *x, const void *expected, int64_t count) {
    for (int64_t at = 0; at < count * element_bytes(dtype); at += element_bytes(dtype)) {
        double own = load_element(dtype, (const char *)x + at);
        double plain = load_element(dtype, (const char *)expected + at);
        assert_near(own, plain, 0);
        assert_true(isnan(plain) || !signbit(own) == !signbit(plain));
    }
}

static void plain_widen(int dtype, const char *source, int64_t count, float *destination) {
    for (int64_t i = 0; i < count; i++)
        destination[i] = (float)load_from_row(dtype, source, i);
}

static void check_widen(const dyn_kernels *k) {
    int dtype = draw_key_dtype();
    int count = draw_length(dtype, 0, 3000);
    const char *source = draw_bytes(bytes_for(dtype, count));
    freeze_fixtures();
    float *own = draw_floats(count, 1), *plain = draw_floats(count, 1);
    CALL(k->convert.widen(dtype, source, count, own));
    plain_widen(dtype, source, count, plain);
    assert_elements(DYNATTN_F32, own, plain, count);
}

static void plain_widen_rows(int dtype, const char *source, int64_t row_bytes, const int32_t *rows,
                             int count, int size, float *destination, int64_t stride) {
    for (int j = 0; j < count; j++)
        plain_widen(dtype, source + rows[j] * row_bytes, size, destination + j * stride);
}

static void check_widen_rows(const dyn_kernels *k) {
    int dtype = draw_key_dtype();
    int total = draw_size(512, 1, 40), count = draw_size(DYN_BLOCK, 1, DYN_BLOCK);
    int size = draw_length(dtype, 1, 130), stride = size + draw_size(0, 0, 5);
    int64_t row_bytes = bytes_for(dtype, size) + draw_size(0, 0, 5);
    const char *source = draw_bytes((total - 1) * row_bytes + bytes_for(dtype, size));
    if (!timing && one_in(4)) {
        source += (total - 1) * row_bytes;
        row_bytes = -row_bytes;
    }
    const int32_t *rows = draw_rows(count, total);
    freeze_fixtures();
    int64_t span = (count - 1) * stride + size;
    float *own = draw_floats(span, 1), *plain = copy_floats(own, span);
    CALL(k->convert.widen_rows(dtype, source, row_bytes, rows, count, size, own, stride));
    plain_widen_rows(dtype, source, row_bytes, rows, count, size, plain, stride);
    assert_elements(DYNATTN_F32, own, plain, span);
}

static void plain_find_rows(const char *source, int64_t row_bytes, const int32_t *rows, int count,
                            const float **found) {
    for (int j = 0; j < count + DYN_BLOCK_SLACK; j++)
        found[j] = (const float *)(source + row_bytes * rows[j < count ? j : count - 1]);
}

static void check_find_rows(const dyn_kernels *k) {
    int count = draw_size(DYN_BLOCK, 1, DYN_BLOCK);
    int64_t row_bytes = 4 * draw_size(64, 0, 300);
    const char *source = guarded(1000 * (size_t)row_bytes);
    const int32_t *rows = draw_rows(count, 1000);
    freeze_fixtures();
    size_t bytes = sizeof(float *) * (size_t)(count + DYN_BLOCK_SLACK);
    const float **own = guarded(bytes), **plain = guarded(bytes);
    CALL(k->convert.find_rows(source, row_bytes, rows, count, own));
    plain_find_rows(source, row_bytes, rows, count, plain);
    assert_true(memcmp(own, plain, bytes) == 0);
}

/* Numbers of the 16-bit type, ties between two of them, and the floats beside those ties. */
static float *draw_near_ties(int dtype, int64_t count) {
    float *numbers = draw_floats(count, 1);
    for (int64_t i = 0; i < count && !timing; i++) {
        int bits = one_in(8) ? half_format_of(dtype).infinity - 1 : (int)random_below(0x10000);
        double low = from_half(dtype, (uint16_t)bits),
               high = from_half(dtype, (uint16_t)(bits + 1));
        high = isinf(high) ? 2 * low - from_half(dtype, (uint16_t)(bits - 1)) : high;
        float tie = (float)((low + high) / 2);
        const float choices[] = {
            (float)low, tie, nextafterf(tie, 0), nextafterf(tie, 2 * tie), INFINITY * numbers[i],
            numbers[i]};
        numbers[i] = choices[random_below(6)];
    }
    return numbers;
}

static void plain_narrow(int dtype, const float *source, int64_t count, char *destination) {
    for (int64_t i = 0; i < count; i++)
        store_element(dtype, destination + i * element_bytes(dtype), source[i]);
}

static void check_narrow(const dyn_kernels *k) {
    int dtype = draw_dtype();
    int count = draw_size(64, 0, 3000);
    const float *source = draw_near_ties(dtype, count);
    freeze_fixtures();
    char *own = draw_bytes(count * element_bytes(dtype));
    char *plain = draw_bytes(count * element_bytes(dtype));
    CALL(k->convert.narrow(dtype, source, count, own));
    plain_narrow(dtype, source, count, plain);
    assert_elements(dtype, own, plain, count);
}

static void plain_transpose(const void *source, int64_t source_stride, int rows, int columns,
                            void *destination, int64_t destination_stride) {
    const uint32_t *from = source;
    uint32_t *to = destination;
    for (int c = 0; c < columns; c++, from++, to += destination_stride)
        for (int r = 0; r < rows; r++)
            to[r] = from[r * source_stride];
}

static void check_transpose(const dyn_kernels *k) {
    int rows = draw_size(DYN_PANEL, 1, 70), columns = draw_size(64, 1, 70);
    int from_stride = columns + draw_size(0, 0, 5), to_stride = rows + draw_size(0, 0, 5);
    size_t from_bytes = 4 * (size_t)((rows - 1) * from_stride + columns);
    size_t to_bytes = 4 * (size_t)((columns - 1) * to_stride + rows);
    const void *source = copy_of(draw_bytes((int64_t)from_bytes), from_bytes);
    freeze_fixtures();
    void *own = guarded(to_bytes), *plain = guarded(to_bytes);
    CALL(k->convert.transpose(source, from_stride, rows, columns, own, to_stride));
    plain_transpose(source, from_stride, rows, columns, plain, to_stride);
    assert_true(memcmp(own, plain, to_bytes) == 0);
}

static void plain_pair_up(const float *panel, int pairs, uint32_t *words) {
    for (int i = 0; i < pairs * DYN_PANEL; i++) {
        const float *first = panel + i + i / DYN_PANEL * DYN_PANEL;
        words[i] =
            to_half(DYNATTN_BF16, first[0]) + 0x10000U * to_half(DYNATTN_BF16, first[DYN_PANEL]);
    }
}

static void check_pair_up(const dyn_kernels *k) {
    int pairs = draw_size(32, 1, 50);
    const float *panel = draw_near_ties(DYNATTN_BF16, 2 * pairs * DYN_PANEL);
    freeze_fixtures();
    size_t bytes = sizeof(uint32_t) * DYN_PANEL * (size_t)pairs;
    uint32_t *own = guarded(bytes), *plain = guarded(bytes);
    CALL(k->convert.pair_up(panel, pairs, own));
    plain_pair_up(panel, pairs, plain);
    assert_elements(DYNATTN_BF16, own, plain, 2 * pairs * DYN_PANEL);
}

static bool plain_pair_rows(const char *const *rows, int pairs, int size, uint32_t *words,
                            int64_t stride) {
    bool finite = true;
    for (int i = 0; i < 2 * pairs * size; i++) {
        uint16_t half = ((const uint16_t *)rows[i / size])[i % size];
        memcpy((char *)(words + i / size / 2 * stride + i % size) + i / size % 2 * 2, &half, 2);
        finite &= isfinite(from_half(DYNATTN_BF16, half)) != 0;
    }
    return finite;
}

/* Rows of floats, one of which may hold a number that is not finite. */
static const float **draw_float_rows(int count, int size) {
    const float **rows = guarded(sizeof *rows * (size_t)count);
    for (int j = 0, spoiled = timing ? -1 : (int)random_below(4 * count); j < count; j++) {
        float *row = draw_floats(size, 3);
        if (j == spoiled)
            row[random_below(size)] = one_in(2) ? NAN : -INFINITY;
        rows[j] = row;
    }
    return rows;
}

static void check_pair_rows(const dyn_kernels *k) {
    int pairs = draw_size(48, 1, 6), size = draw_size(64, 1, 70),
        stride = size + draw_size(0, 0, 3);
    bool finite = false;
    const char **rows = (const char **)draw_float_rows(2 * pairs, size);
    for (int j = 0; j < 2 * pairs; j++) {
        uint16_t *halves = guarded(2 * (size_t)size);
        for (int c = 0; c < size; c++)
            halves[c] = to_half(DYNATTN_BF16, ((const float *)rows[j])[c]);
        rows[j] = (const char *)halves;
    }
    freeze_fixtures();
    size_t bytes = sizeof(uint32_t) * (size_t)((pairs - 1) * stride + size);
    uint32_t *own = guarded(bytes), *plain = guarded(bytes);
    CALL(finite = k->convert.pair_rows(rows, pairs, size, own, stride));
    assert_int_equal(finite, plain_pair_rows(rows, pairs, size, plain, stride));
    assert_true(!finite || memcmp(own, plain, bytes) == 0);
}

const dyn_convert_kernels plain_convert = {
    .widen = plain_widen,
    .widen_rows = plain_widen_rows,
    .find_rows = plain_find_rows,
    .narrow = plain_narrow,
    .transpose = plain_transpose,
    .pair_up = plain_pair_up,
    .pair_rows = plain_pair_rows,
};

const slot convert_slots[] = {
    SLOT(convert.widen, check_widen),
    SLOT(convert.widen_rows, check_widen_rows),
    SLOT(convert.find_rows, check_find_rows),
    SLOT(convert.narrow, check_narrow),
    SLOT(convert.transpose, check_transpose),
    OPTIONAL_SLOT(convert.pair_up, check_pair_up),
    OPTIONAL_SLOT(convert.pair_rows, check_pair_rows),
    {0},
};
