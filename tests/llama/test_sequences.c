/* A pretended host with a unified KV cache, whose clients come, go, fork and are rewritten. */
#include "attend.h"
#include "runner.h"
#include "spy.h"

enum { CLIENTS = 4, LAYERS = 3, CELLS = 2560, SIZE = 16, MOST_ROWS = 640, HIDDEN = 0xFC00 };

typedef struct client {
    int length, new_rows;
    int cells[CELLS], tokens[CELLS];
    uint64_t adapter; /* changes every layer but the first, as a LoRA may */
} client;

static client clients[CLIENTS];
static float cache[LAYERS][CELLS][SIZE], q[MOST_ROWS][SIZE], output[MOST_ROWS][SIZE];
static uint16_t mask[MOST_ROWS][CELLS];
static engine served;
static bool splits_graphs; /* into one for each layer */
static uint64_t state;

static operand matrix(void *data, dynattn_dtype dtype, int64_t rows, int64_t columns) {
    return (operand){
        data, dtype, {columns, rows, 1, 1}, {bytes_of(dtype, 1), bytes_of(dtype, columns)}};
}

static void fill(float *row, uint64_t seed) {
    for (int c = 0; c < SIZE; c++)
        row[c] = (float)draw(&seed, 1 << 20) / (1 << 18) - 2;
}

/* A first layer's key depends on its token and position, and a deeper one on all tokens so far. */
static void write_keys(const client *c, int from) {
    uint64_t history = c->adapter;
    for (int i = 0; i < c->length; i++) {
        history = history * 1000003 + (uint64_t)c->tokens[i];
        for (int layer = 0; i >= from && layer < LAYERS; layer++)
            fill(cache[layer][c->cells[i]], layer ? history + layer : c->tokens[i] * 9973U + i);
    }
}

/* New tokens take the lowest free cells, as in llama.cpp. */
static void extend(client *c, int rows, int token) {
    bool is_taken[CELLS] = {0};
    for (const client *other = clients; other < clients + CLIENTS; other++)
        for (int i = 0; i < other->length; i++)
            is_taken[other->cells[i]] = true;
    c->new_rows = 0;
    for (int cell = 0; cell < CELLS && c->new_rows < rows; cell++) {
        if (!is_taken[cell]) {
            c->tokens[c->length] = token + c->new_rows++;
            c->cells[c->length++] = cell;
        }
    }
    write_keys(c, c->length - c->new_rows);
}

/* Runs one batch of every client's new rows. */
static dynattn_status evaluate(void) {
    int rows = 0;
    for (client *c = clients; c < clients + CLIENTS; c->new_rows = 0, c++) {
        for (int end = c->length - c->new_rows + 1; end <= c->length; end++, rows++) {
            fill(q[rows], (uint64_t)end);
            for (int cell = 0; cell < CELLS; cell++)
                mask[rows][cell] = HIDDEN;
            for (int i = 0; i < end; i++)
                mask[rows][c->cells[i]] = 0;
        }
    }
    dynattn_status status = DYNATTN_OK;
    for (int layer = 0; rows && layer < LAYERS && !status; layer++) {
        attention a = {.q = matrix(q, DYNATTN_F32, rows, SIZE),
                       .k = matrix(cache[layer], DYNATTN_F32, CELLS, SIZE),
                       .v = matrix(cache[layer], DYNATTN_F32, CELLS, SIZE),
                       .output = matrix(output, DYNATTN_F32, rows, SIZE),
                       .mask = matrix(mask, DYNATTN_F16, rows, CELLS),
                       .scale = 0.5F,
                       .is_cached = true};
        status = attend(&served, &a, 1);
        if (splits_graphs)
            end_graph(&served);
    }
    end_graph(&served);
    return status;
}

static void restart(bool splits) {
    close_engine(&served);
    assert_int_equal(spy.summaries, 0);
    spy = (spy_record){0};
    memset(clients, 0, sizeof clients);
    splits_graphs = splits;
    assert_true(open_engine(&served, &(settings){.tolerance = 0.1}));
}

static void prompt(int index, int rows, int token) {
    extend(&clients[index], rows, token);
    assert_int_equal(evaluate(), DYNATTN_OK);
}

