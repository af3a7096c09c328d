/* Cheap scores for a few rows at a time. */
#pragma once

#include "core/parallel.h"
#include "pack/packed.h"

typedef struct dyn_predictor dyn_predictor;

/* One call's predictor, with its options and its packed keys. */
typedef struct dyn_prediction {
    const dyn_predictor *predictor; /* NULL if the method predicts nothing */
    int query_pruning, bits;
    const dynattn_tensor *learned_q, *learned_k, *given;
    float left_out; /* the variance that "centered" may add to a score by leaving channels out */
    /* Set before packing. */
    const dyn_job *job;
    int tile_rows, most_rows;
    /* Set by packing. `memory` is freed after the call. */
    void *packed, *memory;
    size_t packed_bytes;
} dyn_prediction;

/* One worker's use of a prediction. */
typedef struct dyn_estimator {
    const dyn_prediction *prediction;
    void *scratch;
    dyn_stopwatch *watch;
} dyn_estimator;

enum { DYN_TAKES_PRUNING = 1, DYN_TAKES_BITS = 2, DYN_TAKES_CACHE = 4, DYN_TAKES_LEARNED = 8 };

/* Only `name` and `estimate` are required. */
struct dyn_predictor {
    const char *name;
    unsigned takes; /* the options that it reads */
    int bits;       /* by default */
    bool exact;     /* it gives the true scores, unless the query is pruned */
    bool by_tile;   /* a row's estimates depend on the other rows of its tile */
    bool modified;  /* the estimates already hold softcap, bias and ALiBi */
    unsigned packs; /* the forms of dyn_packed_head that it reads */
    dynattn_status (*pack)(dyn_prediction *prediction); /* for a form of its own */
    /* Gives a worker's scratch, for up to `most_rows` rows. It comes before packing. */
    void *(*reserve)(const dyn_prediction *prediction, dyn_arena *arena);
    /* Writes scale * q.k for `keys`, which start on a strip and may be overrun to the end of one,
     * at scores[row * stride + key - keys.begin]. */
    void (*estimate)(const dyn_estimator *e, const dyn_rows *rows, dyn_range keys, float *scores,
                     int64_t stride);
    /* A pair that does dyn_filter()'s work with no estimate leaving the registers. `begin` takes up
     * a tile. `filter` raises the margins, and knows nothing of modifiers. */
    void (*begin)(const dyn_estimator *e, const dyn_rows *tile);
    void (*filter)(const dyn_estimator *e, const dyn_rows *tile, dyn_range keys,
                   const float *thresholds, float roughness, float *margins);
};

extern const dyn_predictor dyn_exact_predictor, dyn_quantized_predictor, dyn_centered_predictor,
    dyn_learned_predictor, dyn_given_predictor;

/* For packed keys that are one allocation. `lay_out` is given the prediction, and sets `packed`. */
dynattn_status dyn_allocate_packed(dyn_prediction *prediction,
                                   void (*lay_out)(void *prediction, dyn_arena *arena));

/* The estimates with every modifier applied. Hidden keys get minus infinity, and so do those from
 * keys.end to the end of its strip. */
void dyn_estimate(const dyn_estimator *e, const dyn_rows *rows, dyn_range keys, float *scores,
                  int64_t stride);

/* Gives each key in `keys`, which lie in one segment and start on a strip, its margin: the most by
 * which its estimate for any row passes that row's threshold. It errs toward more.
 * `roughness` multiplies the variance that the estimate may leave out, at a cost in margins.
 * Margins count from the segment's start. A predictor with no filter needs [row][DYN_SEGMENT] of
 * `room`. */
void dyn_filter(const dyn_estimator *e, const dyn_rows *tile, dyn_range keys,
                const float *thresholds, float roughness, float *room, float margins[DYN_SEGMENT]);
