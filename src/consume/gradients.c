/* The gradients of one tile, a panel or a row at a time. With P the probabilities, G the gradient
 * of the output and q already scaled:
 *
 *     dP = G v'    dS = P (dP - sum of P dP)    dq = scale dS k    dk = dS' q    dv = P' G
 *
 * A panel's P and dP are held for all of its keys, so nothing is saved from the forward pass. */
#include "consume/backward.h"

#include "head/visibility.h"

#include <float.h>

/* A tile of more rows than this repays a panel. */
enum { FEW_ROWS = 4, POINTERS = DYN_BLOCK + DYN_BLOCK_SLACK };

/* A matrix of the panel's rows, in both layouts. */
typedef struct side {
    int size;
    float *by_row; /* [row][size] */
    float *panel;  /* [size][DYN_PANEL] */
    const float *rows[DYN_PANEL + DYN_BLOCK_SLACK];
} side;

typedef struct scratch {
    int32_t *keys;
    float *weights, *slopes, *cap_slopes; /* [key][lanes]: P, dP and then dS, and softcap's slope */
    float *copies;                        /* a block of keys or values */
    side q, g, dq;
} scratch;

typedef struct panel_task {
    const dyn_head *head;
    scratch *s;
    dyn_matrix v;
    float *sums;
    int64_t stride, first_row;
    int rows, lanes; /* lanes is 1 or DYN_PANEL */
    const int32_t *keys;
    int count;
    const float *inverse_probabilities; /* by key, or NULL */
} panel_task;

static void reserve_side(side *m, int size, dyn_arena *arena) {
    m->size = size;
    m->by_row = dyn_take(arena, DYN_PANEL * size, sizeof(float));
    m->panel = dyn_take(arena, DYN_PANEL * size, sizeof(float));
    for (int r = 0; r < DYN_PANEL + DYN_BLOCK_SLACK; r++)
        m->rows[r] = m->by_row ? m->by_row + dyn_min(r, DYN_PANEL - 1) * size : NULL;
}

static void reserve(dyn_receiver *receiver, dyn_arena *arena) {
    const dynattn_problem *problem = &receiver->job->problem;
    const dyn_backward *backward = receiver->target;
    int64_t keys = problem->k.shape[2];
    int lanes = backward->tile_rows > FEW_ROWS ? DYN_PANEL : 1;
    int64_t scores = (keys + DYN_BLOCK_SLACK) * lanes;
    dyn_collect_reserve(receiver, arena);
    scratch s;
    s.keys = dyn_take(arena, keys, sizeof(int32_t));
    s.weights = dyn_take(arena, scores, sizeof(float));
    s.slopes = dyn_take(arena, scores, sizeof(float));
    s.cap_slopes = dyn_take(arena, problem->softcap != 0 ? scores : 0, sizeof(float));
    s.copies = dyn_take(
        arena, DYN_BLOCK * dyn_copy_stride(dyn_max(problem->k.shape[3], problem->v.shape[3])),
        sizeof(float));
    reserve_side(&s.q, (int)problem->q.shape[3], arena);
    reserve_side(&s.dq, (int)problem->q.shape[3], arena);
    reserve_side(&s.g, (int)problem->v.shape[3], arena);
    receiver->scratch = dyn_place(arena, &s, sizeof s);
}

static void read_side(const panel_task *p, const dyn_matrix *source, float factor, side *m) {
    for (int r = 0; r < p->rows && m->size > 0; r++)
        dyn_copy_row(source, p->first_row + r, m->size, m->by_row + r * m->size);
    p->head->kernels->execute.scale(m->by_row, p->rows * m->size, factor);
    if (p->lanes == 1)
        return;
    memset(m->panel, 0, sizeof(float) * DYN_PANEL * (size_t)m->size);
    p->head->kernels->convert.transpose(m->by_row, m->size, p->rows, m->size, m->panel, DYN_PANEL);
}

/* Points at the rows of k or v for the block of keys that starts at `first`. Returns its length. */
static int point_at(const panel_task *p, const dyn_matrix *source, int size, int first,
                    const float *rows[POINTERS]) {
    enum { CROWDING = 2048 };
    int count = (int)dyn_min(DYN_BLOCK, p->count - first);
    dyn_gather(source, p->keys + first, count, size, p->lanes > 1 ? CROWDING : 0, p->s->copies,
               rows);
    return count;
}

