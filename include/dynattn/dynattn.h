/* dynattn: dynamic sparse attention.
 *
 *     q, k -> predict -> select -> schedule -> execute -> output
 *
 * dynattn_attention() runs the stages fused, in memory linear in the length. Each stage is also a
 * function of its own.
 *
 * Every function is safe to call from several threads at once, never writes its inputs, never
 * prints or aborts, and gives the same bits for any thread count. Structs that may grow lead with
 * their size, which the dynattn_default_*() functions set; one from an earlier release is accepted,
 * with the fields that it lacks at their defaults. Returned strings are static.
 */
#ifndef DYNATTN_DYNATTN_H
#define DYNATTN_DYNATTN_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(_WIN32) && defined(DYNATTN_EXPORTS) /* set only while the libraries are built */
#define DYNATTN_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define DYNATTN_API __attribute__((visibility("default")))
#else
#define DYNATTN_API
#endif

#define DYNATTN_VERSION "0.2.0"

/* Larger sizes are refused with DYNATTN_UNSUPPORTED. */
#define DYNATTN_MAX_LENGTH (1 << 24)
#define DYNATTN_MAX_HEAD_SIZE 4096
#define DYNATTN_MAX_HEADS (1 << 24) /* batch x heads */
#define DYNATTN_MAX_TILE_ROWS 256
#define DYNATTN_MAX_LEVELS 8
#define DYNATTN_MAX_THREADS 1024

/* A batch item with at most this many rows is a decoding step. */
#define DYNATTN_MAX_STEP_ROWS 16

typedef enum dynattn_status {
    DYNATTN_OK = 0,
    DYNATTN_INVALID = 1,     /* an argument is wrong */
    DYNATTN_UNSUPPORTED = 2, /* a fair request that this build or machine cannot serve */
    DYNATTN_NO_MEMORY = 3
} dynattn_status;

/* Why this thread's last call failed, naming the argument. Valid until its next failure. */
DYNATTN_API const char *dynattn_last_error(void);

/* The DYNATTN_VERSION of the loaded library. */
DYNATTN_API const char *dynattn_version(void);

/* Names by index from 0, then NULL: every method, and the instruction sets that this CPU runs,
 * best first. */
DYNATTN_API const char *dynattn_method_name(int32_t index);
DYNATTN_API const char *dynattn_isa_name(int32_t index);

/* ---- Describing a problem ---- */

typedef enum dynattn_dtype {
    DYNATTN_F32 = 0,
    DYNATTN_BF16 = 1,
    DYNATTN_F16 = 2,
    DYNATTN_BOOL = 3, /* one byte; nonzero is true */
    /* ggml's blocks of 32 neighbours in a row, for k and v only. Each is an f16 scale, then what it
     * multiplies. The head size and strides are multiples of 32, but stride[3] is 1. */
    DYNATTN_Q8_0 = 4, /* 34 bytes: the scale and 32 signed bytes */
    DYNATTN_Q4_0 = 5  /* 18 bytes: the scale, then 16 bytes whose low halves hold the first 16
                       * numbers and whose high halves hold the rest, each with 8 added */
} dynattn_dtype;

/* A view of [batch, head, row, column]. Strides count elements, and may be zero or negative in an
 * input. No alignment is needed. An optional tensor is absent when `data` is NULL. */
typedef struct dynattn_tensor {
    void *data;
    int32_t dtype; /* a dynattn_dtype */
    int64_t shape[4];
    int64_t stride[4];
} dynattn_tensor;

static inline dynattn_tensor dynattn_contiguous(const void *data, dynattn_dtype dtype,
                                                int64_t batch, int64_t heads, int64_t rows,
                                                int64_t columns) {
    dynattn_tensor tensor = {(void *)data,
                             (int32_t)dtype,
                             {batch, heads, rows, columns},
                             {heads * rows * columns, rows * columns, columns, 1}};
    return tensor;
}

/* Where the queries stand among the keys, for `causal`, windows and ALiBi. */
typedef enum dynattn_alignment {
    DYNATTN_BOTTOM_RIGHT = 0, /* the last query stands at the last key, as with a key cache */
    DYNATTN_TOP_LEFT = 1      /* the first query stands at the first key, as in PyTorch */
} dynattn_alignment;

