/* Decides which segments a step packs, and packs them. */
#include "core/error.h"
#include "decode/group.h"
#include "head/visibility.h"

enum {
    /* Derived: a key that is missing from its segment costs an exact product in every step, and
     * packing costs about two for each key of the segment. So packing waits until the missing keys
     * have cost that much, which is within a factor of two of the best that foresight could do. */
    PACKING_COST = 2 * DYN_SEGMENT,
    MOST_MISSING = 64 /* fitted: with more, it would pay within a few steps, so it does not wait */
};

/* The keys of a segment that some head sees. The step's own keys are left out, since a caller may
 * well reject them and write others in their place. */
static void find_live_keys(const dyn_job *job, const dyn_step_item *item, const dyn_head *first,
                           int segment, uint64_t *live) {
    dyn_range keys = {item->keys.begin, item->keys.end - item->rows};
    int64_t first_key = dyn_first_key(item, segment);
    dyn_find_seen(&(dyn_rows){first, 0, item->rows}, keys, first_key, live);
    for (int64_t index = 1; index < job->outline.heads; index++) {
        dyn_head head = dyn_head_of(job, item->index, index);
        uint64_t more[DYN_SEGMENT_WORDS];
        dyn_find_seen(&(dyn_rows){&head, 0, item->rows}, keys, first_key, more);
        for (int word = 0; word < DYN_SEGMENT_WORDS; word++)
            live[word] |= more[word];
    }
}

/* Forgets the keys that are now hidden, since their places may be given to others. */
static bool needs_packing(dyn_slot *slot, const uint64_t *live, int changed, bool has_advanced) {
    uint64_t missing[DYN_SEGMENT_WORDS];
    for (int word = 0; word < DYN_SEGMENT_WORDS; word++) {
        slot->packed[word] &= live[word];
        missing[word] = live[word] & ~slot->packed[word];
    }
    int count = dyn_count_in(missing, DYN_SEGMENT_WORDS) + changed;
    slot->missed += has_advanced ? count : 0;
    return count > MOST_MISSING || slot->missed > PACKING_COST;
}

/* Adds the slots that become due to `due`. */
static dynattn_status plan_sequence(const dyn_step *step, dyn_step_item *item, int64_t *due) {
    const dyn_job *job = &step->job;
    dynattn_sequence *sequence = item->sequence;
    dyn_head head = dyn_head_of(job, item->index, 0);
    int64_t kv_heads = job->problem.k.shape[1];
    DYN_TRY(
        dyn_sequence_adopt(sequence, &head, kv_heads, step->settings.reports_changes, item->keys));
    sequence->changes += atomic_exchange(&sequence->found_changes, false);
    /* By the sequence's own length, so that neither padding nor its place in a batch changes a
     * draw, and a repeated step repeats its result. */
    item->seed = dyn_scramble(dyn_scramble(sequence->changes + 1) ^ (uint32_t)item->keys.end);
    bool has_advanced = item->seed != sequence->seed;
    sequence->seed = item->seed;
    for (int segment = 0; segment < item->segments; segment++) {
        dyn_slot *slot = dyn_slot_of(item, segment);
        uint64_t live[DYN_SEGMENT_WORDS];
        find_live_keys(job, item, &head, segment, live);
        int64_t changed = atomic_load_explicit(&slot->changed, memory_order_relaxed);
        if (changed) {
            atomic_store(&slot->changed, 0);
            changed = dyn_ceil_div(changed, kv_heads);
        }
        if (!needs_packing(slot, live, (int)changed, has_advanced))
            continue;
        DYN_TRY(dyn_sequence_renew(sequence, slot, live));
        ++*due;
    }
    return DYNATTN_OK;
}

typedef struct packing {
    dyn_step *step;
    const dyn_step_item *item;
    dyn_range segments; /* from the first that is due to the last */
} packing;

static void pack_task(void *argument, int worker, int64_t task) {
    const packing *p = argument;
    const dyn_job *job = &p->step->job;
    int64_t kv_index = task % job->problem.k.shape[1];
    int64_t segment = p->segments.begin + task / job->problem.k.shape[1];
    const dyn_slot *slot = dyn_slot_of(p->item, segment);
    if (!slot->is_due)
        return;
    dyn_head head = dyn_head_of(job, p->item->index, kv_index * dyn_group_size(job));
    const dynattn_sequence *sequence = p->item->sequence;
    dyn_pack_keys(&head, dyn_first_key(p->item, segment), slot->packed, &sequence->shape,
                  dyn_step_worker_at(p->step, worker)->packing,
                  dyn_segment_in(sequence, slot, kv_index));
}

static void pack_due_segments(dyn_step *step, const dyn_step_item *item) {
    packing p = {step, item, {0, item->segments}};
    while (!dyn_slot_of(item, p.segments.begin)->is_due)
        p.segments.begin++;
    while (!dyn_slot_of(item, p.segments.end - 1)->is_due)
        p.segments.end--;
    dyn_run_tasks(&step->job.hooks, step->job.workers,
                  (p.segments.end - p.segments.begin) * step->job.problem.k.shape[1], pack_task,
                  &p);
    for (int64_t segment = p.segments.begin; segment < p.segments.end; segment++)
        dyn_slot_of(item, segment)->is_due = false;
}

dynattn_status dyn_update_sequences(dyn_step *step) {
    for (dyn_step_item *item = step->items; item < step->items + step->count; item++) {
        if (!item->sequence)
            continue;
        int64_t due = 0;
        dynattn_status status = plan_sequence(step, item, &due);
        if (due > 0) /* even after a failure, since those slots already claim their keys */
            pack_due_segments(step, item);
        DYN_TRY(status);
    }
    return DYNATTN_OK;
}
