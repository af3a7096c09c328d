/* Runs a sampled tile's blocks in 16-bit integers. Keys in f32 never do, since their caller has
 * chosen precision; and pairs.c is faster wherever it can split. */
#include "execute/block.h"

/* The share of the tolerance that rounding may add to a score's error. To a block's weighted values
 * it adds up to 2e-4, which must be as small a share. */
#define ROUNDING_SHARE 0.05F
#define LEAST_TOLERANCE 0.004F

static bool suits(const dyn_head *head) {
    return head->kernels->execute.short_scores && !head->kernels->convert.split_rows &&
           dyn_is_narrow(&head->k) && (head->head_size | head->value_size) % 16 == 0 &&
           dyn_max(head->head_size, head->value_size) <= DYN_WIDEST_SHORTS;
}

void dyn_shorts_reserve_block(dyn_softmax *softmax, const dyn_head *head, dyn_arena *arena) {
    int words = suits(head) ? DYN_BLOCK / 2 * head->value_size : 0;
    softmax->shorts = (dyn_shorts){.head_size = head->head_size,
                                   .value_size = head->value_size,
                                   .values = dyn_take(arena, words, sizeof(uint32_t))};
}

void dyn_shorts_reserve_queries(dyn_softmax *softmax, const dyn_head *head, dyn_arena *arena) {
    int words = suits(head) ? dyn_padded_size(head->head_size) / 2 * DYN_PANEL : 0;
    softmax->shorts.queries = dyn_take(arena, words, sizeof(uint32_t));
}

bool dyn_shorts_begin(dyn_softmax *softmax) {
    if (!softmax->has_shorts && suits(softmax->head) && softmax->rows <= DYN_PANEL &&
        softmax->tolerance >= LEAST_TOLERANCE) {
        softmax->shorts.largest_product = ROUNDING_SHARE * softmax->tolerance / DYN_SHORT_ERROR;
        float scale = softmax->in_pairs ? softmax->head->scale : 1;
        softmax->head->kernels->execute.short_queries(softmax->queries, scale, &softmax->shorts);
        softmax->has_shorts = true;
    }
    return softmax->has_shorts;
}

bool dyn_shorts_scores(dyn_softmax *softmax, const int32_t *keys, int count) {
    const dyn_head *head = softmax->head;
    const char *key_rows[DYN_BLOCK + DYN_BLOCK_SLACK];
    const char *value_rows[DYN_BLOCK + DYN_BLOCK_SLACK];
    const dyn_matrix *v = head->value_size > 0 ? &head->v : &head->k;
    int type = dyn_shared_halves(&head->k, v);
    if (type != DYNATTN_F32) {
        dyn_find_rows(&head->k, keys, count, key_rows);
        dyn_find_rows(v, keys, count, value_rows);
    } else {
        dyn_gather_keys(softmax, keys, count);
        dyn_gather_values(softmax, keys, count);
        memcpy(key_rows, softmax->keys, sizeof key_rows);
        memcpy(value_rows, softmax->values, sizeof value_rows);
    }
    return head->kernels->execute.short_scores(&softmax->shorts, type, key_rows, value_rows, count,
                                               softmax->scores);
}
