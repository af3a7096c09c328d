/* Cheap scores for a few rows at a time. */
#ifndef DYN_PREDICTOR_H
#define DYN_PREDICTOR_H

#include "call.h"

struct dyn_predictor {
    const char *name;
    /* Packs the keys into call->prepared. */
    dynattn_status (*prepare)(dyn_call *call);
    void (*release)(dyn_call *call);
    /* Takes worker->predictor_scratch, for up to call->unit_rows rows. */
    void (*reserve)(dyn_worker *worker, dyn_arena *arena);
    /* Writes scale * q.k for `keys`, which start on a strip and may be overrun to the end of one,
     * at scores[row * stride + key - keys.begin]. */
    void (*estimate)(dyn_worker *worker, const dyn_unit *rows, dyn_range keys, float *scores,
                     int64_t stride);
    bool modified; /* the estimates already hold softcap, bias and ALiBi */
};

extern const dyn_predictor dyn_exact_predictor;
extern const dyn_predictor dyn_quantized_predictor;
extern const dyn_predictor dyn_centered_predictor;
extern const dyn_predictor dyn_learned_predictor;
extern const dyn_predictor dyn_given_predictor; /* reads call->given_estimates */

/* For a predictor whose packed keys are one allocation. `lay_out` is given the call, and the
 * first part that it takes becomes call->prepared. */
dynattn_status dyn_allocate_prepared(dyn_call *call, void (*lay_out)(void *call, dyn_arena *arena));
void dyn_free_prepared(dyn_call *call);

/* The call's estimates with every modifier applied. Hidden keys get minus infinity, and so do
 * those from keys.end to the end of its strip. */
void dyn_estimate(dyn_worker *worker, const dyn_unit *rows, dyn_range keys, float *scores,
                  int64_t stride);

/* Writes call->estimates. */
extern const dyn_driver dyn_predict_driver;

#endif
