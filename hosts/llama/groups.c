#include "groups.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { HIDDEN = 0xFC00 /* minus infinity, in f16 */, ENTRIES_IN_A_TASK = 1 << 16 };

/* One slice's mask, as a bit for each entry. */
typedef struct reading {
    const attention *a;
    int64_t slice, rows, columns, words, rows_in_a_task;
    uint64_t *bits; /* [rows][words] */
    atomic_bool is_biased;
    group *gathered; /* the group whose `visible` is being filled */
} reading;

static const uint64_t *bits_of(const reading *r, int64_t row) {
    return r->bits + row * r->words;
}

static bool sees(const reading *r, int64_t row, int64_t column) {
    return bits_of(r, row)[column / 64] >> column % 64 & 1;
}

/* Most runs of 64 entries are all zero or all hidden, which a vector loop finds. */
static uint64_t read_word(reading *r, const uint16_t *entries, int64_t count) {
    uint16_t any = 0;
    uint16_t differs = 0;
    if (count == 64) {
        for (int i = 0; i < 64; i++) {
            any |= entries[i];
            differs |= entries[i] ^ HIDDEN;
        }
        if (!any || !differs)
            return any ? 0 : UINT64_MAX;
    }
    uint64_t word = 0;
    for (int i = 0; i < count; i++) {
        word |= (uint64_t)(entries[i] != HIDDEN) << i;
        if (entries[i] != HIDDEN && entries[i] & 0x7FFF)
            r->is_biased = true;
    }
    return word;
}

static void read_rows(void *argument, int32_t task) {
    static const uint16_t no_mask[64];
    reading *r = argument;
    int64_t end = least(r->rows, (task + 1) * r->rows_in_a_task);
    for (int64_t row = task * r->rows_in_a_task; row < end; row++) {
        const void *entries = r->a->mask.data ? mask_row(r->a, r->slice, row) : NULL;
        for (int64_t i = 0; i < r->words; i++)
            r->bits[row * r->words + i] =
                read_word(r, entries ? (const uint16_t *)entries + 64 * i : no_mask,
                          least(64, r->columns - 64 * i));
    }
}

static void for_rows(reading *r, const workers *w, int64_t rows, void (*task)(void *, int32_t)) {
    dynattn_team_for(w->team, (int32_t)((rows - 1) / r->rows_in_a_task + 1), task, r);
}

/* ---- Where a group ends ---- */

/* How a row differs from the one before it. */
typedef struct difference {
    int64_t added, dropped, newest; /* `newest` is the last column that was added, or -1 */
    bool overlaps;
} difference;

static difference compare_rows(const reading *r, int64_t row) {
    const uint64_t *before = bits_of(r, row - 1);
    const uint64_t *now = bits_of(r, row);
    difference d = {.newest = -1};
    for (int64_t i = 0; i < r->words; i++) {
        d.overlaps |= (before[i] & now[i]) != 0;
        if (before[i] == now[i])
            continue;
        uint64_t added = now[i] & ~before[i];
        d.added += __builtin_popcountll(added);
        d.dropped += __builtin_popcountll(before[i] & ~now[i]);
        d.newest = added ? 64 * i + 63 - __builtin_clzll(added) : d.newest;
    }
    return d;
}

/* A sliding window drops one cell and adds one, and so does the step from one completion of a
 * prompt to the next. But only in a window does a row see the token of the row before it. `newest`
 * is that token's column, or -1 if no row has shown it yet; then the next row decides. */
static bool continues_group(const reading *r, int64_t row, difference d, int64_t newest) {
    if (!d.overlaps || !d.dropped)
        return d.overlaps;
    if (d.added > 1 || d.dropped > 1)
        return false;
    if (newest >= 0)
        return sees(r, row, newest);
    return !d.added || (row + 1 < r->rows && sees(r, row + 1, d.newest));
}

static group delimit_group(const reading *r, int64_t first_row) {
    bool is_causal = true;
    bool is_unmasked = true;
    int64_t row = first_row + 1;
    for (int64_t newest = -1; row < r->rows; row++) {
        difference d = compare_rows(r, row);
        if (!continues_group(r, row, d, newest))
            break;
        newest = d.added ? d.newest : newest;
        is_causal &= d.added == 1 && !d.dropped;
        is_unmasked &= !d.added && !d.dropped;
    }
    return (group){.kind = is_causal     ? CAUSAL
                           : is_unmasked ? UNMASKED
                                         : MASKED,
                   .slice = r->slice,
                   .first_row = first_row,
                   .rows = row - first_row};
}

/* ---- A group's cells ---- */

