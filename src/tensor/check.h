/* Checks of the caller's tensors. Everything behind the public entries trusts what passed. */
#pragma once

#include <dynattn/dynattn.h>

#include <stdbool.h>

/* Copies a problem of any release, which must then be checked. */
dynattn_status dyn_read_problem(const dynattn_problem *given, dynattn_problem *problem);
dynattn_status dyn_check_problem(const dynattn_problem *problem, bool reads_values);

/* k and v alone, whose first dimension may count pages. */
dynattn_status dyn_check_pools(const dynattn_problem *problem, bool reads_values);

/* A float tensor with the batch, heads and rows of `model`. */
dynattn_status dyn_check_like(const dynattn_tensor *model, const dynattn_tensor *tensor,
                              int64_t columns, const char *name);

/* Whether a tensor that has passed is safe to write. */
dynattn_status dyn_check_writable(const dynattn_problem *problem, const dynattn_tensor *tensor,
                                  const char *name);

/* Both of the above, for a tensor of shape [B, H, Lq, columns], or of a batch of 1 if the
 * queries are packed. */
dynattn_status dyn_check_output(const dynattn_problem *problem, const dynattn_tensor *tensor,
                                int64_t columns, const char *name);