/* The rows [query_begin, query_end) and keys [key_begin, key_end) of one batch item that are not
 * padding. The item runs as if it had been cropped to them; its other output rows are zero. */
typedef struct dynattn_extent {
    int64_t query_begin, query_end;
    int64_t key_begin, key_end;
} dynattn_extent;

/* score = softcap(scale * q.k) + bias - alibi_slope * distance, and softmax over the visible keys.
 * A row that sees no key gives zeros. */
typedef struct dynattn_problem {
    size_t size;
    dynattn_tensor q; /* [B, H, Lq, D] */
    dynattn_tensor k; /* [B, Hkv, Lk, D]; Hkv divides H */
    dynattn_tensor v; /* [B, Hkv, Lk, Dv]; optional for predict and select */
    /* Optional, [B, H, Lq, Lk], where any dimension may be 1. A false mask entry hides its key,
     * and so does a bias of minus infinity or of its type's lowest finite value. */
    dynattn_tensor mask;
    dynattn_tensor bias;
    const dynattn_extent *extents; /* optional, [B] */
    const float *alibi_slopes;     /* optional, [H] */
    const float *sinks;            /* optional, [H]: a logit that only joins the denominator */
    double scale;                  /* NaN means 1 / sqrt(D) */
    double softcap;                /* cap * tanh(score / cap); 0 means none */
    int64_t window_before;         /* keys visible before a query's own; -1 means all */
    int64_t window_after;          /* keys visible after it; -1 means all */
    int32_t causal;
    int32_t alignment; /* a dynattn_alignment */

    /* Optional output of dynattn_attention() and dynattn_execute(), [B, H, Lq, 1]: the logarithm of
     * each row's softmax denominator, with its sink and its sampled keys' multipliers. Minus
     * infinity for padding, and for a row with no key and no sink. */
    dynattn_tensor log_sum_exp;

    /* Optional, [B, pages_per_item]. k and v are then pools, [pages, Hkv, page size, columns],
     * whose stride[0] is a multiple of stride[2], and an item's keys are those of its pages in
     * turn: Lk is pages_per_item * page size. Entries that lie outside an item's extent are not
     * read. */
    const int32_t *page_table;
    int64_t pages_per_item;

    /* Optional, for dynattn_attention() alone: B, when the queries of all B items are packed end to
     * end. q, the output and log_sum_exp then have a batch of 1, and `extents` gives each item's
     * rows in them. Those ranges must ascend without overlapping; rows between them are padding. k
     * and v have a batch of B, or are pools of pages, or have a batch of 1 in which `extents` gives
     * each item's keys. */
    int64_t packed_items;
} dynattn_problem;

static inline dynattn_problem dynattn_default_problem(void) {
    dynattn_problem problem;
    memset(&problem, 0, sizeof problem);
    problem.size = sizeof problem;
    problem.scale = NAN;
    problem.window_before = problem.window_after = -1;
    return problem;
}

/* ---- Choosing a method ---- */

typedef struct dynattn_sequence dynattn_sequence;
typedef struct dynattn_cache dynattn_cache;

/* A caller's own threads and memory. Each hook is optional; `allocate` and `release` come as a
 * pair, are called from the calling thread or its workers, and must outlive what they allocate. */
typedef struct dynattn_hooks {
    size_t size;
    void *user;
    /* Calls work(argument, i) once for each i in [0, count), in any order and with any degree of
     * parallelism, and returns when all have ended. */
    void (*parallel_for)(void *user, int32_t count, void (*work)(void *argument, int32_t index),
                         void *argument);
    void *(*allocate)(void *user, size_t bytes); /* as malloc */
    void (*release)(void *user, void *memory);
} dynattn_hooks;

/* Zero, NULL and NaN mean the method's own default. Setting an option that the method does not
 * read is an error. docs/methods.md gives each method's options. */
