/* Follows the host's sequences from one graph to the next, so that each keeps the library's
 * summaries of its keys.
 *
 * The host never says which sequence a row belongs to, or that it has rewritten a cell, and some
 * rewrites, such as restoring a slot, pass through no graph. So a sequence is known by its cells
 * and their contents. In each graph, the first layer to use a mask is the witness for all that
 * share it: every one of its keys is hashed, and a sequence is cut back to the first key that
 * differs. Each other layer hashes only its new keys and its last old one. A deeper key depends on
 * all the tokens before it, so that one shows any difference that the witness could not.
 *
 * A sequence also keeps its cells in the order in which they came. The host lists them by address,
 * which changes as other clients come and go. */
#pragma once

#include "groups.h"

typedef struct sequences {
    struct sequence *newest; /* a list, in order of last use */
    int64_t graph;           /* the owner adds one after each graph */
} sequences;

/* Gives the causal groups of a witness their sequences, and puts their cells in those sequences'
 * order. A group goes without if memory runs out. */
void follow_sequences(sequences *known, const attention *witness, const workers *w, groups *found);

/* The summary of a group's keys in this layer, which is up to date with all changes. NULL if the
 * group should run without one. Call it for a group's parent before the group. */
dynattn_sequence *find_summary(sequences *known, const attention *a, const workers *w,
                               const group *g);

/* Groups must not use their sequences after this. */
void forget_sequences(sequences *known);
