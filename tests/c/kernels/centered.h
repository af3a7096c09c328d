/* The part of kernels/predict.h that serves the centred estimate. */
#ifndef TEST_KERNELS_CENTERED_H
#define TEST_KERNELS_CENTERED_H

#include "check.h"

void plain_centre_rows(float *rows, int count, int size, float scale, float *mean, float *variance);
bool plain_make_probe(const dyn_split_queries *queries, const dyn_key_scales *scales,
                      float tolerance, int interleave, dyn_probe *probe);
float plain_handicap(dyn_probe *probe, const float *thresholds);
void plain_mean_estimates(const dyn_probe *probe, const uint8_t *keys, int bundles, float *sums);
void plain_best_estimates(const dyn_probe *probe, const uint8_t *keys, int bundles, float *best);

void check_centre_rows(const dyn_kernels *k);
void check_make_probe(const dyn_kernels *k);
void check_handicap(const dyn_kernels *k);
void check_mean_estimates(const dyn_kernels *k);
void check_best_estimates(const dyn_kernels *k);

#endif
