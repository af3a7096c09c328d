/* Decoding steps over enough keys for several KV splits, alone and in batches. */
#include "support/draw.h"
#include "support/steps.h"

#include <stdlib.h>

static int steps_that_dropped;

static dynattn_problem draw_long_step(void) {
    static const float sinks[20] = {9, -1, 3}, slopes[20] = {0.001F, 0, 0.01F};
    int64_t heads = PICK(1, 3, 4, 20), keys = 1025 + random_below(2000);
    int64_t rows = heads > 4 ? PICK(1, 3) : PICK(1, 1, 3, 16);
    dynattn_problem p = peaked_problem(heads, rows, keys, PICK(8, 20, 32));
    p.causal = one_in(2);
    p.sinks = one_in(3) ? sinks : NULL;
    p.alibi_slopes = one_in(5) ? slopes : NULL;
    p.softcap = one_in(5) ? 8 : 0;
    p.window_before = one_in(4) ? random_below(keys) : -1;
    if (one_in(3)) {
        p.mask = new_tensor(DYNATTN_BOOL, 1, one_in(2) ? heads : 1, one_in(2) ? rows : 1, keys);
        FOR_EACH_ELEMENT(&p.mask, b, h, r, key) {
            set(&p.mask, b, h, r, key, (key / 700 + h) % 3 != 0 && !one_in(50));
        }
    }
    if (one_in(5))
        set(one_in(2) ? &p.k : &p.v, 0, 0, one_in(2) ? keys - 1 : random_below(keys), 0, NAN);
    return p;
}

static void check_step(const char *isa) {
    dynattn_problem p = draw_long_step();
    dynattn_options o = sparse_options("dense");
    o.isa = isa;
    o.threads = 1;
    dynattn_stats stats = dynattn_default_stats();
    dynattn_tensor output = attend(&p, &o, &stats);
    verdict v = judge(&p, NULL, &output);
    assert_true(v.error <= allowed_error(&p, isa, DYNATTN_F32));
    assert_true(stats.kept == v.visible && stats.visible == v.visible);

    dynattn_sequence *sequence = new_sequence();
    if (!one_in(4)) {
        o = step_options(&sequence, one_in(2));
        o.isa = isa;
        o.never_dense = one_in(2);
        steps_that_dropped += assert_within_tolerance(&p, &o) < 1;
        output = attend(&p, &o, &stats);
        assert_int_equal(stats.visible, v.visible);
        assert_ok(dynattn_sequence_crop(sequence, 0));
    }
    o.hooks = &(dynattn_hooks){sizeof *o.hooks, NULL, run_backwards, NULL, NULL};
    o.threads = 2 + (int32_t)random_below(60);
    dynattn_tensor again = attend(&p, &o, NULL);
    dynattn_sequence_destroy(sequence);
    assert_true(same_bits(&output, &again));
}

TEST(splits_merge_into_the_same_bits_on_any_threads) {
    run_drawn_cases(80, check_step);
    assert_true(steps_that_dropped >= 10);
}

TEST(one_head_gives_work_to_many_threads) {
    dynattn_problem p = peaked_problem(1, 1, 65536, 8);
    dynattn_sequence *sequence = new_sequence();
    for (int dense = 0; dense < 2; dense++) {
        dynattn_options o = dense ? sparse_options("dense") : step_options(&sequence, true);
        attend(&p, &o, NULL);
        int widest = 0;
        o.hooks = &(dynattn_hooks){sizeof *o.hooks, &widest, run_backwards, NULL, NULL};
        o.threads = 64;
        attend(&p, &o, NULL);
        assert_int_equal(widest, 64);
    }
    dynattn_sequence_destroy(sequence);
}

static dynattn_tensor rows_of(dynattn_tensor t, int64_t begin, int64_t end) {
    t.data = (float *)t.data + begin * t.stride[2];
    t.shape[2] = end - begin;
    return t;
}