typedef struct dynattn_options {
    size_t size;
    const char *method; /* "tile" by default */

    /* predict */
    const char *predictor; /* "exact", "quantized", "centered" or "learned" */
    int32_t query_pruning; /* "quantized" keeps one of every 1, 2 or 4 query elements */
    int32_t bits;          /* "quantized" and "learned" round to 2 to 8 bits, or not with 32 */
    /* What "learned" multiplies in place of q and k: [B, H, Lq, R] and [B, Hkv, Lk, R], for any R.
     * dynattn_project() derives them from a layer's input. */
    const dynattn_tensor *learned_q, *learned_k;

    /* select */
    int32_t tile_rows;         /* rows that share one selection */
    int32_t m, n;              /* keys in a group, and the most that a group keeps */
    int32_t top_k;             /* keys that a tile keeps, for rules that count them */
    double density;            /* instead of top_k: the share of its visible keys, up to 1 */
    int32_t near_keys;         /* "window" keeps this many on each side of a row's own */
    int32_t global_tokens;     /* and this many first tokens, which also see every key */
    double threshold;          /* higher keeps less */
    int32_t level_count;       /* entries in `thresholds` and `levels` */
    const double *thresholds;  /* X:M group weights, descending */
    const int32_t *levels;     /* X:M keys kept above each weight, descending; n, n/2, ... */
    const float *head_factors; /* optional, [H]: multiplies each head's thresholds */
    int32_t never_dense;       /* stops "tile" from falling back to dense */

    /* running */
    int32_t threads; /* at most this many; in a program that uses OpenMP, the size of its team */
    const char *isa; /* one of dynattn_isa_name() */
    dynattn_cache *cache;
    const dynattn_hooks *hooks;

    /* select: the error that "tile" may give each row. It keeps the keys that matter and a sample
     * of the rest, so that the expected value of |output - exact|^2 / |exact|^2 is at most
     * tolerance^2. The default is 0.15, or 0.02 for a prefill that is not causal, and head_factors
     * multiplies it. Setting `threshold` instead drops keys outright, with no bound on the error.
     */
    double tolerance;

    /* running */
    dynattn_sequence *const *sequences; /* instead of `cache`, [B]; any entry may be NULL */
    /* The caller promises to report every key or value that it overwrites, by a crop or an
     * invalidation. A decoding step then skips its check, and so need not read most keys. */
    int32_t reports_changes;
} dynattn_options;

static inline dynattn_options dynattn_default_options(void) {
    dynattn_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    options.threshold = options.tolerance = NAN;
    return options;
}

/* What a call did. Density is kept / visible. */
typedef struct dynattn_stats {
    size_t size;
    /* Set by the caller. */
    int64_t *head_visible, *head_kept; /* optional, [H]: receive each head's counts */
    int32_t time_stages;               /* fill the *_seconds fields, at a cost of about 1% */
    /* Set by the library. */
    int64_t visible, kept;
    const char *path; /* "sparse" or "dense" */
    const char *isa;
    const char *note; /* why a call fell back to dense or to a lower instruction set, or "" */
    int64_t workspace_bytes;
    double pack_seconds, predict_seconds, select_seconds, execute_seconds; /* over all threads */
    /* Estimates, over all rows: the mean probability of the keys that were left out, and the root
     * mean square of each row's expected relative error, which `tolerance` limits. Both are NaN if
     * keys were dropped with no sample. */
    double dropped_weight, error;
} dynattn_stats;

static inline dynattn_stats dynattn_default_stats(void) {
    dynattn_stats stats;
    memset(&stats, 0, sizeof stats);
    stats.size = sizeof stats;
    return stats;
}

/* ---- The fused call ---- */

/* Writes `output`, [B, H, Lq, Dv] of any float type, which must not overlap an input. `options`
 * and `stats` may be NULL, here and below. After a failure `output` is unchanged. */
DYNATTN_API dynattn_status dynattn_attention(const dynattn_problem *problem,
                                             const dynattn_options *options,
                                             const dynattn_tensor *output, dynattn_stats *stats);

/* ---- Training ---- */

/* The gradients of some loss, each of any float type and shaped like what it belongs to. */
typedef struct dynattn_gradients {
    size_t size;
    dynattn_tensor output;  /* read */
    dynattn_tensor q, k, v; /* written; they must overlap no input, nor each other */
} dynattn_gradients;

/* The backward pass of dynattn_attention() with the same problem and options, which must have no
 * cache, page_table or log_sum_exp. It selects the same keys again and holds that choice fixed, so
 * it needs nothing from the forward pass. The bias, slopes and sinks get no gradient. After a
 * failure nothing is written. */
DYNATTN_API dynattn_status dynattn_backward(const dynattn_problem *problem,
                                            const dynattn_options *options,
                                            const dynattn_gradients *gradients);

