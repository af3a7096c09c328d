/* Attention over a batch, in which each item runs by its own number of rows: as a decoding step, or
 * in tiles. */
#pragma once

#include "run/call.h"

/* The call's target is the output. `options` must be those that it was read from. */
dynattn_status dyn_attend(dyn_call *call, const dynattn_options *options, dynattn_stats *stats);
