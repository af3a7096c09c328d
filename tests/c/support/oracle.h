/* Attention in float64, written straight from the header's definition. */
#ifndef TEST_ORACLE_H
#define TEST_ORACLE_H

#include <dynattn/dynattn.h>

/* Minus infinity if the key is hidden. Indices are those of the caller's tensors. */
double oracle_score(const dynattn_problem *p, int64_t b, int64_t h, int64_t row, int64_t key);

typedef struct verdict {
    double error; /* the largest absolute difference, or infinity if only one side is NaN */
    int64_t visible, kept;
} verdict;

/* Judges `output` as attention over `pattern`, or over every key if that is NULL, and with it any
 * log_sum_exp. The problem has no pages. */
verdict judge(const dynattn_problem *p, const dynattn_pattern *pattern,
              const dynattn_tensor *output);

/* The most that rounding may add to a verdict's error, for values as the fixtures draw them. */
double allowed_error(const dynattn_problem *p, const char *isa, int output_dtype);

/* The same for dynattn_attention(), whose light keys may be rounded to bytes. */
double allowed_fused_error(const dynattn_problem *p, const dynattn_options *o, int output_dtype);

#endif
