#include "support.h"

void assert_ok(dynattn_status status) {
    if (status != DYNATTN_OK) {
        fail_test("%s", dynattn_sim_last_error());
    }
}

dynattn_sim_design *free_design(const char *preset) {
    dynattn_sim_design *design;
    assert_ok(dynattn_sim_design_create(preset, &design));
    set(design, "dram_gb_per_s", INFINITY);
    set(design, "dram_latency", 0);
    return design;
}

void set(dynattn_sim_design *design, const char *key, double value) {
    assert_ok(dynattn_sim_design_set(design, key, value));
}

int64_t get(const dynattn_sim_design *design, const char *key) {
    double value;
    assert_ok(dynattn_sim_design_get(design, key, &value));
    return (int64_t)value;
}

scene scene_create(int64_t heads, int64_t rows, int64_t keys, int32_t head_size) {
    const size_t scores = (size_t)(heads * rows * keys);
    const dynattn_pattern pattern = {.size = sizeof pattern,
                                     .batch = 1,
                                     .heads = heads,
                                     .rows = rows,
                                     .keys = keys,
                                     .tile_rows = 1,
                                     .offsets = calloc((size_t)(heads * rows) + 1, sizeof(int64_t)),
                                     .indices = calloc(scores, sizeof(int32_t))};
    return (scene){heads, rows, keys, head_size, 0, calloc(scores, 1), pattern, 1};
}

void scene_destroy(scene *self) {
    free(self->mask);
    free((void *)self->pattern.offsets);
    free((void *)self->pattern.indices);
}

void keep(scene *self, int64_t row, int64_t begin, int64_t end) {
    memset(self->mask + row * self->keys + begin, 1, (size_t)(end - begin));
}

void keep_everywhere(scene *self, int64_t begin, int64_t end) {
    for (int64_t row = 0; row < self->heads * self->rows; row++) {
        keep(self, row, begin, end);
    }
}

dynattn_sim_workload scene_workload(scene *self) {
    int64_t *offsets = (int64_t *)self->pattern.offsets, count = 0;
    int32_t *indices = (int32_t *)self->pattern.indices;
    for (int64_t row = 0; row < self->heads * self->rows; row++) {
        for (int32_t key = 0; key < self->keys; key++) {
            if (self->mask[row * self->keys + key]) {
                indices[count++] = key;
            }
        }
        offsets[row + 1] = count;
    }
    return (dynattn_sim_workload){sizeof(dynattn_sim_workload), &self->pattern, self->head_size,
                                  self->causal, self->group};
}

dynattn_sim_report *simulate(const dynattn_sim_design *design, scene *self) {
    const dynattn_sim_workload work = scene_workload(self);
    dynattn_sim_report *report;
    assert_ok(dynattn_sim_run(design, &work, NULL, NULL, &report));
    return report;
}

int64_t measure(const dynattn_sim_design *design, scene *self, const char *counter) {
    dynattn_sim_report *report = simulate(design, self);
    const int64_t value = dynattn_sim_counter(report, counter);
    dynattn_sim_report_destroy(report);
    assert_true(value >= 0);
    return value;
}

int64_t draw(uint64_t *seed, int64_t lowest, int64_t highest) {
    *seed = *seed * 6364136223846793005u + 1442695040888963407u;
    return lowest + (int64_t)((*seed >> 33) % (uint64_t)(highest - lowest + 1));
}
