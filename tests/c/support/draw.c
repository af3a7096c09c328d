#include "draw.h"

#include "elements.h"
#include "fixtures.h"

static float *per_head(int64_t heads, double least, double span) {
    float *values = guarded(sizeof(float) * (size_t)heads);
    for (int64_t h = 0; h < heads; h++)
        values[h] = (float)(least + span * (double)random_below(100) / 100);
    return values;
}

static dynattn_tensor draw_broadcast(const dynattn_problem *p, int dtype) {
    int64_t shape[4] = {p->q.shape[0], p->q.shape[1], p->q.shape[2], p->k.shape[2]};
    for (int axis = 0; axis < 4; axis++)
        shape[axis] = one_in(axis == 3 ? 10 : 2) ? 1 : shape[axis];
    dynattn_tensor t = new_odd_tensor(dtype, shape[0], shape[1], shape[2], shape[3]);
    int run = PICK(1, 1, 200);
    int share = PICK(2, 3, 50);
    double hidden = dtype == DYNATTN_BOOL ? 0 : one_in(2) ? -INFINITY : lowest_finite(dtype);
    FOR_EACH_ELEMENT(&t, b, h, r, c) {
        bool hides = run == 1 ? one_in(share) : (r / 40 + c / run) % share == 0;
        set(&t, b, h, r, c, hides ? hidden : dtype == DYNATTN_BOOL ? 1 : random_normal());
    }
    return t;
}

static const dynattn_extent *draw_extents(const dynattn_problem *p) {
    dynattn_extent *extents = guarded(sizeof *extents * (size_t)p->q.shape[0]);
    for (dynattn_extent *e = extents; e < extents + p->q.shape[0]; e++) {
        e->query_begin = random_below(p->q.shape[2] / 2 + 1);
        e->query_end =
            p->q.shape[2] - random_below((p->q.shape[2] - e->query_begin) + 1) / PICK(1, 4);
        e->key_begin = random_below(p->k.shape[2] / 2 + 1);
        e->key_end = p->k.shape[2] - random_below((p->k.shape[2] - e->key_begin) + 1) / PICK(1, 4);
    }
    return extents;
}

static void draw_modifiers(dynattn_problem *p) {
    p->causal = one_in(2);
    p->alignment = one_in(3) ? DYNATTN_TOP_LEFT : DYNATTN_BOTTOM_RIGHT;
    p->window_before = one_in(5) ? random_below(p->k.shape[2] + 2) : -1;
    p->window_after = one_in(5) ? random_below(p->k.shape[2] + 2) : -1;
    p->scale = one_in(4) ? PICK(-1, 0, 1, 2) / (2 * sqrt((double)p->q.shape[3])) : NAN;
    p->softcap = one_in(6) ? PICK(3, 20, 10000) : 0;
    p->alibi_slopes = one_in(6) ? per_head(p->q.shape[1], 0, 0.02) : NULL;
    p->sinks = one_in(6) ? per_head(p->q.shape[1], -2, 12) : NULL;
    p->extents = one_in(4) ? draw_extents(p) : NULL;
    if (one_in(5))
        p->mask = draw_broadcast(p, DYNATTN_BOOL);
    if (one_in(5))
        p->bias = draw_broadcast(p, (int)random_below(3));
}

dynattn_problem draw_problem(int long_one_in) {
    bool is_long = one_in(long_one_in);
    int64_t batch = PICK(1, 1, 1, 2);
    int64_t kv_heads = PICK(1, 1, 2);
    int64_t heads = kv_heads * PICK(1, 1, 2);
    int64_t rows = one_in(3) ? PICK(0, 1, 1, 1, 2, 5, 8, 9) : random_below(is_long ? 150 : 40);
    int64_t keys = is_long ? 200 + random_below(1000) : random_below(140);
    int64_t size = one_in(is_long ? 2 : 10) ? PICK(32, 40, 63, 64, 64, 128) : 1 + random_below(20);
    int64_t value_size = one_in(2) ? size : random_below(is_long ? 72 : 24);
    int dtype = (int)random_below(3);

    dynattn_problem p = dynattn_default_problem();
    p.q = new_odd_tensor(dtype, batch, heads, rows, size);
    p.k = new_odd_tensor(one_in(10) ? (int)random_below(3) : dtype, batch, kv_heads, keys, size);
    p.v = new_odd_tensor(one_in(10) ? (int)random_below(3) : dtype, batch, kv_heads, keys,
                         value_size);
    fill_normal(&p.q, PICK(1, 4));
    fill_normal(&p.k, 1);
    fill_normal(&p.v, 1);
    draw_modifiers(&p);
    return p;
}

static void redraw(dynattn_tensor *t, int dtype, int64_t columns, double spread) {
    *t = new_odd_tensor(dtype, t->shape[0], t->shape[1], t->shape[2], columns);
    fill_normal(t, spread);
}

