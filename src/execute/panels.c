/* One block for a tile whose rows lie across the vector lanes. */
#include "execute/block.h"

#include "head/visibility.h"

typedef struct block {
    const int32_t *keys;
    int count;
    bool has_keys, has_values; /* gathered */
    bool keys_in_pairs, values_in_pairs, in_shorts;
    /* Keys whose values hold NaN or infinity. They are found only once a score is hidden, and are
     * then added row by row, so that they cannot reach a row that does not see them. */
    int wild_count; /* -1 until looked for */
    int wild[DYN_BLOCK];
    const float *wild_values[DYN_BLOCK];
} block;

/* A tile rounds nothing before such a block, so a call that drops nothing stays exact. */
static bool holds_a_sample(const dyn_softmax *softmax, int count) {
    int sampled = 0;
    for (int j = 0; softmax->multipliers && j < count; j++)
        sampled |= softmax->multipliers[j] > 1;
    return sampled;
}

static void gather_keys(dyn_softmax *softmax, block *b) {
    b->has_keys = true;
    if (softmax->in_pairs)
        dyn_pairs_gather_keys(softmax, b->keys, b->count);
    else
        dyn_gather_keys(softmax, b->keys, b->count);
    b->keys_in_pairs = softmax->in_pairs || (holds_a_sample(softmax, b->count) &&
                                             dyn_pairs_split_keys(softmax, b->count));
}

static void gather_values(dyn_softmax *softmax, block *b) {
    b->has_values = true;
    b->values_in_pairs = b->keys_in_pairs && dyn_pairs_gather_values(softmax, b->keys, b->count);
    if (!b->values_in_pairs)
        dyn_gather_values(softmax, b->keys, b->count);
}

static void set_wild_values_aside(dyn_softmax *softmax, block *b) {
    b->wild_count = 0;
    for (int j = 0; j < b->count; j++) {
        if (isfinite(softmax->head->kernels->execute.row_sum(softmax->values[j],
                                                             softmax->head->value_size)))
            continue;
        b->wild[b->wild_count] = j;
        b->wild_values[b->wild_count++] = softmax->values[j];
        softmax->values[j] = softmax->zeros;
    }
}

static void add_wild_values(const dyn_softmax *softmax, const block *b, int rows, int count,
                            float *outputs) {
    for (int i = 0; i < b->wild_count && b->wild[i] < count; i++) {
        for (int r = 0; r < rows; r++) {
            float weight = softmax->scores[b->wild[i] * DYN_PANEL + r];
            for (int c = 0; weight != 0 && c < softmax->head->value_size; c++)
                outputs[c * DYN_PANEL + r] += weight * b->wild_values[i][c];
        }
    }
}

/* Both return how many scores they hide. softmax->lanes covers every other reason to hide one. */
static int hide_unkept(const dyn_softmax *softmax, int rows, const int32_t *keys, int count) {
    int hidden = 0;
    for (int j = 0; j < count; j++) {
        uint32_t shown = softmax->lanes[keys[j]];
        softmax->head->kernels->execute.panel_hide(softmax->scores + j * DYN_PANEL, shown);
        hidden += rows - dyn_count_bits(shown);
    }
    return hidden;
}

static int hide_out_of_reach(const dyn_rows *panel, const int32_t *keys, int count, float *scores) {
    const dyn_head *head = panel->head;
    int32_t begin = (int32_t)dyn_common_reach(panel).begin;
    int32_t end = (int32_t)dyn_common_reach(panel).end;
    int outside = 0;
    for (int j = 0; j < count; j++)
        outside += (keys[j] < begin) | (keys[j] >= end);
    int hidden = 0;
    for (int j = 0; j < count && outside; j++) {
        if (keys[j] >= begin && keys[j] < end)
            continue;
        int64_t own = keys[j] - head->shift - panel->first_row;
        uint64_t shown =
            dyn_bit_range(own - head->after, dyn_min(own + head->before + 1, panel->rows));
        head->kernels->execute.panel_hide(scores + j * DYN_PANEL, (uint32_t)shown);
        hidden += panel->rows - dyn_count_bits(shown);
    }
    return hidden;
}

/* Applies the mask, the bias and ALiBi to the keys at these places of the block. Returns how many
 * of their scores are hidden. */
static int modify_scores(dyn_softmax *softmax, const dyn_rows *panel, const int32_t *block_keys,
                         const int32_t *places, int count) {
    const dyn_head *head = softmax->head;
    if (count <= 0)
        return 0;
    int32_t keys[DYN_BLOCK];
    float by_key[DYN_BLOCK * DYN_PANEL];
    float by_row[DYN_PANEL * DYN_BLOCK];
    for (int j = 0; j < count; j++) {
        keys[j] = block_keys[places[j]];
        memcpy(by_key + j * DYN_PANEL, softmax->scores + places[j] * DYN_PANEL,
               sizeof(float) * DYN_PANEL);
    }
    head->kernels->convert.transpose(by_key, DYN_PANEL, count, panel->rows, by_row, DYN_BLOCK);
    int hidden = 0;
    for (int r = 0; r < panel->rows; r++)
        hidden +=
            dyn_modify_scores(head, panel->first_row + r, keys, count, by_row + r * DYN_BLOCK, 1);
    head->kernels->convert.transpose(by_row, DYN_BLOCK, panel->rows, count, by_key, DYN_PANEL);
    for (int j = 0; j < count; j++)
        memcpy(softmax->scores + places[j] * DYN_PANEL, by_key + j * DYN_PANEL,
               sizeof(float) * DYN_PANEL);
    return hidden;
}

