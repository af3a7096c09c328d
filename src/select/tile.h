#ifndef DYN_SELECT_TILE_H
#define DYN_SELECT_TILE_H

#include "call.h"

extern const dyn_driver dyn_tile_driver;

/* Why every item of the call is bound to run dense, or NULL. */
const char *dyn_why_dense(const dyn_call *call);

#endif
