#include "decode/sequence.h"

#include "core/error.h"

#include <assert.h>

dynattn_status dyn_sequence_enter(dynattn_sequence *sequence) {
    if (atomic_exchange(&sequence->busy, true))
        return DYN_INVALID("a sequence is in use by another batch item, or by a call on another "
                           "thread; give each its own");
    return DYNATTN_OK;
}

void dyn_sequence_leave(dynattn_sequence *sequence) {
    atomic_store(&sequence->busy, false);
}

static void empty_slot(dyn_slot *slot) {
    if (slot->segments && atomic_fetch_sub(&slot->segments->owners, 1) == 1)
        dyn_free(slot->segments);
    memset(slot, 0, sizeof *slot);
}

static void forget(dynattn_sequence *sequence, dyn_range keys) {
    int64_t end = dyn_min(keys.end, sequence->count * DYN_SEGMENT);
    for (int64_t index = keys.begin / DYN_SEGMENT; index * DYN_SEGMENT < end; index++) {
        dyn_slot *slot = &sequence->slots[index];
        uint64_t left = 0;
        for (int word = 0; slot->segments && word < DYN_SEGMENT_WORDS; word++) {
            int64_t base = index * DYN_SEGMENT + word * 64;
            left |= slot->packed[word] &= ~dyn_bit_range(keys.begin - base, end - base);
        }
        if (!left)
            empty_slot(slot);
    }
}

static void forget_from(dynattn_sequence *sequence, int64_t length) {
    forget(sequence, (dyn_range){length, INT64_MAX});
    sequence->count =
        dyn_min(sequence->count, dyn_ceil_div(dyn_min(length, INT32_MAX), DYN_SEGMENT));
}

void dyn_sequence_crop(dynattn_sequence *sequence, int64_t length) {
    forget_from(sequence, length);
    if (length == 0) {
        sequence->kv_heads = 0;
        sequence->changes = sequence->seed = 0;
    }
}

/* Gives it at least `count` slots, of which the new ones are empty. */
static bool grow(dynattn_sequence *sequence, int64_t count) {
    if (count > sequence->capacity) {
        dyn_slot *slots = dyn_allocate(&sequence->hooks, 2 * (size_t)count * sizeof *slots);
        if (!slots)
            return false;
        if (sequence->count > 0)
            memcpy(slots, sequence->slots, (size_t)sequence->count * sizeof *slots);
        dyn_free(sequence->slots);
        sequence->slots = slots;
        sequence->capacity = 2 * count;
    }
    for (; sequence->count < count; sequence->count++)
        memset(&sequence->slots[sequence->count], 0, sizeof(dyn_slot));
    return true;
}

dynattn_status dyn_sequence_adopt(dynattn_sequence *sequence, const dynattn_problem *problem,
                                  dyn_range keys) {
    int64_t kv_heads = problem->k.shape[1];
    int head_size = (int)problem->k.shape[3];
    if (sequence->kv_heads && (sequence->kv_heads != kv_heads || sequence->head_size != head_size))
        return DYN_INVALID("the cache or sequence holds keys of another head count or head size "
                           "than k; crop it to 0");
    dyn_segment_shape shape = {dyn_padded_columns(head_size),
                               dyn_padded_columns((int)problem->v.shape[3])};
    forget_from(sequence, shape.value_size == sequence->shape.value_size ? keys.end : 0);
    forget(sequence, (dyn_range){0, keys.begin});
    sequence->kv_heads = kv_heads;
    sequence->head_size = head_size;
    sequence->shape = shape;
    return grow(sequence, dyn_ceil_div(keys.end, DYN_SEGMENT)) ? DYNATTN_OK
                                                               : DYN_NO_MEMORY("the packed keys");
}

static size_t slot_bytes(const dynattn_sequence *sequence) {
    return sizeof(dyn_shared_segments) +
           (size_t)sequence->kv_heads * dyn_segment_size(&sequence->shape);
}

