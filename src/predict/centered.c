/* Estimates every row in integers: the tile's mean query meets all channels of the centred keys,
 * and each row's remainder meets only the quads of channels that matter. */
#include "predict/predictor.h"

typedef struct scratch {
    dyn_split_queries panels[DYNATTN_MAX_TILE_ROWS / DYN_PANEL];
    dyn_probe probe, single;
    float *rows;
} scratch;

static void *reserve(const dyn_prediction *prediction, dyn_arena *arena) {
    int64_t size = prediction->job->problem.q.shape[3];
    int quads = dyn_quads((int)size);
    scratch s = {.probe.quads = quads};
    for (int panel = 0; panel * DYN_PANEL < prediction->tile_rows; panel++) {
        s.panels[panel].mean = dyn_take(arena, size, sizeof(float));
        s.panels[panel].variance = dyn_take(arena, size, sizeof(float));
        s.panels[panel].remainder = dyn_take(arena, size * DYN_PANEL, sizeof(float));
    }
    s.rows = dyn_take(arena, size * DYN_PANEL, sizeof(float));
    s.probe.chosen = dyn_take(arena, quads + 1, sizeof(int32_t));
    s.probe.weights = dyn_take_zeros(arena, dyn_round_up(quads, 16), sizeof(float));
    s.probe.mean_steps = dyn_take(arena, 4 * quads, sizeof(float));
    s.probe.mean = dyn_take(arena, 2 * quads, sizeof(uint32_t));
    s.probe.mean_starts = dyn_take(arena, dyn_ceil_div(quads, DYN_MEAN_QUADS), sizeof(int32_t));
    s.probe.remainder = dyn_take(arena, 2 * quads * DYN_PANEL, sizeof(uint32_t));
    s.single.remainder = dyn_take_zeros(arena, 2 * quads * DYN_PANEL, sizeof(uint32_t));
    return dyn_place(arena, &s, sizeof s);
}

static void split(const dyn_rows *panel, float *restrict rows, dyn_split_queries *queries) {
    const dyn_head *head = panel->head;
    int size = head->head_size;
    for (int r = 0; r < panel->rows; r++)
        dyn_copy_row(&head->q, panel->first_row + r, size, rows + r * size);
    head->kernels->predict.centre_rows(rows, panel->rows, size, head->scale, queries->mean,
                                       queries->variance);
    if (panel->rows < DYN_PANEL)
        memset(queries->remainder, 0, sizeof(float) * DYN_PANEL * (size_t)size);
    head->kernels->convert.transpose(rows, size, panel->rows, size, queries->remainder, DYN_PANEL);
    queries->rows = panel->rows;
}

static void begin(const dyn_estimator *e, const dyn_rows *tile) {
    scratch *s = e->scratch;
    for (int first = 0; first < tile->rows; first += DYN_PANEL) {
        dyn_rows panel = dyn_part_of(tile, first, DYN_PANEL);
        split(&panel, s->rows, &s->panels[first / DYN_PANEL]);
    }
}

/* NULL if there can be no estimate. */
static dyn_probe *probe_for(const dyn_estimator *e, int panel, const dyn_level_segment *segment,
                            float roughness) {
    scratch *s = e->scratch;
    const dyn_kernels *kernels = &e->prediction->job->kernels;
    dyn_key_scales scales = dyn_segment_scales(segment);
    bool made =
        kernels->predict.make_probe(&s->panels[panel], &scales, roughness * e->prediction->left_out,
                                    kernels->predict.interleave, &s->probe);
    return made ? &s->probe : NULL;
}

/* For `count` keys from `first` on, the best row's sum and the mean's, times the gain. */
static void sum_levels(const dyn_predict_kernels *kernels, const dyn_probe *probe,
                       const dyn_level_segment *segment, int first, int count, float *sums) {
    const uint8_t *levels = dyn_segment_levels(segment) + first * probe->quads * 4;
    int bundles = (int)dyn_ceil_div(count, DYN_BUNDLE);
    memset(sums, 0, sizeof(float) * DYN_BUNDLE * (size_t)bundles);
    kernels->mean_estimates(probe, levels, bundles, sums);
    kernels->best_estimates(probe, levels, bundles, sums);
}

