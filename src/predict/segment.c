#include "predict/segment.h"

enum {
    HEADER_BYTES = (sizeof(dyn_segment) + 63) / 64 * 64,
    ORDER = 0,
    CENTRE,
    STEP,
    VARIANCE,
    ARRAYS,
    OUTLIER_OCTAVES = 4,        /* above the median key's largest element */
    LARGEST_EXPONENT = 127 + 40 /* so that squares stay finite */
};

/* By channel, while packing. */
typedef struct moments {
    float *row, *origin, *low, *high, *sum, *squares;
    int32_t *positions;
} moments;

enum { MOMENT_ARRAYS = 7 };

static size_t array_bytes(int quads) {
    return (size_t)dyn_round_up(quads, 4) * 4 * sizeof(float);
}

static void *array_of(const dyn_segment *segment, int which) {
    return (char *)segment + HEADER_BYTES + (size_t)which * array_bytes(segment->quads);
}

size_t dyn_segment_bytes(int head_size) {
    int quads = dyn_quads(head_size);
    return HEADER_BYTES + ARRAYS * array_bytes(quads) + (size_t)quads * 4 * DYN_SEGMENT;
}

size_t dyn_segment_scratch_bytes(int head_size) {
    return MOMENT_ARRAYS * array_bytes(dyn_quads(head_size));
}

dyn_key_scales dyn_segment_scales(const dyn_segment *segment) {
    return (dyn_key_scales){array_of(segment, ORDER), array_of(segment, CENTRE),
                            array_of(segment, STEP), array_of(segment, VARIANCE), segment->norm};
}

const uint8_t *dyn_segment_levels(const dyn_segment *segment) {
    return array_of(segment, ARRAYS);
}

static const float *read_key(const dyn_head *head, int64_t key, const moments *m) {
    return dyn_read_row(&head->k, key, head->head_size, m->row);
}

/* Lists the live keys that are not outliers, and returns how many. */
static int list_ordinary_keys(const dyn_head *head, int64_t first_key, const uint64_t *live,
                              const moments *m, int32_t *keys) {
    int count = (int)dyn_list_bits(live, DYN_SEGMENT_WORDS, 0, keys);
    uint8_t exponents[DYN_SEGMENT];
    int histogram[256] = {0};
    for (int i = 0; i < count; i++) {
        const float *key = read_key(head, first_key + keys[i], m);
        int16_t largest = 0;
        for (int c = 0; c < head->head_size; c++) {
            int16_t exponent = (int16_t)((dyn_bits_of_float(key[c]) >> 23) & 0xFF);
            largest = exponent > largest ? exponent : largest;
        }
        exponents[i] = (uint8_t)largest;
        histogram[largest]++;
    }
    int median = 0;
    for (int seen = histogram[0]; 2 * seen < count;)
        seen += histogram[++median];
    int ordinary = 0;
    for (int i = 0; i < count; i++) {
        /* The first key is an attention sink unlike the rest, and is always kept anyway. */
        bool first = first_key + keys[i] == 0;
        if (!first && exponents[i] < dyn_min(median + OUTLIER_OCTAVES, LARGEST_EXPONENT))
            keys[ordinary++] = keys[i];
    }
    return ordinary;
}

static void add_key(int size, const float *restrict key, const float *restrict origin,
                    float *restrict low, float *restrict high, float *restrict sum,
                    float *restrict squares) {
    for (int c = 0; c < size; c++) {
        float x = key[c] - origin[c];
        low[c] = x < low[c] ? x : low[c];
        high[c] = x > high[c] ? x : high[c];
        sum[c] += x;
        squares[c] += x * x;
    }
}

/* Leaves each channel's centre in `origin`, largest deviation in `high` and variance in
 * `squares`. Sums are taken about the first key, so a large constant channel costs no digits. */