/* Two steps, a prompt and an idle item, with their queries and their keys end to end. */
TEST(each_packed_item_gives_the_bits_of_its_solo_run) {
    enum { ITEMS = 4, ROWS = 60 };
    const dynattn_extent extents[ITEMS] = {
        {1, 2, 0, 1500}, {2, 50, 1500, 2600}, {50, 50, 0, 0}, {53, 57, 2600, 4600}};
    dynattn_problem p = peaked_problem(2, ROWS, 4600, 16);
    p.causal = 1;
    p.extents = extents;
    p.packed_items = ITEMS;
    dynattn_sequence *sequences[ITEMS] = {new_sequence(), new_sequence(), NULL, new_sequence()};
    dynattn_options o = step_options(sequences, true);
    dynattn_stats stats = dynattn_default_stats();
    dynattn_tensor output = output_for(&p);
    fill_normal(&output, 1);
    assert_ok(dynattn_attention(&p, &o, &output, &stats));
    int64_t kept = 0, visible = 0;
    for (int i = 0; i < ITEMS; i++) {
        dynattn_problem solo = p;
        solo.extents = NULL;
        solo.packed_items = 0;
        solo.q = rows_of(p.q, extents[i].query_begin, extents[i].query_end);
        solo.k = rows_of(p.k, extents[i].key_begin, extents[i].key_end);
        solo.v = rows_of(p.v, extents[i].key_begin, extents[i].key_end);
        dynattn_sequence *own = new_sequence();
        dynattn_options alone = step_options(&own, true);
        dynattn_stats counted = dynattn_default_stats();
        dynattn_tensor expected = attend(&solo, &alone, &counted);
        dynattn_tensor found = rows_of(output, extents[i].query_begin, extents[i].query_end);
        assert_true(same_bits(&found, &expected));
        assert_true(!sequences[i] || counted.kept < counted.visible);
        kept += counted.kept;
        visible += counted.visible;
        dynattn_sequence_destroy(own);
        dynattn_sequence_destroy(sequences[i]);
    }
    assert_true(stats.kept == kept && stats.visible == visible);
    assert_true(get(&output, 0, 1, 0, 3) == 0 && get(&output, 0, 0, 52, 0) == 0 &&
                get(&output, 0, 1, ROWS - 1, 15) == 0);
}

TEST(wrong_packing_is_refused) {
    dynattn_extent extents[2] = {{0, 3, 0, 50}, {2, 4, 0, 50}};
    dynattn_problem p = peaked_problem(1, 4, 50, 8);
    dynattn_tensor output = output_for(&p);
    p.packed_items = 2;
    assert_refused(dynattn_attention(&p, NULL, &output, NULL), DYNATTN_INVALID, "extents");
    p.extents = extents;
    assert_refused(dynattn_attention(&p, NULL, &output, NULL), DYNATTN_INVALID, "extents[1]");
    extents[1].query_begin = 3;
    dynattn_pattern pattern = {.size = sizeof pattern};
    assert_refused(dynattn_select(&p, NULL, NULL, &pattern, NULL), DYNATTN_UNSUPPORTED, "packed");
    dynattn_sequence *twice[2] = {new_sequence()};
    twice[1] = twice[0];
    dynattn_options o = step_options(twice, false);
    assert_refused(dynattn_attention(&p, &o, &output, NULL), DYNATTN_INVALID, "in use");
    twice[1] = NULL;
    assert_ok(dynattn_attention(&p, &o, &output, NULL));
    dynattn_sequence_destroy(twice[0]);
}

/* One pool of slots holds two clients' keys, and the mask shows one client's. */
TEST(hidden_keys_change_nothing) {
    dynattn_problem p = peaked_problem(2, 2, 3000, 16);
    p.mask = new_tensor(DYNATTN_BOOL, 1, 1, 1, 3000);
    for (int key = 0; key < 3000; key++)
        set(&p.mask, 0, 0, 0, key, key / 100 % 3 != 1);
    for (int reports = 0; reports < 2; reports++) {
        dynattn_tensor outputs[2];
        for (int other = 0; other < 2; other++) {
            FOR_EACH_ELEMENT(&p.k, b, h, key, c) {
                if (key / 100 % 3 == 1) {
                    set(&p.k, b, h, key, c, 9 * random_normal());
                    set(&p.v, b, h, key, c, other ? NAN : 5);
                }
            }
            dynattn_sequence *sequence = new_sequence();
            dynattn_options o = step_options(&sequence, reports);
            assert_true(assert_within_tolerance(&p, &o) < 0.7);
            outputs[other] = attend(&p, &o, NULL);
            dynattn_sequence_destroy(sequence);
        }
        assert_true(same_bits(&outputs[0], &outputs[1]));
    }
}

