/* Cuts a call's steps into groups, KV splits and tasks, and takes their memory. */
#include "core/error.h"
#include "decode/group.h"
#include "head/outline.h"
#include "head/visibility.h"

enum {
    /* Fitted: over no more keys than this, exact attention is as fast as an estimate and a sample.
     */
    FEWEST_KEYS = 768,
    /* Fitted: a KV split is long enough to repay starting its prefetches and merging its sums, and
     * otherwise short enough for one item to give a task to each of this many threads. */
    SHORTEST_SPLIT = 2,
    LONGEST_SPLIT = 16,
    WANTED_TASKS = 64,
    /* Derived: tasks of at most this fraction of a thread's work end within it of each other. */
    TASKS_A_WORKER = 8
};

static bool is_step(const dyn_job *job, int64_t index) {
    dynattn_extent extent = dyn_extent_of(&job->problem, index);
    return extent.query_end > extent.query_begin && (!job->is_step || job->is_step[index]);
}

/* A caller that supplies its own allocator is spared a call of it in every step. */
static void choose_shelves(dyn_step *step) {
    dynattn_sequence *keeper = NULL;
    for (int64_t i = 0; i < step->job.problem.q.shape[0]; i++) {
        if (!is_step(&step->job, i))
            continue;
        step->count++;
        dynattn_sequence *sequence = step->settings.sequences ? step->settings.sequences[i] : NULL;
        if (!keeper && sequence && sequence->hooks.allocate)
            keeper = sequence;
    }
    for (int i = 0; i < 2; i++)
        step->shelves[i] = keeper ? (dyn_shelf){&keeper->hooks, &keeper->spares[i]}
                                  : (dyn_shelf){&step->job.hooks, NULL};
}

static void lay_out_plan(void *argument, dyn_arena *arena) {
    dyn_step *step = argument;
    step->items = dyn_take(arena, step->count, sizeof *step->items);
    dyn_outline_reserve(&step->job, arena);
}

/* From the first key that some row of some head sees, to the last. */
static dyn_range find_seen_keys(const dyn_job *job, const dyn_head *first) {
    dyn_range keys = dyn_seen_range(&(dyn_rows){first, 0, (int)first->rows});
    for (int64_t index = 1; index < job->outline.heads; index++) {
        dyn_head head = dyn_head_of(job, first->item, index);
        dyn_range more = dyn_seen_range(&(dyn_rows){&head, 0, (int)head.rows});
        if (keys.begin >= keys.end)
            keys = more;
        else if (more.begin < more.end)
            keys = (dyn_range){dyn_min(keys.begin, more.begin), dyn_max(keys.end, more.end)};
    }
    return keys.begin < keys.end ? keys : (dyn_range){0, 0};
}

static dyn_step_item plan_item(const dyn_step *step, int64_t index) {
    const dyn_job *job = &step->job;
    const dyn_step_settings *settings = &step->settings;
    dyn_head head = dyn_head_of(job, index, 0);
    dyn_step_item item = {
        .index = index, .rows = (int)head.rows, .keys = find_seen_keys(job, &head)};
    item.has_few_keys =
        item.keys.end - item.keys.begin <= (settings->may_fall_back ? FEWEST_KEYS : 0);
    if (settings->sequences && settings->tolerance > 0 && !item.has_few_keys)
        item.sequence = settings->sequences[index];

    int64_t rows = dyn_group_size(job) * item.rows;
    item.head_groups = dyn_ceil_div(rows, DYN_GROUP_ROWS);
    item.group_rows =
        (int)dyn_min(dyn_round_up(dyn_ceil_div(rows, item.head_groups), DYN_QUERY_ROWS), rows);
    item.groups = item.head_groups * job->problem.k.shape[1];

    item.first_segment = item.keys.begin / DYN_SEGMENT;
    item.segments = (int)(dyn_ceil_div(item.keys.end, DYN_SEGMENT) - item.first_segment);
    item.split_segments = (int)dyn_clamp(item.segments * item.groups / WANTED_TASKS,
                                         item.sequence ? SHORTEST_SPLIT : 1, LONGEST_SPLIT);
    item.splits = (int)dyn_max(dyn_ceil_div(item.segments, item.split_segments), 1);

    dyn_arena measured = {0};
    dyn_lay_out_group(job, &item, item.group_rows, &(dyn_group){0}, &measured);
    item.group_bytes = measured.used;
    return item;
}

