/* Whatever the mask, dividing the rows into groups changes no result. */
#include "attend.h"
#include "runner.h"
#include "spy.h"

enum { ROWS = 12, COLUMNS = 150, SIZE = 8, HIDDEN = 0xFC00, MINUS_TWO = 0xC000 };

static uint16_t mask[ROWS][COLUMNS];
static float q[ROWS][SIZE], kv[COLUMNS][SIZE], output[ROWS][SIZE];
static int32_t cells[COLUMNS];

static operand matrix(void *data, dynattn_dtype dtype, int64_t rows, int64_t columns) {
    return (operand){
        data, dtype, {columns, rows, 1, 1}, {bytes_of(dtype, 1), bytes_of(dtype, columns)}};
}

/* The values are the first half of the keys, as in latent attention. */
static attention node(void) {
    attention a = {.q = matrix(q, DYNATTN_F32, ROWS, SIZE),
                   .k = matrix(kv, DYNATTN_F32, COLUMNS, SIZE),
                   .output = matrix(output, DYNATTN_F32, ROWS, SIZE),
                   .mask = matrix(mask, DYNATTN_F16, ROWS, COLUMNS),
                   .scale = 1};
    a.v = a.k;
    a.v.size[0] = a.output.size[0] = SIZE / 2;
    return a;
}

static void hide_all(void) {
    for (int i = 0; i < ROWS * COLUMNS; i++)
        mask[i / COLUMNS][i % COLUMNS] = HIDDEN;
}

static void show(int row, int begin, int end) {
    for (int column = begin; column < end; column++)
        mask[row][column] = 0;
}

/* A letter for each row: C, U, M or B where a group of that kind starts, and a dot elsewhere. */
static const char *describe_groups(void) {
    static char text[ROWS + 1];
    attention a = node();
    workers w = {.count = 1};
    groups found;
    assert_int_equal(dynattn_team_create(NULL, &w.team), DYNATTN_OK);
    assert_true(find_groups(&a, &w, &found));
    memset(text, '.', ROWS);
    for (int64_t i = 0; i < found.count; i++)
        text[found.items[i].first_row] = "CUMB"[found.items[i].kind];
    free_groups(&found);
    dynattn_team_destroy(w.team);
    return text;
}

TEST(steps_beside_a_prompt_and_completions_of_one_prompt_are_apart) {
    hide_all();
    for (int row = 0; row < 4; row++) {
        show(row, 0, 70);
        show(row, 70 + row, 71 + row);
    }
    for (int row = 4; row < ROWS; row++)
        show(row, 80, 100 + row);
    assert_string_equal(describe_groups(), "CCCCC.......");
}

TEST(a_sliding_window_and_an_encoders_text_each_stay_whole) {
    hide_all();
    for (int row = 0; row < ROWS; row++)
        show(row, row < 7 ? row : 100, row < 7 ? 60 + row : 105);
    assert_string_equal(describe_groups(), "M......U....");
    mask[3][30] = MINUS_TWO;
    assert_string_equal(describe_groups(), "B...........");
}

/* Each row is the one before it with a few changes, or starts afresh. */
static void draw_mask(uint64_t *state) {
    hide_all();
    for (int row = 0; row < ROWS; row++) {
        int begin = (int)draw(state, COLUMNS);
        if (row && draw(state, 5))
            memcpy(mask[row], mask[row - 1], sizeof *mask);
        else if (draw(state, 8))
            show(row, begin, begin + (int)draw(state, COLUMNS - begin + 1));
        mask[row][begin] = draw(state, 4) ? 0 : mask[row][begin];
        mask[row][draw(state, COLUMNS)] |= draw(state, 3) ? 0 : HIDDEN;
    }
    if (!draw(state, 10))
        mask[draw(state, ROWS)][draw(state, COLUMNS)] = MINUS_TWO;
}

static void check_row(const attention *a, int row) {
    double sums[SIZE / 2] = {0};
    double total = 0;
    for (int column = 0; column < COLUMNS; column++) {
        const float *key = kv[a->cells ? cells[column] : column];
        double score = mask[row][column] == HIDDEN ? -INFINITY : mask[row][column] ? -2 : 0;
        for (int c = 0; c < SIZE; c++)
            score += q[row][c] * key[c];
        total += exp(score);
        for (int c = 0; c < SIZE / 2; c++)
            sums[c] += exp(score) * key[c];
    }
    for (int c = 0; c < SIZE / 2; c++)
        assert_near(output[row][c], total ? sums[c] / total : 0, 1e-5);
}

static void lead(void *engine_and_node) {
    void **both = engine_and_node;
    both[2] = attend(both[0], both[1], *(int *)both[2]) == DYNATTN_OK ? NULL : both[2];
}

TEST(exact_attention_under_random_masks) {
    for (uint64_t seed = 0; seed < 400; seed++) {
        name_case("seed %d", (int)seed);
        uint64_t state = seed;
        for (int i = 0; i < COLUMNS * SIZE; i++) {
            kv[i / SIZE][i % SIZE] = (float)draw(&state, 200) / 100 - 1;
            q[i / SIZE % ROWS][i % SIZE] = (float)draw(&state, 200) / 100 - 1;
            output[i / SIZE % ROWS][i % SIZE] = NAN;
            cells[i / SIZE] = (int32_t)draw(&state, COLUMNS);
        }
        draw_mask(&state);
        attention a = node();
        a.cells = seed % 3 ? NULL : cells;
        engine e;
        assert_true(open_engine(&e, &(settings){.tolerance = 0}));
        /* The leader alone does a team's work if the others never come. */
        int threads = seed % 2 ? 1 : 3;
        void *arguments[] = {&e, &a, &threads};
        dynattn_team_run(e.workers.team, 0, threads, lead, arguments);
        assert_null(arguments[2]);
        close_engine(&e);
        for (int row = 0; row < ROWS; row++)
            check_row(&a, row);
    }
}
