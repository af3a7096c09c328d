/* A dense decoding step is bound by memory. Query heads that share their keys therefore run as the
 * rows of one tile, which reads each key once and gives the same bits. */
#ifndef DYN_FOLD_H
#define DYN_FOLD_H

#include "call.h"

/* As dyn_run(), with heads folded into rows where that applies. */
dynattn_status dyn_run_folded(dyn_call *call, dynattn_stats *stats);

#endif
