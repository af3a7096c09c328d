/* Hashes that show whether the host has rewritten a cell of its KV cache. Each covers the first 64
 * and the last 64 bytes of the cell's first head, and so its position wherever a model rotates. */
#pragma once

#include "attention.h"

/* `first` is where the slice's keys start. */
uint32_t hash_key(const operand *k, const char *first, int32_t cell);

void hash_keys(const operand *k, const char *first, const int32_t *cells, int64_t count,
               const workers *w, uint32_t *hashes);