static void measure_channels(const dyn_head *head, int64_t first_key, const int32_t *keys,
                             int count, const moments *m) {
    if (count == 0)
        return;
    int size = head->head_size;
    memset(m->low, 0, 4 * array_bytes(dyn_quads(size))); /* and the three after it */
    dyn_copy_row(&head->k, first_key + keys[0], size, m->origin);
    for (int i = 0; i < count; i++)
        add_key(size, read_key(head, first_key + keys[i], m), m->origin, m->low, m->high, m->sum,
                m->squares);
    for (int c = 0; c < size; c++) {
        float mean = m->sum[c] / (float)count;
        m->origin[c] += mean;
        m->high[c] = fmaxf(m->high[c] - mean, mean - m->low[c]);
        m->squares[c] = fmaxf(m->squares[c] / (float)count - mean * mean, 0);
    }
}

/* Strikes from the list the keys that lie far from the centre for their channels' variances, and
 * returns how many are left. Such a key coarsens the steps, and may owe its score to a channel that
 * a probe leaves out. Normal keys have a mean distance of `size`, and a variance of twice that. */
static int strike_distant_keys(const dyn_head *head, int64_t first_key, int32_t *keys, int count,
                               const moments *m) {
    int size = head->head_size;
    float *restrict precision = m->low;
    const float *restrict centre = m->origin;
    for (int c = 0; c < size; c++)
        precision[c] = m->squares[c] > 1e-30F ? 1 / m->squares[c] : 0;
    float limit = (float)size + 8 * sqrtf(2.0F * (float)size) + 16;
    int left = 0;
    for (int i = 0; i < count; i++) {
        const float *key = read_key(head, first_key + keys[i], m);
        float *restrict terms = m->sum;
        for (int c = 0; c < size; c++)
            terms[c] = (key[c] - centre[c]) * (key[c] - centre[c]) * precision[c];
        keys[left] = keys[i];
        left += head->kernels->execute.row_sum(terms, size) <= limit;
    }
    return left;
}

/* The estimate's 16 bits are shared between keys and queries, so wider heads get fewer levels. */
static float top_level(int head_size) {
    return fminf(fmaxf(floorf(250 / sqrtf((float)head_size)), 3), DYN_KEY_OFFSET - 1);
}

/* Orders the channels by variance, so that the quads that a probe leaves out are all quiet. */
static void write_scales(const dyn_head *head, const moments *m, dyn_segment *segment) {
    int size = head->head_size;
    int32_t *order = array_of(segment, ORDER);
    float *centre = array_of(segment, CENTRE);
    float *step = array_of(segment, STEP);
    float *variance = array_of(segment, VARIANCE);
    float top = top_level(size);
    for (int c = 0; c < size; c++) {
        int place = 0;
        for (int other = 0; other < size; other++)
            place += (m->squares[other] > m->squares[c]) |
                     ((m->squares[other] == m->squares[c]) & (other < c));
        bool varies = m->high[c] > 1e-30F;
        order[place] = c;
        centre[place] = m->origin[c];
        step[place] = varies ? m->high[c] / top : 0;
        variance[place] = m->squares[c];
        m->high[c] = varies ? top / m->high[c] : 0;
        m->positions[c] =
            (int32_t)dyn_level_index(segment->quads, head->kernels->predict.interleave, 0, place);
    }
}

static void write_levels(const dyn_head *head, int64_t first_key, const int32_t *keys, int count,
                         const moments *m, dyn_segment *segment) {
    int size = head->head_size;
    uint8_t *levels = array_of(segment, ARRAYS);
    memset(levels, DYN_KEY_OFFSET, (size_t)segment->quads * 4 * DYN_SEGMENT);
    const float *restrict centre = m->origin;
    const float *restrict factor = m->high;
    const int32_t *restrict positions = m->positions;
    float top = top_level(size);
    int32_t longest = 1;
    for (int i = 0; i < count; i++) {
        const float *key = read_key(head, first_key + keys[i], m);
        int16_t row[DYNATTN_MAX_HEAD_SIZE];
        int32_t squares = 0;
        for (int c = 0; c < size; c++) {
            float x = (key[c] - centre[c]) * factor[c];
            x = x < top ? x : top; /* the centre's own rounding can push a key past the top */
            x = x > -top ? x : -top;
            row[c] = (int16_t)((int32_t)(x + (DYN_KEY_OFFSET + 0.5F)) - DYN_KEY_OFFSET);
            squares += row[c] * row[c];
        }
        longest = squares > longest ? squares : longest;
        uint8_t *first =
            levels + dyn_level_index(segment->quads, head->kernels->predict.interleave, keys[i], 0);
        for (int c = 0; c < size; c++)
            first[positions[c]] = (uint8_t)(row[c] + DYN_KEY_OFFSET);
    }
    segment->norm = sqrtf((float)longest);
}

