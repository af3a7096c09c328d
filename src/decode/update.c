/* Brings the steps' sequences up to date: finds the keys that were overwritten, and packs those
 * that are missing where that pays. */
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

/* Finds the keys of a segment that some head sees, and forgets the others, whose places may be
 * given to new keys. So it does with the step's own, which may be drafts that get rejected. */
static void find_live_keys(const dyn_job *job, const dyn_step_item *item, const dyn_head *first,
                           int64_t segment, uint64_t *live) {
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
    uint64_t *packed = dyn_slot_of(item, segment)->packed;
    for (int word = 0; word < DYN_SEGMENT_WORDS; word++)
        packed[word] &= live[word];
}

/* Adds a hash of each listed row to its entry of `hashes`. */
static void hash_rows(const dyn_step_worker *w, const dyn_matrix *m, int columns,
                      const int32_t *rows, int count, uint32_t seed, uint32_t *hashes) {
    const char *room[2][DYN_STEP_BLOCK + 1];
    int length = (int)dyn_min(count, DYN_STEP_BLOCK);
    dyn_row_list next = dyn_locate_rows(m, rows, length, columns, *room);
    for (int first = 0, turn = 1; first < count; first += DYN_STEP_BLOCK, turn ^= 1) {
        dyn_row_list block = next;
        length = (int)dyn_clamp(count - first - block.count, 0, DYN_STEP_BLOCK);
        next = dyn_locate_rows(m, rows + first + block.count, length, columns, room[turn]);
        if (block.bytes == 0)
            dyn_copy_listed_rows(m, w->copies, &block);
        w->kernels->hash(&block, &next, seed, hashes + first);
    }
}

/* Gives each listed key, or with `values` each value, one hash for all its heads. */
static void hash_heads(const dyn_step_worker *w, const dyn_step_item *item, bool values,
                       const int32_t *rows, int count, uint32_t *hashes) {
    const dyn_job *job = &w->step->job;
    const dynattn_problem *p = &job->problem;
    const dynattn_tensor *t = values ? &p->v : &p->k;
    memset(hashes, 0, sizeof *hashes * (size_t)count);
    int64_t joined = dyn_heads_adjoin(t) ? t->shape[1] : 1; /* and so read as one row */
    int64_t key_begin = dyn_extent_of(p, item->index).key_begin;
    for (int64_t index = 0; index < t->shape[1] && t->shape[3] > 0; index += joined) {
        dyn_matrix m =
            dyn_through_pages(&job->kernels, p, &job->pools, values, item->index, index, key_begin);
        hash_rows(w, &m, (int)(joined * t->shape[3]), rows, count, (uint32_t)index, hashes);
    }
}

/* Hashes a segment's packed keys, and the first value of each 64 if its key is packed. The other
 * entries are 0. Reading every value would cost as much as exact attention does. */
static void hash_segment(dyn_step_worker *w, const dyn_step_item *item, int64_t segment,
                         dyn_hashes *hashes) {
    const uint64_t *packed = dyn_slot_of(item, segment)->packed;
    int64_t first_key = dyn_first_key(item, segment);
    int32_t *rows = w->sample.keys;
    uint32_t found[DYN_SEGMENT];
    memset(hashes, 0, sizeof *hashes);
    int count = dyn_list_keys(packed, first_key, rows);
    hash_heads(w, item, false, rows, count, count == DYN_SEGMENT ? hashes->keys : found);
    for (int j = 0; j < count && count < DYN_SEGMENT; j++)
        hashes->keys[rows[j] - first_key] = found[j];
    count = 0;
    for (int word = 0; word < DYN_SEGMENT_WORDS; word++)
        if (packed[word] & 1)
            rows[count++] = (int32_t)first_key + 64 * word;
    hash_heads(w, item, true, rows, count, found);
    for (int j = 0; j < count; j++)
        hashes->values[(rows[j] - first_key) / 64] = found[j];
}

/* Forgets those of one segment's keys that are no longer what was packed. */
static void check_task(void *argument, int worker, int64_t task) {
    dyn_step *step = argument;
    dyn_step_item *item = dyn_item_of(step, DYN_CHECKING, task);
    int64_t segment = task - item->first_task[DYN_CHECKING];
    dyn_slot *slot = dyn_slot_of(item, segment);
    if (!slot->segments)
        return;
    dyn_step_worker *w = dyn_step_worker_at(step, worker);
    dyn_head head = dyn_head_of(&step->job, item->index, 0);
    uint64_t live[DYN_SEGMENT_WORDS];
    find_live_keys(&step->job, item, &head, segment, live);
    dyn_hashes found;
    hash_segment(w, item, segment, &found);
    const dyn_hashes *kept = &slot->segments->hashes;
    if (memcmp(&found, kept, sizeof found) == 0)
        return;
    for (int word = 0; word < DYN_SEGMENT_WORDS; word++) {
        uint64_t changed = 0;
        for (int bit = 0; bit < 64; bit++)
            changed |= (uint64_t)(found.keys[64 * word + bit] != kept->keys[64 * word + bit])
                       << bit;
        /* A value that changed under the same key suggests that its neighbours did too. */
        if (slot->packed[word] & ~changed & 1 && found.values[word] != kept->values[word])
            changed = ~UINT64_C(0);
        if (slot->packed[word] & changed)
            atomic_store_explicit(&item->found_changes, true, memory_order_relaxed);
        slot->packed[word] &= ~changed;
    }
}

