#include "attend.h"

#include "system.h"

#include <stdlib.h>

enum { GRAPHS_TO_REST = 1024 }; /* without summaries, once memory has run out */

typedef struct plan {
    struct plan *next;
    attention first; /* the node for which it was made */
    groups groups;
} plan;

bool open_engine(engine *e, const settings *set) {
    *e = (engine){.settings = *set};
    return dynattn_team_create(NULL, &e->workers.team) == DYNATTN_OK;
}

void end_graph(engine *e) {
    while (e->plans) {
        plan *first = e->plans;
        e->plans = first->next;
        free_groups(&first->groups);
        free(first);
    }
    e->known.graph++;
}

void close_engine(engine *e) {
    end_graph(e);
    forget_sequences(&e->known);
    dynattn_team_destroy(e->workers.team);
}

static void give_up_summaries(engine *e) {
    if (!e->resumes)
        say("memory is short, so attention will be exact until there is more.");
    e->resumes = e->known.graph + GRAPHS_TO_REST;
    for (plan *p = e->plans; p; p = p->next) {
        for (int64_t i = 0; i < p->groups.count; i++) {
            p->groups.items[i].sequence = NULL;
            p->groups.items[i].summary = NULL;
        }
    }
    forget_sequences(&e->known);
}

/* ---- Plans ---- */

static bool share_a_plan(const attention *a, const attention *b) {
    return a->mask_key == b->mask_key && a->cells == b->cells && a->is_cached == b->is_cached &&
           a->q.size[1] == b->q.size[1] && a->q.size[3] == b->q.size[3] &&
           a->k.size[1] == b->k.size[1];
}

static groups *find_plan(engine *e, const attention *a) {
    for (plan *p = e->plans; p; p = p->next)
        if (share_a_plan(&p->first, a))
            return &p->groups;
    plan *p = malloc(sizeof *p);
    if (!p || !find_groups(a, &e->workers, &p->groups)) {
        free(p);
        return NULL;
    }
    p->first = *a;
    p->next = e->plans;
    e->plans = p;
    if (a->is_cached && e->settings.tolerance != 0 && e->known.graph >= e->resumes)
        follow_sequences(&e->known, a, &e->workers, &p->groups);
    return &p->groups;
}

/* ---- One group ---- */

/* `rows` rows of all heads, from `first` on. */
static dynattn_tensor view(const operand *x, char *first, int64_t rows) {
    int64_t block = x->dtype >= DYNATTN_Q8_0 ? 32 : 1;
    int64_t bytes = bytes_of(x->dtype, block);
    dynattn_tensor t = {NULL,
                        x->dtype,
                        {1, x->size[2], rows, x->size[0]},
                        {0, x->stride[2] / bytes * block, x->stride[1] / bytes * block, 1}};
    t.data = first;
    return t;
}

static dynattn_tensor view_rows(const attention *a, const operand *x, const group *g) {
    return view(x, slice_of(a, x, g->slice) + g->first_row * x->stride[1], g->rows);
}

/* Cells that are not a run are passed as a pool with one key in each page. */
static dynattn_tensor view_cells(const attention *a, const operand *x, const group *g) {
    if (g->is_run)
        return view(x, slice_of(a, x, g->slice) + g->cells[0] * x->stride[1], g->length);
    dynattn_tensor pool = view(x, slice_of(a, x, g->slice), 1);
    pool.shape[0] = x->size[1];
    pool.stride[0] = pool.stride[2];
    return pool;
}

static dynattn_problem pose(const attention *a, const group *g) {
    dynattn_problem p = dynattn_default_problem();
    p.q = view_rows(a, &a->q, g);
    p.k = view_cells(a, &a->k, g);
    p.v = view_cells(a, &a->v, g);
    p.page_table = g->is_run ? NULL : g->cells;
    p.pages_per_item = g->is_run ? 0 : g->length;
    p.causal = g->kind == CAUSAL;
    if (g->kind == MASKED)
        p.mask = dynattn_contiguous(g->visible, DYNATTN_BOOL, 1, 1, g->rows, g->length);
    if (g->kind == BIASED) {
        p.bias = view(&a->mask, mask_row(a, g->slice, 0), g->rows);
        p.bias.shape[3] = g->length;
    }
    p.sinks = a->sinks;
    p.scale = a->scale;
    p.softcap = a->softcap;
    return p;
}

