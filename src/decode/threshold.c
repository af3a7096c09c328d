/* Sets the thresholds of a group's rows. They are solved together,
 * since each row also gains from the keys that the others ask for. */
#include "core/sampler.h"
#include "decode/group.h"

/* Derived: a stored weight is at least 2^-60, so the highest factor keeps every key. With the
 * lowest, no product is a slow subnormal number. */
#define HIGHEST_FACTOR 0x1p61F
#define LOWEST_FACTOR 0x1p-40F

/* Fitted: a row is settled when its variance is between these shares of the planned one. */
#define LEAST_USE 0.6F
#define MOST_USE 1.2F
enum { RAISING_ITERATIONS = 3, MOST_ITERATIONS = 8 };

void dyn_set_factors(const dyn_group *g) {
    int segments = g->item->segments;
    for (int r = 0; r < g->rows; r++) {
        float inverse = 1 / g->plans[r].threshold;
        for (int64_t segment = 0; segment < segments; segment++) {
            float factor = g->unit_factors[(int64_t)r * segments + segment] * inverse;
            factor = factor < HIGHEST_FACTOR ? factor : HIGHEST_FACTOR;
            g->factors[segment * g->rows + r] = factor > LOWEST_FACTOR ? factor : LOWEST_FACTOR;
        }
    }
}

/* Derived: no key adds over a quarter of the squared threshold, so at least 500 share a variance
 * that is at its limit. One key in 8 then gives it within a fifth, and the error within a tenth. */
static int sampling_interval(int segments) {
    return segments >= 16 ? 8 : segments >= 4 ? 4 : 2;
}

/* Moves a threshold toward the one that gives the planned variance, which is nearly a power of it,
 * between the first and the second. Returns whether it moved. */
static bool adjust(float *threshold, float variance, float tolerance, bool may_raise) {
    float use = variance / dyn_planned_variance(tolerance, 1);
    float highest = dyn_highest_threshold(tolerance, 1);
    if (use > MOST_USE)
        *threshold *= powf(use, -0.7F);
    else if (may_raise && use < LEAST_USE && *threshold < highest)
        *threshold = fminf(*threshold / sqrtf(fmaxf(use, 0.25F)), highest);
    else
        return false;
    return true;
}

void dyn_set_thresholds(dyn_step_worker *w) {
    const dyn_group *g = &w->group;
    int every = sampling_interval(g->item->segments);
    for (int r = 0; r < g->rows; r++)
        g->plans[r].threshold =
            g->plans[r].norm > 0 ? dyn_highest_threshold(dyn_planned_tolerance(w, r), 1) : 1;
    dyn_set_factors(g);
    bool moved = true;
    for (int i = 0; moved && i < MOST_ITERATIONS; i++) {
        float sums[DYN_GROUP_ROWS];
        w->kernels->variances(g->weights, g->factors, g->rows, g->item->segments, every, sums);
        moved = false;
        for (int r = 0; r < g->rows; r++) {
            float *threshold = &g->plans[r].threshold;
            float unit = *threshold / DYN_USUAL_BOOST;
            if (g->plans[r].norm > 0)
                moved |= adjust(threshold, unit * unit * sums[r] * (float)every,
                                dyn_planned_tolerance(w, r), i < RAISING_ITERATIONS);
        }
        if (moved)
            dyn_set_factors(g);
    }
    dyn_lap(&w->watch, DYN_SELECT);
}
