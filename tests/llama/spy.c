#include "spy.h"

#include <dynattn/dynattn.h>
#include <stdbool.h>
#include <stdlib.h>

enum { MOST_SUMMARIES = 256, MOST_KEYS = 4096 };

spy_record spy;

int64_t draw(uint64_t *state, int64_t end) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)((*state >> 33) % (uint64_t)end);
}

/* What a summary has been shown: the first number of each key, which is f32. */
typedef struct shadow {
    const dynattn_sequence *of;
    int64_t length;
    float keys[MOST_KEYS];
} shadow;

static shadow shadows[MOST_SUMMARIES];

static shadow *shadow_of(const dynattn_sequence *summary) {
    for (int i = 0; i < MOST_SUMMARIES; i++)
        if (shadows[i].of == summary)
            return &shadows[i];
    abort();
}

static bool fails(void) {
    return spy.failing_allocation && ++spy.allocations == spy.failing_allocation;
}

#define SPY(type, name, parameters)                                                                \
    type spy_##name parameters;                                                                    \
    type spy_##name parameters

SPY(void *, malloc, (size_t bytes)) {
    return fails() ? NULL : malloc(bytes);
}

SPY(void *, calloc, (size_t count, size_t bytes)) {
    return fails() ? NULL : calloc(count, bytes);
}

SPY(void *, realloc, (void *memory, size_t bytes)) {
    return fails() ? NULL : realloc(memory, bytes);
}

SPY(dynattn_status, dynattn_sequence_create,
    (const dynattn_hooks *hooks, dynattn_sequence **made)) {
    if (fails() || dynattn_sequence_create(hooks, made))
        return DYNATTN_NO_MEMORY;
    shadow *s = shadow_of(NULL);
    s->of = *made;
    s->length = 0;
    spy.summaries++;
    return DYNATTN_OK;
}

SPY(dynattn_status, dynattn_sequence_fork, (dynattn_sequence * source, dynattn_sequence **made)) {
    if (fails() || dynattn_sequence_fork(source, made))
        return DYNATTN_NO_MEMORY;
    shadow *s = shadow_of(NULL);
    *s = *shadow_of(source);
    s->of = *made;
    spy.summaries++;
    spy.forks++;
    return DYNATTN_OK;
}

SPY(void, dynattn_sequence_destroy, (dynattn_sequence * summary)) {
    if (summary) {
        shadow_of(summary)->of = NULL;
        spy.summaries--;
    }
    dynattn_sequence_destroy(summary);
}

SPY(dynattn_status, dynattn_sequence_crop, (dynattn_sequence * summary, int64_t length)) {
    shadow *s = shadow_of(summary);
    s->length = length < s->length ? length : s->length;
    return dynattn_sequence_crop(summary, length);
}

SPY(dynattn_status, dynattn_attention,
    (const dynattn_problem *p, const dynattn_options *o, const dynattn_tensor *output,
     dynattn_stats *stats)) {
    if (!o->method && fails())
        return DYNATTN_NO_MEMORY;
    if (o->sequences) {
        shadow *s = shadow_of(o->sequences[0]);
        int64_t length = p->page_table ? p->pages_per_item : p->k.shape[2];
        for (int64_t i = 0; i < length; i++) {
            float key =
                ((float *)p->k.data)[(p->page_table ? p->page_table[i] : i) * p->k.stride[2]];
            spy.stale_keys += i < s->length && key != s->keys[i];
            spy.summarised_keys += i >= s->length;
            s->keys[i] = key;
        }
        s->length = length;
    }
    return dynattn_attention(p, o, output, stats);
}
