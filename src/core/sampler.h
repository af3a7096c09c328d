/* The error model behind `tolerance`, which prefill, decoding and CUDA share. It is importance
 * sampling with Horvitz-Thompson weights, and docs/sampler.md derives it with the names used here.
 *
 * For one row, key j has the weight w = exp(score - maximum) and the value v. The row's output is
 * o = numerator / denominator = sum(w v) / sum(w). A key is kept with the inclusion probability
 *
 *     p = min(1, w distance / threshold),
 *
 * or a higher one, and a kept key's weight is divided by p. Both sums are then unbiased, and
 *
 *     variance = sum(w w distance distance (1 / p - 1))
 *
 * is the expected squared error of o, times the squared denominator. The promise is that
 * variance <= tolerance^2 |numerator|^2 in every row.
 *
 * Each constant is derived, as its comment says, or fitted by benchmarks/fit_sampler.py.
 *
 * This header is plain arithmetic, so that a GPU's compiler can read it too. */
#pragma once

#include <math.h>

#ifdef __CUDACC__
#define DYN_FORMULA static inline __host__ __device__
#else
#define DYN_FORMULA static inline
#endif

/* Fitted: the tolerance when the caller sets none, and the same for a prefill that is not causal.
 * Every row of an encoder is a result, and a few of them magnify an error many times. */
#define DYN_DEFAULT_TOLERANCE 0.15F
#define DYN_ENCODER_TOLERANCE 0.02F

/* Fitted: the share of tolerance^2 that the variance is planned to reach. The rest allows for the
 * errors of the estimates, and for a draw that is worse than the average one. */
#define DYN_PLANNED_SHARE 0.6F

/* Fitted: the highest threshold, as a share of the error allowed. A sampled key adds about one
 * threshold to the numerator, so this keeps any one draw from deciding a row. */
#define DYN_HIGHEST_THRESHOLD 0.08F

/* Derived: a distance counts as at least half of |o|. That holds the denominator, and so
 * log_sum_exp, within twice the tolerance even where all the values are equal. */
#define DYN_DENOMINATOR_SHARE 0.25F

/* |v - o|^2 is taken as |v - centre|^2 + this, where the centre is a mean of the values. The cross
 * term averages to zero over the keys. `offset_squared` is |o - centre|^2. */
DYN_FORMULA float dyn_row_distance_squared(float offset_squared, float output_squared) {
    return offset_squared + DYN_DENOMINATOR_SHARE * output_squared;
}

/* The variance that a row may plan for. */
DYN_FORMULA float dyn_planned_variance(float tolerance, float numerator_squared) {
    return DYN_PLANNED_SHARE * tolerance * tolerance * numerator_squared;
}

DYN_FORMULA float dyn_highest_threshold(float tolerance, float numerator_squared) {
    return DYN_HIGHEST_THRESHOLD * tolerance * sqrtf(numerator_squared);
}

/* The highest threshold that is sure to add no more than `variance`, over `keys` keys whose
 * products w distance sum to `mass`. A key adds x (threshold - x) for its product x, which is at
 * most threshold x, and at most threshold^2 / 4. */
DYN_FORMULA float dyn_safe_threshold(float variance, float mass, float keys) {
    float by_mass = variance / mass, by_count = 2 * sqrtf(variance / keys);
    return by_mass > by_count ? by_mass : by_count;
}

/* What the statistics report for a row: its expected squared error, relative to |o|^2. */
DYN_FORMULA float dyn_relative_variance(float variance, float numerator_squared) {
    return variance > 0 ? variance / numerator_squared : 0;
}

/* Fitted: how far an estimate is raised for each unit of its error's variance v. At 0.5 a key is
 * drawn as often as its mean weight asks, and at 1.5 the sample's variance is as planned; in
 * between it is exp((1.5 - this) v) times that, which the measured variance then shows. */
#define DYN_ALLOWANCE_RATE 1.0F

/* How far to raise a score's estimate whose error is normal with this variance. Such an error
 * hardly ever passes 4.5 standard deviations. */
DYN_FORMULA float dyn_estimate_allowance(float variance) {
    float by_variance = DYN_ALLOWANCE_RATE * variance, by_deviation = 4.5F * sqrtf(variance);
    return by_variance < by_deviation ? by_variance : by_deviation;
}
