/* The "exact" and "quantized" predictors: dot products with the query pruned and both sides
 * rounded as DynaX does. Levels are multiplied as bytes where the instruction set can, and
 * otherwise as floats, with the same result. */
#include "predict/predictor.h"

#include "core/error.h"
#include "head/visibility.h"

#include "predict/levels.h"

typedef struct strips {
    const dyn_job *job;
    int bits;
    int64_t segments, strips;       /* of a head */
    float *keys;                    /* [item][key head][strip][channel][DYN_STRIP] */
    uint8_t *bytes;                 /* the same strips for strip_scores_bytes, or NULL */
    bool *in_bytes;                 /* by strip: false if a key is not finite */
    float *query_peaks, *key_peaks; /* by task */
    float *rows;                    /* [worker][DYN_STRIP][channel] */
} strips;

typedef struct pruned_rows {
    float *elements; /* [row][kept], then one whole row */
    int32_t *places;
    int32_t *words; /* the same rows for strip_scores_bytes */
} pruned_rows;

static int64_t key_tasks_per_item(const strips *s) {
    return s->job->problem.k.shape[1] * s->segments;
}

static int64_t strip_index(const strips *s, const dyn_head *head, int64_t key) {
    int64_t key_head = head->item * s->job->problem.k.shape[1] + head->kv_index;
    return key_head * s->strips + key / DYN_STRIP;
}

static float *strip_of(const strips *s, const dyn_head *head, int64_t key) {
    return s->keys + strip_index(s, head, key) * head->head_size * DYN_STRIP;
}

static uint8_t *bytes_of(const strips *s, const dyn_head *head, int64_t key) {
    return s->bytes + strip_index(s, head, key) * dyn_byte_strip_size(head->head_size);
}

static dyn_head head_of_key_task(const strips *s, int64_t task) {
    int64_t kv_index = task / s->segments % s->job->problem.k.shape[1];
    return dyn_head_of(s->job, task / key_tasks_per_item(s), kv_index * dyn_group_size(s->job));
}

/* Transposes one segment. Keys that no query sees become zeros, and so cannot move the scale. */
static void pack_keys(void *argument, int worker, int64_t task) {
    strips *s = argument;
    dyn_head head = head_of_key_task(s, task);
    int size = head.head_size;
    int64_t first = task % s->segments * DYN_SEGMENT;
    uint64_t live[DYN_SEGMENT_WORDS];
    dyn_find_live_keys(s->job, &head, first, live);
    float *rows = s->rows + (int64_t)worker * DYN_STRIP * size;
    float peak = 0;
    for (int64_t key = first; key < dyn_min(first + DYN_SEGMENT, head.keys); key += DYN_STRIP) {
        for (int j = 0; j < DYN_STRIP; j++) {
            if (dyn_test_bit(live, key - first + j))
                dyn_copy_row(&head.k, key + j, size, rows + j * size);
            else
                memset(rows + j * size, 0, sizeof(float) * (size_t)size);
        }
        if (s->bits != 32)
            peak = dyn_raise_peak(peak, rows, DYN_STRIP * size);
        head.kernels->convert.transpose(rows, size, DYN_STRIP, size, strip_of(s, &head, key),
                                        DYN_STRIP);
    }
    s->key_peaks[task] = peak;
}

/* The size of a level, for an item whose tasks each found one of `peaks`. */
static float step_of(const strips *s, const dyn_head *head, const float *peaks, int64_t tasks) {
    return dyn_level_step(s->bits,
                          head->kernels->execute.row_max(peaks + head->item * tasks, tasks));
}

static void round_keys(void *argument, int worker, int64_t task) {
    (void)worker;
    const strips *s = argument;
    dyn_head head = head_of_key_task(s, task);
    float step = step_of(s, &head, s->key_peaks, key_tasks_per_item(s));
    int64_t first = task % s->segments * DYN_SEGMENT;
    for (int64_t key = first; key < dyn_min(first + DYN_SEGMENT, head.keys); key += DYN_STRIP) {
        float *strip = strip_of(s, &head, key);
        dyn_round_to_levels(s->bits, step, strip, DYN_STRIP * head.head_size);
        if (s->bytes)
            s->in_bytes[strip_index(s, &head, key)] =
                dyn_strip_to_bytes(strip, head.head_size, bytes_of(s, &head, key));
    }
}

static void measure_queries(void *argument, int worker, int64_t task) {
    strips *s = argument;
    int64_t heads = s->job->problem.q.shape[1];
    dyn_head head = dyn_head_of(s->job, task / heads, task % heads);
    float *scratch = s->rows + (int64_t)worker * DYN_STRIP * head.head_size;
    float peak = 0;
    for (int64_t row = 0; row < head.rows; row++)
        peak = dyn_raise_peak(peak, dyn_read_row(&head.q, row, head.head_size, scratch),
                              head.head_size);
    s->query_peaks[task] = peak;
}

