/* Reads a node's mask once for all the layers that share it, and divides the rows into groups: runs
 * of rows of one sequence, each with the list of the cells that it sees. Each group is attended to
 * by itself, so no result depends on another sequence, and most need no mask at all. */
#pragma once

#include "attention.h"

typedef enum group_kind {
    CAUSAL,   /* each row sees one more cell than the row before; also any single row */
    UNMASKED, /* every row sees every cell */
    MASKED,   /* `visible` tells, as for a sliding window */
    BIASED    /* the whole slice with the host's own mask, which does more than hide cells */
} group_kind;

typedef struct group {
    group_kind kind;
    int64_t slice, first_row, rows;
    int64_t length;       /* of `cells` */
    int64_t first_length; /* the first row sees this many of them, which may be put in any order */
    int32_t *cells;
    uint8_t *visible; /* [rows][length] */
    bool is_run;      /* the cells are neighbours, in order */

    /* Set by follow_sequences(). */
    struct sequence *sequence;
    const struct group *parent; /* starts with the same `shared` cells, and has their summaries */
    int64_t shared;
    int64_t verified; /* this many first keys were found unchanged in the layer that was checked */
    bool continues;   /* the sequence has only grown at its end, so a summary will pay */

    /* Of the layer that is being computed. */
    dynattn_sequence *summary;
    dynattn_status status;
    dynattn_stats stats;
} group;

typedef struct groups {
    group *items;
    int64_t count;
} groups;

/* False if memory ran out. */
bool find_groups(const attention *a, const workers *w, groups *found);
void free_groups(groups *found);

/* Sets `is_run`. */
void note_order(group *g);
