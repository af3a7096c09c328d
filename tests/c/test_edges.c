/* Inputs that break attention libraries, on every instruction set that this CPU runs. */
#include "support/testing.h"

#include <float.h>

static const char *const core_methods[] = {"tile", "xm", "dense"};

/* Steps `options` through each method on each instruction set. */
static bool next_variant(int *index, dynattn_options *options) {
    *options = sparse_options(core_methods[*index % 3]);
    options->isa = dynattn_isa_name((*index)++ / 3);
    return options->isa != NULL;
}

#define FOR_EACH_VARIANT(options)                                                                  \
    dynattn_options options;                                                                       \
    for (int variant = 0; next_variant(&variant, &(options));)

static verdict judge_on_own_pattern(const dynattn_problem *p, const dynattn_options *options,
                                    const dynattn_tensor *output) {
    dynattn_pattern pattern = {.size = sizeof pattern};
    assert_ok(dynattn_select(p, options, NULL, &pattern, NULL));
    verdict result = judge(p, &pattern, output);
    dynattn_pattern_release(&pattern);
    return result;
}

/* "tile" rounds its light keys. */
static double rounding_of(const dynattn_options *options) {
    return strcmp(options->method, "tile") == 0 ? 0.02 : 1e-4;
}

static void assert_exact_on_pattern(const dynattn_problem *p, const dynattn_options *options) {
    dynattn_tensor output = attend(p, options, NULL);
    assert_true(judge_on_own_pattern(p, options, &output).error < rounding_of(options));
}

TEST(rows_with_no_visible_key_are_zero) {
    dynattn_problem p = peaked_problem(1, 40, 600, 16);
    p.bias = new_tensor(DYNATTN_F32, 1, 1, 40, 600);
    for (int key = 0; key < 600; key++) {
        set(&p.bias, 0, 0, 3, key, -INFINITY);
        set(&p.bias, 0, 0, 4, key, -FLT_MAX);
        set(&p.bias, 0, 0, 5, key, key < 64 ? -FLT_MAX : 0);
    }
    FOR_EACH_VARIANT(options) {
        dynattn_tensor output = attend(&p, &options, NULL);
        assert_true(get(&output, 0, 0, 3, 0) == 0 && get(&output, 0, 0, 4, 15) == 0);
        assert_true(get(&output, 0, 0, 5, 0) != 0);
        assert_exact_on_pattern(&p, &options);
    }
}

TEST(a_masked_key_changes_nothing) {
    dynattn_problem p = peaked_problem(2, 70, 700, 16);
    p.mask = new_tensor(DYNATTN_BOOL, 1, 1, 1, 700);
    for (int key = 0; key < 700; key++)
        set(&p.mask, 0, 0, 0, key, key % 50 != 0);
    FOR_EACH_VARIANT(options) {
        const double poisons[] = {0.5, NAN, 1e10, INFINITY};
        dynattn_tensor outputs[4];
        for (int i = 0; i < 4; i++) {
            for (int key = 0; key < 700; key += 50) {
                set(&p.k, 0, 0, key, 3, poisons[i]);
                set(&p.v, 0, 0, key, 5, poisons[i]);
            }
            outputs[i] = attend(&p, &options, NULL);
            assert_true(same_bits(&outputs[0], &outputs[i]));
        }
    }
}

TEST(nan_reaches_only_the_rows_that_see_it) {
    for (int in_value = 0; in_value < 2; in_value++) {
        dynattn_problem p = peaked_problem(1, 300, 300, 16);
        p.causal = 1;
        set(in_value ? &p.v : &p.k, 0, 0, 270, 2, NAN);
        FOR_EACH_VARIANT(options) {
            dynattn_tensor output = attend(&p, &options, NULL);
            for (int row = 0; row < 270; row++)
                assert_true(isfinite(get(&output, 0, 0, row, 2)));
            bool may_drop_it = in_value && strcmp(options.method, "xm") == 0;
            assert_true(may_drop_it || isnan(get(&output, 0, 0, 270, 2)));
        }
    }
}

TEST(causal_alignments) {
    const int lengths[3][2] = {{1, 5}, {2, 5}, {5, 2}};
    const int64_t visible[3][2] = {{5, 1}, {9, 3}, {3, 9}}; /* bottom right, top left */
    for (int i = 0; i < 6; i++) {
        dynattn_problem p = peaked_problem(1, lengths[i / 2][0], lengths[i / 2][1], 8);
        p.causal = 1;
        p.alignment = i % 2 ? DYNATTN_TOP_LEFT : DYNATTN_BOTTOM_RIGHT;
        FOR_EACH_VARIANT(options) {
            dynattn_stats stats = dynattn_default_stats();
            dynattn_tensor output = attend(&p, &options, &stats);
            assert_int_equal(stats.visible, visible[i / 2][i % 2]);
            assert_true(judge(&p, NULL, &output).error < 1e-5);
        }
    }
}

