/* Exact attention of a few rows over listed keys. It takes the keys of a chunk and then its values,
 * a block at a time, and while it multiplies one block it prefetches the next. */
#include "decode/group.h"
#include "head/visibility.h"

#include <assert.h>
#include <float.h>

/* A block in hand and the one after it. */
typedef struct reader {
    dyn_row_list block, next;
    const char *room[2][DYN_STEP_BLOCK + 1];
    int turn;
} reader;

/* Moves on a block. The one after it is then the first of `count` keys of `m`. */
static void advance(reader *r, const dyn_matrix *m, int columns, const int32_t *keys, int count) {
    r->block = r->next;
    r->turn ^= 1;
    r->next = dyn_locate_rows(m, keys, (int)dyn_clamp(count, 0, DYN_STEP_BLOCK), columns,
                              r->room[r->turn]);
}

static void start_reading(reader *r, const dyn_head *head, const int32_t *keys, int count) {
    r->turn = 0;
    r->next = (dyn_row_list){0};
    advance(r, &head->k, head->head_size, keys, count);
}

static void make_readable(const dyn_step_worker *w, const dyn_matrix *m, dyn_row_list *block) {
    if (!dyn_reads_in_place(m, block->size))
        dyn_copy_listed_rows(m, w->copies, block);
}

static void score_block(dyn_step_worker *w, reader *r, int first_row, int rows, int place) {
    make_readable(w, &w->heads->k, &r->block);
    w->kernels->scores(w->queries + first_row * w->key_size, rows, &r->block, &r->next,
                       w->scores + place, DYN_SCORE_STRIDE);
}

void dyn_score_keys(dyn_step_worker *w, const int32_t *keys, int count) {
    assert(count <= DYN_SEGMENT);
    const dyn_head *head = w->heads;
    reader r;
    start_reading(&r, head, keys, count);
    for (int place = 0, next = DYN_STEP_BLOCK; place < count;
         place = next, next += DYN_STEP_BLOCK) {
        advance(&r, &head->k, head->head_size, keys + next, count - next);
        score_block(w, &r, 0, w->group.rows, place);
    }
}

/* The first of these keys whose score may be modified or hidden for this row, or `count`. */
static int first_modified(const dyn_step_row *row, const int32_t *keys, int count, int masked) {
    dyn_range reach = dyn_reach(row->head, row->row, 1);
    if (keys[0] < reach.begin)
        return 0;
    while (count > 0 && keys[count - 1] >= reach.end)
        count--;
    return (int)dyn_min(count, masked);
}

/* Applies the softcap, masks and biases. Returns the first place at which some row has a hidden
 * key, or a little earlier; or `count` if there is none. */
static int modify_scores(dyn_step_worker *w, int first_row, int rows, const int32_t *keys,
                         int count, dyn_partial *partials) {
    int first_hidden = count, masked = count;
    for (int r = 0; r < rows; r++) {
        const dyn_step_row *row = &w->rows[first_row + r];
        const dyn_head *head = row->head;
        float *scores = w->scores + r * DYN_SCORE_STRIDE;
        if (head->softcap != 0)
            head->kernels->execute.softcap(scores, count, head->softcap);
        if (dyn_has_modifiers(head) && (r == 0 || head != row[-1].head)) {
            int32_t places[DYN_CHUNK];
            int found =
                dyn_find_modified(&(dyn_rows){head, 0, (int)head->rows}, keys, count, places);
            masked = found ? places[0] : count;
        }
        int first = first_modified(row, keys, count, masked);
        int hidden = first < count ? dyn_modify_scores(head, row->row, keys + first, count - first,
                                                       scores + first, 1)
                                   : 0;
        partials[r].kept += count - hidden;
        if (hidden)
            first_hidden = (int)dyn_min(first_hidden, first);
    }
    return first_hidden;
}

/* Turns one row's scores into weights, and adds them to its sums. */
static void weigh_row(const dyn_step_worker *w, int place, int count, float *scores,
                      dyn_partial *partial, float *output) {
    const dyn_execute_kernels *execute = &w->heads->kernels->execute;
    const dyn_sample *sample = &w->sample;
    dyn_sample_sums *sums = &partial->sums;
    int padded = (int)dyn_round_up(count, DYN_STEP_LANES);
    for (int j = count; j < padded; j++)
        scores[j] = -INFINITY;
    float maximum = execute->row_max(scores, padded);
    if (maximum > partial->maximum && place > 0) {
        float shrink;
        execute->row_exp(&partial->maximum, 1, maximum, &shrink);
        *sums = dyn_scaled_sums(*sums, shrink);
        execute->scale(output, w->value_size, shrink);
    }
    partial->maximum = maximum > partial->maximum ? maximum : partial->maximum;
    if (sample->is_exact)
        sums->weight += execute->row_exp(scores, padded, partial->maximum, scores);
    else
        dyn_add_sums(sums,
                     w->kernels->weigh(scores, padded, partial->maximum, sample->inverses + place,
                                       sample->complements + place, sample->distances + place));
}

