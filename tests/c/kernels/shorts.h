/* The panel products in 16-bit integers. */
#pragma once

#include "check.h"

void plain_short_queries(const float *queries, float scale, dyn_shorts *s);
bool plain_short_scores(dyn_shorts *s, int dtype, const char *const *keys,
                        const char *const *values, int count, float *scores);
bool plain_short_values(const dyn_shorts *s, float *weights, int count, const float *shrink,
                        float *outputs);
void check_short_queries(const dyn_kernels *k);
void check_short_scores(const dyn_kernels *k);
void check_short_values(const dyn_kernels *k);

/* From execute.c. */
int draw_count(void);
void assert_lanes(const float *x, const float *expected, int count, int rows, double absolute,
                  double relative);
void plain_panel_scores(const float *queries, int rows, int size, const float *const *keys,
                        const float *const *values, int count, float *scores);
void plain_panel_values(const float *weights, int rows, int size, const float *const *values,
                        int count, const float *shrink, float *outputs);
