/* The "centered" predictor fused with a threshold, so that its estimates stay in registers. */
#ifndef DYN_CENTERED_H
#define DYN_CENTERED_H

#include "predict/predictor.h"

/* Takes up a tile of rows. */
void dyn_centered_begin(dyn_worker *worker, const dyn_unit *tile);

/* Sets the bit of each key in `keys`, which lie in one segment, whose estimate for some row,
 * plus the key's entry in `bounds`, is above that row's bar. It errs toward setting, and may set
 * bits outside `keys`. Bits and `bounds`, which may be NULL, count from the segment's start. */
void dyn_centered_filter(dyn_worker *worker, const dyn_unit *tile, dyn_range keys,
                         const float *bars, const float *bounds, uint64_t *passed);

#endif
