#include "pack/segment.h"

enum {
    HEADER_BYTES = (sizeof(dyn_level_segment) + 63) / 64 * 64,
    ORDER = 0,
    CENTRE,
    STEP,
    VARIANCE,
    ARRAYS,
    /* A key is an outlier if its largest element is this many octaves above the median key's. It
     * would leave the others under two levels. */
    OUTLIER_OCTAVES = 4,
    LARGEST_EXPONENT = 127 + 40 /* so that squares stay finite */
};

/* A segment while it is packed. */
typedef struct packing {
    const dyn_kernels *kernels;
    float *columns;
    int size;
    dyn_channel *channels;
    uint64_t ordinary[DYN_SEGMENT_WORDS];
} packing;

static size_t array_bytes(int quads) {
    return (size_t)dyn_round_up(quads, 4) * 4 * sizeof(float);
}

static void *array_of(const dyn_level_segment *segment, int which) {
    return (char *)segment + HEADER_BYTES + (size_t)which * array_bytes(segment->quads);
}

size_t dyn_segment_bytes(int head_size) {
    int quads = dyn_quads(head_size);
    return HEADER_BYTES + ARRAYS * array_bytes(quads) + (size_t)quads * 4 * DYN_SEGMENT;
}

dyn_key_scales dyn_segment_scales(const dyn_level_segment *segment) {
    return (dyn_key_scales){array_of(segment, ORDER),
                            array_of(segment, CENTRE),
                            array_of(segment, STEP),
                            array_of(segment, VARIANCE),
                            segment->norm,
                            segment->top};
}

const uint8_t *dyn_segment_levels(const dyn_level_segment *segment) {
    return array_of(segment, ARRAYS);
}

static void strike_large_keys(packing *p) {
    int32_t exponents[DYN_SEGMENT];
    p->kernels->predict.find_exponents(p->columns, p->size, exponents);
    int histogram[256] = {0};
    for (int j = 0; j < DYN_SEGMENT; j++)
        histogram[exponents[j]] += dyn_test_bit(p->ordinary, j);
    int count = dyn_count_in(p->ordinary, DYN_SEGMENT_WORDS);
    int median = 0;
    for (int seen = histogram[0]; 2 * seen < count;)
        seen += histogram[++median];
    int limit = (int)dyn_min(median + OUTLIER_OCTAVES, LARGEST_EXPONENT);
    for (int j = 0; j < DYN_SEGMENT; j++)
        if (exponents[j] >= limit)
            dyn_clear_bit(p->ordinary, j);
}

/* Sums are taken about the first ordinary key, so a large constant channel costs no digits. The
 * keys that are left out become copies of that one, and so add nothing. */
static void measure_channels(const packing *p) {
    int32_t others[DYN_SEGMENT];
    int left_out = 0;
    int origin = -1;
    for (int j = 0; j < DYN_SEGMENT; j++) {
        if (!dyn_test_bit(p->ordinary, j))
            others[left_out++] = j;
        else if (origin < 0)
            origin = j;
    }
    for (int c = 0; c < p->size; c++) {
        float *column = p->columns + c * DYN_COLUMN_STRIDE;
        float first = origin < 0 ? 0 : column[origin];
        for (int i = 0; i < left_out; i++)
            column[others[i]] = first;
        p->channels[c] = p->kernels->predict.measure_channel(
            column, first, (int)dyn_max(DYN_SEGMENT - left_out, 1));
    }
}

/* Strikes the keys that lie far from the centre for their channels' variances, and returns whether
 * there were any. Such a key coarsens the steps, and may owe its score to a channel that a probe
 * leaves out. For normal keys the squared distance has a mean of `size` and a variance of twice
 * that, and the limit is over eight standard deviations out. */
