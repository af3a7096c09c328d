/* Every kernel that is shared between instruction sets. */
#pragma once

#include "kernels/vector/elementwise.h"
#include "kernels/vector/gradients.h"
#include "kernels/vector/panel.h"
#include "kernels/vector/probe.h"
#include "kernels/vector/rounding.h"
#include "kernels/vector/row.h"
#include "kernels/vector/sample.h"
#include "kernels/vector/segment.h"
#include "kernels/vector/step_sample.h"
#include "kernels/vector/strip.h"

static void fill_shared_kernels(dyn_kernels *kernels) {
    fill_step_kernels(&kernels->step);
    kernels->convert.widen = widen;
    kernels->convert.widen_rows = widen_rows;
    kernels->convert.find_rows = find_rows;
    kernels->convert.narrow = narrow;
    kernels->execute.scale = scale_numbers;
    kernels->execute.softcap = softcap;
    kernels->execute.panel_scores = panel_scores;
    kernels->execute.panel_hide = panel_hide;
    kernels->execute.panel_softmax = panel_softmax;
    kernels->execute.weigh_sample = weigh_sample;
    kernels->execute.measure_outputs = measure_outputs;
    kernels->execute.panel_values = panel_values;
    kernels->execute.panel_scatter = panel_scatter;
    kernels->execute.softmax_slopes = softmax_slopes;
    kernels->execute.row_scores = row_scores;
    kernels->execute.row_max = row_max;
    kernels->execute.row_exp = row_exp;
    kernels->execute.row_sum = row_sum;
    kernels->execute.row_values = row_values;
    kernels->predict.strip_scores = strip_scores;
    kernels->predict.strip_scores_whole = strip_scores_whole;
    kernels->predict.above = above;
    kernels->predict.top = top;
    kernels->predict.raise_margins = raise_margins;
    kernels->predict.draw = draw;
    kernels->predict.list_bits = list_bits;
    kernels->predict.find_exponents = find_exponents;
    kernels->predict.measure_channel = measure_channel;
    kernels->predict.find_distances = find_distances;
    kernels->predict.write_levels = write_levels;
    kernels->predict.centre_rows = centre_rows;
    kernels->predict.make_probe = make_probe;
    kernels->predict.handicap = handicap;
    kernels->bytes.measure_rows = measure_row_sizes;
    kernels->bytes.round_rows = round_rows;
    kernels->bytes.round_queries = round_queries;
    kernels->bytes.round_weights = round_weights;
    kernels->bytes.interleave_values = interleave_values;
}
