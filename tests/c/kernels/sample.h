/* The kernels that draw a sample and weigh it, which lie in two tables. */
#pragma once

#include "check.h"

void plain_raise_margins(const float *scores, int count, float threshold, float factor,
                         float *margins);
void plain_draw(const float *margins, const float *log_distances, const uint64_t *candidates,
                uint32_t seed, dyn_drawn *drawn);
int plain_list_bits(uint64_t bits, int32_t first_key, int32_t *keys);
void plain_weigh_sample(float *scores, int count, const dyn_key_factors *factors, bool in_bytes,
                        const dyn_row_sums *rows, dyn_block_sums *block);
void plain_measure_outputs(const float *outputs, int size, const float *sums, const float *centre,
                           float *squares, float *offset_squares);

void check_raise_margins(const dyn_kernels *k);
void check_draw(const dyn_kernels *k);
void check_list_bits(const dyn_kernels *k);
void check_weigh_sample(const dyn_kernels *k);
void check_measure_outputs(const dyn_kernels *k);