/* Lists the columns in the order in which the rows come to see them. `listed` is a row of bits. */
static bool list_columns(const reading *r, group *g, uint64_t *listed) {
    int64_t count = 0;
    memset(listed, 0, (size_t)r->words * sizeof *listed);
    for (int64_t row = 0; row < g->rows; row++)
        for (int64_t i = 0; i < r->words; i++)
            listed[i] |= bits_of(r, g->first_row + row)[i];
    for (int64_t i = 0; i < r->words; i++)
        count += __builtin_popcountll(listed[i]);
    if (!(g->cells = calloc((size_t)count + 1, sizeof *g->cells)))
        return false;
    count = 0;
    for (int64_t row = 0; row < g->rows; row++) {
        for (int64_t i = 0; i < r->words; i++) {
            uint64_t fresh = bits_of(r, g->first_row + row)[i] & listed[i];
            listed[i] &= ~fresh;
            for (; fresh; fresh &= fresh - 1)
                g->cells[count++] = (int32_t)(64 * i + __builtin_ctzll(fresh));
        }
        g->first_length = row ? g->first_length : count;
    }
    g->length = count;
    return true;
}

static void gather_rows(void *argument, int32_t task) {
    const reading *r = argument;
    const group g = *r->gathered;
    int64_t end = least(g.rows, (task + 1) * r->rows_in_a_task);
    for (int64_t row = task * r->rows_in_a_task; row < end; row++) {
        const uint64_t *bits = bits_of(r, g.first_row + row);
        uint8_t *visible = g.visible + row * g.length;
        for (int64_t i = 0; i < g.length; i++)
            visible[i] = bits[(uint32_t)g.cells[i] / 64] >> (uint32_t)g.cells[i] % 64 & 1;
    }
}

void note_order(group *g) {
    int32_t gaps = 0;
    for (int32_t i = 1; i < g->length; i++)
        gaps |= (g->cells[i] - i) ^ g->cells[0];
    g->is_run = !gaps;
}

/* A negative entry of the host's list is padding that the mask hides, so any cell can stand in. */
static void turn_columns_into_cells(const reading *r, group *g) {
    const int32_t *list = r->a->cells ? r->a->cells + r->slice * r->columns : NULL;
    for (int64_t i = 0; list && i < g->length; i++)
        g->cells[i] = list[g->cells[i]] < 0 ? 0 : list[g->cells[i]];
    note_order(g);
}

static bool add_whole_slice(const reading *r, group *g, group_kind kind) {
    *g = (group){kind, r->slice, 0, r->rows, r->columns, r->columns, .is_run = true};
    if (!(g->cells = calloc((size_t)r->columns + 1, sizeof *g->cells)))
        return false;
    for (int32_t i = 0; i < r->columns; i++)
        g->cells[i] = i;
    turn_columns_into_cells(r, g);
    return true;
}

static bool add_groups(reading *r, const workers *w, groups *found) {
    if (r->a->mask.data && r->a->mask.size[2] > 1)
        return add_whole_slice(r, &found->items[found->count++], BIASED);
    r->is_biased = false;
    for_rows(r, w, r->rows, read_rows);
    if (r->is_biased)
        return add_whole_slice(r, &found->items[found->count++], BIASED);
    for (int64_t row = 0; row < r->rows;) {
        group *g = &found->items[found->count++];
        *g = delimit_group(r, row);
        row += g->rows;
        if (!list_columns(r, g, r->bits + r->rows * r->words))
            return false;
        if (g->kind == MASKED) {
            if (!(g->visible = malloc((size_t)(g->rows * g->length) + 1)))
                return false;
            r->gathered = g;
            for_rows(r, w, g->rows, gather_rows);
        }
        turn_columns_into_cells(r, g);
    }
    return true;
}

bool find_groups(const attention *a, const workers *w, groups *found) {
    reading r = {.a = a, .rows = a->q.size[1], .columns = count_columns(a)};
    r.words = (r.columns + 63) / 64;
    r.rows_in_a_task = ENTRIES_IN_A_TASK / r.columns + 1;
    r.bits = malloc((size_t)((r.rows + 1) * r.words) * sizeof *r.bits);
    *found = (groups){malloc((size_t)(r.rows * a->q.size[3]) * sizeof(group)), 0};
    bool is_good = r.bits && found->items;
    for (; is_good && r.slice < a->q.size[3]; r.slice++)
        is_good = add_groups(&r, w, found);
    free(r.bits);
    if (!is_good)
        free_groups(found);
    return is_good;
}

void free_groups(groups *found) {
    for (int64_t i = 0; i < found->count; i++) {
        free(found->items[i].cells);
        free(found->items[i].visible);
    }
    free(found->items);
    *found = (groups){0};
}
