/* DSA: a few rows run together, each on its own lanes, and share the keys read in a round. */
#include <stdlib.h>

#include "model.h"

static band_timing time_band(const context *run, int64_t rows, int64_t keys) {
    const dynattn_sim_design *design = run->design;
    band_timing timing = time_dense_band(run, rows, keys, design->rank);
    /* Estimates meet a threshold as they leave the array. */
    count_adds(run->report, "select", rows * keys,
               2 * design->predict_bits + index_bits(design->rank));
    return timing;
}

/* The rows that run together, and the keys that each has yet to take. In a round every unfinished
 * row takes one key, and each distinct key of the round is read once. */
typedef struct team {
    int64_t rows;
    uint64_t *wanted_by; /* for each key, a bit for each row that still needs it */
    int32_t *keys;       /* those that some row still needs, ascending */
    int64_t key_count;
    int32_t reads[MAX_TEAM_ROWS]; /* the keys of the last round */
    int64_t read_count;
} team;

static void form_team(team *self, const window *rows, int64_t first_row, int64_t count) {
    self->rows = count;
    for (int64_t row = 0; row < count; row++) {
        for (int64_t i = rows->offsets[first_row + row]; i < rows->offsets[first_row + row + 1];
             i++) {
            self->wanted_by[rows->indices[i]] |= (uint64_t)1 << row;
        }
    }
    self->key_count = 0;
    for (int32_t key = 0; key < rows->keys; key++) {
        self->keys[self->key_count] = key;
        self->key_count += self->wanted_by[key] != 0;
    }
}

static int bit_count(uint64_t bits) {
    int count = 0;
    for (; bits != 0; bits &= bits - 1) {
        count++;
    }
    return count;
}

/* The next key to read for the rows in `unserved`, or -1: the lowest that any of them needs or,
 * with reordering, the lowest that most of them need. */
static int32_t choose_key(const team *self, uint64_t unserved, bool reorder) {
    const int enough = reorder ? bit_count(unserved) : 1;
    int32_t best = -1;
    int most = 0;
    for (int64_t i = 0; i < self->key_count && most < enough; i++) {
        const int takers = bit_count(self->wanted_by[self->keys[i]] & unserved);
        if (takers > most) {
            most = takers;
            best = self->keys[i];
        }
    }
    return best;
}

static void play_round(team *self, bool reorder) {
    uint64_t unserved = UINT64_MAX >> (64 - self->rows);
    self->read_count = 0;
    for (int32_t key; unserved != 0 && (key = choose_key(self, unserved, reorder)) >= 0;) {
        const uint64_t takers = self->wanted_by[key] & unserved;
        self->wanted_by[key] &= ~takers;
        unserved &= ~takers;
        self->reads[self->read_count++] = key;
    }
    int64_t left = 0;
    for (int64_t i = 0; i < self->key_count; i++) {
        self->keys[left] = self->keys[i];
        left += self->wanted_by[self->keys[i]] != 0;
    }
    self->key_count = left;
}

/* A block is as many rounds as can read no more than a strip's worth of keys. */
static void plan_team(const context *run, team *self, plan *out) {
    const dynattn_sim_design *design = run->design;
    const int64_t round_cycles = 2 * ceil_div(run->work.head_size, design->array_columns);
    while (self->key_count > 0) {
        block next = {.prepare = 0};
        int64_t reads = 0;
        while (self->key_count > 0 && reads + self->rows <= design->strip) {
            play_round(self, design->reorder);
            for (int64_t i = 0; i < self->read_count; i++) {
                if (self->reads[i] < run->buffer.full_keys) {
                    next.resident_keys = max64(next.resident_keys, self->reads[i] + 1);
                } else {
                    next.fetched_rows += 2;
                }
            }
            reads += self->read_count;
            next.prepare++;
            next.cycles += round_cycles;
        }
        count_key_reads(run, reads);
        plan_add(out, next);
    }
}

static dynattn_status plan_window(const context *run, const window *rows, plan *out) {
    team self = {.wanted_by = calloc((size_t)rows->keys + 1, sizeof(uint64_t)),
                 .keys = calloc((size_t)rows->keys + 1, sizeof(int32_t))};
    const dynattn_status status = self.wanted_by && self.keys ? DYNATTN_OK : SIM_NO_MEMORY();
    for (int64_t row = 0; status == DYNATTN_OK && row < rows->rows;
         row += run->design->array_rows) {
        form_team(&self, rows, row, min64(run->design->array_rows, rows->rows - row));
        report_add(run->report, "traffic.fewest_key_reads", self.key_count);
        plan_team(run, &self, out);
    }
    const int64_t kept = rows->offsets[rows->rows];
    count_scores(run, kept);
    count_index_buffer(run, kept * index_bits(run->work.keys));
    count_row_visits(run, rows->rows);
    free(self.wanted_by);
    free(self.keys);
    return status;
}

const model dsa_model = {time_band, plan_window, NULL};
