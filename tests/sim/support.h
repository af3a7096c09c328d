/* Builders shared by the simulator's tests. Each fails the test rather than return an error. */
#ifndef DYNATTN_TESTS_SIM_SUPPORT_H
#define DYNATTN_TESTS_SIM_SUPPORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include "runner.h"

#include "dynattn/sim.h"

void assert_ok(dynattn_status status);

/* A preset whose DRAM costs nothing. */
dynattn_sim_design *free_design(const char *preset);
void set(dynattn_sim_design *design, const char *key, double value);
int64_t get(const dynattn_sim_design *design, const char *key);

/* A mask of [heads, rows, keys], at first empty. */
typedef struct scene {
    int64_t heads, rows, keys;
    int32_t head_size, causal;
    uint8_t *mask;
    dynattn_pattern pattern;
    int64_t group;
} scene;

scene scene_create(int64_t heads, int64_t rows, int64_t keys, int32_t head_size);
void scene_destroy(scene *self);

/* Keeps keys [begin, end) in one row, counting on from head to head, or in every row. */
void keep(scene *self, int64_t row, int64_t begin, int64_t end);
void keep_everywhere(scene *self, int64_t begin, int64_t end);

dynattn_sim_workload scene_workload(scene *self);
dynattn_sim_report *simulate(const dynattn_sim_design *design, scene *self);

/* One counter of one run. */
int64_t measure(const dynattn_sim_design *design, scene *self, const char *counter);

/* Uniform in [lowest, highest], from a seeded generator. */
int64_t draw(uint64_t *seed, int64_t lowest, int64_t highest);

#endif
