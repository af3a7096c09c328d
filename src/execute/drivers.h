/* The drivers that select nothing themselves. */
#ifndef DYN_EXECUTE_DRIVERS_H
#define DYN_EXECUTE_DRIVERS_H

#include "call.h"

/* Rows that share each block of keys in dense attention. */
enum { DYN_DENSE_ROWS = 128 };

/* A short call that runs wholly dense takes half, so that even one head occupies two threads. The
 * thread count plays no part, since the result's bits must not depend on it. */
static inline int dyn_dense_rows(const dyn_call *call) {
    bool is_short = call->problem->q.shape[2] <= 2 * DYN_DENSE_ROWS && !call->recorder;
    return is_short ? DYN_DENSE_ROWS / 2 : DYN_DENSE_ROWS;
}

extern const dyn_driver dyn_dense_driver;
extern const dyn_driver dyn_pattern_driver;

/* Needs call->softmax_rows to cover the unit. */
void dyn_run_dense(dyn_worker *worker, const dyn_unit *unit);

#endif
