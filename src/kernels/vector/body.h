/* Every kernel that is shared between instruction sets. */
#ifndef DYN_VECTOR_BODY_H
#define DYN_VECTOR_BODY_H

#include "kernels/vector/elementwise.h"
#include "kernels/vector/panel.h"
#include "kernels/vector/probe.h"
#include "kernels/vector/row.h"
#include "kernels/vector/strip.h"

static void fill_shared_kernels(dyn_kernels *kernels) {
    kernels->widen = widen;
    kernels->widen_rows = widen_rows;
    kernels->find_rows = find_rows;
    kernels->narrow = narrow;
    kernels->scale = scale_numbers;
    kernels->softcap = softcap;
    kernels->panel_scores = panel_scores;
    kernels->panel_hide = panel_hide;
    kernels->panel_softmax = panel_softmax;
    kernels->panel_values = panel_values;
    kernels->row_scores = row_scores;
    kernels->row_max = row_max;
    kernels->row_exp = row_exp;
    kernels->row_sum = row_sum;
    kernels->row_values = row_values;
    kernels->strip_scores = strip_scores;
    kernels->strip_scores_whole = strip_scores_whole;
    kernels->above = above;
    kernels->top = top;
    kernels->centre_rows = centre_rows;
    kernels->make_probe = make_probe;
}

#endif