typedef struct heap {
    int allocations, live, failing;
} heap;

static void *allocate(void *user, size_t bytes) {
    heap *h = user;
    if (++h->allocations == h->failing)
        return NULL;
    h->live++;
    return memset(malloc(bytes), 0xFF, bytes); /* whatever reads it before writing gets NaN */
}

static void release(void *user, void *memory) {
    ((heap *)user)->live--;
    free(memory);
}

TEST(a_step_allocates_only_for_a_new_segment) {
    dynattn_problem p = peaked_problem(4, 1, 3200, 16);
    dynattn_tensor output = output_for(&p);
    heap h = {0};
    dynattn_options o = dynattn_default_options();
    o.hooks = &(dynattn_hooks){sizeof *o.hooks, &h, NULL, allocate, release};
    assert_ok(dynattn_cache_create(o.hooks, &o.cache));
    for (int64_t keys = 3000; keys <= 3200; keys++) {
        p.k.shape[2] = p.v.shape[2] = keys;
        assert_ok(dynattn_attention(&p, &o, &output, NULL));
        h.allocations = keys == 3000 ? 0 : h.allocations;
    }
    assert_int_equal(h.allocations, 1);
    dynattn_cache_destroy(o.cache);
    assert_int_equal(h.live, 0);
}

TEST(a_fork_copies_no_segment) {
    dynattn_problem p = peaked_problem(1, 1, 20 * 512, 16);
    heap h = {0};
    dynattn_hooks hooks = {sizeof hooks, &h, NULL, allocate, release};
    dynattn_sequence *sequences[2];
    assert_ok(dynattn_sequence_create(&hooks, sequences));
    dynattn_options o = step_options(sequences, true);
    dynattn_tensor expected = attend(&p, &o, NULL);
    h.allocations = 0;
    assert_ok(dynattn_sequence_fork(sequences[0], &sequences[1]));
    dynattn_sequence_destroy(sequences[0]);
    o.sequences++;
    dynattn_tensor output = attend(&p, &o, NULL);
    assert_true(same_bits(&output, &expected));
    assert_int_equal(h.allocations, 4); /* itself, its list of segments, and two workspaces */
    dynattn_sequence_destroy(sequences[1]);
    assert_int_equal(h.live, 0);
}

/* A step beside a prompt. The same sequence meets each failure in turn. */
TEST(a_failure_writes_nothing_and_leaves_the_sequence_sound) {
    const dynattn_extent extents[2] = {{0, 1, 0, 2000}, {1, 40, 0, 700}};
    dynattn_problem p = peaked_problem(2, 40, 2000, 16);
    p.extents = extents;
    p.packed_items = 2;
    dynattn_sequence *sequences[2] = {new_sequence()};
    dynattn_options o = step_options(sequences, true);
    dynattn_tensor expected = attend(&p, &o, NULL), output = output_for(&p),
                   untouched = output_for(&p);
    dynattn_sequence_destroy(sequences[0]);
    for (int failing = 1;; failing++) {
        heap h = {0};
        o.hooks = &(dynattn_hooks){sizeof *o.hooks, &h, NULL, allocate, release};
        assert_ok(dynattn_sequence_create(o.hooks, sequences));
        h.failing = h.allocations + failing;
        fill_normal(&output, 0);
        memcpy(untouched.data, output.data, sizeof(float) * 2 * 40 * 16);
        dynattn_status status = dynattn_attention(&p, &o, &output, NULL);
        if (status != DYNATTN_OK) {
            assert_refused(status, DYNATTN_NO_MEMORY, "out of memory");
            assert_true(same_bits(&output, &untouched));
            assert_ok(dynattn_attention(&p, &o, &output, NULL));
        }
        assert_true(same_bits(&output, &expected));
        dynattn_sequence_destroy(sequences[0]);
        assert_int_equal(h.live, 0);
        if (status == DYNATTN_OK) {
            assert_true(failing > 8);
            break;
        }
    }
}
