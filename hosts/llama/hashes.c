#include "hashes.h"

enum { WORDS = 8, PIECE = 8 * WORDS, KEYS_IN_A_TASK = 1024, KEYS_AHEAD = 16 };

/* Each word is mixed by itself, so that the products overlap in time. */
static uint64_t hash_piece(const char *bytes, uint64_t salt) {
    uint64_t sum = 0;
    for (int i = 0; i < WORDS; i++, salt += 0x632BE59BD9B4E019U) {
        uint64_t word;
        memcpy(&word, bytes + 8 * i, sizeof word);
        word = (word ^ word >> 29 ^ salt) * 0x9E3779B97F4A7C15U;
        sum += word ^ word >> 32;
    }
    return sum;
}

static uint32_t hash_row(const char *row, int64_t bytes) {
    if (bytes >= PIECE)
        return (uint32_t)(hash_piece(row, 1) + hash_piece(row + bytes - PIECE, 2));
    char padded[PIECE] = {0};
    return (uint32_t)hash_piece(memcpy(padded, row, (size_t)bytes), 1);
}

uint32_t hash_key(const operand *k, const char *first, int32_t cell) {
    return hash_row(first + cell * k->stride[1], bytes_of(k->dtype, k->size[0]));
}

typedef struct hashing {
    const char *first;
    int64_t stride, bytes, count;
    const int32_t *cells;
    uint32_t *hashes;
} hashing;

static void hash_some(void *argument, int32_t task) {
    const hashing h = *(const hashing *)argument;
    int64_t end = least(h.count, (task + 1) * (int64_t)KEYS_IN_A_TASK);
    for (int64_t i = task * (int64_t)KEYS_IN_A_TASK; i < end; i++) {
        const char *later = h.first + h.cells[least(i + KEYS_AHEAD, end - 1)] * h.stride;
        __builtin_prefetch(later);
        __builtin_prefetch(later + h.bytes - 1);
        h.hashes[i] = hash_row(h.first + h.cells[i] * h.stride, h.bytes);
    }
}

void hash_keys(const operand *k, const char *first, const int32_t *cells, int64_t count,
               const workers *w, uint32_t *hashes) {
    hashing h = {first, k->stride[1], bytes_of(k->dtype, k->size[0]), count, cells, NULL};
    h.hashes = hashes;
    dynattn_team_for(w->team, (int32_t)((count + KEYS_IN_A_TASK - 1) / KEYS_IN_A_TASK), hash_some,
                     &h);
}
