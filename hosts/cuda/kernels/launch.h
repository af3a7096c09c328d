/* What the host side hands to the kernels. Every pointer is to device memory, and has been
 * checked. A launcher queues its work and returns NULL, or the runtime's reason for refusing. */
#ifndef DYNATTN_CUDA_LAUNCH_H
#define DYNATTN_CUDA_LAUNCH_H

#include "dynattn/dynattn.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The first reach and its growth are fitted with tests/cuda/density.py. More rounds keep fewer
 * keys, but each has a fixed cost, which only a GPU can measure. */
enum {
    GPU_MAX_WIDTH = 128,
    GPU_TILE_ROWS = 128,   /* with fewer, the L2 cache would limit the gather of keys */
    GPU_NEAR_KEYS = 63,    /* always kept on either side of a tile's own keys */
    GPU_SELECT_ROWS = 256, /* packed queries come in multiples of this */
    GPU_SELECT_KEYS = 64,  /* and packed keys of this */
    GPU_FIRST_REACH = 512, /* keys on either side of a tile that its first sample covers */
    GPU_GROWTH_BITS = 2,   /* each round then reaches 4 times as far */
    GPU_ALL_KEYS = -1,     /* in place of a round: dense attention */
    GPU_SPLIT_KEYS = 1024, /* in one KV split */
    GPU_DOUBLING_BITS = 3, /* a key with n doublings is kept with probability 2^-n */
    GPU_MOST_DOUBLINGS = (1 << GPU_DOUBLING_BITS) - 1,
    GPU_MAX_GROUP = 64,   /* the largest M of X:M */
    GPU_MAX_FACTORS = 128 /* which travel with a launch, so that nothing need be copied */
};

/* [batch, head, row] of 16-bit rows, each aligned to 16 bytes and `chunks` x 16 bytes long. */
typedef struct gpu_rows {
    char *data;
    int64_t batch_stride, head_stride; /* in bytes */
    uint32_t row_stride;               /* so that a row's address is one instruction */
    int32_t chunks;
} gpu_rows;

typedef struct gpu_problem {
    gpu_rows q, k, v, output;
    const dynattn_extent *extents; /* optional */
    const float *sinks;            /* optional, [heads] */
    int64_t *counts;               /* optional, [heads][visible, kept] */
    double *errors;                /* optional, [sum of relative variances, rows] */
    uint32_t *kept;                /* optional, [batch][heads][tiles][ceil(keys / 32)] */
    uint8_t *doublings;            /* optional, [batch][heads][tiles][keys] */
    int32_t batch, heads, key_heads, rows, keys;
    int32_t width; /* 64 or 128: rows are read as if padded to it with zeros */
    int32_t dtype, causal, top_left;
    int32_t wgmma;                  /* run the Hopper variant of the kernels that have one */
    float scale;                    /* positive; takes q.k to a score in base 2 */
    float factors[GPU_MAX_FACTORS]; /* of thresholds or tolerance; all 1 if there are more heads */
} gpu_problem;

/* A channel's greatest value and its least value negated, as integers that order like floats. */
typedef struct gpu_range {
    uint32_t high, negated_low;
} gpu_range;

/* One key head's values. */
typedef struct gpu_values {
    float centre[GPU_MAX_WIDTH];
    float typical; /* dyn_row_distance_squared() of an output that is like a median value */
} gpu_values;

/* A row's score in base 2 is taken to be unit x the integers' product + offset. */
typedef struct gpu_estimate {
    float unit, offset;
} gpu_estimate;

/* A row's sums over its kept keys, of weights w = exp2(score - peak) / p for inclusion probability
 * p. The last two make up the Horvitz-Thompson estimate of the variance. */
typedef struct gpu_sums {
    float peak, total; /* the greatest score, and the sum of w */
    float squares;     /* of w w (1 - p) */
    float distances;   /* of w w (1 - p) |v - centre|^2 */
} gpu_sums;

/* What a row carries from round to round. Its weights are divided by sums.total. */
typedef struct gpu_budget {
    gpu_sums sums;
    float threshold, highest; /* of the latest sample, and of any */
    float result;             /* dyn_relative_variance(), after the last round */
} gpu_budget;

