/* Packs one segment of a key head, a strip at a time. */
#include "pack/packed.h"

#include "head/visibility.h"

static int padded(int size) {
    return (int)dyn_round_up(size, DYN_BYTE_PADDING);
}

dyn_packed_head dyn_packed_reserve(const dyn_head *head, int64_t keys, unsigned forms,
                                   dyn_arena *arena) {
    int64_t segments = dyn_ceil_div(keys, DYN_SEGMENT);
    dyn_packed_head packed = {.segment_bytes = dyn_segment_bytes(head->head_size),
                              .key_bytes = padded(head->head_size),
                              .row_bytes = padded(head->head_size) + padded(head->value_size)};
    if (forms & DYN_PACKS_SEGMENTS)
        packed.segments = dyn_take(arena, segments, packed.segment_bytes);
    if (forms & DYN_PACKS_DISTANCES) {
        packed.key_centre = dyn_take(arena, padded(head->head_size), sizeof(float));
        packed.value_centre = dyn_take(arena, padded(head->value_size), sizeof(float));
        packed.summaries = dyn_take(arena, keys, sizeof *packed.summaries);
        packed.log_distances = dyn_take(arena, segments * DYN_SEGMENT, sizeof(float));
    }
    if (forms & DYN_PACKS_BYTES)
        packed.rows = dyn_take(arena, keys, (size_t)packed.row_bytes);
    return packed;
}

dyn_pack_scratch dyn_pack_scratch_reserve(const dyn_head *head, unsigned forms, dyn_arena *arena) {
    int widest = (int)dyn_max(head->head_size, head->value_size);
    dyn_pack_scratch scratch = {
        .copies = dyn_take(arena, DYN_BLOCK * dyn_copy_stride(widest), sizeof(float))};
    scratch.zeros = dyn_take_zeros(arena, widest, sizeof(float));
    if (forms & DYN_PACKS_SEGMENTS) {
        scratch.columns = dyn_take(arena, head->head_size * DYN_COLUMN_STRIDE, sizeof(float));
        scratch.channels = dyn_take(arena, head->head_size, sizeof *scratch.channels);
    }
    return scratch;
}

/* The keys of a strip that exist. */
typedef struct strip {
    const dyn_head *head;
    const dyn_pack_scratch *scratch;
    const dyn_packed_head *packed;
    int64_t first_key;
    int count;
    uint64_t live;
    const float *rows[DYN_STRIP + DYN_BLOCK_SLACK];
    dyn_row_size sizes[DYN_STRIP];
} strip;

/* Always into copies, which then lie evenly apart. */
static void read_rows(strip *s, const dyn_matrix *m, int size) {
    int32_t keys[DYN_STRIP];
    for (int j = 0; j < s->count; j++)
        keys[j] = (int32_t)s->first_key + j;
    if (size > 0)
        dyn_gather(m, keys, s->count, size, 1, s->scratch->copies, s->rows);
}

/* Returns the live rows that are finite, and of a size that can be rounded. */
static uint64_t measure_rows(strip *s, int size, const float *centre) {
    s->head->kernels->bytes.measure_rows(s->rows, s->count, size, centre, s->sizes);
    uint64_t usable = 0;
    for (int j = 0; j < s->count; j++)
        usable |= (uint64_t)(s->sizes[j].squares < DYN_LARGEST_SQUARES) << j;
    return usable & s->live;
}

/* Rounds the `usable` rows, gives their steps, and writes zero levels for the others. Each step is
 * raised by up to an eighth, at random, so that the errors of equal rows average out. */
