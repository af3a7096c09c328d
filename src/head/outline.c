#include "head/outline.h"

#include "core/parallel.h"
#include "head/visibility.h"
#include "tensor/masks.h"

#include <stdatomic.h>

/* Overlapping strides can make a few numbers into a mask whose outline would not fit in memory. */
#define MOST_VIEWS (INT64_C(1) << 26)

void dyn_outline_reserve(dyn_job *job, dyn_arena *arena) {
    const dynattn_problem *p = &job->problem;
    dyn_outline *o = &job->outline;
    bool by_head = dyn_varies(&p->mask, 1) || dyn_varies(&p->bias, 1);
    bool by_row = dyn_varies(&p->mask, 2) || dyn_varies(&p->bias, 2);
    by_row &= job->items != DYN_STEP_ITEMS; /* a step's rows fit in one panel */
    *o = (dyn_outline){.heads = by_head ? p->q.shape[1] : 1,
                       .panels = by_row ? dyn_ceil_div(p->q.shape[2], DYN_PANEL) : 1,
                       .strips = dyn_ceil_div(p->k.shape[2], DYN_STRIP)};
    int64_t count = p->q.shape[0] * o->heads * o->panels * o->strips;
    if ((p->mask.data || p->bias.data) && count <= MOST_VIEWS)
        o->views = dyn_take(arena, count, sizeof *o->views);
}

/* What the mask and the bias alone do to one row's strip. */
static dyn_view view_row(const dyn_head *head, int64_t row, int64_t first_key) {
    int count = (int)dyn_min(DYN_STRIP, head->keys - first_key);
    bool even = dyn_is_even(&head->mask, row, first_key, count) &&
                dyn_is_even(&head->bias, row, first_key, count);
    int32_t keys[DYN_STRIP];
    keys[0] = (int32_t)first_key;
    float added[DYN_STRIP];
    int read = even ? 1 : count;
    for (int j = 1; j < read; j++)
        keys[j] = (int32_t)first_key + j;
    dyn_read_addends(&head->mask, &head->bias, row, keys, read, added);
    dyn_view view = {0};
    for (int j = 0; j < read; j++) {
        view.seen |= (uint64_t)(added[j] != -INFINITY) << j;
        view.plain |= (uint64_t)(added[j] == 0) << j;
    }
    uint64_t spread = even ? dyn_bit_range(0, count) : 1;
    return (dyn_view){view.seen * spread, view.plain * spread};
}

/* Adds the `unsure` keys of a strip that a later row sees. Returns a bit for each row that is the
 * first to see one. */
static uint32_t view_later_rows(const dyn_rows *panel, int64_t first_key, uint64_t unsure,
                                dyn_view *view) {
    uint32_t firsts = 0;
    for (int r = 1; r < panel->rows && unsure; r++) {
        uint64_t seen = unsure & view_row(panel->head, panel->first_row + r, first_key).seen;
        firsts |= (uint32_t)(seen != 0) << r;
        view->seen |= seen;
        unsure &= ~seen;
    }
    return firsts;
}

/* Returns whether each row but the first sees a key that no row before it does. */
static bool view_panel(const dyn_rows *panel, dyn_range keys, dyn_view *views) {
    const dyn_head *head = panel->head;
    uint32_t firsts = 1;
    for (int64_t first = keys.begin; first < keys.end; first += DYN_COMPARED_KEYS) {
        dyn_range part = {first, dyn_min(first + DYN_COMPARED_KEYS, keys.end)};
        uint64_t uneven[DYN_COMPARED_KEYS / 64] = {0};
        dyn_compare_rows(&head->mask, panel->first_row, panel->rows, part, uneven);
        dyn_compare_rows(&head->bias, panel->first_row, panel->rows, part, uneven);
        for (int64_t key = first; key < part.end; key += DYN_STRIP) {
            dyn_view view = view_row(head, panel->first_row, key);
            uint64_t differing = uneven[(key - first) / DYN_STRIP];
            view.plain &= ~differing;
            firsts |= view_later_rows(panel, key, differing & ~view.seen, &view);
            views[key / DYN_STRIP] = view;
        }
    }
    return firsts == dyn_bit_range(0, panel->rows);
}

typedef struct drawing {
    const dyn_job *job;
    atomic_bool causal;
} drawing;

static void draw_panel(void *argument, int worker, int64_t task) {
    (void)worker;
    drawing *d = argument;
    const dyn_outline *o = &d->job->outline;
    int64_t plane = task / o->panels;
    dyn_head head = dyn_head_of(d->job, plane / o->heads, plane % o->heads);
    dyn_view *views = o->views + task * o->strips;
    memset(views, 0, sizeof *views * (size_t)o->strips);
    int64_t first_row = task % o->panels * DYN_PANEL;
    dyn_rows panel = {&head, first_row, (int)dyn_min(DYN_PANEL, head.rows - first_row)};
    if (panel.rows <= 0)
        return;
    dyn_range keys = dyn_reach(&head, first_row, o->panels > 1 ? panel.rows : head.rows);
    keys.begin -= keys.begin % DYN_STRIP;
    keys.end = dyn_min(dyn_round_up(keys.end, DYN_STRIP), head.keys);
    if (!view_panel(&panel, keys, views))
        atomic_store(&d->causal, false);
}

void dyn_outline_draw(dyn_job *job) {
    dyn_outline *o = &job->outline;
    if (!o->views)
        return;
    drawing d = {job, true};
    dyn_run_tasks(&job->hooks, job->workers, job->problem.q.shape[0] * o->heads * o->panels,
                  draw_panel, &d);
    o->causal = d.causal;
}
