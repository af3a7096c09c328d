/* One block for a tile of few rows. */
#include "execute/block.h"

#include "head/visibility.h"

/* Zero times a hidden NaN would still be NaN, so hidden values are never read. */
static const float *const *without_hidden(const dyn_softmax *softmax, int count,
                                          const float **values) {
    for (int j = 0; j < count + DYN_BLOCK_SLACK; j++) {
        bool hidden = j >= count || softmax->scores[j] == -INFINITY;
        values[j] = hidden ? softmax->zeros : softmax->values[j];
    }
    return values;
}

/* Adds the block in hand, whose scores are ready, to row r. */
static void accumulate(dyn_softmax *softmax, int r, const float *const *values, int count) {
    const dyn_head *head = softmax->head;
    const dyn_kernels *kernels = head->kernels;
    float *scores = softmax->scores;
    float maximum = kernels->execute.row_max(scores, count);
    float shrink = 1;
    if (maximum > softmax->sums.maxima[r]) {
        kernels->execute.row_exp(&softmax->sums.maxima[r], 1, maximum, &shrink);
        softmax->sums.maxima[r] = maximum;
    }
    float sum = kernels->execute.row_exp(scores, count, softmax->sums.maxima[r], scores);
    softmax->sums.sums[r] = softmax->sums.sums[r] * shrink + sum;
    kernels->execute.row_values(scores, head->value_size, values, count, shrink,
                                softmax->outputs + r * dyn_padded_size(head->value_size));
}

void dyn_run_block_by_rows(dyn_softmax *softmax, const int32_t *keys, int count) {
    const dyn_head *head = softmax->head;
    int32_t lowest = keys[0];
    int32_t highest = keys[0];
    for (int j = 1; j < count; j++) {
        lowest = keys[j] < lowest ? keys[j] : lowest;
        highest = keys[j] > highest ? keys[j] : highest;
    }
    /* Scattered rows are too short for the processor to see them coming. */
    for (int j = 0; highest - lowest > 4 * count && j < count; j++) {
        dyn_prefetch_row(&head->k, keys[j], head->head_size);
        if (head->value_size > 0)
            dyn_prefetch_row(&head->v, keys[j], head->value_size);
    }
    dyn_gather_keys(softmax, keys, count);
    dyn_gather_values(softmax, keys, count);
    int32_t places[DYN_BLOCK];
    bool modified = dyn_find_modified(&(dyn_rows){head, softmax->first_row, softmax->rows}, keys,
                                      count, places);
    float *scores = softmax->scores;
    for (int r = 0; r < softmax->rows; r++) {
        int64_t row = softmax->first_row + r;
        head->kernels->execute.row_scores(softmax->queries + r * head->head_size, head->head_size,
                                          softmax->keys, count, scores);
        if (head->softcap != 0)
            head->kernels->execute.softcap(scores, count, head->softcap);
        dyn_range reach = dyn_reach(head, row, 1);
        int hidden = 0;
        if (modified || lowest < reach.begin || highest >= reach.end)
            hidden = dyn_modify_scores(head, row, keys, count, scores, 1);
        softmax->kept += count - hidden;
        const float *visible[DYN_BLOCK + DYN_BLOCK_SLACK];
        accumulate(softmax, r, hidden ? without_hidden(softmax, count, visible) : softmax->values,
                   count);
    }
}

void dyn_run_block_of_known_scores(dyn_softmax *softmax, const int32_t *keys, int count) {
    for (int j = 0; j < count; j++)
        softmax->scores[j] = softmax->known_scores[keys[j]];
    softmax->kept += count;
    dyn_gather_values(softmax, keys, count);
    accumulate(softmax, 0, softmax->values, count);
}
