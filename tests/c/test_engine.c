/* What inference engines rely on, over several calls with one cache. */
#include "support/draw.h"
#include "support/elements.h"
#include "support/testing.h"

static bool found_changes(const dynattn_stats *stats) {
    return strstr(stats->note, "had changed") != NULL;
}

static void check_changed_blocks(int dtype, int64_t rows) {
    dynattn_problem p = peaked_problem(2, rows, 1100, 64);
    p.k = new_tensor(dtype, 1, 1, 1100, 64);
    fill_normal(&p.k, 1);
    dynattn_options cached = sparse_options("tile");
    dynattn_stats stats = dynattn_default_stats();
    assert_ok(dynattn_cache_create(NULL, &cached.cache));
    attend(&p, &cached, &stats);
    attend(&p, &cached, &stats);
    assert_true(!found_changes(&stats) && stats.kept < stats.visible);

    /* Only the sign of the second block's scale, in one key. */
    ((char *)p.k.data)[bytes_for(dtype, 600 * 64 + 32) + 1] ^= (char)0x80;
    dynattn_tensor output = attend(&p, &cached, &stats);
    assert_true(found_changes(&stats));
    assert_near(judge(&p, NULL, &output).error, 0, 0.2);
    dynattn_cache_destroy(cached.cache);
}

TEST(the_cache_notices_changed_blocks) {
    for (int dtype = DYNATTN_Q8_0; dtype <= DYNATTN_Q4_0; dtype++) {
        check_changed_blocks(dtype, 1);
        check_changed_blocks(dtype, 9);
    }
}

/* Each item takes a chunk, a token or nothing, at the end of its own keys. */
static void advance(const dynattn_problem *p, dynattn_extent *extents) {
    for (dynattn_extent *e = extents; e < extents + p->q.shape[0]; e++) {
        int64_t rows = PICK(0, 1, 1, 1, 5, 40);
        e->query_end = rows < p->q.shape[2] ? rows : p->q.shape[2];
        e->key_end += one_in(2) ? e->query_end : random_below(500);
        if (e->key_end > p->k.shape[2]) /* a new sequence takes the slot */
            e->key_end = random_below(p->k.shape[2]);
    }
}

/* Gives the same bits in pages as in one piece, and the oracle's result when it keeps every key. */
static void check_a_server_in_pages(const char *isa) {
    dynattn_problem plain = dynattn_default_problem();
    plain.q = new_tensor(DYNATTN_F32, 3, 2, PICK(1, 40), 32);
    plain.k = new_tensor(PICK(DYNATTN_F32, DYNATTN_F16, DYNATTN_Q8_0), 3, 1, 1250, 32);
    plain.v = new_tensor(PICK(DYNATTN_F16, DYNATTN_Q4_0), 3, 1, 1250, 32);
    fill_normal(&plain.q, 4);
    fill_normal(&plain.k, 1);
    fill_normal(&plain.v, 1);
    plain.causal = 1;
    dynattn_problem paged = draw_paged(&plain);
    dynattn_extent extents[3] = {{0, 0, 0, 0}, {0, 0, 0, 500}, {0, 0, 0, 1020}};
    plain.extents = paged.extents = extents;
    plain.log_sum_exp = odd_like(&plain.q, 1);
    paged.log_sum_exp = odd_like(&plain.q, 1);
    dynattn_options options = sparse_options("tile");
    options.isa = isa;
    options.threshold = one_in(3) ? 0 : NAN;
    dynattn_options for_pages = options;
    assert_ok(dynattn_cache_create(NULL, &options.cache));
    assert_ok(dynattn_cache_create(NULL, &for_pages.cache));
    for (int step = 0; step < 5; step++) {
        advance(&plain, extents);
        dynattn_tensor expected = attend(&plain, &options, NULL);
        dynattn_tensor output = attend(&paged, &for_pages, NULL);
        assert_true(same_bits(&output, &expected));
        assert_true(same_bits(&paged.log_sum_exp, &plain.log_sum_exp));
        if (options.threshold == 0)
            assert_near(judge(&plain, NULL, &output).error, 0,
                        allowed_error(&plain, isa, DYNATTN_F32));
    }
    dynattn_cache_destroy(options.cache);
    dynattn_cache_destroy(for_pages.cache);
}

TEST(sequences_of_different_lengths_grow_in_pages) {
    run_drawn_cases(18, check_a_server_in_pages);
}

TEST(the_cache_notices_a_changed_table) {
    dynattn_problem plain = peaked_problem(1, 1, 1200, 32), paged = plain;
    int32_t table[12] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
    paged.k = dynattn_contiguous(plain.k.data, DYNATTN_F32, 12, 1, 100, 32);
    paged.v = dynattn_contiguous(plain.v.data, DYNATTN_F32, 12, 1, 100, 32);
    paged.page_table = table;
    paged.pages_per_item = 12;
    dynattn_options options = sparse_options("tile");
    dynattn_stats stats = dynattn_default_stats();
    assert_ok(dynattn_cache_create(NULL, &options.cache));
    attend(&paged, &options, &stats);
    attend(&paged, &options, &stats);
    assert_true(!found_changes(&stats));
    table[3] = 11;
    attend(&paged, &options, &stats);
    assert_true(found_changes(&stats));
    dynattn_cache_destroy(options.cache);
}

TEST(dense_takes_a_cache_and_leaves_it_fit_for_tile) {
    dynattn_problem p = peaked_problem(2, 1, 1100, 32);
    dynattn_options dense = sparse_options("dense"), tile = sparse_options("tile");
    assert_ok(dynattn_cache_create(NULL, &tile.cache));
    dense.cache = tile.cache;
    dynattn_tensor before = attend(&p, &tile, NULL);
    dynattn_tensor exact = attend(&p, &dense, NULL);
    assert_near(judge(&p, NULL, &exact).error, 0, allowed_error(&p, "", DYNATTN_F32));
    dynattn_tensor after = attend(&p, &tile, NULL);
    assert_true(same_bits(&before, &after));
    dynattn_cache_destroy(tile.cache);
}
