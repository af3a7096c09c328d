/* A key head's centres. They come from a sample of the keys that its first rows see, so that in a
 * causal call no later key affects an earlier row. Any centre is safe: a poor one only makes
 * the distances larger and the bytes coarser, and more keys are then kept. */
#include "head/visibility.h"
#include "pack/packed.h"

enum {
    SAMPLE = DYN_BLOCK, /* a mean of this many adds about 1% to the squared distances */
    SAMPLED_SEGMENTS = 8,
    LEAST_SPAN = 256,   /* keys; rows that see no more than these run dense */
    OUTLIER_OCTAVES = 4 /* of squared length, above the median */
};

/* Appends up to `wanted` of a segment's live keys before `end`, evenly spaced. */
static int sample_segment(const dyn_job *job, const dyn_head *head, int64_t segment, int64_t end,
                          int wanted, int32_t *sample) {
    uint64_t live[DYN_SEGMENT_WORDS];
    int32_t keys[DYN_SEGMENT];
    dyn_find_live_keys(job, head, segment * DYN_SEGMENT, live);
    int count = (int)dyn_list_bits(live, DYN_SEGMENT_WORDS, segment * DYN_SEGMENT, keys);
    while (count > 0 && keys[count - 1] >= end)
        count--;
    wanted = (int)dyn_min(wanted, count);
    for (int i = 0; i < wanted; i++)
        sample[i] = keys[(2 * i + 1) * count / (2 * wanted)];
    return wanted;
}

static int list_sample(const dyn_job *job, const dyn_head *head, int32_t *sample) {
    dyn_range seen = dyn_seen_range(&(dyn_rows){head, 0, 1});
    seen.end = dyn_min(dyn_max(seen.end, seen.begin + LEAST_SPAN), head->keys);
    int64_t first = seen.begin / DYN_SEGMENT;
    int64_t segments = dyn_max(dyn_ceil_div(seen.end, DYN_SEGMENT) - first, 1);
    int picks = (int)dyn_min(segments, SAMPLED_SEGMENTS);
    int count = 0;
    for (int i = 0; i < picks; i++)
        count += sample_segment(job, head, first + (2 * i + 1) * segments / (2 * picks), seen.end,
                                SAMPLE / picks, sample + count);
    /* A mask may hide most of those. */
    for (int64_t i = first; count < SAMPLE / 4 && i * DYN_SEGMENT < head->keys; i++)
        count += sample_segment(job, head, i, head->keys, SAMPLE - count, sample + count);
    return count;
}

static int exponent_of(float x) {
    return (int)(dyn_bits_of_float(x) >> 23 & 0xFF);
}

/* Removes the rows that are far longer than most, or not finite, and returns how many are left. */
static int strike_outliers(const dyn_row_size *sizes, int count, const float **rows) {
    int histogram[256] = {0};
    for (int j = 0; j < count; j++)
        histogram[exponent_of(sizes[j].squares)]++;
    int median = 0;
    for (int seen = histogram[0]; 2 * seen < count;)
        seen += histogram[++median];
    int left = 0;
    for (int j = 0; j < count; j++)
        if (exponent_of(sizes[j].squares) < median + OUTLIER_OCTAVES &&
            sizes[j].squares < DYN_LARGEST_SQUARES)
            rows[left++] = rows[j];
    return left;
}

/* Writes the mean of the sampled rows, and returns their mean squared distance from it. */
static float find_centre(const dyn_matrix *m, int size, const int32_t *sample, int count,
                         const dyn_pack_scratch *scratch, float *centre) {
    memset(centre, 0, sizeof(float) * (size_t)dyn_round_up(size, DYN_BYTE_PADDING));
    if (count == 0 || size == 0)
        return 0;
    const dyn_kernels *kernels = m->kernels;
    const float *rows[SAMPLE + DYN_BLOCK_SLACK];
    dyn_row_size sizes[SAMPLE];
    dyn_gather(m, sample, count, size, 0, scratch->copies, rows);
    kernels->bytes.measure_rows(rows, count, size, scratch->zeros, sizes);
    count = strike_outliers(sizes, count, rows);
    if (count == 0)
        return 0;
    float weights[SAMPLE];
    for (int j = 0; j < count; j++)
        weights[j] = 1 / (float)count;
    kernels->execute.row_values(weights, size, rows, count, 0, centre);
    kernels->bytes.measure_rows(rows, count, size, centre, sizes);
    float spread = 0;
    for (int j = 0; j < count; j++)
        spread += sizes[j].squares / (float)count;
    /* Differences of under a tenth of the centre itself should not set one value above another. */
    kernels->bytes.measure_rows(&(const float *){centre}, 1, size, scratch->zeros, sizes);
    return spread + 0.01F * sizes[0].squares;
}

void dyn_find_centres(const dyn_job *job, const dyn_head *head, const dyn_pack_scratch *scratch,
                      dyn_packed_head *packed) {
    int32_t sample[SAMPLE];
    int count = list_sample(job, head, sample);
    if (packed->rows)
        find_centre(&head->k, head->head_size, sample, count, scratch, packed->key_centre);
    packed->spread =
        find_centre(&head->v, head->value_size, sample, count, scratch, packed->value_centre) +
        DYN_LEAST_STEP * DYN_LEAST_STEP;
}