/* products[key][lane] = m[lane] . source[key] */
static void multiply(const panel_task *p, const side *m, const dyn_matrix *source,
                     float *products) {
    const dyn_kernels *kernels = p->head->kernels;
    /* Lanes that the kernel skips must not hold slow or stale numbers. */
    if (p->rows < p->lanes || m->size == 0)
        memset(products, 0, sizeof(float) * (size_t)p->lanes * (size_t)p->count);
    for (int first = 0; first < p->count && m->size > 0; first += DYN_BLOCK) {
        const float *rows[POINTERS];
        int count = point_at(p, source, m->size, first, rows);
        if (p->lanes == 1)
            kernels->execute.row_scores(m->by_row, m->size, rows, count, products + first);
        else
            kernels->execute.panel_scores(m->panel, p->rows, m->size, rows, rows, count,
                                          products + first * DYN_PANEL);
    }
}

static void modify_scores(const panel_task *p) {
    const dyn_head *head = p->head;
    float *scores = p->s->weights;
    if (head->softcap != 0) {
        head->kernels->execute.softcap(scores, p->count * p->lanes, head->softcap);
        for (int i = 0; i < p->count * p->lanes; i++)
            p->s->cap_slopes[i] = 1 - scores[i] / head->softcap * (scores[i] / head->softcap);
    }
    dyn_range seen_by_all = dyn_common_reach(&(dyn_rows){head, p->first_row, p->rows});
    for (int first = 0; first < p->count; first += DYN_PANEL) {
        const int32_t *keys = p->keys + first;
        int count = (int)dyn_min(DYN_PANEL, p->count - first);
        if (!dyn_has_modifiers(head) && keys[0] >= seen_by_all.begin &&
            keys[count - 1] < seen_by_all.end)
            continue;
        for (int r = 0; r < p->rows; r++)
            dyn_modify_scores(head, p->first_row + r, keys, count, scores + first * p->lanes + r,
                              p->lanes);
    }
    for (int j = 0; p->inverse_probabilities && j < p->count; j++) {
        float raise = logf(p->inverse_probabilities[p->keys[j]]);
        for (int r = 0; r < p->lanes; r++)
            scores[j * p->lanes + r] += raise;
    }
}

/* Turns scores into weights, and gives what makes each row's weights probabilities. */
static void exponentiate(const panel_task *p, float reciprocals[DYN_PANEL]) {
    const dyn_kernels *kernels = p->head->kernels;
    float *scores = p->s->weights;
    float maxima[DYN_PANEL];
    float sums[DYN_PANEL];
    for (int r = 0; r < DYN_PANEL; r++) {
        maxima[r] = p->head->sink > -FLT_MAX ? p->head->sink : -FLT_MAX;
        sums[r] = p->head->sink > -FLT_MAX ? 1 : 0;
    }
    if (p->lanes == 1) {
        float highest = fmaxf(kernels->execute.row_max(scores, p->count), maxima[0]);
        sums[0] = kernels->execute.row_exp(scores, p->count, highest, scores) +
                  expf(p->head->sink - highest);
    } else {
        kernels->execute.panel_softmax(scores, p->rows, p->count, maxima, sums, reciprocals);
    }
    for (int r = 0; r < DYN_PANEL; r++)
        reciprocals[r] = sums[r] == 0 ? 0 : 1 / sums[r];
}

/* Leaves P in `weights` and dS in `slopes`. */
static void through_softmax(const panel_task *p, float *reciprocals) {
    float *restrict weights = p->s->weights;
    float *restrict slopes = p->s->slopes;
    p->head->kernels->execute.softmax_slopes(weights, slopes, p->count, p->lanes, reciprocals);
    for (int i = 0; p->head->softcap != 0 && i < p->count * p->lanes; i++)
        slopes[i] = weights[i] == 0 ? 0 : slopes[i] * p->s->cap_slopes[i];
    for (int r = 0; r < p->rows; r++) { /* a row that sees nothing may hold anything */
        if (reciprocals[r] != 0)
            continue;
        memset(p->s->q.by_row + r * p->s->q.size, 0, sizeof(float) * (size_t)p->s->q.size);
        memset(p->s->g.by_row + r * p->s->g.size, 0, sizeof(float) * (size_t)p->s->g.size);
    }
}