static bool needs_packing(dyn_slot *slot, const uint64_t *live, bool has_advanced) {
    uint64_t missing[DYN_SEGMENT_WORDS];
    for (int word = 0; word < DYN_SEGMENT_WORDS; word++)
        missing[word] = live[word] & ~slot->packed[word];
    int count = dyn_count_in(missing, DYN_SEGMENT_WORDS);
    slot->missed += has_advanced ? count : 0;
    return count > MOST_MISSING || slot->missed > PACKING_COST;
}

/* The segments of one item that are due to be packed. */
typedef struct packing {
    dyn_step *step;
    dyn_step_item *item;
    dyn_range segments; /* from the first to the last */
} packing;

static dynattn_status choose_segments(packing *p) {
    const dyn_job *job = &p->step->job;
    dyn_step_item *item = p->item;
    dynattn_sequence *sequence = item->sequence;
    sequence->changes += atomic_load(&item->found_changes);
    /* By the sequence's own length, so that neither padding nor its place in a batch changes a
     * draw, and a repeated step repeats its result. */
    item->seed = dyn_scramble(dyn_scramble(sequence->changes + 1) ^ (uint32_t)item->keys.end);
    bool has_advanced = item->seed != sequence->seed;
    sequence->seed = item->seed;
    dyn_head head = dyn_head_of(job, item->index, 0);
    for (int segment = 0; segment < item->segments; segment++) {
        uint64_t live[DYN_SEGMENT_WORDS];
        find_live_keys(job, item, &head, segment, live);
        if (!needs_packing(dyn_slot_of(item, segment), live, has_advanced))
            continue;
        DYN_TRY(dyn_sequence_renew(sequence, dyn_slot_of(item, segment), live));
        p->segments = (dyn_range){p->segments.end ? p->segments.begin : segment, segment + 1};
    }
    return DYNATTN_OK;
}

/* A segment's first task hashes its keys, and each of the others packs one key head. */
static void pack_task(void *argument, int worker, int64_t task) {
    const packing *p = argument;
    const dyn_job *job = &p->step->job;
    int64_t tasks = job->problem.k.shape[1] + 1;
    int64_t kv_index = task % tasks - 1, segment = p->segments.begin + task / tasks;
    const dyn_slot *slot = dyn_slot_of(p->item, segment);
    if (!slot->is_due)
        return;
    dyn_step_worker *w = dyn_step_worker_at(p->step, worker);
    if (kv_index < 0) {
        hash_segment(w, p->item, segment, &slot->segments->hashes);
        return;
    }
    dyn_head head = dyn_head_of(job, p->item->index, kv_index * dyn_group_size(job));
    dyn_pack_keys(&head, dyn_first_key(p->item, segment), slot->packed, w->packing,
                  dyn_segment_in(p->item->sequence, slot, kv_index));
}

static dynattn_status pack_missing_keys(dyn_step *step, dyn_step_item *item) {
    packing p = {step, item, {0, 0}};
    dynattn_status status = choose_segments(&p);
    /* Even after a failure, since the slots that are due already claim their keys. */
    int64_t tasks = (p.segments.end - p.segments.begin) * (step->job.problem.k.shape[1] + 1);
    if (tasks > 0)
        dyn_run_ranges(&step->job.hooks, step->job.workers, step->job.workers, tasks, pack_task,
                       &p);
    for (int64_t segment = p.segments.begin; segment < p.segments.end; segment++)
        dyn_slot_of(item, segment)->is_due = false;
    return status;
}

dynattn_status dyn_update_sequences(dyn_step *step) {
    const dyn_job *job = &step->job;
    for (dyn_step_item *item = step->items; item < step->items + step->count; item++) {
        if (item->sequence)
            DYN_TRY(dyn_sequence_adopt(item->sequence, &job->problem, item->keys));
        else if (step->settings.sequences && step->settings.sequences[item->index])
            /* An exact step does not follow which keys stay, so its sequence must keep none. */
            dyn_sequence_crop(step->settings.sequences[item->index], 0);
    }
    if (step->tasks[DYN_CHECKING] > 0)
        dyn_run_ranges(&job->hooks, job->workers, job->workers, step->tasks[DYN_CHECKING],
                       check_task, step);
    for (dyn_step_item *item = step->items; item < step->items + step->count; item++)
        if (item->sequence)
            DYN_TRY(pack_missing_keys(step, item));
    return DYNATTN_OK;
}