static void run_group(const engine *e, const attention *a, group *g, int threads, bool is_exact) {
    dynattn_tensor output = view_rows(a, &a->output, g);
    g->stats = dynattn_default_stats();
    g->status = DYNATTN_OK;
    if (!g->length) { /* a single row, which sees nothing */
        for (int64_t head = 0; head < output.shape[1]; head++)
            memset((float *)output.data + head * output.stride[1], 0,
                   (size_t)output.shape[3] * sizeof(float));
        return;
    }
    dynattn_problem problem = pose(a, g);
    dynattn_hooks hooks = {sizeof hooks, e->workers.team, dynattn_team_for, NULL, NULL};
    dynattn_options options = dynattn_default_options();
    options.threads = threads;
    options.hooks = threads > 1 ? &hooks : NULL;
    if (is_exact || e->settings.tolerance == 0) {
        options.method = "dense";
    } else {
        options.tolerance = e->settings.tolerance;
        options.sequences = g->summary ? &g->summary : NULL;
        options.reports_changes = g->summary != NULL;
    }
    g->status = dynattn_attention(&problem, &options, &output, e->settings.log ? &g->stats : NULL);
}

/* ---- One node ---- */

typedef struct node_run {
    engine *e;
    const attention *a;
    groups *groups;
    int64_t small; /* the most scores of a group that one thread computes alone */
} node_run;

static bool is_small(const node_run *n, const group *g) {
    return g->rows * g->length <= n->small;
}

static void run_if_small(void *argument, int32_t index) {
    const node_run *n = argument;
    if (is_small(n, &n->groups->items[index]))
        run_group(n->e, n->a, &n->groups->items[index], 1, false);
}

static double now(const engine *e) {
    return e->settings.log ? seconds_now() : 0;
}

/* Large groups take turns on the whole team, parents first, so that their forks find summaries to
 * share. With many clients, most groups are small, and those run side by side. */
static void run_groups(engine *e, const attention *a, groups *all) {
    node_run n = {e, a, all, 0};
    for (int64_t i = 0; i < all->count; i++)
        n.small += all->items[i].rows * all->items[i].length;
    n.small = e->workers.count > 1 ? n.small / (2 * (int64_t)e->workers.count) : -1;
    bool has_small = false;
    for (int forks = 0; forks <= 1; forks++) {
        for (group *g = all->items; g < all->items + all->count; g++) {
            if ((g->parent != NULL) != forks)
                continue;
            double start = now(e);
            g->summary = find_summary(&e->known, a, &e->workers, g);
            e->tally.planning_seconds += now(e) - start;
            has_small |= is_small(&n, g);
            if (!is_small(&n, g))
                run_group(e, a, g, e->workers.count, false);
        }
    }
    if (has_small)
        dynattn_team_for(e->workers.team, (int32_t)all->count, run_if_small, &n);
}

static void count(tally *t, const attention *a, const group *g) {
    t->calls++;
    t->steps += g->rows <= DYNATTN_MAX_STEP_ROWS;
    t->summarised_steps += g->summary != NULL;
    t->visible += g->stats.visible;
    t->kept += g->stats.kept;
    t->skipped_operations +=
        2.0 * (double)(g->stats.visible - g->stats.kept) * (double)(a->k.size[0] + a->v.size[0]);
}

dynattn_status attend(engine *e, const attention *a, int threads) {
    double start = now(e);
    e->workers.count = threads;
    groups *all = find_plan(e, a);
    if (!all) {
        give_up_summaries(e);
        if (!(all = find_plan(e, a)))
            return DYNATTN_NO_MEMORY;
    }
    e->tally.planning_seconds += now(e) - start;
    run_groups(e, a, all);
    for (group *g = all->items; g < all->items + all->count; g++) {
        if (g->status == DYNATTN_NO_MEMORY)
            give_up_summaries(e);
        /* Any other failure is repeated on this thread, whose dynattn_last_error() then has it. */
        if (g->status != DYNATTN_OK)
            run_group(e, a, g, threads, g->status == DYNATTN_NO_MEMORY);
        if (g->status != DYNATTN_OK)
            return g->status;
        count(&e->tally, a, g);
    }
    e->tally.seconds += now(e) - start;
    return DYNATTN_OK;
}