/* DSA's path from a layer's input x to a token's approximate query or key for head n:
 * weights[n] * (reduction * x, 1), then turned as the model turns its own. */
typedef struct dynattn_projection {
    size_t size;
    dynattn_tensor input;     /* [B, 1, L, W] */
    dynattn_tensor reduction; /* [1, 1, K, W]; its zeros cost nothing */
    dynattn_tensor weights;   /* [1, N, R, K + 1] */
    /* Optional, [B, 1, L, T] with 2T <= R: rotary positions, which pair channel c with c + T. */
    dynattn_tensor cos, sin;
} dynattn_projection;

/* Writes `output`, [B, N, L, R], whose heads are fit for learned_q and learned_k. Only the options
 * under "running" may be set. */
DYNATTN_API dynattn_status dynattn_project(const dynattn_projection *projection,
                                           const dynattn_options *options,
                                           const dynattn_tensor *output);

/* ---- The stages ---- */

/* The keys kept by each tile of rows. A head has T = ceil(rows / tile_rows) tiles, the first of
 * which starts at its item's query_begin. Tile t of head h of item b has number
 * i = (b * heads + h) * T + t, and keeps indices[offsets[i]] up to indices[offsets[i + 1]], which
 * ascend strictly. A row attends to those of its tile's keys that it can see.
 *
 * To pass a pattern of your own, fill one in and leave `owner` NULL. */
typedef struct dynattn_pattern {
    size_t size;
    int64_t batch, heads, rows, keys, tile_rows;
    const int64_t *offsets; /* [batch * heads * T + 1], starting with 0 */
    const int32_t *indices;
    void *owner;
    /* Optional, one for each index: how many keys a sampled key stands for, which multiplies its
     * softmax weight. From 1 to 2^30; NULL means 1. */
    const float *multipliers;
} dynattn_pattern;

/* Writes the method's estimate of every score to `estimates`, [B, H, Lq, Lk] of any float type,
 * with minus infinity where a key is hidden. */
DYNATTN_API dynattn_status dynattn_predict(const dynattn_problem *problem,
                                           const dynattn_options *options,
                                           const dynattn_tensor *estimates);

/* Applies the method's rule to `estimates`. With NULL it predicts as it goes, and gives the very
 * pattern that dynattn_attention() executes with no cache or sequences. "tile" weighs keys by their
 * values; if problem->v is absent, it takes them to be unrelated and of equal length.
 *
 * Set pattern->size first, and release the result. */
DYNATTN_API dynattn_status dynattn_select(const dynattn_problem *problem,
                                          const dynattn_options *options,
                                          const dynattn_tensor *estimates, dynattn_pattern *pattern,
                                          dynattn_stats *stats);

/* Frees what dynattn_select() allocated. Does nothing to a caller's own pattern, or to NULL. */
DYNATTN_API void dynattn_pattern_release(dynattn_pattern *pattern);

/* An array that takes `slots` runs of at most `width` keys at once. */
typedef struct dynattn_block_shape {
    size_t size;
    int32_t slots, width;
    int32_t strip; /* a run's keys lie in one aligned strip of this many; 0 means anywhere */
    int32_t span;  /* a block's runs lie in at most this many strips; 0 means 1 */
} dynattn_block_shape;

/* A run of one tile's keys: pattern.indices[first] and the count - 1 after it. */
typedef struct dynattn_slot {
    int64_t tile; /* its number in the pattern */
    int64_t first;
    int64_t count;
} dynattn_slot;

/* Block i holds slots[offsets[i]] up to slots[offsets[i + 1]], all of one head. Blocks are ordered
 * by head, then by strip. Every index of the pattern is in exactly one slot. */
typedef struct dynattn_blocks {
    size_t size;
    int64_t count;
    const int64_t *offsets; /* [count + 1] */
    const dynattn_slot *slots;
    void *owner;
} dynattn_blocks;

/* Packs a pattern into blocks. Set blocks->size first, and release the result. `hooks` may be
 * NULL. */
DYNATTN_API dynattn_status dynattn_schedule(const dynattn_pattern *pattern,
                                            const dynattn_block_shape *shape,
                                            const dynattn_hooks *hooks, dynattn_blocks *blocks);

DYNATTN_API void dynattn_blocks_release(dynattn_blocks *blocks);

/* Exact attention over a pattern, in blocks of this CPU's own shape. Only the options under
 * "running" may be set. */