dynattn_status dyn_sequence_renew(dynattn_sequence *sequence, dyn_slot *slot,
                                  const uint64_t *live) {
    if (!slot->segments || atomic_load(&slot->segments->owners) > 1) {
        dyn_shared_segments *own = dyn_allocate(&sequence->hooks, slot_bytes(sequence));
        if (!own)
            return DYN_NO_MEMORY("the packed keys");
        atomic_init(&own->owners, 1);
        empty_slot(slot);
        slot->segments = own;
    }
    memcpy(slot->packed, live, sizeof slot->packed);
    slot->missed = 0;
    slot->is_due = true;
    return DYNATTN_OK;
}

size_t dyn_sequence_bytes(const dynattn_sequence *sequence) {
    size_t held = 0;
    for (int64_t index = 0; index < sequence->count; index++)
        held += sequence->slots[index].segments != NULL;
    return held * slot_bytes(sequence);
}

dynattn_status dynattn_sequence_create(const dynattn_hooks *hooks, dynattn_sequence **sequence) {
    if (!sequence)
        return DYN_INVALID("sequence is NULL");
    dynattn_sequence empty = {.count = 0};
    DYN_TRY(dyn_read_hooks(hooks, &empty.hooks));
    *sequence = dyn_allocate(&empty.hooks, sizeof empty);
    if (!*sequence)
        return DYN_NO_MEMORY("the sequence");
    memcpy(*sequence, &empty, sizeof empty);
    return DYNATTN_OK;
}

void dynattn_sequence_destroy(dynattn_sequence *sequence) {
    if (!sequence)
        return;
    forget_from(sequence, 0);
    dyn_free(sequence->slots);
    dyn_free(sequence->spares[0]);
    dyn_free(sequence->spares[1]);
    dyn_free(sequence);
}

static dynattn_status share(const dynattn_sequence *source, dynattn_sequence *fork) {
    if (!grow(fork, source->count))
        return DYN_NO_MEMORY("the fork");
    fork->kv_heads = source->kv_heads;
    fork->head_size = source->head_size;
    fork->shape = source->shape;
    fork->changes = source->changes;
    fork->seed = source->seed;
    for (int64_t index = 0; index < source->count; index++) {
        const dyn_slot *slot = &source->slots[index];
        assert(!slot->is_due);
        memcpy(&fork->slots[index], slot, sizeof *slot);
        if (slot->segments)
            atomic_fetch_add(&slot->segments->owners, 1);
    }
    return DYNATTN_OK;
}

dynattn_status dynattn_sequence_fork(dynattn_sequence *source, dynattn_sequence **fork) {
    if (!source || !fork)
        return DYN_INVALID("%s is NULL", source ? "fork" : "source");
    DYN_TRY(dyn_sequence_enter(source));
    dynattn_sequence *made = NULL;
    dynattn_status status = dynattn_sequence_create(&source->hooks, &made);
    if (status == DYNATTN_OK)
        status = share(source, made);
    dyn_sequence_leave(source);
    if (status != DYNATTN_OK)
        dynattn_sequence_destroy(made);
    *fork = status == DYNATTN_OK ? made : NULL;
    return status;
}

dynattn_status dynattn_sequence_crop(dynattn_sequence *sequence, int64_t length) {
    if (!sequence)
        return DYN_INVALID("sequence is NULL");
    if (length < 0)
        return DYN_INVALID("length is negative");
    DYN_TRY(dyn_sequence_enter(sequence));
    dyn_sequence_crop(sequence, length);
    dyn_sequence_leave(sequence);
    return DYNATTN_OK;
}

dynattn_status dynattn_sequence_invalidate(dynattn_sequence *sequence, int64_t begin, int64_t end) {
    if (!sequence)
        return DYN_INVALID("sequence is NULL");
    if (begin < 0 || end < begin)
        return DYN_INVALID("begin must be from 0 to end");
    DYN_TRY(dyn_sequence_enter(sequence));
    forget(sequence, (dyn_range){begin, end});
    sequence->changes += begin < end && begin < sequence->count * DYN_SEGMENT;
    dyn_sequence_leave(sequence);
    return DYNATTN_OK;
}
