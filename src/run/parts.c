#include "run/parts.h"

/* Each head's count has cache lines of its own. */
enum { APART = 128 / sizeof(atomic_int) };

void dyn_parts_reserve(dyn_parts *parts, const dyn_job *job, bool splits, dyn_arena *arena) {
    const dynattn_problem *p = &job->problem;
    *parts = (dyn_parts){.most = 1};
    if (!splits || !job->attends || p->q.shape[2] > DYN_FEW_ROWS || p->k.shape[2] <= DYN_PART)
        return;
    int64_t heads = p->q.shape[0] * p->q.shape[1];
    parts->most = dyn_ceil_div(p->k.shape[2], DYN_PART);
    parts->floats = dyn_softmax_saved_floats((int)p->q.shape[2], (int)p->v.shape[3]);
    parts->sums = dyn_take(arena, heads * parts->most, sizeof(float) * (size_t)parts->floats);
    parts->ended = dyn_take_zeros(arena, heads * APART, sizeof *parts->ended);
}

bool dyn_parts_merge(const dyn_parts *parts, const dyn_job *job, int64_t part,
                     dyn_softmax *softmax) {
    const dyn_head *head = softmax->head;
    int64_t count = dyn_count_parts(parts, head);
    int64_t number = dyn_head_number(job, head);
    float *sums = parts->sums + number * parts->most * parts->floats;
    if (part > 0) /* the parts run from last to first */
        dyn_prefetch((uintptr_t)(sums + (part - 1) * parts->floats),
                     parts->floats * (int64_t)sizeof(float));
    dyn_softmax_save(softmax, sums + part * parts->floats);
    if (atomic_fetch_add(&parts->ended[number * APART], 1) + 1 < count)
        return false;
    dyn_softmax_clear(softmax);
    for (int64_t i = 0; i < count; i++)
        dyn_softmax_merge(softmax, sums + i * parts->floats);
    return true;
}
