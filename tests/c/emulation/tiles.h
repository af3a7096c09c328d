/* AMX's tile registers, one set for each thread and shared by all the code that it runs. Misuse
 * raises the signal that Linux sends on hardware. */
#pragma once

#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* NOLINTBEGIN(bugprone-reserved-identifier) */
typedef struct emulated_tiles {
    /* The 64 bytes of a configuration. Palette 0 means that there is none. */
    uint8_t palette, start_row, reserved[14];
    uint16_t bytes[16];
    uint8_t rows[16];

    uint32_t words[8][16][16];
} emulated_tiles;

extern _Thread_local emulated_tiles tile_state;

static inline void _tile_release(void) {
    memset(&tile_state, 0, sizeof tile_state);
}

static inline void _tile_loadconfig(const void *configuration) {
    _tile_release();
    if (*(const uint8_t *)configuration == 0)
        return;
    memcpy(&tile_state, configuration, offsetof(emulated_tiles, words));
    int wrong = tile_state.palette != 1;
    for (int i = 0; i < 16; i++)
        wrong |= (i < 14 && tile_state.reserved[i]) || tile_state.rows[i] > (i < 8 ? 16 : 0) ||
                 tile_state.bytes[i] > 64 || !tile_state.rows[i] != !tile_state.bytes[i];
    if (wrong)
        raise(SIGSEGV);
}

static inline void _tile_storeconfig(void *configuration) {
    memcpy(configuration, &tile_state, offsetof(emulated_tiles, words));
}

/* Using a tile that is not configured is an invalid opcode. */
static inline int tile_rows(int tile) {
    if (!tile_state.rows[tile])
        raise(SIGILL);
    return tile_state.rows[tile];
}

static inline void require_product_shapes(int sum, int a, int b) {
    if (tile_rows(sum) != tile_rows(a) || tile_state.bytes[a] != 4 * tile_rows(b) ||
        tile_state.bytes[sum] != tile_state.bytes[b])
        raise(SIGILL);
}

static inline void _tile_zero(int tile) {
    memset(tile_state.words[tile], 0, 64 * (size_t)tile_rows(tile));
}

static inline void _tile_loadd(int tile, const void *at, int64_t stride) {
    for (int row = 0; row < tile_rows(tile); row++)
        memcpy(tile_state.words[tile][row], (const char *)at + row * stride,
               tile_state.bytes[tile]);
}

static inline void _tile_stored(int tile, void *at, int64_t stride) {
    for (int row = 0; row < tile_rows(tile); row++)
        memcpy((char *)at + row * stride, tile_state.words[tile][row], tile_state.bytes[tile]);
}
/* NOLINTEND(bugprone-reserved-identifier) */