void draw_quantized(dynattn_problem *p) {
    int64_t size = PICK(32, 32, 64, 96);
    redraw(&p->q, p->q.dtype, size, PICK(1, 4));
    redraw(&p->k, PICK(DYNATTN_Q8_0, DYNATTN_Q8_0, DYNATTN_Q4_0, p->k.dtype), size, 1);
    redraw(&p->v, PICK(DYNATTN_Q8_0, DYNATTN_Q4_0, p->v.dtype), PICK(32, 32, 64), 1);
    p->scale = isnan(p->scale) ? NAN : PICK(-1, 0, 1, 2) / (2 * sqrt((double)size));
}

/* Heads outside a page's rows or inside them, or rows innermost; perhaps with the pages reversed.
 * Every byte is 0xFF, so that a row that was never stored reads as NaN. */
static dynattn_tensor draw_pool(const dynattn_tensor *like, int64_t pages, int64_t page_size) {
    int64_t heads = like->shape[1], columns = like->shape[3];
    dynattn_tensor pool = new_tensor(like->dtype, pages, heads, page_size, columns);
    memset(pool.data, 0xFF, (size_t)bytes_for(pool.dtype, pages * pool.stride[0]));
    if (one_in(2)) {
        pool.stride[1] = columns;
        pool.stride[2] = heads * columns;
    } else if (!has_blocks(pool.dtype) && one_in(4)) {
        pool.stride[2] = 1;
        pool.stride[3] = page_size;
    }
    if (one_in(8)) {
        pool.data = (char *)pool.data + bytes_for(pool.dtype, (pages - 1) * pool.stride[0]);
        pool.stride[0] = -pool.stride[0];
    }
    return pool;
}

static void shorten_keys(dynattn_problem *p, int64_t keys) {
    p->k.shape[2] = p->v.shape[2] = keys;
    p->mask.shape[3] = p->mask.shape[3] == 1 ? 1 : keys;
    p->bias.shape[3] = p->bias.shape[3] == 1 ? 1 : keys;
    p->extents = p->extents ? draw_extents(p) : NULL;
}

dynattn_problem draw_paged(dynattn_problem *p) {
    int64_t size = PICK(1, 1, 3, 16, 16, 100, 600);
    size = size < p->k.shape[2] ? size : p->k.shape[2];
    if (size == 0)
        return *p;
    int64_t width = p->k.shape[2] / size;
    int64_t entries = p->q.shape[0] * width;
    shorten_keys(p, width * size);
    int32_t *table = guarded(sizeof *table * (size_t)entries);
    int32_t spare = PICK(0, 2);
    for (int32_t i = 0; i < entries; i++) {
        int64_t other = random_below(i + 1);
        table[i] = table[other];
        table[other] = i + spare;
    }
    dynattn_problem paged = *p;
    paged.k = draw_pool(&p->k, entries + spare, size);
    paged.v = draw_pool(&p->v, entries + spare, size);
    paged.page_table = table;
    paged.pages_per_item = width;
    for (int64_t i = 0; i < entries; i++) {
        int64_t item = i / width;
        bool used = false;
        for (int64_t row = 0, key = i % width * size; row < size; row++, key++) {
            if (p->extents && (key < p->extents[item].key_begin || key >= p->extents[item].key_end))
                continue;
            used = true;
            for (int64_t h = 0; h < p->k.shape[1]; h++) {
                copy_row(&p->k, item, h, key, &paged.k, table[i], row);
                copy_row(&p->v, item, h, key, &paged.v, table[i], row);
            }
        }
        table[i] = used ? table[i] : -1;
    }
    return paged;
}

static void draw_predictor(dynattn_options *o) {
    static const char *const predictors[] = {NULL, NULL, "exact", "quantized", "centered"};
    o->predictor = predictors[random_below(5)];
    if (o->predictor && strcmp(o->predictor, "quantized") == 0) {
        o->query_pruning = PICK(0, 1, 2, 4);
        o->bits = PICK(0, 2, 4, 6, 8, 32);
    }
    o->tile_rows = one_in(2) ? 0 : PICK(1, 3, 8, 9, 16, 32, 50, 64, 256);
}

static const dynattn_tensor *draw_learned(const dynattn_tensor *like, int64_t rank) {
    dynattn_tensor *t = guarded(sizeof *t);
    *t = new_odd_tensor((int)random_below(3), like->shape[0], like->shape[1], like->shape[2], rank);
    fill_normal(t, 1);
    return t;
}