DYNATTN_API dynattn_status dynattn_execute(const dynattn_problem *problem,
                                           const dynattn_options *options,
                                           const dynattn_pattern *pattern,
                                           const dynattn_tensor *output, dynattn_stats *stats);

/* ---- Decoding ---- */

/* A sequence holds a summary of one sequence's keys and values in one layer, by which a decoding
 * step of "tile" reads few of them. The caller still owns k and v, and passes them whole. A step
 * adds new keys to the summary as it needs them, and "dense" leaves it as it is. A step
 * with no sequence is exact, unless never_dense is set.
 *
 * Keys count from the start of the item's extent, wherever they lie in memory, so a sequence may
 * take any place in any batch. Unless options.reports_changes is set, each step reads every key and
 * one value in 64. It then notices any overwritten key, and takes its value for new as well, but it
 * may miss a few values that change under the same keys. Report those in either case.
 *
 * Any item makes its sequence forget its own keys, which are the last, one for each row, and all
 * past them. A step also forgets those that its mask or window hides, and counts its own from the
 * last that it sees. Overwriting a forgotten key needs no report.
 *
 * One sequence serves one item of one call at a time; a second at once is DYNATTN_INVALID. `hooks`
 * may be NULL. */
DYNATTN_API dynattn_status dynattn_sequence_create(const dynattn_hooks *hooks,
                                                   dynattn_sequence **sequence);
DYNATTN_API void dynattn_sequence_destroy(dynattn_sequence *sequence);

/* Makes a sequence that starts with the same keys. The two share the summary of those, with no
 * copy, and are independent from then on, even on different threads. */
DYNATTN_API dynattn_status dynattn_sequence_fork(dynattn_sequence *source, dynattn_sequence **fork);

/* Forgets the keys from index `length` on. Crop to 0 for a new prompt or another shape. */
DYNATTN_API dynattn_status dynattn_sequence_crop(dynattn_sequence *sequence, int64_t length);

/* Reports that the keys or values in [begin, end) have been overwritten. */
DYNATTN_API dynattn_status dynattn_sequence_invalidate(dynattn_sequence *sequence, int64_t begin,
                                                       int64_t end);

/* A cache is one layer's sequence for each place in a batch. If the batch grows, the new items
 * start empty, and if it shrinks, the last ones are dropped. `hooks` may be NULL.
 *
 * One cache serves one call at a time; a second at once is DYNATTN_INVALID. */
DYNATTN_API dynattn_status dynattn_cache_create(const dynattn_hooks *hooks, dynattn_cache **cache);
DYNATTN_API void dynattn_cache_destroy(dynattn_cache *cache);

/* Forgets the keys from index `length` of k on. Crop to 0 for a new prompt or another shape. */
DYNATTN_API dynattn_status dynattn_cache_crop(dynattn_cache *cache, int64_t length);

/* Makes the batch `count` items, of which item i continues what was item sources[i]. It copies no
 * keys. */
DYNATTN_API dynattn_status dynattn_cache_reorder(dynattn_cache *cache, const int64_t *sources,
                                                 int64_t count);

/* ---- Running on threads that the host has already started ---- */

/* Some engines send every one of their threads into each operator, with an index and a count. A
 * team lets such threads share the work of dynattn's calls. `hooks` may be NULL. */
typedef struct dynattn_team dynattn_team;
DYNATTN_API dynattn_status dynattn_team_create(const dynattn_hooks *hooks, dynattn_team **team);
DYNATTN_API void dynattn_team_destroy(dynattn_team *team);

/* Each of `threads` threads calls this once, with its own `index`. Thread 0 runs lead(argument),
 * while the others poll for the loops that it starts with dynattn_team_for(). No thread returns
 * before `lead` has. The team can be used again at once, with any number of threads. */
DYNATTN_API dynattn_status dynattn_team_run(dynattn_team *team, int32_t index, int32_t threads,
                                            void (*lead)(void *argument), void *argument);

/* A parallel loop for `lead` to call. To run dynattn's calls on the team, set hooks.parallel_for
 * to this, hooks.user to the team, and options.threads to its size. Loops must not be nested. */
DYNATTN_API void dynattn_team_for(void *team, int32_t count,
                                  void (*work)(void *argument, int32_t index), void *argument);

#ifdef __cplusplus
}
#endif

#endif
