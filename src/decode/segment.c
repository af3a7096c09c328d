/* Packs a segment. */
#include "decode/segment.h"

#include <assert.h>

/* Derived: DYN_SEGMENT squared norms of up to this still have a sum that a float holds. */
#define LARGEST_SQUARE 1e30F
/* Derived: a value is an outlier when its squared distance is this many times the mean. Then at
 * most 8 are in one round, and no other moves the centre by over 1/64 of the usual distance. */
#define OUTLIER_RATIO 64
enum { OUTLIER_ROUNDS = 3, ROWS_AHEAD = 8 };

/* The keys or the values of the segment in hand. */
typedef struct packing {
    const dyn_step_kernels *kernels;
    const dyn_matrix *matrix;
    int columns, size; /* before and after padding */
    int64_t first_key;
    const uint64_t *live;
    dyn_segment *segment;
    int32_t keys[DYN_SEGMENT]; /* those that are live and not known to be outliers */
    int count;
    float *row, *zeros, *origin, *sums, *squares;
} packing;

static void list_keys(packing *p) {
    uint64_t regular[DYN_SEGMENT_WORDS];
    for (int word = 0; word < DYN_SEGMENT_WORDS; word++)
        regular[word] = p->live[word] & ~p->segment->outliers[word];
    p->count = (int)dyn_list_bits(regular, DYN_SEGMENT_WORDS, 0, p->keys);
}

static void take_up(packing *p, const dyn_matrix *matrix, int columns, float *scratch) {
    p->matrix = matrix;
    p->columns = columns;
    p->size = dyn_padded_columns(columns);
    memset(scratch, 0, sizeof(float) * DYN_PACKING_ROWS * (size_t)p->size);
    p->row = scratch;
    p->zeros = scratch + p->size;
    p->origin = scratch + 2 * p->size;
    p->sums = scratch + 3 * p->size;
    p->squares = scratch + 4 * p->size;
    list_keys(p);
}

static float *read_row(const packing *p, int i) {
    dyn_copy_row(p->matrix, p->first_key + p->keys[i], p->columns, p->row);
    return p->row;
}

/* Finds each channel's mean, and leaves its variance in p->squares. Rows with a number that is
 * huge or not finite become outliers. The sums are taken about the first row, so that a large
 * common offset costs no precision. */
static void find_moments(packing *p, float *mean) {
    size_t bytes = sizeof(float) * (size_t)p->size;
    memset(p->sums, 0, bytes);
    memset(p->squares, 0, bytes);
    int count = 0;
    for (int i = 0; i < p->count; i++) {
        if (i + ROWS_AHEAD < p->count)
            dyn_prefetch_row(p->matrix, p->first_key + p->keys[i + ROWS_AHEAD], p->columns);
        const float *row = read_row(p, i);
        if (!(p->kernels->squared_distance(row, p->zeros, p->size) < LARGEST_SQUARE)) {
            dyn_set_bit(p->segment->outliers, p->keys[i]);
            continue;
        }
        if (count++ == 0)
            memcpy(p->origin, row, bytes);
        p->kernels->add_moments(row, p->origin, p->size, p->sums, p->squares);
    }
    float inverse = 1 / (float)dyn_max(count, 1);
    for (int c = 0; c < p->size; c++) {
        float shift = p->sums[c] * inverse;
        float variance = p->squares[c] * inverse - shift * shift;
        mean[c] = p->origin[c] + shift;
        p->squares[c] = variance > 0 ? variance : 0;
    }
    list_keys(p);
}

/* Returns whether it found outliers, which have then distorted the centre. */
static bool measure_values(packing *p, float *centre, bool finds_outliers) {
    dyn_segment *segment = p->segment;
    find_moments(p, centre);
    float distances[DYN_SEGMENT];
    float total = 0;
    for (int i = 0; i < p->count; i++) {
        distances[i] = p->kernels->squared_distance(read_row(p, i), centre, p->size);
        total += distances[i];
    }
    segment->value_variance = total / (float)dyn_max(p->count, 1);
    memset(segment->ratios, 0, sizeof segment->ratios);
    bool found = false;
    for (int i = 0; i < p->count && segment->value_variance > 0; i++) {
        float ratio = distances[i] / segment->value_variance;
        segment->ratios[p->keys[i]] = (uint16_t)((dyn_bits_of_float(ratio) + 0x8000) >> 16);
        if (finds_outliers && ratio > OUTLIER_RATIO) {
            dyn_set_bit(segment->outliers, p->keys[i]);
            found = true;
        }
    }
    list_keys(p);
    return found;
}

static void encode_keys(packing *p, const dyn_segment_arrays *arrays) {
    find_moments(p, arrays->mean);
    float *inverses = p->sums;
    for (int c = 0; c < p->size; c++) {
        /* The floor keeps the inverse finite. A code is right for any positive deviation. */
        arrays->deviations[c] = sqrtf(p->squares[c]) + 1e-15F;
        inverses[c] = 1 / arrays->deviations[c];
    }
    if (p->count < DYN_SEGMENT)
        memset(arrays->codes, 0, DYN_SEGMENT * (size_t)p->size / 2);
    for (int i = 0; i < p->count; i++) {
        uint8_t *codes = arrays->codes + dyn_code_index(p->size / DYN_CODE_CHANNELS, p->keys[i], 0);
        float scale =
            p->kernels->encode_key(read_row(p, i), arrays->mean, inverses, p->size, codes);
        assert(scale > 0 && scale < INFINITY);
        p->segment->scales[p->keys[i]] = (uint16_t)(dyn_bits_of_float(scale) >> 16);
        memset(p->row + p->columns, 0, sizeof(float) * (size_t)(p->size - p->columns));
    }
}

void dyn_pack_keys(const dyn_head *head, int64_t first_key, const uint64_t *live, float *scratch,
                   dyn_segment *segment) {
    dyn_segment_shape shape = {dyn_padded_columns(head->head_size),
                               dyn_padded_columns(head->value_size)};
    dyn_segment_arrays arrays = dyn_arrays_of(segment, &shape);
    packing p = {
        .kernels = &head->kernels->step, .first_key = first_key, .live = live, .segment = segment};
    memset(segment, 0, sizeof *segment);
    take_up(&p, &head->k, head->head_size, scratch);
    encode_keys(&p, &arrays);
    take_up(&p, &head->v, head->value_size, scratch);
    int round = 0;
    while (measure_values(&p, arrays.centre, round < OUTLIER_ROUNDS))
        round++;
}
