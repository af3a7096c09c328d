/* Allocation through the caller's hooks, and the division of one allocation into parts. */
#ifndef DYN_MEMORY_H
#define DYN_MEMORY_H

#include <dynattn/dynattn.h>

/* Validates `given`, which may be NULL, into a copy. */
dynattn_status dyn_read_hooks(const dynattn_hooks *given, dynattn_hooks *hooks);

/* Memory aligned to a cache line, or NULL. It remembers how it must be freed. */
void *dyn_allocate(const dynattn_hooks *hooks, size_t bytes);
void dyn_free(void *memory);

/* One routine both measures and divides a workspace: run it with `base` NULL, allocate `used`
 * bytes, and run it again. On overflow `used` sticks at SIZE_MAX, which no allocation meets. */
typedef struct dyn_arena {
    char *base;
    size_t used;
} dyn_arena;

void *dyn_take(dyn_arena *arena, int64_t count, size_t element_bytes);

#endif