static void filter(const dyn_estimator *e, const dyn_rows *tile, dyn_range keys,
                   const float *thresholds, float roughness, float *margins) {
    const dyn_predict_kernels *kernels = &tile->head->kernels->predict;
    const dyn_level_segment *segment = dyn_segment_at(tile->head->packed, keys.begin);
    int first_key = (int)(keys.begin % DYN_SEGMENT);
    int count = (int)dyn_round_up(keys.end - keys.begin, DYN_STRIP);
    for (int first = 0; first < tile->rows; first += DYN_PANEL) {
        dyn_probe *probe = probe_for(e, first / DYN_PANEL, segment, roughness);
        if (!probe) {
            for (int key = 0; key < DYN_SEGMENT; key++)
                margins[key] = INFINITY;
            return;
        }
        float threshold = kernels->handicap(probe, thresholds + first);
        float best[DYN_SEGMENT];
        sum_levels(kernels, probe, segment, first_key, count, best);
        kernels->raise_margins(best, count, threshold, 1 / probe->gain, margins + first_key);
    }
    for (int word = first_key / 64; word < (first_key + count) / 64; word++)
        for (uint64_t bits = segment->unpacked[word]; bits; bits &= bits - 1)
            margins[64 * word + dyn_lowest_bit(bits)] = INFINITY;
}

/* Makes `single` the probe of one row of `probe`, with every other lane unable to win. */
static void isolate_row(const dyn_probe *probe, int interleave, int r, dyn_probe *single) {
    uint32_t *words = single->remainder;
    *single = *probe;
    single->rows = 1;
    single->remainder = words;
    for (int i = 0; i < probe->chosen_count * 4 / interleave; i++)
        words[i * DYN_PANEL] = probe->remainder[i * DYN_PANEL + r];
    for (int lane = 0; lane < DYN_PANEL; lane++)
        single->start[lane] = lane ? -DYN_ESTIMATE_LIMIT : probe->start[r];
}

static float exact_score(const dyn_head *head, int64_t row, int64_t key, float *scratch_rows) {
    int size = head->head_size;
    const float *q = dyn_read_row(&head->q, row, size, scratch_rows);
    const float *k = dyn_read_row(&head->k, key, size, scratch_rows + size);
    float sum = 0;
    for (int c = 0; c < size; c++)
        sum += q[c] * head->scale * k[c];
    return sum;
}

/* The filter's integers, row by row, for keys of one segment. Keys with no estimate are exact. */
static void estimate_segment(const dyn_estimator *e, const dyn_rows *rows, int panel,
                             dyn_range keys, float *scores, int64_t stride) {
    scratch *s = e->scratch;
    const dyn_head *head = rows->head;
    const dyn_level_segment *segment = dyn_segment_at(head->packed, keys.begin);
    const dyn_probe *probe = probe_for(e, panel, segment, 1);
    int count = (int)(keys.end - keys.begin);
    int first = (int)(keys.begin % DYN_SEGMENT);
    for (int r = 0; r < s->panels[panel].rows; r++, scores += stride) {
        if (probe) {
            isolate_row(probe, head->kernels->predict.interleave, r, &s->single);
            sum_levels(&head->kernels->predict, &s->single, segment, first, count, scores);
            for (int j = 0; j < count; j++)
                scores[j] = scores[j] / probe->gain + probe->offset[r];
        }
        for (int j = 0; j < count; j++)
            if (!probe || dyn_test_bit(segment->unpacked, first + j))
                scores[j] = exact_score(head, rows->first_row + panel * DYN_PANEL + r,
                                        keys.begin + j, s->rows);
    }
}

static void estimate(const dyn_estimator *e, const dyn_rows *rows, dyn_range keys, float *scores,
                     int64_t stride) {
    int tile_rows = e->prediction->tile_rows;
    for (int first = 0; first < rows->rows; first += tile_rows) {
        dyn_rows tile = dyn_part_of(rows, first, tile_rows);
        begin(e, &tile);
        for (int panel = 0; panel * DYN_PANEL < tile.rows; panel++) {
            float *panel_scores = scores + (first + panel * DYN_PANEL) * stride;
            for (int64_t key = keys.begin; key < keys.end;) {
                int64_t end = dyn_min(dyn_round_up(key + 1, DYN_SEGMENT), keys.end);
                estimate_segment(e, &tile, panel, (dyn_range){key, end},
                                 panel_scores + key - keys.begin, stride);
                key = end;
            }
        }
    }
}

const dyn_predictor dyn_centered_predictor = {.name = "centered",
                                              .takes = DYN_TAKES_CACHE,
                                              .bits = 32,
                                              .by_tile = true,
                                              .packs = DYN_PACKS_SEGMENTS,
                                              .reserve = reserve,
                                              .estimate = estimate,
                                              .begin = begin,
                                              .filter = filter};
