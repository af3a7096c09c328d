#include "core/base.h"
#include "core/error.h"
#include "core/memory.h"

struct dynattn_sequence {
    dynattn_hooks hooks;
};

dynattn_status dynattn_sequence_create(const dynattn_hooks *hooks, dynattn_sequence **sequence) {
    if (!sequence)
        return DYN_INVALID("sequence is NULL");
    dynattn_sequence empty;
    DYN_TRY(dyn_read_hooks(hooks, &empty.hooks));
    *sequence = dyn_allocate(&empty.hooks, sizeof empty);
    if (!*sequence)
        return DYN_NO_MEMORY("the sequence");
    **sequence = empty;
    return DYNATTN_OK;
}

void dynattn_sequence_destroy(dynattn_sequence *sequence) {
    dyn_free(sequence);
}

dynattn_status dynattn_sequence_fork(dynattn_sequence *source, dynattn_sequence **fork) {
    if (!source || !fork)
        return DYN_INVALID("%s is NULL", source ? "fork" : "source");
    return dynattn_sequence_create(&source->hooks, fork);
}

dynattn_status dynattn_sequence_crop(dynattn_sequence *sequence, int64_t length) {
    if (!sequence)
        return DYN_INVALID("sequence is NULL");
    return length < 0 ? DYN_INVALID("length is negative") : DYNATTN_OK;
}

dynattn_status dynattn_sequence_invalidate(dynattn_sequence *sequence, int64_t begin, int64_t end) {
    if (!sequence)
        return DYN_INVALID("sequence is NULL");
    return begin < 0 || end < begin ? DYN_INVALID("begin is negative or after end") : DYNATTN_OK;
}
