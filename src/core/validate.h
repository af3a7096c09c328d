/* Checks of the caller's tensors. Everything behind the public entries trusts what passed. */
#ifndef DYN_VALIDATE_H
#define DYN_VALIDATE_H

#include <dynattn/dynattn.h>

#include <stdbool.h>

dynattn_status dyn_check_problem(const dynattn_problem *problem, bool reads_values);

/* A float tensor with the batch, heads and rows of `model`. */
dynattn_status dyn_check_like(const dynattn_tensor *model, const dynattn_tensor *tensor,
                              int64_t columns, const char *name);

/* A float tensor of shape [B, H, Lq, columns], for a problem that has passed. */
dynattn_status dyn_check_per_query(const dynattn_problem *problem, const dynattn_tensor *tensor,
                                   int64_t columns, const char *name);

/* Whether a tensor that has passed is safe to write. */
dynattn_status dyn_check_writable(const dynattn_problem *problem, const dynattn_tensor *tensor,
                                  const char *name);

/* Both of the above. */
dynattn_status dyn_check_output(const dynattn_problem *problem, const dynattn_tensor *tensor,
                                int64_t columns, const char *name);

#endif
