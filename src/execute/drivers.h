/* The drivers that select nothing themselves. */
#ifndef DYN_EXECUTE_DRIVERS_H
#define DYN_EXECUTE_DRIVERS_H

#include "call.h"

/* Rows that share each block of keys in dense attention. */
enum { DYN_DENSE_ROWS = 128 };

extern const dyn_driver dyn_dense_driver;
extern const dyn_driver dyn_pattern_driver;

/* Needs call->softmax_rows to cover the unit. */
void dyn_run_dense(dyn_worker *worker, const dyn_unit *unit);

#endif
