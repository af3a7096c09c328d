/* Presets, named parameters and their limits. */
#include "design.h"

#include <inttypes.h>
#include <stdlib.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* No paper gives its buffers or queues, so every preset has the same ones: the usual buffer holds
 * 1,024 keys of size 64, and the queue two blocks for each array. */
#define PLATFORM                                                                                   \
    .dram_gb_per_s = 128, .dram_latency = 50, .bank_kib = 2, .query_banks = 3, .output_banks = 2,  \
    .block_scheduling = 1, .block_span = 1, .pairs_per_cycle = 1
#define USUAL_SIZES(kib) .window_rows = 128, .buffer_kib = (kib), .divide_lanes = 32
#define DYNAX_THRESHOLDS .threshold_high = 1.0, .threshold_low = 0.1
#define DYNAX_S_ARRAYS                                                                             \
    .clock_mhz = 500, .predict_rows = 32, .predict_columns = 32, .predict_bits = 4,                \
    .query_pruning = 2, .strip = 32, .n = 8, .arrays = 4, .block_queue = 8, .array_rows = 32,      \
    .array_columns = 4
#define DSA_ARRAYS                                                                                 \
    .clock_mhz = 500, .predict_bits = 4, .rank = 192, .density = 0.1, .strip = 64, .arrays = 4,    \
    .block_queue = 8, .array_rows = 4, .array_columns = 32, .reorder = 1

static const struct {
    const char *name;
    dynattn_sim_design design;
} presets[] = {
    {"dynax-s", {DYNAX, PLATFORM, USUAL_SIZES(224), DYNAX_S_ARRAYS, DYNAX_THRESHOLDS}},
    {"dynax-l",
     {DYNAX, PLATFORM, DYNAX_THRESHOLDS, .clock_mhz = 500, .window_rows = 256, .buffer_kib = 960,
      .divide_lanes = 64, .predict_rows = 64, .predict_columns = 32, .predict_bits = 6,
      .query_pruning = 4, .strip = 64, .n = 16, .arrays = 4, .block_queue = 8, .array_rows = 64,
      .array_columns = 8}},
    {"dynax-ecp5",
     {DYNAX, PLATFORM, DYNAX_THRESHOLDS, .clock_mhz = 500, .window_rows = 32, .buffer_kib = 56,
      .divide_lanes = 4, .predict_rows = 4, .predict_columns = 16, .predict_bits = 4,
      .query_pruning = 2, .strip = 16, .n = 4, .arrays = 2, .block_queue = 4, .array_rows = 4,
      .array_columns = 2}},
    {"dynax-tiny",
     {DYNAX, PLATFORM, DYNAX_THRESHOLDS, .clock_mhz = 500, .window_rows = 8, .buffer_kib = 64,
      .divide_lanes = 4, .predict_rows = 4, .predict_columns = 4, .predict_bits = 4,
      .query_pruning = 2, .strip = 8, .n = 4, .arrays = 2, .block_queue = 4, .array_rows = 4,
      .array_columns = 2}},
    {"nm", {FIXED_NM, PLATFORM, USUAL_SIZES(224), DYNAX_S_ARRAYS}},
    {"sanger",
     {SANGER, PLATFORM, USUAL_SIZES(224), .clock_mhz = 500, .predict_rows = 64,
      .predict_columns = 64, .predict_bits = 4, .threshold = 2e-3, .strip = 64, .arrays = 1,
      .block_queue = 2, .array_rows = 64, .array_columns = 16}},
    {"salo2",
     {SALO, PLATFORM, USUAL_SIZES(224), .clock_mhz = 1000, .predict_rows = 64,
      .predict_columns = 64, .predict_bits = 4, .strip = 64, .arrays = 1, .block_queue = 2,
      .array_rows = 64, .array_columns = 12, .global_columns = 8}},
    {"dsa",
     {DSA, PLATFORM, USUAL_SIZES(288), DSA_ARRAYS, .predict_rows = 64, .predict_columns = 64}},
    {"dsa-coupled",
     {DSA, PLATFORM, USUAL_SIZES(288), DSA_ARRAYS, .predict_rows = 128, .predict_columns = 64,
      .coupled = 1}},
    {"dense",
     {DENSE, PLATFORM, USUAL_SIZES(192), .clock_mhz = 500, .strip = 64, .arrays = 1,
      .block_queue = 2, .array_rows = 16, .array_columns = 32}},
};

