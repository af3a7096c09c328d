/* The kernels that pack a segment for the estimate. */
#pragma once

#include "check.h"

void plain_find_exponents(const float *columns, int size, int32_t *exponents);
dyn_channel plain_measure_channel(const float *column, float origin, int count);
void plain_find_distances(const float *columns, int size, const dyn_channel *channels,
                          float *distances);
void plain_write_levels(const dyn_quad_source *source, int interleave, int64_t bundle_bytes,
                        uint8_t *levels, float *squares);

void check_find_exponents(const dyn_kernels *k);
void check_measure_channel(const dyn_kernels *k);
void check_find_distances(const dyn_kernels *k);
void check_write_levels(const dyn_kernels *k);