static double group_work(const dyn_step_item *item) {
    return (double)(item->keys.end - item->keys.begin) * (item->group_rows + DYN_QUERY_ROWS);
}

static int64_t count_tasks(const dyn_step *step, const dyn_step_item *item, dyn_phase phase) {
    if (phase == DYN_CHECKING)
        return item->sequence && !step->settings.reports_changes ? item->segments : 0;
    if (item->is_fused)
        return phase == DYN_ESTIMATING ? item->groups : 0;
    if (phase != DYN_ATTENDING && !item->sequence)
        return 0;
    return item->groups * (phase == DYN_THRESHOLDING ? item->group_rows : item->splits);
}

/* The thread count decides only which tasks there are, and not what they compute. */
static void number_tasks(dyn_step *step) {
    double work = 0;
    for (const dyn_step_item *item = step->items; item < step->items + step->count; item++)
        work += (double)item->groups * group_work(item);
    int workers = step->job.workers;
    for (dyn_step_item *item = step->items; item < step->items + step->count; item++) {
        bool is_small = workers == 1 || group_work(item) * TASKS_A_WORKER * workers <= work;
        item->is_fused =
            item->splits == 1 || (is_small && (item->sequence || !step->heads_interleave));
        for (int phase = 0; phase < DYN_STEP_PHASES; phase++) {
            item->first_task[phase] = step->tasks[phase];
            step->tasks[phase] += count_tasks(step, item, (dyn_phase)phase);
        }
        if (item->is_fused && item->group_bytes > step->fused_bytes)
            step->fused_bytes = item->group_bytes;
        step->most_rows = (int)dyn_max(step->most_rows, item->group_rows);
        step->most_segments = (int)dyn_max(step->most_segments, item->segments);
        step->most_split_segments = (int)dyn_max(step->most_split_segments, item->split_segments);
    }
}

static void lay_out_work(void *argument, dyn_arena *arena) {
    dyn_step *step = argument;
    if (!arena->base) {
        dyn_arena measured = {0};
        dyn_lay_out_step_worker(step, &measured);
        step->worker_bytes = measured.used;
    }
    step->workers = dyn_take_zeros(arena, step->job.workers, sizeof(dyn_step_worker *));
    step->room = dyn_take(arena, step->job.workers, step->worker_bytes);
    for (dyn_step_item *item = step->items; item < step->items + step->count; item++) {
        if (item->is_fused)
            continue;
        item->memory = dyn_take(arena, item->groups, item->group_bytes);
        for (int64_t number = 0; item->memory && number < item->groups; number++) {
            dyn_progress *progress = (dyn_progress *)(item->memory + number * item->group_bytes);
            *progress = (dyn_progress){.rows_left = item->group_rows, .splits_left = item->splits};
        }
    }
}

static dynattn_status borrow(dyn_step *step, int which, void (*lay_out)(void *, dyn_arena *)) {
    dyn_arena arena = dyn_borrow_parts(&step->shelves[which], lay_out, step);
    step->memory[which] = arena.base;
    step->bytes += arena.used;
    return arena.base ? DYNATTN_OK : DYN_NO_MEMORY("the workspace");
}

dynattn_status dyn_step_open(dyn_step *step) {
    double start = step->settings.times ? dyn_now() : 0;
    choose_shelves(step);
    DYN_TRY(borrow(step, 0, lay_out_plan));
    dyn_outline_draw(&step->job);
    dyn_step_item *item = step->items;
    for (int64_t index = 0; index < step->job.problem.q.shape[0]; index++)
        if (is_step(&step->job, index))
            *item++ = plan_item(step, index);
    step->heads_interleave = dyn_heads_interleave(&step->job.problem.k);
    number_tasks(step);
    DYN_TRY(borrow(step, 1, lay_out_work));
    DYN_TRY(dyn_update_sequences(step));
    step->pack_seconds = step->settings.times ? dyn_now() - start : 0;
    return DYNATTN_OK;
}

void dyn_step_close(dyn_step *step) {
    for (int i = 1; i >= 0; i--)
        if (step->memory[i])
            dyn_give_back(&step->shelves[i], step->memory[i]);
}
