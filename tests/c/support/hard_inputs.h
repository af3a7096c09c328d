/* Scores and values that are hard on a sampler, and attention over them in float64. Everything here
 * is contiguous f32 with one head, and has no modifier but softcap and a sink. */
#ifndef TEST_HARD_INPUTS_H
#define TEST_HARD_INPUTS_H

#include <dynattn/dynattn.h>

enum { HARD_SCORES = 14, HARD_VALUES = 8, HARD_HEADS = 12 };

/* A causal problem of standard normal numbers. */
dynattn_problem normal_problem(int64_t rows, int64_t keys, int64_t size, int64_t value_size);

/* Each changes such a problem, of 1,500 keys or more. The values come second. */
extern void (*const hard_scores[HARD_SCORES])(dynattn_problem *);
extern void (*const hard_values[HARD_VALUES])(dynattn_problem *);

/* Every head draws its own sample, so equal heads are so many seeds. With a sink, there may be up
 * to HARD_HEADS. */
dynattn_problem with_equal_heads(dynattn_problem p, int64_t heads);

/* A row's probabilities, and its output. Both live until free_fixtures(). */
double *exact_weights(const dynattn_problem *p, int64_t row);
double *exact_output(const dynattn_problem *p, const double *weights);

#endif