static void step_all(int steps) {
    for (int i = 0; i < steps; i++) {
        for (int j = 0; j < CLIENTS; j++)
            if (clients[j].length)
                extend(&clients[j], 1, 100 * j + i);
        assert_int_equal(evaluate(), DYNATTN_OK);
    }
}

static bool shares_cells(const client *c) {
    for (const client *other = clients; other < clients + CLIENTS; other++)
        if (other != c && other->length && other->cells[0] == c->cells[0])
            return true;
    return false;
}

/* Some of these pass through no graph. */
static void disturb(client *c) {
    int64_t kind = draw(&state, 40);
    int place = c->length ? (int)draw(&state, c->length) : 0;
    if (kind == 0)
        c->length = 0;
    if (kind == 1)
        c->length = place;
    if (kind == 2)
        *c = clients[draw(&state, CLIENTS)];
    if (kind == 3 && c->length > 3) /* rejected drafts */
        c->length -= 3;
    if ((kind == 4 || kind == 5) && c->length && !shares_cells(c)) { /* a restored slot */
        c->tokens[place] += kind == 4;
        c->adapter += kind == 5;
        write_keys(c, 0);
    }
}

TEST(no_summary_is_ever_stale) {
    for (int seed = 0; seed < 6; seed++) {
        name_case("seed %d", seed);
        state = (uint64_t)seed;
        restart(seed % 2);
        for (int batch = 0; batch < 150; batch++) {
            for (client *c = clients; c < clients + CLIENTS; c++)
                disturb(c);
            const int rows[] = {0, 1, 1, 1, 1, 1, 4, 24};
            for (client *c = clients; c < clients + CLIENTS; c++)
                extend(c, rows[draw(&state, 8)], (int)draw(&state, 3));
            assert_int_equal(evaluate(), DYNATTN_OK);
            assert_int_equal(spy.stale_keys, 0);
            assert_in_range(spy.summaries, 0, 4 * CLIENTS * LAYERS);
        }
        assert_true(served.tally.summarised_steps > 0.8 * (double)served.tally.steps);
    }
}

TEST(each_key_is_summarised_once_though_its_sequence_moves_into_freed_cells) {
    for (int splits = 0; splits < 2; splits++) {
        restart(splits);
        prompt(0, 100, 0);
        prompt(1, 600, 5);
        clients[0].length = 0;
        step_all(10);
        prompt(0, 20, 7);
        step_all(10);
        assert_int_equal(served.tally.summarised_steps, served.tally.steps);
        assert_int_equal(spy.summarised_keys, LAYERS * (620 + 30));
    }
}

TEST(completions_of_one_prompt_share_its_summary) {
    restart(false);
    prompt(0, 600, 0);
    clients[1] = clients[2] = clients[3] = clients[0];
    step_all(10);
    assert_int_equal(spy.forks, 3 * LAYERS);
    assert_int_equal(spy.summarised_keys, LAYERS * (600 + 4 * 10));
}

TEST(a_client_gets_the_same_bits_beside_others_as_alone) {
    float results[2][2][SIZE];
    for (int has_company = 0; has_company < 2; has_company++) {
        restart(false);
        prompt(1, has_company * 40, 9);
        prompt(0, 500, 0);
        extend(&clients[0], 100, 500);
        extend(&clients[2], has_company * 33, 3);
        assert_int_equal(evaluate(), DYNATTN_OK);
        memcpy(results[has_company][0], output[99], sizeof *output);
        clients[1].length = 0;
        step_all(20);
        memcpy(results[has_company][1], output[0], sizeof *output);
    }
    for (int i = 0; i < 2 * SIZE; i++)
        assert_near(results[1][i / SIZE][i % SIZE], results[0][i / SIZE][i % SIZE], 0);
}

TEST(any_one_allocation_can_fail) {
    float expected[SIZE];
    int64_t failing = 0;
    do {
        name_case("allocation %d", (int)failing);
        restart(false);
        spy.failing_allocation = failing;
        prompt(0, 30, 0);
        clients[1] = clients[0];
        step_all(2);
        assert_int_equal(spy.stale_keys, 0);
        for (int c = 0; c < SIZE; c++) {
            expected[c] = failing ? expected[c] : output[1][c];
            assert_near(output[1][c], expected[c], 0.2);
        }
    } while (spy.allocations >= failing++);
    assert_true(failing > 40);
    restart(false);
}
