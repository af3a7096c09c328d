/* What a chip is built of, which sets its area and its leakage, and what switches beside the
 * arithmetic. Every design is assembled from the parts of the RTL in hardware/rtl/, at its own
 * sizes and for the workload's head size, so every design has 12-bit data, gated clocks, one
 * exponent unit for each row of PEs, and buffers with one port of each kind. */
#ifndef DYNATTN_SIM_HARDWARE_H
#define DYNATTN_SIM_HARDWARE_H

#include "design.h"

/* Logic, as multiples of a NAND gate's area. These are read off DynaX-S's modules in the Nangate
 * 45 nm cells (hardware/rtl/cells.py). DynaX-L checks them: see tests/python/test_studies.py. */
#define MULTIPLEXER_GATES 1.6 /* for a bit of a 2:1 choice, within a larger one */
enum {
    PRODUCT_GATES = 10,      /* a multiplier, for each pair of its operands' bits */
    SUM_GATES = 9,           /* an adder or a comparator, for each bit */
    WEIGHT_GATES = 1550,     /* dynax_execute_row's exponent unit and shifters */
    NARROW_GATES = 2350,     /* dynax_query_pruner */
    SUMS_GATES = 3600,       /* dynax_group_sum, with its exponent unit */
    LIMIT_GATES = 7200,      /* a threshold on a share of the row's sum: half of dynax_x_of_n */
    RANK_GATES = 180,        /* a stage of dynax_top_n */
    MERGE_GATES = 1000,      /* dynax_merge_lane, less its inputs */
    MERGE_INPUT_GATES = 240, /* and each of those */
    DIVIDE_GATES = 3200,     /* dynax_divide_lane */
    SUMS_FLIP_FLOPS = 94
};

/* Sizes are doubles, since the product of several limits may overflow an integer. */
typedef struct parts {
    double gates; /* beside the multiplexers */
    double multiplexer_bits, flip_flops, memory_bits;
    /* The flip-flops that are clocked, and the multiplexers that new data passes, in a cycle in
     * which the unit is busy. */
    double moving_flip_flops, moving_multiplexer_bits;
} parts;

/* Where designs differ in more than their sizes. */
typedef struct wiring {
    int64_t estimate_bits;
    parts row_selector;    /* what stands at the end of each row of the prediction array */
    parts shared_selector; /* and what those rows share */
    int64_t column_keys;   /* of which each execution array is given an element in each cycle */
    double key_choices;    /* that a PE picks among, on average */
    bool regroups;         /* any row of an array may take any query of the window */
} wiring;

#endif
