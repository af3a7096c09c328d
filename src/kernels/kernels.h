/* The inner tiles, one table for each instruction set. Kernels never allocate, thread or fail, and
 * know nothing of masks, heads or storage strides. */
#ifndef DYN_KERNELS_H
#define DYN_KERNELS_H

#include <dynattn/dynattn.h>

#include <stdbool.h>

/* Callers pass constant sizes, which must reach the loops for sums to stay in registers. */
#define DYN_INLINE static inline __attribute__((always_inline))
#define DYN_UNROLL _Pragma("GCC unroll 16")

enum {
    /* A panel lays this many rows across the vector lanes, as [anything][DYN_PANEL]. Key and value
     * elements are then broadcast, so any list of keys runs as fast as adjacent ones. */
    DYN_PANEL = 32,
    DYN_BLOCK = 96,       /* keys in one step of online softmax */
    DYN_BLOCK_SLACK = 24, /* further row pointers that must be valid, and scores that may be lost */
    DYN_STRIP = 64,       /* keys across the lanes of strip_scores, top and above */
    DYN_SEGMENT = 512,    /* low-bit keys that share a centre, scales and a channel order */
    DYN_SEGMENT_WORDS = DYN_SEGMENT / 64,
    /* Low-bit keys are stored as [run of DYN_RUN keys][quad of 4 channels][DYN_QUAD_BYTES]. Those
     * bytes are [4 / interleave][key][interleave], each a level plus DYN_KEY_OFFSET. */
    DYN_RUN = 32,
    DYN_QUAD_BYTES = 4 * DYN_RUN,
    DYN_KEY_OFFSET = 64,
    DYN_ESTIMATE_LIMIT = 16383 /* bounds an integer estimate, so that 16 bits hold a margin */
};

/* One segment's statistics, by place in its channel order. `step` is 0 in the padding. */
typedef struct dyn_key_scales {
    const int32_t *order; /* the channel at each place */
    const float *centre, *step, *variance;
    float norm; /* of the longest key, in levels */
} dyn_key_scales;

/* A panel of queries as its mean and each row's remainder, by channel. */
typedef struct dyn_split_queries {
    int rows;
    float *mean, *variance;
    float *remainder; /* [channel][DYN_PANEL] */
} dyn_split_queries;

/* Those queries in integers, for one segment. A row's estimate of a key is
 *     offset[row] + (mean . key + remainder[row] . key) / unit,
 * with the remainder taken on the chosen quads only. A quad's four int8 factors make one word
 * when interleave is 4; when it is 2 they make two, each holding one pair twice. */
typedef struct dyn_probe {
    int rows, quads, chosen_count;
    int32_t *chosen;
    float *weights;      /* scratch, [quads] and zeros up to a multiple of 16 */
    float *mean_steps;   /* scratch, [quads][4] */
    uint32_t *mean;      /* [quads][words] */
    uint32_t *remainder; /* [chosen_count][words][DYN_PANEL] */
    /* What each sum starts from. These cancel DYN_KEY_OFFSET, and may then take a handicap. */
    int32_t mean_start, start[DYN_PANEL];
    float unit, offset[DYN_PANEL];
} dyn_probe;

