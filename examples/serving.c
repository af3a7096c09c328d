/* One layer of a server's batch: a new prompt beside two decoding steps that share a prefix. The
 * queries are packed end to end, and the keys lie in pages. It fails if the steps are not sparse,
 * or if they stray from exact attention. */
#include <dynattn/dynattn.h>

#include <stdio.h>
#include <stdlib.h>

enum { REQUESTS = 3, ROWS = 42, HEADS = 2, SIZE = 64, PAGES = 8, PAGE = 512, WIDTH = 5 };

static void check(dynattn_status status) {
    if (status != DYNATTN_OK) {
        fprintf(stderr, "%s\n", dynattn_last_error());
        exit(1);
    }
}

/* Stands in for the model's projections. */
static void fill(float *numbers, int count, float spread) {
    static uint32_t state = 1;
    for (int i = 0; i < count; i++) {
        state = state * 1664525 + 1013904223;
        numbers[i] = spread * ((float)(state >> 8) / (1 << 23) - 1);
    }
}

int main(void) {
    static float keys[PAGES * PAGE * SIZE], values[PAGES * PAGE * SIZE];
    static float queries[HEADS * ROWS * SIZE], sparse[HEADS * ROWS * SIZE],
        exact[HEADS * ROWS * SIZE];
    fill(keys, PAGES * PAGE * SIZE, 1);
    fill(values, PAGES * PAGE * SIZE, 1);
    fill(queries, HEADS * ROWS * SIZE, 12);

    const int32_t table[REQUESTS][WIDTH] = {{0, 1, 2, 3, 4}, {0, 1, 2, 3, 5}, {6, -1, -1, -1, -1}};
    const dynattn_extent extents[REQUESTS] = {{0, 1, 0, 2050}, {1, 2, 0, 2050}, {2, 42, 0, 40}};
    dynattn_problem problem = dynattn_default_problem();
    problem.q = dynattn_contiguous(queries, DYNATTN_F32, 1, HEADS, ROWS, SIZE);
    problem.k = dynattn_contiguous(keys, DYNATTN_F32, PAGES, 1, PAGE, SIZE);
    problem.v = dynattn_contiguous(values, DYNATTN_F32, PAGES, 1, PAGE, SIZE);
    problem.page_table = (const int32_t *)table;
    problem.pages_per_item = WIDTH;
    problem.extents = extents;
    problem.causal = 1;

    dynattn_sequence *sequences[REQUESTS] = {NULL};
    dynattn_options options = dynattn_default_options();
    options.sequences = sequences;
    options.reports_changes = 1;
    dynattn_tensor output = dynattn_contiguous(sparse, DYNATTN_F32, 1, HEADS, ROWS, SIZE);
    dynattn_stats stats = dynattn_default_stats();

    problem.packed_items = 1; /* at first there is one request */
    check(dynattn_sequence_create(NULL, &sequences[0]));
    check(dynattn_attention(&problem, &options, &output, NULL));

    check(dynattn_sequence_fork(sequences[0], &sequences[1]));
    check(dynattn_sequence_crop(sequences[1], 4 * PAGE)); /* the two differ from here on */
    problem.packed_items = REQUESTS;
    check(dynattn_attention(&problem, &options, &output, &stats));

    options.method = "dense";
    output.data = exact;
    check(dynattn_attention(&problem, &options, &output, NULL));
    double squared_error = 0, squared_norm = 0;
    for (int i = 0; i < HEADS * ROWS * SIZE; i++) {
        if (i / SIZE % ROWS < 2) {
            squared_error += pow((double)sparse[i] - exact[i], 2);
            squared_norm += pow(exact[i], 2);
        }
    }
    double error = sqrt(squared_error / squared_norm);
    double density = (double)stats.kept / (double)stats.visible;
    printf("density %.1f%%, error of the steps %.1f%%\n", 100 * density, 100 * error);
    for (int i = 0; i < REQUESTS; i++)
        dynattn_sequence_destroy(sequences[i]);
    return density < 0.5 && error < 0.15 ? 0 : 1;
}
