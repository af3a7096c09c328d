/* The kernels that draw a sample and weigh it, which lie in two tables. */
#pragma once

#include "check.h"

void plain_raise_margins(const float *scores, int count, float bar, float factor, float *margins);
uint64_t plain_draw(const float *margins, uint32_t seed, float *multipliers, float *spread);
int plain_list_kept(uint64_t bits, int32_t first_key, const float *multipliers, int32_t *keys,
                    float *kept);
void plain_panel_multiply(float *weights, int count, const float *multipliers, float *moments);
void plain_row_multiply(float *weights, int count, const float *multipliers, float *moments);

void check_raise_margins(const dyn_kernels *k);
void check_draw(const dyn_kernels *k);
void check_list_kept(const dyn_kernels *k);
void check_panel_multiply(const dyn_kernels *k);
void check_row_multiply(const dyn_kernels *k);
