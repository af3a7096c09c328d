/* Sequences and caches follow keys that grow, fork, move and are overwritten. */
#include "support/steps.h"

enum { SIZE = 16, KEYS = 1800 };

/* Overwrites a key and its value, and makes every query attend to it above all. A step that still
 * went by the old key would most likely miss it, and then be far off. */
static void overwrite(const dynattn_problem *p, int64_t item, int64_t key) {
    for (int64_t c = 0; c < SIZE; c++) {
        double x = one_in(2) ? 1.5 : -1.5;
        set(&p->k, item, 0, key, c, x);
        set(&p->v, item, 0, key, c, random_normal());
        for (int64_t head = 0; head < p->q.shape[1]; head++)
            for (int64_t row = 0; row < p->q.shape[2]; row++)
                set(&p->q, item, head, row, c, 2 * x + random_normal());
    }
}

static void replace_keys_from(const dynattn_problem *p, int64_t first) {
    for (int64_t i = first * SIZE; i < KEYS * SIZE; i++)
        ((float *)p->k.data)[i] = (float)random_normal();
}

static int sparse_steps;

static void check_history(const char *isa) {
    dynattn_problem p = peaked_problem(4, PICK(1, 1, 3), KEYS, SIZE);
    p.causal = 1;
    dynattn_sequence *sequence = new_sequence();
    dynattn_options o = step_options(&sequence, one_in(2));
    o.isa = isa;
    int64_t keys = 900;
    for (int call = 0; call < 8; call++) {
        keys += PICK(1, 1, 30, 100);
        p.k.shape[2] = p.v.shape[2] = keys;
        int64_t key = random_below(keys - 3);
        bool tells = o.reports_changes || one_in(2);
        if (one_in(3)) {
            replace_keys_from(&p, key);
            assert_ok(tells ? dynattn_sequence_crop(sequence, key) : DYNATTN_OK);
        } else {
            assert_ok(tells ? dynattn_sequence_invalidate(sequence, key, key + 1) : DYNATTN_OK);
        }
        overwrite(&p, 0, key);
        sparse_steps += assert_within_tolerance(&p, &o) < 0.5;
        if (one_in(8))
            o.reports_changes = !o.reports_changes;
    }
    dynattn_sequence_destroy(sequence);
}

TEST(a_sequence_follows_any_history) {
    run_drawn_cases(24, check_history);
    assert_true(sparse_steps >= 12);
}

TEST(a_ring_of_keys_stays_right_and_sparse) {
    for (int reports = 0; reports < 2; reports++) {
        dynattn_problem p = peaked_problem(2, 1, KEYS, SIZE);
        dynattn_sequence *sequence = new_sequence();
        dynattn_options o = step_options(&sequence, reports);
        for (int64_t key = 480; key < 600; key++) {
            overwrite(&p, 0, key);
            if (reports)
                assert_ok(dynattn_sequence_invalidate(sequence, key, key + 1));
            assert_true(assert_within_tolerance(&p, &o) < 0.5);
        }
        dynattn_sequence_destroy(sequence);
    }
}

TEST(a_new_prompt_is_noticed) {
    dynattn_problem p = peaked_problem(2, 1, KEYS, SIZE);
    dynattn_sequence *sequence = new_sequence();
    dynattn_options o = step_options(&sequence, false);
    dynattn_stats stats = dynattn_default_stats();
    attend(&p, &o, NULL);
    replace_keys_from(&p, 0);
    dynattn_tensor exact = attend_exactly(&p), output = attend(&p, &o, &stats);
    assert_true(strstr(stats.note, "changed") && density_of(&stats) < 0.5);
    assert_near(compare_rows(&output, &exact).worst, 0, 2 * o.tolerance);
    attend(&p, &o, &stats);
    assert_true(!*stats.note && density_of(&stats) < 0.5);
    dynattn_sequence_destroy(sequence);
}

TEST(new_values_under_the_same_keys_are_noticed) {
    dynattn_problem p = peaked_problem(2, 1, KEYS, SIZE);
    dynattn_sequence *sequence = new_sequence();
    dynattn_options o = step_options(&sequence, false);
    attend(&p, &o, NULL);
    fill_normal(&p.v, 1);
    set(&p.v, 0, 0, 333, 2, NAN);
    assert_true(assert_within_tolerance(&p, &o) < 0.5);
    dynattn_sequence_destroy(sequence);
}

/* The last rows' keys are drafts, which the next step may replace with no word. */
TEST(rejected_drafts_need_no_report) {
    dynattn_problem p = peaked_problem(2, 4, KEYS, SIZE);
    dynattn_sequence *sequence = new_sequence();
    dynattn_options o = step_options(&sequence, true);
    for (int64_t keys = 1500; keys < 1600; keys++) {
        p.k.shape[2] = p.v.shape[2] = keys;
        overwrite(&p, 0, keys - 4);
        assert_within_tolerance(&p, &o);
    }
    dynattn_sequence_destroy(sequence);
}

/* Another conversation takes the sequence with no crop, and starts with a prompt or a short step.
 */
TEST(an_item_forgets_the_keys_that_it_writes_again) {
    for (int rows = 1; rows <= 40; rows += 39) {
        dynattn_problem p = peaked_problem(2, 1, KEYS, SIZE),
                        start = peaked_problem(2, rows, 40, SIZE);
        dynattn_sequence *sequence = new_sequence();
        dynattn_options o = step_options(&sequence, true);
        attend(&p, &o, NULL);
        attend(&start, &o, NULL);
        replace_keys_from(&p, 0);
        assert_true(assert_within_tolerance(&p, &o) < 0.5);
        dynattn_sequence_destroy(sequence);
    }
}