enum {
    GROUPED = 1 << DYNAX | 1 << FIXED_NM,
    BLOCKED = GROUPED | 1 << SANGER,
    SPARSE = BLOCKED | 1 << SALO | 1 << DSA,
    EVERY = SPARSE | 1 << DENSE
};

typedef struct parameter {
    const char *key;
    size_t offset;
    bool whole; /* an int64_t field, else a double */
    int kinds;
    double lowest, highest;
} parameter;

#define WHOLE(field) #field, offsetof(dynattn_sim_design, field), true
#define REAL(field) #field, offsetof(dynattn_sim_design, field), false

static const parameter parameters[] = {
    {REAL(clock_mhz), EVERY, 1, 1e5},
    {REAL(dram_gb_per_s), EVERY, 0.1, INFINITY},
    {WHOLE(dram_latency), EVERY, 0, 1e5},
    {WHOLE(buffer_kib), EVERY, 1, 1e9},
    {WHOLE(bank_kib), EVERY, 1, 1e6},
    {WHOLE(window_rows), EVERY, 1, 1 << 20},
    {WHOLE(query_banks), EVERY, 1, 64},
    {WHOLE(output_banks), EVERY, 1, 64},
    {WHOLE(block_queue), EVERY, 1, 4096},
    {WHOLE(arrays), SPARSE, 1, MAX_ARRAYS},
    {WHOLE(array_rows), EVERY, 1, 1024},
    {WHOLE(array_columns), EVERY, 1, 1024},
    {WHOLE(divide_lanes), EVERY, 1, 4096},
    {WHOLE(predict_rows), SPARSE, 1, 4096},
    {WHOLE(predict_columns), SPARSE, 1, 4096},
    {WHOLE(predict_bits), SPARSE, 2, 8},
    {WHOLE(query_pruning), GROUPED, 1, 4},
    {"m", offsetof(dynattn_sim_design, strip), true, GROUPED, 1, MAX_GROUP},
    {"strip_keys", offsetof(dynattn_sim_design, strip), true, EVERY & ~GROUPED, 1, MAX_GROUP},
    {WHOLE(n), GROUPED, 1, MAX_GROUP},
    {REAL(threshold_high), 1 << DYNAX, 0, 1e6},
    {REAL(threshold_low), 1 << DYNAX, 0, 1e6},
    {REAL(threshold), 1 << SANGER, 0, 1},
    {REAL(density), 1 << DSA, 0, 1},
    {WHOLE(block_scheduling), BLOCKED, 0, 1},
    {WHOLE(block_span), GROUPED, 1, 16},
    {WHOLE(pairs_per_cycle), BLOCKED, 1, 4096},
    {WHOLE(global_columns), 1 << SALO, 1, 1024},
    {WHOLE(rank), 1 << DSA, 1, 65536},
    {WHOLE(coupled), 1 << DSA, 0, 1},
    {WHOLE(reorder), 1 << DSA, 0, 1},
};

const char *dynattn_sim_preset_name(int32_t index) {
    return index >= 0 && (size_t)index < COUNT(presets) ? presets[index].name : NULL;
}

dynattn_status dynattn_sim_design_create(const char *preset, dynattn_sim_design **design) {
    if (!preset || !design) {
        return SIM_FAIL(DYNATTN_INVALID, "preset or design is NULL");
    }
    for (size_t i = 0; i < COUNT(presets); i++) {
        if (strcmp(presets[i].name, preset) == 0) {
            *design = malloc(sizeof **design);
            if (!*design) {
                return SIM_NO_MEMORY();
            }
            **design = presets[i].design;
            return DYNATTN_OK;
        }
    }
    return SIM_FAIL(DYNATTN_INVALID, "unknown preset '%.64s'", preset);
}

void dynattn_sim_design_destroy(dynattn_sim_design *design) {
    free(design);
}

const char *dynattn_sim_design_kind(const dynattn_sim_design *design) {
    static const char *const names[] = {"dynax", "nm", "sanger", "salo", "dsa", "dense"};
    return design ? names[design->kind] : NULL;
}