/* Returns how many scores are hidden. */
static int finish_scores(dyn_softmax *softmax, const dyn_rows *panel, const int32_t *keys,
                         int count) {
    const dyn_head *head = softmax->head;
    if (head->softcap != 0)
        head->kernels->execute.softcap(softmax->scores, (int64_t)count * DYN_PANEL, head->softcap);
    int32_t places[DYN_BLOCK + 1];
    int modified = dyn_find_modified(panel, keys, count, places);
    int hidden = modify_scores(softmax, panel, keys, places, modified);
    if (softmax->lanes)
        return hide_unkept(softmax, panel->rows, keys, count);
    places[modified] = count;
    for (int i = 0, first = 0; i <= modified; first = places[i++] + 1)
        hidden += hide_out_of_reach(panel, keys + first, places[i] - first,
                                    softmax->scores + first * DYN_PANEL);
    return hidden;
}

static bool sees_any(const dyn_rows *panel, const int32_t *keys, int count) {
    for (int j = 0; j < count; j++)
        if (dyn_view_of(panel, keys[j] / DYN_STRIP).seen >> keys[j] % DYN_STRIP & 1)
            return true;
    return false;
}

static void multiply_keys(dyn_softmax *softmax, block *b, int first, int rows, int count) {
    bool may_round = softmax->has_shorts || holds_a_sample(softmax, count);
    b->in_shorts =
        may_round && dyn_shorts_begin(softmax) && dyn_shorts_scores(softmax, b->keys, count);
    if (b->in_shorts)
        return;
    if (!b->has_keys)
        gather_keys(softmax, b);
    if (b->keys_in_pairs) {
        dyn_pairs_scores(softmax, first / DYN_PANEL, count);
        return;
    }
    if (!b->has_values) /* for the kernel to prefetch */
        gather_values(softmax, b);
    int size = softmax->head->head_size;
    softmax->head->kernels->execute.panel_scores(softmax->queries + first * size, rows, size,
                                                 softmax->keys, softmax->values, count,
                                                 softmax->scores);
}

static void multiply_values(dyn_softmax *softmax, block *b, int rows, int count, bool hides,
                            const float *shrink, float *outputs) {
    const dyn_execute_kernels *kernels = &softmax->head->kernels->execute;
    int size = softmax->head->value_size;
    if (size == 0 || (b->in_shorts && kernels->short_values(&softmax->shorts, softmax->scores,
                                                            count, shrink, outputs)))
        return;
    if (!b->has_values)
        gather_values(softmax, b);
    if (b->values_in_pairs) {
        dyn_pairs_values(softmax, count, shrink, outputs);
        return;
    }
    if (hides && b->wild_count < 0)
        set_wild_values_aside(softmax, b);
    kernels->panel_values(softmax->scores, rows, size, softmax->values, count, shrink, outputs);
    add_wild_values(softmax, b, rows, count, outputs);
}

static void run_panel(dyn_softmax *softmax, block *b, int first) {
    const dyn_head *head = softmax->head;
    const dyn_kernels *kernels = head->kernels;
    int64_t first_row = softmax->first_row + first;
    int rows = (int)dyn_min(DYN_PANEL, softmax->rows - first);
    dyn_range reach = dyn_reach(head, first_row, rows);
    int count = b->count;
    while (count > 0 && (b->keys[count - 1] >= reach.end || b->keys[count - 1] < reach.begin))
        count--;
    const dyn_rows panel = {head, first_row, rows};
    if (!sees_any(&panel, b->keys, count))
        return;
    if (rows < DYN_PANEL) /* lanes that the kernel skips must not hold slow or stale numbers */
        memset(softmax->scores, 0, sizeof(float) * DYN_PANEL * (size_t)count);
    multiply_keys(softmax, b, first, rows, count);
    for (int j = 0; softmax->products && j < count; j++)
        memcpy(softmax->products + (int64_t)b->keys[j] * DYN_PANEL, softmax->scores + j * DYN_PANEL,
               sizeof(float) * DYN_PANEL);
    int hidden = finish_scores(softmax, &panel, b->keys, count);
    softmax->kept += rows * count - hidden;
    float shrink[DYN_PANEL] = {0};
    kernels->execute.panel_softmax(softmax->scores, rows, count, softmax->maxima + first,
                                   softmax->sums + first, shrink);
    if (softmax->multipliers) {
        float moments[DYN_MOMENTS * DYN_PANEL];
        kernels->execute.panel_multiply(softmax->scores, count, softmax->multipliers, moments);
        for (int r = 0; r < rows; r++)
            dyn_add_moments(softmax, first + r, shrink[r], moments + r, DYN_PANEL);
    }
    float *outputs = softmax->outputs + first * dyn_padded_size(head->value_size);
    multiply_values(softmax, b, rows, count, hidden > 0, shrink, outputs);
}

void dyn_run_block_by_panels(dyn_softmax *softmax, const int32_t *keys, int count) {
    block b;
    b.keys = keys;
    b.count = count;
    b.has_keys = b.has_values = b.keys_in_pairs = b.values_in_pairs = b.in_shorts = false;
    b.wild_count = -1;
    for (int first = 0; first < softmax->rows; first += DYN_PANEL)
        run_panel(softmax, &b, first);
}