static void round_rows(strip *s, uint64_t usable, int size, const float *centre, bool are_keys,
                       float *steps) {
    float gains[DYN_STRIP];
    float by_length = are_keys ? 1.0F / DYN_LONGEST_KEY : 0;
    for (int j = 0; j < s->count; j++) {
        float a = s->sizes[j].largest * (1.0F / DYN_TOP_LEVEL);
        float b = sqrtf(s->sizes[j].chunk_squares) * by_length;
        float jitter = 1 + dyn_uniform((uint32_t)(s->first_key + j)) / 8;
        steps[j] = ((a > b ? a : b) + DYN_LEAST_STEP) * jitter;
        gains[j] = 1 / steps[j];
    }
    for (uint64_t bits = ~usable & dyn_bit_range(0, s->count); bits; bits &= bits - 1) {
        s->rows[dyn_lowest_bit(bits)] = centre;
        steps[dyn_lowest_bit(bits)] = gains[dyn_lowest_bit(bits)] = 0;
    }
    const dyn_packed_head *packed = s->packed;
    uint8_t *levels =
        packed->rows + s->first_key * packed->row_bytes + (are_keys ? 0 : packed->key_bytes);
    int offset = are_keys ? DYN_BYTE_OFFSET : 0;
    s->head->kernels->bytes.round_rows(s->rows, s->count, size, centre, gains, offset, levels,
                                       packed->row_bytes);
    for (int j = 0; size < padded(size) && j < s->count; j++)
        memset(levels + j * packed->row_bytes + size, offset, (size_t)(padded(size) - size));
}

static void pack_keys(strip *s) {
    const dyn_packed_head *packed = s->packed;
    int size = s->head->head_size;
    read_rows(s, &s->head->k, size);
    if (packed->segments)
        s->head->kernels->convert.transpose(s->scratch->copies, dyn_copy_stride(size), s->count,
                                            size, s->scratch->columns + s->first_key % DYN_SEGMENT,
                                            DYN_COLUMN_STRIDE);
    if (!packed->summaries)
        return;
    float steps[DYN_STRIP] = {0};
    uint64_t usable = packed->rows ? measure_rows(s, size, packed->key_centre) : 0;
    if (packed->rows)
        round_rows(s, usable, size, packed->key_centre, true, steps);
    for (int j = 0; j < s->count; j++)
        packed->summaries[s->first_key + j] = (dyn_key_summary){
            .key_step = steps[j], .key_squares = usable >> j & 1 ? s->sizes[j].squares : INFINITY};
}

static void pack_values(strip *s) {
    const dyn_packed_head *packed = s->packed;
    int size = s->head->value_size;
    read_rows(s, &s->head->v, size);
    float steps[DYN_STRIP] = {0};
    uint64_t usable = measure_rows(s, size, packed->value_centre);
    if (packed->rows)
        round_rows(s, usable, size, packed->value_centre, false, steps);
    float *log_distances = packed->log_distances + s->first_key;
    for (int j = 0; j < s->count; j++)
        log_distances[j] = dyn_rough_log(0.5F + 0.5F * s->sizes[j].squares / packed->spread) / 2;
    for (int j = 0; j < s->count; j++) {
        dyn_key_summary *summary = packed->summaries + s->first_key + j;
        if (usable >> j & 1) {
            summary->value_step = steps[j];
            summary->value_squares = s->sizes[j].squares;
        } else {
            summary->key_squares = INFINITY;
            log_distances[j] = s->live >> j & 1 ? INFINITY : 0;
        }
    }
}

void dyn_pack_forms(const dyn_job *job, const dyn_head *head, int64_t first_key,
                    const dyn_pack_scratch *scratch, const dyn_packed_head *packed) {
    uint64_t live[DYN_SEGMENT_WORDS];
    dyn_find_live_keys(job, head, first_key, live);
    if (packed->log_distances)
        memset(packed->log_distances + first_key, 0, sizeof(float) * DYN_SEGMENT);
    for (int word = 0; word < DYN_SEGMENT_WORDS; word++) {
        strip s;
        s.head = head;
        s.scratch = scratch;
        s.packed = packed;
        s.first_key = first_key + word * DYN_STRIP;
        s.count = (int)dyn_clamp(head->keys - s.first_key, 0, DYN_STRIP);
        s.live = live[word];
        if (s.live) {
            pack_keys(&s);
            if (packed->summaries)
                pack_values(&s);
        }
        for (int j = 0; !s.live && packed->summaries && j < s.count; j++)
            packed->summaries[s.first_key + j] = (dyn_key_summary){.key_squares = INFINITY};
    }
    if (first_key == 0) /* an attention sink, which is unlike the rest and is always kept */
        dyn_clear_bit(live, 0);
    if (packed->segments)
        dyn_pack_levels(head->kernels, scratch->columns, head->head_size, live, scratch->channels,
                        (dyn_level_segment *)dyn_segment_at(packed, first_key));
}
