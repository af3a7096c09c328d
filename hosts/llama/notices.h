/* Tells the user whether dynattn is at work, and if not, what to do. Each line is printed once in
 * a process. */
#pragma once

#include "attend.h"

/* For each flash attention node: why the host keeps it, if it does. */
void notice_attention(const settings *set, const char *refusal, bool is_short);

/* For attention that is written as separate products and a softmax. */
void notice_plain_attention(void);

/* What one CPU back end has been given. */
typedef struct watch {
    const void *first_node; /* of its first graph */
    int passes;             /* through the model, known by graphs that start with that node */
} watch;

/* After the notices for a graph's nodes. */
void notice_graph(watch *w, const void *first_node);

/* When the back end is freed. */
void notice_end(const watch *w, const settings *set, const tally *totals);