void dyn_segment_prefetch(const dyn_segment *segment, int head_size) {
    enum { BUNDLES = 2 }; /* the kernels fetch the others as they go */
    int quads = dyn_quads(head_size);
    const uint8_t *start = (const uint8_t *)segment;
    dyn_prefetch_levels(start, 0, offsetof(dyn_segment, prints));
    dyn_prefetch_levels(start, HEADER_BYTES,
                        (int64_t)(ARRAYS * array_bytes(quads)) + BUNDLES * quads * DYN_QUAD_BYTES);
}

bool dyn_segment_matches(const dyn_head *head, int64_t first_key, int offset, int stride,
                         void *scratch, const dyn_segment *segment) {
    for (int key = offset; key < DYN_SEGMENT + stride - 1; key += stride) {
        int at = (int)dyn_min(key, DYN_SEGMENT - 1);
        if (!dyn_test_bit(segment->unpacked, at) &&
            segment->prints[at % DYN_CHECK_STRIDE][at / DYN_CHECK_STRIDE] !=
                dyn_hash_row(&head->k, first_key + at, head->head_size, scratch))
            return false;
    }
    return true;
}

void dyn_segment_prefetch_check(const dyn_head *head, int64_t first_key, int offset,
                                const dyn_segment *segment) {
    dyn_prefetch((uintptr_t)segment, offsetof(dyn_segment, prints));
    dyn_prefetch((uintptr_t)segment->prints[offset], 1);
    dyn_prefetch((uintptr_t)segment->prints[DYN_CHECK_STRIDE - 1], 1);
    for (int key = offset; key < DYN_SEGMENT + DYN_CHECK_STRIDE - 1; key += DYN_CHECK_STRIDE)
        dyn_prefetch_row(&head->k, first_key + dyn_min(key, DYN_SEGMENT - 1), head->head_size);
}

void dyn_pack_segment(const dyn_head *head, int64_t first_key, const uint64_t *live, bool is_kept,
                      void *scratch, dyn_segment *segment) {
    int quads = dyn_quads(head->head_size);
    memset(scratch, 0, dyn_segment_scratch_bytes(head->head_size));
    memset(segment, 0, HEADER_BYTES + ARRAYS * array_bytes(quads));
    segment->quads = quads;
    memcpy(segment->live, live, sizeof segment->live);
    float *base = scratch;
    size_t n = array_bytes(quads) / sizeof(float);
    moments m = {base,         base + n,     base + 2 * n,          base + 3 * n,
                 base + 4 * n, base + 5 * n, (void *)(base + 6 * n)};

    int32_t keys[DYN_SEGMENT];
    int count = list_ordinary_keys(head, first_key, live, &m, keys);
    measure_channels(head, first_key, keys, count, &m);
    int measured = count;
    count = strike_distant_keys(head, first_key, keys, count, &m);
    if (count < measured)
        measure_channels(head, first_key, keys, count, &m);
    for (int i = 0; i < count; i++) {
        dyn_set_bit(segment->unpacked, keys[i]);
        if (is_kept)
            segment->prints[keys[i] % DYN_CHECK_STRIDE][keys[i] / DYN_CHECK_STRIDE] =
                dyn_hash_row(&head->k, first_key + keys[i], head->head_size, m.row);
    }
    for (int word = 0; word < DYN_SEGMENT_WORDS; word++)
        segment->unpacked[word] = ~segment->unpacked[word];
    write_scales(head, &m, segment);
    write_levels(head, first_key, keys, count, &m, segment);
}