/* A bit for each key of a chunk that a row cannot see. */
typedef uint32_t hidden_keys[DYN_GROUP_ROWS][DYN_CHUNK / DYN_STEP_BLOCK];

static void find_hidden(const dyn_step_worker *w, int rows, int first, int count,
                        hidden_keys hidden) {
    memset(hidden, 0, sizeof *hidden * (size_t)rows);
    for (int r = 0; r < rows; r++)
        for (int j = first; j < count; j++)
            hidden[r][j / DYN_STEP_BLOCK] |=
                (uint32_t)(w->scores[r * DYN_SCORE_STRIDE + j] == -INFINITY) << j % DYN_STEP_BLOCK;
}

/* Zero times a hidden NaN would still be NaN, so each row reads zeros for its hidden values. */
static void add_values_by_row(const dyn_step_worker *w, const reader *from, int rows, int place,
                              hidden_keys hidden, float *outputs) {
    const char *visible[DYN_STEP_BLOCK];
    dyn_row_list list = from->block;
    list.rows = visible;
    for (int r = 0; r < rows; r++) {
        uint32_t bits = hidden[r][place / DYN_STEP_BLOCK];
        for (int j = 0; j < list.count; j++)
            visible[j] = bits >> j & 1 ? (const char *)w->zeros : from->block.rows[j];
        w->kernels->values(w->scores + r * DYN_SCORE_STRIDE + place, 0, 1, &list,
                           r ? &(dyn_row_list){0} : &from->next, outputs + r * w->value_size);
    }
}

static void attend_chunk(dyn_step_worker *w, reader *r, int first_row, int rows, int start,
                         dyn_partial *partials, float *outputs) {
    const dyn_head *head = w->heads;
    const int32_t *keys = w->sample.keys + start;
    int left = w->sample.count - start;
    int count = (int)dyn_min(DYN_CHUNK, left);
    for (int place = 0, next = DYN_STEP_BLOCK; place < count;
         place = next, next += DYN_STEP_BLOCK) {
        if (next < count)
            advance(r, &head->k, head->head_size, keys + next, count - next);
        else
            advance(r, &head->v, head->value_size, keys, head->value_size > 0 ? count : 0);
        score_block(w, r, first_row, rows, place);
    }
    int first_hidden = modify_scores(w, first_row, rows, keys, count, partials);
    hidden_keys hidden;
    if (first_hidden < count)
        find_hidden(w, rows, first_hidden, count, hidden);
    for (int i = 0; i < rows; i++)
        weigh_row(w, start, count, w->scores + i * DYN_SCORE_STRIDE, &partials[i],
                  outputs + i * w->value_size);
    for (int place = 0, next = DYN_STEP_BLOCK; place < count;
         place = next, next += DYN_STEP_BLOCK) {
        if (next < count)
            advance(r, &head->v, head->value_size, keys + next,
                    head->value_size > 0 ? count - next : 0);
        else
            advance(r, &head->k, head->head_size, keys + count, left - count);
        if (head->value_size == 0)
            continue;
        make_readable(w, &head->v, &r->block);
        if (first_hidden < place + r->block.count)
            add_values_by_row(w, r, rows, place, hidden, outputs);
        else
            w->kernels->values(w->scores + place, DYN_SCORE_STRIDE, rows, &r->block, &r->next,
                               outputs);
    }
}

void dyn_attend_sample(dyn_step_worker *w, int first_row, int rows, dyn_partial *partials,
                       float *outputs) {
    dyn_sample *sample = &w->sample;
    reader r;
    start_reading(&r, w->heads, sample->keys, sample->count);
    dyn_prefetch_rows(&r.next);
    for (int j = sample->count; !sample->is_exact && j % DYN_STEP_LANES != 0; j++)
        sample->inverses[j] = sample->complements[j] = sample->distances[j] = 0;
    for (int i = 0; i < rows; i++)
        partials[i] = (dyn_partial){.maximum = -FLT_MAX};
    memset(outputs, 0, sizeof(float) * (size_t)rows * (size_t)w->value_size);
    for (int start = 0; start < sample->count; start += DYN_CHUNK)
        attend_chunk(w, &r, first_row, rows, start, partials, outputs);
}
