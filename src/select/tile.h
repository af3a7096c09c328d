#ifndef DYN_SELECT_TILE_H
#define DYN_SELECT_TILE_H

#include "call.h"

extern const dyn_driver dyn_tile_driver;

#endif
