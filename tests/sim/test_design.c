/* Presets, parameters, and the errors that name what is wrong. */
#include "support.h"

static void assert_names(dynattn_status status, const char *word) {
    assert_true(status != DYNATTN_OK);
    if (!strstr(dynattn_sim_last_error(), word)) {
        fail_test("'%s' does not name %s", dynattn_sim_last_error(), word);
    }
}

TEST(presets_are_within_their_own_limits) {
    const char *preset, *key;
    for (int32_t i = 0; (preset = dynattn_sim_preset_name(i)); i++) {
        dynattn_sim_design *design;
        assert_ok(dynattn_sim_design_create(preset, &design));
        for (int32_t j = 0; (key = dynattn_sim_design_key(design, j)); j++) {
            double value;
            assert_ok(dynattn_sim_design_get(design, key, &value));
            set(design, key, value);
        }
        assert_ok(dynattn_sim_design_check(design));
        dynattn_sim_design_destroy(design);
    }
}

TEST(bad_parameters_are_named) {
    static const struct {
        const char *preset, *key;
        double value;
    } cases[] = {{"dynax-s", "arrayz", 4},
                 {"dense", "n", 4},
                 {"dynax-s", "arrays", 0},
                 {"dynax-s", "arrays", 1.5},
                 {"dynax-s", "clock_mhz", NAN},
                 {"dynax-s", "n", 64},
                 {"dynax-s", "n", 7},
                 {"dynax-s", "window_rows", 100},
                 {"dynax-s", "query_pruning", 3},
                 {"dynax-s", "threshold_low", 2},
                 {"dynax-s", "block_span", 17},
                 {"dynax-s", "buffer_kib", 8},
                 {"dsa", "array_rows", 65},
                 {"dsa-coupled", "predict_columns", 65}};
    scene head = scene_create(1, 1, 64, 64);
    const dynattn_sim_workload work = scene_workload(&head);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        dynattn_sim_design *design = free_design(cases[i].preset);
        dynattn_sim_report *report = NULL;
        const dynattn_status status = dynattn_sim_design_set(design, cases[i].key, cases[i].value);
        assert_names(status ? status : dynattn_sim_run(design, &work, NULL, NULL, &report),
                     cases[i].key);
        assert_null(report);
        dynattn_sim_design_destroy(design);
    }
    dynattn_sim_design *design = free_design("dynax-s");
    dynattn_sim_report *report;
    set(design, "buffer_kib", 14);
    set(design, "query_banks", 1);
    head.pattern.keys = 65;
    assert_names(dynattn_sim_run(design, &work, NULL, NULL, &report), "query_banks");
    dynattn_sim_design_destroy(design);
    assert_names(dynattn_sim_design_create("dynax-m", &design), "dynax-m");
    scene_destroy(&head);
}

TEST(bad_workloads_are_named) {
    dynattn_sim_design *design = free_design("dynax-s");
    const int64_t offsets[] = {0, 2};
    int32_t indices[] = {3, 3};
    dynattn_pattern pattern = {sizeof pattern, 1, 1, 1, 8, 1, offsets, indices, NULL, NULL};
    dynattn_sim_workload work = {sizeof work, &pattern, 64, 0, 1};
    dynattn_sim_report *report;
    assert_names(dynattn_sim_run(design, &work, NULL, NULL, &report), "ascend");
    indices[1] = 8;
    assert_names(dynattn_sim_run(design, &work, NULL, NULL, &report), "below 8");
    work.group = 2;
    assert_names(dynattn_sim_run(design, &work, NULL, NULL, &report), "group");
    pattern.rows = 0;
    assert_names(dynattn_sim_run(design, &work, NULL, NULL, &report), "rows");
    work.head_size = 0;
    assert_names(dynattn_sim_run(design, &work, NULL, NULL, &report), "head_size");
    assert_names(dynattn_sim_run(design, NULL, NULL, NULL, &report), "workload");
    assert_names(dynattn_sim_run(NULL, &work, NULL, NULL, &report), "design");
    dynattn_sim_design_destroy(design);
}
