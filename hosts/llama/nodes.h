/* Reads the nodes of a host's graph. */
#pragma once

#include "attention.h"
#include "host.h"
#include "settings.h"

typedef enum node_kind { OTHER_NODE = 1, FLASH_ATTENTION, MASKED_SOFTMAX, COPY } node_kind;

node_kind kind_of(const ggml_tensor *node);

/* Describes a flash attention node. Returns NULL, or why the host must compute it: a static phrase
 * that follows "because", with the remedy if there is one. */
const char *read_attention(const ggml_tensor *node, attention *a);

/* Whether the host is as fast by itself. */
bool is_too_short(const settings *set, const attention *a);

/* Lists the casts of an f32 cache that read_attention() looks through, and returns their count. */
int find_casts(const ggml_tensor *node, ggml_tensor *casts[2]);