typedef struct dyn_kernels {
    const char *name;
    int interleave;

    /* Optional: bracket a thread's use of the other kernels. */
    void (*enter)(void);
    void (*leave)(void);

    /* Between floats and adjacent elements of a storage type, at any alignment. */
    void (*widen)(int dtype, const char *source, int64_t count, float *destination);
    /* Widens the listed rows of `source` to destination + j * stride, prefetching as it goes. */
    void (*widen_rows)(int dtype, const char *source, int64_t row_bytes, const int32_t *rows,
                       int count, int size, float *destination, int64_t stride);
    /* Points at the listed rows of `source`, and then DYN_BLOCK_SLACK times at the last. */
    void (*find_rows)(const char *source, int64_t row_bytes, const int32_t *rows, int count,
                      const float **found);
    void (*narrow)(int dtype, const float *source, int64_t count, char *destination);
    /* Of 32-bit elements, whatever they hold. Strides count elements. */
    void (*transpose)(const void *source, int64_t source_stride, int rows, int columns,
                      void *destination, int64_t destination_stride);
    void (*scale)(float *numbers, int64_t count, float factor);
    void (*softcap)(float *scores, int64_t count, float cap);

    /* Panels. Lanes from `rows` on may or may not be computed. `values` is only prefetched. */
    void (*panel_scores)(const float *queries, int rows, int size, const float *const *keys,
                         const float *const *values, int count, float *scores);
    /* Hides a key's score from every lane whose bit in `shown` is clear. */
    void (*panel_hide)(float *scores, uint32_t shown);
    /* Turns scores into weights, updates each row's maximum and sum, and gives the factor by which
     * its earlier output shrinks. Maxima start at -FLT_MAX. */
    void (*panel_softmax)(float *scores, int rows, int count, float *maxima, float *sums,
                          float *shrink);
    void (*panel_values)(const float *weights, int rows, int size, const float *const *values,
                         int count, const float *shrink, float *outputs);

    /* Optional, for bf16 inputs. A word holds two bf16 numbers, the first in its low half.
     * product[i][lane] += sum over p of left[i][p] . right[p][lane], where `count`, the number of
     * i, and `pairs` are multiples of 16. */
    void (*pair_product)(const uint32_t *left, int64_t left_stride, int count, int pairs,
                         const uint32_t *right, float *product);
    /* words[p][lane] = (panel[2p][lane], panel[2p + 1][lane]) */
    void (*pair_up)(const float *panel, int pairs, uint32_t *words);

    /* Single rows. */
    void (*row_scores)(const float *query, int size, const float *const *keys, int count,
                       float *scores);
    float (*row_max)(const float *scores, int64_t count); /* at least -FLT_MAX */
    /* weights = exp(scores - reference), in place or not, and returns their sum. */
    float (*row_exp)(const float *scores, int64_t count, float reference, float *weights);
    float (*row_sum)(const float *weights, int64_t count);
    void (*row_values)(const float *weights, int size, const float *const *values, int count,
                       float shrink, float *output);

    /* Strips. scores[key] = factor * sum over i of elements[i] * strip[places[i] + key]. */
    void (*strip_scores)(const float *elements, const int32_t *places, int count,
                         const float *strip, float factor, float *scores);
    /* The same for several whole queries, which then share each load of the strip. `next` is
     * only prefetched. */
    void (*strip_scores_whole)(const float *queries, int rows, int size, const float *strip,
                               const float *next, float factor, float *scores, int64_t stride);
    /* Optional: the same in integers. A query is its start, then a word of four int8 for each
     * quad. The strip is [quad][DYN_STRIP][4], each byte a level plus DYN_KEY_OFFSET. */
    void (*strip_scores_bytes)(const int32_t *queries, int rows, int quads, const uint8_t *strip,
                               float factor, float *scores, int64_t stride);
    uint64_t (*above)(const float *scores, float bar);
    /* The `keep` highest of the `candidates`, or all of them; the lower index wins a tie. */
    uint64_t (*top)(const float *scores, uint64_t candidates, int keep);

    /* The centred estimate. This scales [count][size] rows, and leaves them less their mean. */
    void (*centre_rows)(float *rows, int count, int size, float scale, float *mean,
                        float *variance);
    /* Quads are left out while the variance they add stays below
     * `tolerance`. Returns false if the queries are too large or not finite. */
    bool (*make_probe)(const dyn_split_queries *queries, const dyn_key_scales *scales,
                       float tolerance, int interleave, dyn_probe *probe);
    /* For each key of `runs` runs, the largest of the rows' integer sums, starts included. */
    void (*best_estimates)(const dyn_probe *probe, const uint8_t *keys, int runs, float *best);
} dyn_kernels;

/* Fills the table for `name`, or for the best set that this CPU runs when it is NULL. `note` then
 * says why a better one was passed over, or is "". */
dynattn_status dyn_choose_kernels(const char *name, dyn_kernels *kernels, const char **note);

/* Scalar C fills every required slot, and each set replaces what it does better. */
void dyn_fill_scalar(dyn_kernels *kernels);
void dyn_fill_avx2(dyn_kernels *kernels);
void dyn_fill_avxvnni(dyn_kernels *kernels);
void dyn_fill_avx512(dyn_kernels *kernels);
void dyn_fill_avx512bf16(dyn_kernels *kernels);
void dyn_fill_amx(dyn_kernels *kernels);
void dyn_fill_neon(dyn_kernels *kernels);

#endif