/* Adds `weights`' m to the keys' sums, from channel `offset` on. */
static void add_to_keys(const panel_task *p, const float *weights, const side *m, int offset) {
    const dyn_execute_kernels *kernels = &p->head->kernels->execute;
    for (int first = 0; first < p->count; first += DYN_BLOCK) {
        int count = (int)dyn_min(DYN_BLOCK, p->count - first);
        float *sums[DYN_BLOCK];
        for (int j = 0; j < count; j++)
            sums[j] = p->sums + p->keys[first + j] * p->stride + offset;
        if (p->lanes > 1)
            kernels->panel_scatter(weights + first * DYN_PANEL, p->rows, m->size, m->by_row, sums,
                                   count);
        for (int j = 0; p->lanes == 1 && j < count; j++) {
            for (int c = 0; c < m->size; c += 16)
                __builtin_prefetch(sums[dyn_min(j + 4, count - 1)] + c);
            kernels->row_values(weights + first + j, m->size, m->rows, 1, 1, sums[j]);
        }
    }
}

static void write_queries(const panel_task *p, const dyn_matrix *destination) {
    const dyn_kernels *kernels = p->head->kernels;
    const side *dq = &p->s->dq;
    float ones[DYN_PANEL];
    for (int r = 0; r < DYN_PANEL; r++)
        ones[r] = 1;
    memset(p->lanes == 1 ? dq->by_row : dq->panel, 0, sizeof(float) * p->lanes * (size_t)dq->size);
    for (int first = 0; first < p->count; first += DYN_BLOCK) {
        const float *rows[POINTERS];
        int count = point_at(p, &p->head->k, dq->size, first, rows);
        const float *slopes = p->s->slopes + first * p->lanes;
        if (p->lanes == 1)
            kernels->execute.row_values(slopes, dq->size, rows, count, 1, dq->by_row);
        else
            kernels->execute.panel_values(slopes, p->rows, dq->size, rows, count, ones, dq->panel);
    }
    if (p->lanes > 1)
        kernels->convert.transpose(dq->panel, DYN_PANEL, dq->size, p->rows, dq->by_row, dq->size);
    kernels->execute.scale(dq->by_row, p->rows * dq->size, p->head->scale);
    for (int r = 0; r < p->rows; r++)
        dyn_write_row(destination, p->first_row + r, dq->size, dq->rows[r]);
}

static void run_panel(panel_task p, const dynattn_gradients *gradients) {
    const dyn_head *head = p.head;
    dyn_range reach = dyn_reach(head, p.first_row, p.rows);
    for (; p.count > 0 && p.keys[0] < reach.begin; p.count--)
        p.keys++;
    while (p.count > 0 && p.keys[p.count - 1] >= reach.end)
        p.count--;
    dyn_matrix g = dyn_by_query(head, &gradients->output, 0);
    read_side(&p, &head->q, head->scale, &p.s->q);
    read_side(&p, &g, 1, &p.s->g);
    multiply(&p, &p.s->q, &head->k, p.s->weights);
    multiply(&p, &p.s->g, &p.v, p.s->slopes);
    modify_scores(&p);
    float reciprocals[DYN_PANEL];
    exponentiate(&p, reciprocals);
    through_softmax(&p, reciprocals);
    dyn_matrix dq = dyn_by_query(head, &gradients->q, 0);
    write_queries(&p, &dq);
    add_to_keys(&p, p.s->slopes, &p.s->q, 0);
    add_to_keys(&p, p.s->weights, &p.s->g, head->head_size);
}

static void finish(dyn_receiver *receiver) {
    const dyn_backward *backward = receiver->target;
    const dyn_rows *tile = &receiver->tile->rows;
    const dyn_head *head = tile->head;
    const dynattn_problem *problem = &receiver->job->problem;
    int64_t floats = problem->k.shape[2] * backward->stride;
    scratch *s = receiver->scratch;
    dyn_collect_finish(receiver);
    panel_task p = {
        .head = head,
        .s = s,
        .v = dyn_matrix_of(head->kernels, &problem->v, head->item, head->kv_index, head->key_begin,
                           0),
        .sums = backward->sums + receiver->chain * floats,
        .stride = backward->stride,
        .keys = s->keys,
        .inverse_probabilities = receiver->tile->sampled ? receiver->inverse_probabilities : NULL,
        .count = (int)dyn_list_bits(receiver->kept, dyn_ceil_div(head->keys, 64), 0, s->keys)};
    for (int first = 0; first < tile->rows; first += p.rows) {
        p.lanes = tile->rows - first > FEW_ROWS ? DYN_PANEL : 1;
        p.rows = (int)dyn_min(p.lanes, tile->rows - first);
        p.first_row = tile->first_row + first;
        run_panel(p, &backward->gradients);
    }
}

const dyn_consumer dyn_backward_consumer = {reserve, dyn_collect_begin, dyn_collect_add, finish,
                                            dyn_backward_gather};