static void lay_out(void *argument, dyn_arena *arena) {
    dyn_prediction *prediction = argument;
    const dyn_job *job = prediction->job;
    const int64_t *shape = job->problem.k.shape;
    strips s = {.job = job,
                .bits = prediction->bits,
                .segments = dyn_max(dyn_ceil_div(shape[2], DYN_SEGMENT), 1),
                .strips = dyn_ceil_div(shape[2], DYN_STRIP)};
    int64_t count = shape[0] * shape[1] * s.strips;
    s.keys = dyn_take(arena, count, sizeof(float) * DYN_STRIP * (size_t)shape[3]);
    if (job->kernels.predict.strip_scores_bytes && prediction->bits <= DYN_MOST_BYTE_BITS) {
        s.bytes = dyn_take(arena, count, (size_t)dyn_byte_strip_size((int)shape[3]));
        s.in_bytes = dyn_take(arena, count, sizeof(bool));
    }
    s.query_peaks = dyn_take_zeros(arena, shape[0] * job->problem.q.shape[1], sizeof(float));
    s.key_peaks = dyn_take(arena, shape[0] * key_tasks_per_item(&s), sizeof(float));
    s.rows = dyn_take(arena, job->workers * DYN_STRIP * shape[3], sizeof(float));
    prediction->packed = dyn_place(arena, &s, sizeof s);
}

static dynattn_status pack(dyn_prediction *prediction) {
    DYN_TRY(dyn_allocate_packed(prediction, lay_out));
    strips *s = prediction->packed;
    const dyn_job *job = prediction->job;
    int64_t items = job->problem.q.shape[0];
    dyn_run_tasks(&job->hooks, job->workers, items * key_tasks_per_item(s), pack_keys, s);
    if (s->bits != 32) {
        dyn_run_tasks(&job->hooks, job->workers, items * job->problem.q.shape[1], measure_queries,
                      s);
        dyn_run_tasks(&job->hooks, job->workers, items * key_tasks_per_item(s), round_keys, s);
    }
    return DYNATTN_OK;
}

static void *reserve(const dyn_prediction *prediction, dyn_arena *arena) {
    int size = (int)prediction->job->problem.q.shape[3];
    int64_t elements = (int64_t)(prediction->most_rows + 1) * size;
    pruned_rows rows;
    rows.elements = dyn_take(arena, elements, sizeof(float));
    rows.places = dyn_take(arena, elements, sizeof(int32_t));
    rows.words =
        dyn_take(arena, prediction->most_rows * dyn_byte_query_words(size), sizeof(int32_t));
    return dyn_place(arena, &rows, sizeof rows);
}

/* Keeps the largest in magnitude of every `group` neighbours; the lower index wins a tie. */
static void prune(const float *query, int size, int group, float *elements, int32_t *places) {
    for (int first = 0; first < size; first += group) {
        int best = first;
        for (int c = first + 1; c < first + group && c < size; c++)
            best = fabsf(query[c]) > fabsf(query[best]) ? c : best;
        *elements++ = query[best];
        *places++ = best * DYN_STRIP;
    }
}

static void estimate(const dyn_estimator *e, const dyn_rows *rows, dyn_range keys, float *scores,
                     int64_t stride) {
    const strips *s = e->prediction->packed;
    const dyn_head *head = rows->head;
    const pruned_rows *pruned = e->scratch;
    int size = head->head_size;
    int kept = (int)dyn_ceil_div(size, e->prediction->query_pruning);
    float query_step = step_of(s, head, s->query_peaks, s->job->problem.q.shape[1]);
    float key_step = step_of(s, head, s->key_peaks, key_tasks_per_item(s));
    float *scratch = pruned->elements + rows->rows * kept;
    for (int r = 0; r < rows->rows; r++)
        prune(dyn_read_row(&head->q, rows->first_row + r, size, scratch), size,
              e->prediction->query_pruning, pruned->elements + r * kept, pruned->places + r * kept);
    dyn_round_to_levels(s->bits, query_step, pruned->elements, rows->rows * kept);
    float factor = query_step * key_step * head->scale;
    bool in_bytes = s->bytes != NULL;
    for (int r = 0; r < rows->rows && in_bytes; r++)
        in_bytes = dyn_query_to_bytes(pruned->elements + r * kept, pruned->places + r * kept, kept,
                                      size, pruned->words + r * dyn_byte_query_words(size));
    const dyn_predict_kernels *kernels = &head->kernels->predict;
    for (int64_t key = keys.begin; key < keys.end; key += DYN_STRIP, scores += DYN_STRIP) {
        const float *strip = strip_of(s, head, key);
        const float *next = key + DYN_STRIP < keys.end ? strip + size * DYN_STRIP : strip;
        if (in_bytes && s->in_bytes[strip_index(s, head, key)])
            kernels->strip_scores_bytes(pruned->words, rows->rows, dyn_quads(size),
                                        bytes_of(s, head, key), factor, scores, stride);
        else if (kept == size)
            kernels->strip_scores_whole(pruned->elements, rows->rows, size, strip, next, factor,
                                        scores, stride);
        else
            for (int r = 0; r < rows->rows; r++)
                kernels->strip_scores(pruned->elements + r * kept, pruned->places + r * kept, kept,
                                      strip, factor, scores + r * stride);
    }
}

const dyn_predictor dyn_exact_predictor = {.name = "exact",
                                           .takes = DYN_TAKES_PRUNING,
                                           .bits = 32,
                                           .exact = true,
                                           .pack = pack,
                                           .reserve = reserve,
                                           .estimate = estimate};
const dyn_predictor dyn_quantized_predictor = {.name = "quantized",
                                               .takes = DYN_TAKES_PRUNING | DYN_TAKES_BITS,
                                               .bits = 8,
                                               .pack = pack,
                                               .reserve = reserve,
                                               .estimate = estimate};
