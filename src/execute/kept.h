/* Runs the keys that a rule kept, given as bitmaps with a bit for each of the head's keys. */
#ifndef DYN_KEPT_H
#define DYN_KEPT_H

#include "call.h"

/* Executes or records a tile's keys. `kept` may change. */
void dyn_use_keys(dyn_worker *worker, const dyn_unit *tile, uint64_t *kept);

/* Room for a panel whose rows each have keys of their own. */
typedef struct dyn_own_keys {
    int64_t words;
    uint64_t *kept;   /* [DYN_PANEL][words], of visible keys only */
    uint64_t *shared; /* the keys that many rows keep */
    uint32_t *lanes;  /* for each of those, the rows that do */
    float *outputs;   /* [DYN_PANEL][channel], not yet divided */
} dyn_own_keys;

dyn_own_keys dyn_take_own_keys(const dyn_call *call, int64_t words, dyn_arena *arena);

/* Executes more than DYN_FEW_ROWS rows and at most a panel. `keys->kept` changes. */
void dyn_use_own_keys(dyn_worker *worker, const dyn_unit *panel, const dyn_own_keys *keys);

#endif
