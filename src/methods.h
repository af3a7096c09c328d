/* The table of methods, and the caller's options read against it. */
#ifndef DYN_METHODS_H
#define DYN_METHODS_H

#include "select/rule.h"

/* The options that a method reads. */
enum {
    DYN_READS_PREDICTOR = 1 << 0, /* with query_pruning and bits */
    DYN_READS_TILE_ROWS = 1 << 1,
    DYN_READS_GROUPS = 1 << 2, /* m and n */
    DYN_READS_TOP_K = 1 << 3,  /* or density */
    DYN_READS_THRESHOLD = 1 << 4,
    DYN_READS_LEVELS = 1 << 5, /* with thresholds */
    DYN_READS_FACTORS = 1 << 6,
    DYN_READS_CACHE = 1 << 7,
    DYN_FALLS_BACK = 1 << 8,  /* and so reads never_dense */
    DYN_READS_WINDOW = 1 << 9 /* near_keys and global_tokens */
};

struct dyn_method {
    const char *name;
    const dyn_driver *driver;
    dyn_rule *rule; /* for dyn_rule_driver */
    unsigned reads;
    dyn_settings defaults;
};

/* NULL past the end. */
const dyn_method *dyn_method_at(int index);

/* Fills in the call's settings, kernels, hooks and workers; `options` may be NULL. With `selects`
 * call->problem must be set and valid; without, only the options under "running" may be set. */
dynattn_status dyn_read_options(const dynattn_options *options, bool selects, dyn_call *call);

/* Sets stats->path, and stats->note if it is empty, from the counts. */
void dyn_describe_path(const dyn_call *call, dynattn_stats *stats);

#endif