/* The plan of a "tile" or "dense" call. The latter has no buffers, unless it has KV splits. */
typedef struct gpu_tile {
    /* For all heads. */
    gpu_range *key_ranges;   /* [batch x key_heads][width] */
    char *keys;              /* [batch x key_heads][padded_keys][width] int8, in fragment order */
    char *queries;           /* [batch x heads][padded_rows][width] int8 */
    gpu_estimate *estimates; /* [batch x heads][padded_rows] */
    gpu_values *values;      /* [batch x key_heads], if sampling */
    float *distances;        /* [batch x key_heads][padded_keys]: |v - centre|^2, if sampling */
    /* For the heads in progress: `head_count` of batch x heads, in whole GQA groups. */
    int32_t first_head, head_count;
    uint32_t *bitmaps;   /* [head_count][tiles][planes][padded_keys / 32] */
    int32_t *thresholds; /* [head_count][padded_rows], on the integers' product */
    gpu_sums *sums;      /* [head_count][splits][padded_rows]; the last two are of one round */
    gpu_budget *budgets; /* [head_count][padded_rows], if sampling */
    uint32_t *failed;    /* [head_count][tiles]: whether it must run again dense, if sampling */
    gpu_rows partials;   /* [batch][heads][splits x rows]: each KV split's output */

    int32_t padded_rows, padded_keys; /* there are padded_rows / GPU_TILE_ROWS tiles */
    int32_t planes, splits;
    int32_t round, first_reach;
    int32_t samples; /* by `tolerance`; otherwise keys under `threshold` are dropped outright */
    float threshold, tolerance;
} gpu_tile;

typedef struct gpu_xm {
    gpu_rows q, k;                        /* what the estimate multiplies */
    gpu_range *query_ranges, *key_ranges; /* [batch][width]; absent unless `largest` is set */
    int32_t query_pruning;
    int32_t largest; /* the largest quantised magnitude; 0 for no rounding */
    int32_t m, threshold_count;
    float thresholds[DYNATTN_MAX_LEVELS];
    int32_t kept_counts[DYNATTN_MAX_LEVELS]; /* the X for each threshold */
} gpu_xm;

typedef struct gpu_vectors {
    const int64_t *offsets;
    const int32_t *indices;
    int64_t count;   /* entries in `indices` */
    int32_t height;  /* 4 or 8 */
    float *scores;   /* [count][height] */
    uint16_t *probs; /* [count][height] */
} gpu_vectors;

/* Makes `device` this thread's current one. `capability` is 80 for sm_80. */
const char *gpu_enter(int32_t device, int32_t *previous, int32_t *capability);
void gpu_leave(int32_t device, int32_t previous);
const char *gpu_zero(void *memory, size_t bytes, void *stream);

/* Copies 16-bit elements between any two views; columns that `from` lacks become zero. */
const char *gpu_copy(const dynattn_tensor *to, const dynattn_tensor *from, void *stream);

/* The first two give ranges for each batch item, and the last for each key head. */
typedef enum gpu_measured { GPU_QUERIES, GPU_KEYS, GPU_KEYS_BUT_FIRST } gpu_measured;
const char *gpu_measure(const gpu_problem *problem, gpu_measured what, gpu_range *ranges,
                        void *stream);

/* Once for a sparse call. */
const char *gpu_tile_pack(const gpu_problem *problem, const gpu_tile *plan, void *stream);
const char *gpu_tile_distances(const gpu_problem *problem, const gpu_tile *plan, void *stream);
/* The steps of plan->round, in order. Round 0 has only the last two. With GPU_ALL_KEYS,
 * gpu_tile_attend() runs the tiles that failed, or all of them if plan->failed is NULL. */
const char *gpu_tile_select(const gpu_problem *problem, const gpu_tile *plan, void *stream);
const char *gpu_tile_draw(const gpu_problem *problem, const gpu_tile *plan, void *stream);
const char *gpu_tile_attend(const gpu_problem *problem, const gpu_tile *plan, void *stream);
const char *gpu_tile_threshold(const gpu_problem *problem, const gpu_tile *plan, void *stream);
/* After the last round. */
const char *gpu_tile_merge(const gpu_problem *problem, const gpu_tile *plan, void *stream);
const char *gpu_tile_report(const gpu_problem *problem, const gpu_tile *plan, void *stream);

/* First fills xm->q and xm->k with pruned and rounded copies, unless they are q and k themselves.
 */
const char *gpu_xm_attend(const gpu_problem *problem, const gpu_xm *xm, void *stream);

const char *gpu_sddmm(const gpu_problem *problem, const gpu_vectors *vectors, void *stream);
const char *gpu_softmax(const gpu_problem *problem, const gpu_vectors *vectors, void *stream);
const char *gpu_spmm(const gpu_problem *problem, const gpu_vectors *vectors, void *stream);

#ifdef __cplusplus
}
#endif

#endif
