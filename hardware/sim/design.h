/* A design's parameters, and what every part of the simulator shares. */
#ifndef DYNATTN_SIM_DESIGN_H
#define DYNATTN_SIM_DESIGN_H

#include <stdbool.h>

#include "dynattn/sim.h"

/* An element is a word in DRAM, and is rounded to DATA_BITS on its way into the chip. */
enum { WORD_BITS = 16, DATA_BITS = 12 };
enum { MAX_ARRAYS = 64, MAX_GROUP = 1024, MAX_TEAM_ROWS = 64 };

typedef enum design_kind { DYNAX, FIXED_NM, SANGER, SALO, DSA, DENSE } design_kind;

/* The keys of a design. design.c says which kinds have each, its limits and the presets' values. */
struct dynattn_sim_design {
    design_kind kind;
    double clock_mhz;
    double dram_gb_per_s; /* of the one channel; infinity and a latency of 0 make it free */
    int64_t dram_latency; /* cycles */
    int64_t buffer_kib;   /* keys, their narrow copies and values; longer heads go by in pages */
    int64_t bank_kib;     /* its banks, whose size sets the energy of an access */
    int64_t window_rows;  /* scheduled together; a multiple of predict_rows */
    int64_t query_banks, output_banks; /* windows of queries, and of accumulators */
    int64_t block_queue;               /* blocks between the scheduler and the arrays */
    /* In DSA: the rows that run together, and the multipliers of each. "dense" has one array. */
    int64_t arrays, array_rows, array_columns;
    int64_t divide_lanes; /* rows that are divided together */
    int64_t predict_rows, predict_columns, predict_bits;
    int64_t query_pruning; /* the predictor keeps one query element of so many */
    int64_t strip;         /* keys that are read together: the key `m` or `strip_keys` */
    int64_t n;             /* a group of m keys keeps n, n / 2 or none */
    double threshold_high, threshold_low; /* DynaX's, on a group's weight */
    double threshold;                     /* Sanger's, on a probability */
    double density;                       /* DSA's */
    int64_t block_scheduling;             /* 0 pins each query to its row of the array */
    int64_t block_span;                   /* strips that one DynaX block may read */
    int64_t pairs_per_cycle;              /* (row, strip) pairs that the scheduler reads */
    int64_t global_columns;               /* the multipliers of SALO2's global row */
    /* DSA: its projection's size (the presets' is a quarter of BERT-base's width), whether one
     * array both predicts and executes, and whether rows reorder their keys to share reads. */
    int64_t rank, coupled, reorder;
};

/* Records the message for dynattn_sim_last_error(). */
__attribute__((format(printf, 1, 2))) void sim_set_error(const char *format, ...);
#define SIM_FAIL(status, ...) (sim_set_error(__VA_ARGS__), (status))
#define SIM_NO_MEMORY() SIM_FAIL(DYNATTN_NO_MEMORY, "out of memory")

static inline int64_t min64(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t max64(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t ceil_div(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static inline int64_t round_up(int64_t a, int64_t step) {
    return ceil_div(a, step) * step;
}

/* Whether the arrays run in lock step, a round of one block each at a time. */
static inline bool runs_in_rounds(const dynattn_sim_design *design) {
    return design->kind == DYNAX || design->kind == FIXED_NM || design->kind == SANGER;
}

static inline int64_t round_blocks(const dynattn_sim_design *design) {
    return runs_in_rounds(design) ? design->arrays : 1;
}

/* The bits that tell `count` things apart. */
static inline int64_t index_bits(int64_t count) {
    int64_t bits = 0;
    while (((int64_t)1 << bits) < count) {
        bits++;
    }
    return bits;
}

/* How many keys, from the first, a row sees. */
static inline int64_t visible_keys(int64_t row, int64_t rows, int64_t keys, bool causal) {
    return causal ? max64(0, row + 1 + keys - rows) : keys;
}

/* The size that a struct had when `last` ended it. Callers of that release still pass it. */
#define SIM_SIZE_THROUGH(type, last) (offsetof(type, last) + sizeof(((type *)0)->last))

#endif