TEST(a_fork_and_its_source_go_their_own_ways) {
    dynattn_problem p = peaked_problem(2, 1, KEYS, SIZE), other = peaked_problem(2, 1, KEYS, SIZE);
    memcpy(other.k.data, p.k.data, sizeof(float) * 700 * SIZE);
    memcpy(other.v.data, p.v.data, sizeof(float) * 700 * SIZE);
    dynattn_sequence *source = new_sequence(), *fork;
    dynattn_options o = step_options(&source, true), forked = step_options(&fork, true);
    dynattn_tensor before = attend(&p, &o, NULL);
    assert_ok(dynattn_sequence_fork(source, &fork));
    assert_ok(dynattn_sequence_crop(fork, 700));
    assert_true(assert_within_tolerance(&other, &forked) < 0.5);
    dynattn_sequence_destroy(fork);
    dynattn_tensor after = attend(&p, &o, NULL);
    assert_true(same_bits(&before, &after));
    dynattn_sequence_destroy(source);
}

/* A view of `count` items from `first` on, `step` apart. */
static dynattn_problem items_of(dynattn_problem p, int64_t first, int64_t count, int64_t step) {
    dynattn_tensor *operands[] = {&p.q, &p.k, &p.v};
    for (int i = 0; i < 3; i++) {
        operands[i]->data = (float *)operands[i]->data + first * operands[i]->stride[0];
        operands[i]->shape[0] = count;
        operands[i]->stride[0] *= step;
    }
    return p;
}

static void assert_like_a_new_cache(dynattn_problem p, dynattn_options o) {
    dynattn_stats stats = dynattn_default_stats();
    dynattn_tensor output = attend(&p, &o, &stats);
    assert_true(density_of(&stats) < 0.6);
    assert_ok(dynattn_cache_create(NULL, &o.cache));
    dynattn_tensor expected = attend(&p, &o, NULL);
    dynattn_cache_destroy(o.cache);
    assert_true(same_bits(&output, &expected));
}

TEST(a_cache_follows_a_batch_that_grows_shrinks_and_is_reordered) {
    dynattn_problem p = peaked_problem(3, 1, 3 * KEYS, SIZE);
    p.q = dynattn_contiguous(p.q.data, DYNATTN_F32, 3, 1, 1, SIZE);
    p.k = dynattn_contiguous(p.k.data, DYNATTN_F32, 3, 1, KEYS, SIZE);
    p.v = dynattn_contiguous(p.v.data, DYNATTN_F32, 3, 1, KEYS, SIZE);
    dynattn_options o = step_options(NULL, true);
    assert_ok(dynattn_cache_create(NULL, &o.cache));
    assert_like_a_new_cache(items_of(p, 0, 1, 1), o);
    assert_like_a_new_cache(p, o);
    assert_like_a_new_cache(items_of(p, 0, 2, 1), o);
    const int64_t sources[] = {1, 1, 1, 2};
    assert_refused(dynattn_cache_reorder(o.cache, sources, 4), DYNATTN_INVALID, "sources[3]");
    assert_ok(dynattn_cache_reorder(o.cache, sources, 3));
    assert_like_a_new_cache(items_of(p, 1, 3, 0), o);

    /* A cache's crop counts from the start of k, and not of the extent. */
    p = items_of(p, 0, 1, 1);
    p.extents = &(dynattn_extent){0, 1, 300, KEYS};
    assert_like_a_new_cache(p, o);
    replace_keys_from(&p, 700);
    assert_ok(dynattn_cache_crop(o.cache, 700));
    assert_like_a_new_cache(p, o);

    dynattn_problem narrow = peaked_problem(1, 1, KEYS, 8);
    dynattn_tensor output = output_for(&narrow);
    narrow.extents = p.extents;
    assert_refused(dynattn_attention(&narrow, &o, &output, NULL), DYNATTN_INVALID, "crop it to 0");
    assert_ok(dynattn_cache_crop(o.cache, 0));
    assert_like_a_new_cache(narrow, o);
    dynattn_cache_destroy(o.cache);
}

typedef struct intruder {
    dynattn_problem problem;
    dynattn_options options;
    dynattn_tensor output;
    int visits;
} intruder;

/* Runs in the midst of a call, as another thread might. */
static void intrude(void *user, int32_t count, void (*work)(void *, int32_t), void *argument) {
    intruder *other = user;
    dynattn_cache *cache = other->options.cache;
    const int64_t source = 0;
    assert_refused(dynattn_attention(&other->problem, &other->options, &other->output, NULL),
                   DYNATTN_INVALID, "in use");
    assert_refused(dynattn_cache_crop(cache, 0), DYNATTN_INVALID, "in use");
    assert_refused(dynattn_cache_reorder(cache, &source, 1), DYNATTN_INVALID, "in use");
    other->visits++;
    while (count-- > 0)
        work(argument, count);
}

TEST(a_second_call_at_once_is_refused_and_harms_nothing) {
    dynattn_problem p = peaked_problem(2, 1, 1600, 16);
    intruder other = {p, dynattn_default_options(), output_for(&p), 0};
    assert_ok(dynattn_cache_create(NULL, &other.options.cache));
    dynattn_hooks hooks = {.size = sizeof hooks, .user = &other, .parallel_for = intrude};
    dynattn_options o = other.options;
    o.hooks = &hooks;
    o.threads = 2;
    dynattn_tensor output = attend(&p, &o, NULL);
    assert_true(other.visits > 0);
    dynattn_tensor afterwards = attend(&p, &other.options, NULL);
    assert_true(same_bits(&output, &afterwards));
    dynattn_cache_destroy(o.cache);
}
