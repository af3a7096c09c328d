/* What the tests of decoding steps share. */
#ifndef TEST_STEPS_H
#define TEST_STEPS_H

#include "testing.h"

typedef struct row_errors {
    double root_mean_square, worst;
} row_errors;

/* Each row's error, relative to that row of `exact`. Both must be finite in the same places. */
static inline row_errors compare_rows(const dynattn_tensor *output, const dynattn_tensor *exact) {
    double total = 0, worst = 0, error = 0, norm = 0;
    FOR_EACH_ELEMENT(exact, b, h, r, c) {
        double x = get(output, b, h, r, c), expected = get(exact, b, h, r, c);
        assert_int_equal(isfinite(x) != 0, isfinite(expected) != 0);
        error += isfinite(x) ? (x - expected) * (x - expected) : 0;
        norm += isfinite(x) ? expected * expected : 0;
        if (c + 1 < exact->shape[3])
            continue;
        double relative = error > 0 ? error / norm : 0;
        total += relative;
        worst = fmax(worst, relative);
        error = norm = 0;
    }
    double rows = (double)(exact->shape[0] * exact->shape[1] * exact->shape[2]);
    return (row_errors){sqrt(total / rows), sqrt(worst)};
}

static inline dynattn_tensor attend_exactly(const dynattn_problem *p) {
    dynattn_options o = sparse_options("dense");
    o.threads = 1;
    return attend(p, &o, NULL);
}

static inline dynattn_sequence *new_sequence(void) {
    dynattn_sequence *sequence;
    assert_ok(dynattn_sequence_create(NULL, &sequence));
    return sequence;
}

static inline dynattn_options step_options(dynattn_sequence *const *sequences, bool reports) {
    dynattn_options o = dynattn_default_options();
    o.sequences = sequences;
    o.reports_changes = reports;
    o.tolerance = 0.1;
    o.threads = 1;
    return o;
}

static inline double density_of(const dynattn_stats *stats) {
    return (double)stats->kept / (double)stats->visible;
}

/* Holds a call to its tolerance: no row is far over it, and the rows' mean is not over it at all.
 * Returns its density. */
static inline double assert_within_tolerance(const dynattn_problem *p, const dynattn_options *o) {
    dynattn_stats stats = dynattn_default_stats();
    dynattn_tensor exact = attend_exactly(p), output = attend(p, o, &stats);
    row_errors errors = compare_rows(&output, &exact);
    bool has_few_rows = p->q.shape[1] * p->q.shape[2] < 4;
    assert_near(errors.root_mean_square, 0, (has_few_rows ? 2 : 1) * o->tolerance);
    assert_near(errors.worst, 0, 2 * o->tolerance);
    assert_near(stats.error, 0, o->tolerance);
    return density_of(&stats);
}

/* Runs a parallel loop with any number of workers, without that many cores. `user` may point to
 * the most workers so far. */
static inline void run_backwards(void *user, int32_t count, void (*work)(void *, int32_t),
                                 void *argument) {
    if (user && count > *(int *)user)
        *(int *)user = count;
    while (count-- > 0)
        work(argument, count);
}

#endif