static bool strike_distant_keys(packing *p) {
    float distances[DYN_SEGMENT];
    p->kernels->predict.find_distances(p->columns, p->size, p->channels, distances);
    float limit = (float)p->size + 8 * sqrtf(2.0F * (float)p->size) + 16;
    bool any = false;
    for (int word = 0; word < DYN_SEGMENT_WORDS; word++) {
        uint64_t distant = p->kernels->predict.above(distances + 64 * word, limit);
        any |= (distant & p->ordinary[word]) != 0;
        p->ordinary[word] &= ~distant;
    }
    return any;
}

/* So that no DYN_MEAN_QUADS quads of a key are longer than DYN_LONGEST_CHUNK: 31 from size 64 up.
 */
static float top_level(int head_size) {
    float channels = (float)dyn_min(head_size, 4 * DYN_MEAN_QUADS);
    return fminf(floorf(DYN_LONGEST_CHUNK / sqrtf(channels)), DYN_KEY_OFFSET - 1);
}

/* Orders the channels by variance, so that the quads that a probe leaves out are all quiet. */
static void write_scales(const packing *p, dyn_level_segment *segment) {
    int32_t *order = array_of(segment, ORDER);
    float *centre = array_of(segment, CENTRE);
    float *step = array_of(segment, STEP);
    float *variance = array_of(segment, VARIANCE);
    /* A variance's leading bits sort it, and its channel breaks ties. */
    int32_t ranks[DYNATTN_MAX_HEAD_SIZE];
    for (int c = 0; c < p->size; c++)
        ranks[c] =
            (int32_t)(dyn_bits_of_float(p->channels[c].variance) | (DYNATTN_MAX_HEAD_SIZE - 1)) - c;
    float top = segment->top;
    for (int c = 0; c < p->size; c++) {
        int place = 0;
        for (int other = 0; other < p->size; other++)
            place += ranks[other] > ranks[c];
        const dyn_channel *channel = p->channels + c;
        order[place] = c;
        centre[place] = channel->centre;
        step[place] = channel->deviation > 1e-30F ? channel->deviation / top : 0;
        variance[place] = channel->variance;
    }
}

static void write_levels(const packing *p, dyn_level_segment *segment) {
    dyn_key_scales scales = dyn_segment_scales(segment);
    uint8_t *levels = array_of(segment, ARRAYS);
    float squares[DYN_SEGMENT] = {0};
    for (int quad = 0; quad < segment->quads; quad++) {
        dyn_quad_source source = {.top = segment->top};
        for (int i = 0, place = 4 * quad; i < 4; i++, place++) {
            source.columns[i] = p->columns + scales.order[place] * DYN_COLUMN_STRIDE;
            source.centres[i] = scales.centre[place];
            source.gains[i] = scales.step[place] > 0 ? 1 / scales.step[place] : 0;
        }
        p->kernels->predict.write_levels(&source, p->kernels->predict.interleave,
                                         (int64_t)segment->quads * DYN_QUAD_BYTES,
                                         levels + quad * DYN_QUAD_BYTES, squares);
    }
    segment->norm = sqrtf(fmaxf(p->kernels->execute.row_max(squares, DYN_SEGMENT), 1));
}

void dyn_pack_levels(const dyn_kernels *kernels, float *columns, int head_size,
                     const uint64_t *live, dyn_channel *channels, dyn_level_segment *segment) {
    packing p = {.kernels = kernels, .size = head_size, .channels = channels};
    p.columns = columns;
    memcpy(p.ordinary, live, sizeof p.ordinary);
    strike_large_keys(&p);
    measure_channels(&p);
    if (strike_distant_keys(&p))
        measure_channels(&p);
    memset(segment, 0, HEADER_BYTES + ARRAYS * array_bytes(dyn_quads(head_size)));
    segment->quads = dyn_quads(head_size);
    segment->top = top_level(head_size);
    for (int word = 0; word < DYN_SEGMENT_WORDS; word++)
        segment->unpacked[word] = ~p.ordinary[word];
    write_scales(&p, segment);
    write_levels(&p, segment);
}
