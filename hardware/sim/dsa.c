/* DSA: a few rows run together, each on its own lanes, and share the keys read in a round.
 * That, and the choice of coupled or decoupled arrays, are its authors', known at second hand. All
 * sizes are ours. The projections arrive from DRAM, and making them is not counted. */
#include <stdlib.h>

#include "model.h"

static band_timing time_band(const context *run, int64_t rows, int64_t keys) {
    const dynattn_sim_design *design = run->design;
    band_timing timing = time_dense_band(run, rows, keys, design->rank);
    /* Estimates meet a threshold as they leave the array. */
    count_adds(run->report, "select", rows * keys, dense_estimate_bits(run));
    return timing;
}

/* The keys that exactly the same rows still need, as a skew heap with the lowest on top. */
typedef struct pile {
    uint64_t rows; /* a bit for each */
    int32_t lowest;
} pile;

typedef struct waiting_key {
    uint64_t wanted_by;  /* used only while a team forms */
    int32_t left, right; /* below it in its pile, or NONE */
} waiting_key;

enum { NONE = -1 };

/* The rows that run together, and the keys that each has yet to take. In a round every unfinished
 * row takes one key, and each distinct key of the round is read once. A choice looks only at the
 * top of each pile, and four rows make at most 15 piles, however many keys there are. */
typedef struct team {
    int64_t rows;
    waiting_key *keys;
    pile *piles; /* none is empty */
    int64_t pile_count;
    int64_t read_count; /* the keys of the last round */
} team;

static int32_t merge_heaps(waiting_key *keys, int32_t a, int32_t b) {
    int32_t top;
    int32_t *place = &top;
    while (a != NONE && b != NONE) {
        const int32_t lower = a < b ? a : b;
        b = a < b ? b : a;
        a = keys[lower].right;
        keys[lower].right = keys[lower].left;
        *place = lower;
        place = &keys[lower].left;
    }
    *place = a != NONE ? a : b;
    return top;
}

static void put_key(team *self, int32_t key, uint64_t rows) {
    pile *home = self->piles;
    while (home < self->piles + self->pile_count && home->rows != rows) {
        home++;
    }
    if (home == self->piles + self->pile_count) {
        self->piles[self->pile_count++] = (pile){rows, NONE};
    }
    self->keys[key] = (waiting_key){0, NONE, NONE};
    home->lowest = merge_heaps(self->keys, home->lowest, key);
}

static int32_t take_key(team *self, pile *from) {
    const int32_t key = from->lowest;
    from->lowest = merge_heaps(self->keys, self->keys[key].left, self->keys[key].right);
    if (from->lowest == NONE) {
        *from = self->piles[--self->pile_count];
    }
    return key;
}

/* Returns how many distinct keys the rows need. */
static int64_t form_team(team *self, const window *rows, int64_t first_row, int64_t count) {
    self->rows = count;
    for (int64_t row = 0; row < count; row++) {
        for (int64_t i = rows->offsets[first_row + row]; i < rows->offsets[first_row + row + 1];
             i++) {
            self->keys[rows->indices[i]].wanted_by |= (uint64_t)1 << row;
        }
    }
    int64_t distinct = 0;
    for (int32_t key = (int32_t)rows->end_key - 1; key >= rows->first_key; key--) {
        if (self->keys[key].wanted_by != 0) {
            put_key(self, key, self->keys[key].wanted_by);
            distinct++;
        }
    }
    return distinct;
}

static int bit_count(uint64_t bits) {
    int count = 0;
    for (; bits != 0; bits &= bits - 1) {
        count++;
    }
    return count;
}

/* The pile of the next key to read for the rows in `unserved`, or NULL: the lowest key that any of
 * them needs or, with reordering, the lowest that most of them need. */
static pile *choose_pile(const team *self, uint64_t unserved, bool reorder) {
    pile *best = NULL;
    int most = 0;
    for (pile *next = self->piles; next < self->piles + self->pile_count; next++) {
        const uint64_t takers = next->rows & unserved;
        const int merit = reorder ? bit_count(takers) : takers != 0;
        if (merit > most || (best && merit == most && next->lowest < best->lowest)) {
            most = merit;
            best = next;
        }
    }
    return best;
}

static void play_round(team *self, bool reorder) {
    uint64_t unserved = UINT64_MAX >> (64 - self->rows);
    self->read_count = 0;
    for (pile *from; unserved != 0 && (from = choose_pile(self, unserved, reorder)) != NULL;) {
        const uint64_t wanted_by = from->rows;
        const int32_t key = take_key(self, from);
        if ((wanted_by & ~unserved) != 0) {
            put_key(self, key, wanted_by & ~unserved);
        }
        unserved &= ~wanted_by;
        self->read_count++;
    }
}

/* A block is as many rounds as can read no more than a strip's worth of keys. */
static void plan_team(const context *run, team *self, plan *out) {
    const dynattn_sim_design *design = run->design;
    const int64_t round_cycles = 2 * ceil_div(run->work.head_size, design->array_columns);
    while (self->pile_count > 0) {
        block next = {.prepare = 0};
        int64_t reads = 0;
        while (self->pile_count > 0 && reads + self->rows <= design->strip) {
            play_round(self, design->reorder);
            reads += self->read_count;
            next.prepare++;
            next.cycles += round_cycles;
        }
        count_key_reads(run, reads);
        plan_add(out, next);
    }
}

static dynattn_status plan_window(const context *run, const window *rows, plan *out) {
    team self = {.keys = calloc((size_t)rows->end_key + 1, sizeof(waiting_key)),
                 .piles = calloc((size_t)rows->end_key + 1, sizeof(pile))};
    const dynattn_status status = self.keys && self.piles ? DYNATTN_OK : SIM_NO_MEMORY();
    for (int64_t row = 0; status == DYNATTN_OK && row < rows->rows;
         row += run->design->array_rows) {
        const int64_t count = min64(run->design->array_rows, rows->rows - row);
        report_add(run->report, "traffic.fewest_key_reads", form_team(&self, rows, row, count));
        plan_team(run, &self, out);
    }
    const int64_t kept = rows->offsets[rows->rows];
    count_scores(run, kept);
    count_index_buffer(run, kept * index_bits(run->work.keys));
    count_query_buffer(run, rows->rows);
    count_merges(run, 0, rows->rows);
    free(self.keys);
    free(self.piles);
    return status;
}

static wiring wire(const context *run) {
    return (wiring){.estimate_bits = dense_estimate_bits(run),
                    .row_selector = {.gates = (double)(SUM_GATES * dense_estimate_bits(run))},
                    .shared_selector = {.memory_bits = index_buffer_bits(run, run->design->strip)},
                    .column_keys = run->design->array_rows,
                    .key_choices = (double)run->design->array_rows};
}

const model dsa_model = {time_band, plan_window, wire, NULL};