static bool has(const dynattn_sim_design *design, const parameter *candidate) {
    return candidate->kinds >> design->kind & 1;
}

const char *dynattn_sim_design_key(const dynattn_sim_design *design, int32_t index) {
    for (size_t i = 0; design && i < COUNT(parameters); i++) {
        if (has(design, &parameters[i]) && index-- == 0) {
            return parameters[i].key;
        }
    }
    return NULL;
}

/* NULL, with the error set, when the design has no such key. */
static const parameter *find(const dynattn_sim_design *design, const char *key) {
    if (!design || !key) {
        return SIM_FAIL(NULL, "design or key is NULL");
    }
    for (size_t i = 0; i < COUNT(parameters); i++) {
        if (has(design, &parameters[i]) && strcmp(parameters[i].key, key) == 0) {
            return &parameters[i];
        }
    }
    return SIM_FAIL(NULL, "a %s design has no key '%.64s'", dynattn_sim_design_kind(design), key);
}

dynattn_status dynattn_sim_design_set(dynattn_sim_design *design, const char *key, double value) {
    const parameter *found = find(design, key);
    if (!found) {
        return DYNATTN_INVALID;
    }
    if (!(value >= found->lowest && value <= found->highest) ||
        (found->whole && value != floor(value))) {
        return SIM_FAIL(DYNATTN_INVALID, "%s must be a %s from %.10g to %.10g, not %.10g", key,
                        found->whole ? "whole number" : "number", found->lowest, found->highest,
                        value);
    }
    void *field = (char *)design + found->offset;
    if (found->whole) {
        *(int64_t *)field = (int64_t)value;
    } else {
        *(double *)field = value;
    }
    return DYNATTN_OK;
}

dynattn_status dynattn_sim_design_get(const dynattn_sim_design *design, const char *key,
                                      double *value) {
    const parameter *found = value ? find(design, key) : SIM_FAIL(NULL, "value is NULL");
    if (!found) {
        return DYNATTN_INVALID;
    }
    const void *field = (const char *)design + found->offset;
    *value = found->whole ? (double)*(const int64_t *)field : *(const double *)field;
    return DYNATTN_OK;
}

#define REQUIRE(condition, format, ...)                                                            \
    if (!(condition)) {                                                                            \
        return SIM_FAIL(DYNATTN_INVALID, format, __VA_ARGS__);                                     \
    }
#define VALUE " (%" PRId64 ")"

dynattn_status dynattn_sim_design_check(const dynattn_sim_design *design) {
    const dynattn_sim_design *d = design;
    REQUIRE(d, "%s is NULL", "design")
    REQUIRE(d->kind == DENSE || d->window_rows % d->predict_rows == 0,
            "window_rows" VALUE " must be a multiple of predict_rows" VALUE, d->window_rows,
            d->predict_rows)
    REQUIRE(d->n <= d->strip, "n" VALUE " must not exceed m" VALUE, d->n, d->strip)
    REQUIRE(d->kind != DYNAX || d->n % 2 == 0, "n" VALUE " must be even", d->n)
    REQUIRE(d->query_pruning != 3, "query_pruning" VALUE " must be 1, 2 or 4", d->query_pruning)
    REQUIRE(d->threshold_low <= d->threshold_high,
            "threshold_low (%g) must not exceed threshold_high (%g)", d->threshold_low,
            d->threshold_high)
    REQUIRE(d->block_scheduling || d->block_span == 1, "block_span" VALUE " needs block_scheduling",
            d->block_span)
    REQUIRE(d->kind != DSA || d->array_rows <= min64(MAX_TEAM_ROWS, d->strip),
            "array_rows" VALUE " must not exceed %d or strip_keys", d->array_rows, MAX_TEAM_ROWS)
    const int64_t shared = d->arrays * d->array_rows * d->array_columns * WORD_BITS * WORD_BITS;
    REQUIRE(!d->coupled ||
                d->predict_rows * d->predict_columns * d->predict_bits * d->predict_bits <= shared,
            "coupled: the arrays cannot split into predict_rows" VALUE " x predict_columns" VALUE
            " multipliers",
            d->predict_rows, d->predict_columns)
    return DYNATTN_OK;
}