dynattn_options draw_options(const dynattn_problem *problem) {
    static const double thresholds[] = {2, 0.7, 0.2};
    int methods = 0;
    while (dynattn_method_name(methods + 1))
        methods++;
    dynattn_options o = dynattn_default_options();
    o.method = dynattn_method_name(one_in(2) ? 0 : (int32_t)random_below(methods + 1));
    bool is_tile = strcmp(o.method, "tile") == 0;
    bool is_xm = strcmp(o.method, "xm") == 0;
    if (is_tile || is_xm) {
        draw_predictor(&o);
        o.head_factors = one_in(5) ? per_head(problem->q.shape[1], 0, 3) : NULL;
    }
    if (is_tile) {
        o.never_dense = !one_in(4);
        o.threshold = one_in(2) ? NAN : (double)PICK(0, 1, 30, 1000) / 100;
        /* Nothing is rounded at the first of these, whatever the head's factor. */
        o.tolerance = isnan(o.threshold) && !one_in(4) ? PICK(1, 1, 50) / 1000.0 : NAN;
    }
    if (strcmp(o.method, "dsa") == 0) {
        int64_t rank = 1 + random_below(20);
        o.learned_q = draw_learned(&problem->q, rank);
        o.learned_k = draw_learned(&problem->k, rank);
        o.tile_rows = PICK(0, 4, 8);
        o.threshold = one_in(2) ? NAN : 0.02;
    }
    if (strcmp(o.method, "window") == 0) {
        o.near_keys = PICK(1, 5, 70);
        o.tile_rows = PICK(0, 4, 50);
    }
    if (is_xm && one_in(2)) {
        o.m = PICK(1, 5, 32, 64, 100, 200);
        o.n = 1 + (int32_t)random_below(o.m);
        o.level_count = PICK(1, 2, 3);
        o.thresholds = thresholds;
    }
    return o;
}

dynattn_tensor odd_like(const dynattn_tensor *t, int64_t columns) {
    dynattn_tensor like =
        new_odd_tensor(DYNATTN_F32, t->shape[0], t->shape[1], t->shape[2], columns);
    fill_normal(&like, 1);
    return like;
}

dynattn_gradients gradients_for(const dynattn_problem *p, const dynattn_tensor *output) {
    return (dynattn_gradients){sizeof(dynattn_gradients), *output, odd_like(&p->q, p->q.shape[3]),
                               odd_like(&p->k, p->k.shape[3]), odd_like(&p->v, p->v.shape[3])};
}

dynattn_projection draw_projection(void) {
    int64_t batch = 1 + random_below(2);
    int64_t tokens = random_below(140);
    int64_t width = 1 + random_below(40);
    int64_t reduced = 1 + random_below(12);
    int64_t rank = 1 + random_below(one_in(4) ? 130 : 12);
    dynattn_projection g = {.size = sizeof g};
    g.input = new_odd_tensor((int)random_below(3), batch, 1, tokens, width);
    g.reduction = new_odd_tensor((int)random_below(3), 1, 1, reduced, width);
    g.weights = new_odd_tensor((int)random_below(3), 1, 1 + random_below(2), rank, reduced + 1);
    fill_normal(&g.input, 1);
    fill_normal(&g.weights, 1);
    FOR_EACH_ELEMENT(&g.reduction, b, h, r, c)
    set(&g.reduction, b, h, r, c, one_in(3) ? random_normal() : 0);
    if (one_in(2) && rank > 1 && tokens > 0) {
        g.cos = odd_like(&g.input, 1 + random_below(rank / 2));
        g.sin = odd_like(&g.input, g.cos.shape[3]);
    }
    return g;
}

dynattn_tensor projected_like(const dynattn_projection *g) {
    return new_odd_tensor(DYNATTN_F32, g->input.shape[0], g->weights.shape[1], g->input.shape[2],
                          g->weights.shape[2]);
}

dynattn_problem draw_step(const dynattn_problem *whole, int64_t keys_so_far) {
    dynattn_problem p = *whole;
    int64_t rows = one_in(2) ? 1 : PICK(2, 8, 9, 40);
    int64_t keys = keys_so_far + (one_in(3) ? rows : 1 + random_below(600));
    p.q.shape[2] = rows < p.q.shape[2] ? rows : p.q.shape[2];
    p.k.shape[2] = p.v.shape[2] = keys < p.k.shape[2] ? keys : p.k.shape[2];
    p.extents = NULL;
    dynattn_tensor *const broadcast[] = {&p.mask, &p.bias};
    for (int i = 0; i < 2; i++) {
        int64_t *shape = broadcast[i]->shape;
        shape[2] = shape[2] == 1 ? 1 : p.q.shape[2];
        shape[3] = shape[3] == 1 ? 1 : p.k.shape[2];
    }
    return p;
}

bool can_use_cache(const dynattn_options *o) {
    return strcmp(o->method, "tile") == 0 && (!o->predictor || !strcmp(o->predictor, "centered"));
}