TEST(huge_late_keys_leave_early_rows_their_keys) {
    dynattn_problem p = peaked_problem(1, 512, 512, 16);
    p.causal = 1;
    for (int i = 0; i < 64 * 16; i++)
        set(&p.k, 0, 0, 448 + i / 16, i % 16, 1e4 * random_normal());
    dynattn_problem early = p;
    early.q.shape[2] = early.k.shape[2] = early.v.shape[2] = 448;
    dynattn_options options = sparse_options("tile");
    dynattn_tensor output = attend(&p, &options, NULL);
    dynattn_tensor alone = attend(&early, &options, NULL);
    assert_true(same_bits(&alone, &output));

    options = sparse_options("xm");
    options.predictor = "exact";
    output = attend(&p, &options, NULL);
    assert_true(judge(&early, NULL, &output).error < 0.5);
}

TEST(padding_is_never_selected_when_all_scores_are_negative) {
    const int lengths[] = {1, 63, 65, 129};
    for (int i = 0; i < 4; i++) {
        dynattn_problem p = peaked_problem(1, 20, lengths[i], 8);
        FOR_EACH_ELEMENT(&p.q, b, h, r, c) {
            set(&p.q, b, h, r, c, -fabs(get(&p.q, b, h, r, c)));
        }
        FOR_EACH_ELEMENT(&p.k, b, h, r, c) {
            set(&p.k, b, h, r, c, 1 + fabs(get(&p.k, b, h, r, c)));
        }
        FOR_EACH_VARIANT(options) {
            dynattn_stats stats = dynattn_default_stats();
            dynattn_tensor output = attend(&p, &options, &stats);
            verdict v = judge_on_own_pattern(&p, &options, &output);
            assert_true(v.error < rounding_of(&options) && v.kept >= 20);
            assert_int_equal(stats.kept, v.kept);
            assert_int_equal(stats.visible, 20 * lengths[i]);
        }
    }
}

TEST(any_head_size) {
    const int sizes[] = {1, 40, 63, 80, 96, 192, 256, 512, DYNATTN_MAX_HEAD_SIZE};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        dynattn_problem p = peaked_problem(1, 12, 200, sizes[i]);
        p.v.shape[3] = sizes[i] == 192 ? 128 : sizes[i];
        FOR_EACH_VARIANT(options) {
            assert_exact_on_pattern(&p, &options);
        }
    }
}

TEST(empty_dimensions_give_empty_results) {
    for (int axis = 0; axis < 4; axis++) {
        dynattn_problem p = peaked_problem(1, 3, 4, 8);
        p.q.shape[axis] = axis < 3 ? 0 : 8;
        p.k.shape[axis] = axis < 2 ? 0 : p.k.shape[axis];
        p.v.shape[axis] = axis != 2 ? 0 : 4;
        FOR_EACH_VARIANT(options) {
            dynattn_stats stats = dynattn_default_stats();
            attend(&p, &options, &stats);
            assert_int_equal(stats.visible, axis < 3 ? 0 : 12);
        }
    }
}

TEST(strides_past_32_bits) {
    dynattn_problem p = peaked_problem(1, 12, 3, 8);
    dynattn_problem far = p;
    far.k.dtype = DYNATTN_BF16;
    far.k.stride[2] = (INT64_C(1) << 31) + 8;
    far.k.data = guarded(2 * (size_t)(2 * far.k.stride[2] + 8)); /* only three pages are touched */
    fill_normal(&far.k, 1);
    FOR_EACH_VARIANT(options) {
        assert_exact_on_pattern(&far, &options);
    }
}

TEST(a_padded_item_runs_as_it_would_alone) {
    dynattn_problem alone = peaked_problem(2, 600, 600, 16);
    alone.causal = 1;
    dynattn_problem padded = alone;
    const dynattn_extent extents[2] = {{0, 650, 0, 650}, {37, 637, 37, 637}};
    padded.extents = extents;
    dynattn_tensor *pairs[3][2] = {
        {&alone.q, &padded.q}, {&alone.k, &padded.k}, {&alone.v, &padded.v}};
    for (int i = 0; i < 3; i++) {
        *pairs[i][1] = new_tensor(DYNATTN_F32, 2, pairs[i][0]->shape[1], 650, 16);
        fill_normal(pairs[i][1], 30);
        FOR_EACH_ELEMENT(pairs[i][0], b, h, r, c) {
            set(pairs[i][1], 1, h, r + 37, c, get(pairs[i][0], b, h, r, c));
        }
    }
    FOR_EACH_VARIANT(options) {
        dynattn_tensor expected = attend(&alone, &options, NULL);
        dynattn_tensor output = attend(&padded, &options, NULL);
        assert_true(get(&output, 1, 1, 36, 0) == 0 && get(&output, 1, 0, 637, 0) == 0);
        output.data = (float *)output.data + output.stride[0] + 37 * output.stride[2];
        assert_true(same_bits(&expected, &output));
    }
}

TEST(f16_scores_do_not_overflow) {
    dynattn_problem p = peaked_problem(1, 40, 300, 64);
    p.q = p.k = new_tensor(DYNATTN_F16, 1, 1, 300, 64);
    FOR_EACH_ELEMENT(&p.k, b, h, r, c) {
        set(&p.k, b, h, r, c, 32);
    }
    p.q.shape[2] = 40;
    p.scale = 1;
    FOR_EACH_VARIANT(options) {
        assert_exact_on_pattern(&p, &options);
    }
}
