/* AMX, for the int8 estimate and for bf16 products. A tile here is one of AMX's registers, of
 * 16 rows of 64 bytes. */
#include "kernels/x86/avx512_ops.h"

#include "kernels/vector/dot4.h"

#include <stdatomic.h>

enum { TILE_ROWS = 16, TILE_BYTES = 64, PANEL_BYTES = 4 * DYN_PANEL, MAX_QUADS = 64 };
enum { BUNDLE_VECS = DYN_BUNDLE / LANES };

/* GCC's tile intrinsics under-declare the memory that they touch. */
static inline void memory_barrier(void) {
    atomic_signal_fence(memory_order_seq_cst);
}

typedef struct tile_configuration {
    uint8_t palette; /* 0 if the tiles are not in use */
    uint8_t start_row, reserved[14];
    uint16_t bytes[16];
    uint8_t rows[16];
} tile_configuration;

/* Other libraries on this thread use the tiles too. ggml configures them only once for each thread,
 * and a tile instruction with no configuration is an invalid opcode, so leave() puts back what
 * enter() found. The tiles' contents need no saving: the ABI lets any call overwrite them. */
static _Thread_local tile_configuration found;

static void enter(void) {
    tile_configuration own = {.palette = 1};
    for (int tile = 0; tile < 8; tile++) {
        own.bytes[tile] = TILE_BYTES;
        own.rows[tile] = TILE_ROWS;
    }
    _tile_storeconfig(&found);
    __asm__ volatile("" : : "r"(&own), "r"(&found) : "memory");
    _tile_loadconfig(&own);
}

static void leave(void) {
    if (found.palette)
        _tile_loadconfig(&found);
    else
        _tile_release();
}

/* Two tiles of `left` at a time where it can, so that each load feeds two products. */
static void bf16_product(const uint32_t *left, int64_t left_stride, int count, int pairs,
                         const uint32_t *right, bool adds, float *product) {
    static const float zeros[LANES];
    memory_barrier();
    for (int first = 0; first < count; first += 2 * TILE_ROWS) {
        bool both = first + TILE_ROWS < count;
        float *out = product + first * DYN_PANEL;
        float *next_out = out + TILE_ROWS * DYN_PANEL;
        _tile_loadd(0, adds ? out : zeros, adds ? PANEL_BYTES : 0);
        _tile_loadd(1, adds ? out + LANES : zeros, adds ? PANEL_BYTES : 0);
        _tile_loadd(2, adds && both ? next_out : zeros, adds && both ? PANEL_BYTES : 0);
        _tile_loadd(3, adds && both ? next_out + LANES : zeros, adds && both ? PANEL_BYTES : 0);
        for (int p = 0; p < pairs; p += TILE_ROWS) {
            _tile_loadd(4, left + first * left_stride + p, 4 * left_stride);
            _tile_loadd(6, right + p * DYN_PANEL, PANEL_BYTES);
            _tile_loadd(7, right + p * DYN_PANEL + LANES, PANEL_BYTES);
            _tile_dpbf16ps(0, 4, 6);
            _tile_dpbf16ps(1, 4, 7);
            if (!both)
                continue;
            _tile_loadd(5, left + (first + TILE_ROWS) * left_stride + p, 4 * left_stride);
            _tile_dpbf16ps(2, 5, 6);
            _tile_dpbf16ps(3, 5, 7);
        }
        _tile_stored(0, out, PANEL_BYTES);
        _tile_stored(1, out + LANES, PANEL_BYTES);
        if (!both)
            continue;
        _tile_stored(2, next_out, PANEL_BYTES);
        _tile_stored(3, next_out + LANES, PANEL_BYTES);
    }
    memory_barrier();
}

/* sums[row][key] for one bundle of keys. */
static void multiply_bundle(const uint32_t *factors, int quads, const uint8_t *bundle,
                            int32_t *sums) {
    memory_barrier();
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    for (int quad = 0; quad < quads; quad += TILE_ROWS) {
        _tile_loadd(4, factors + quad, 4 * quads);
        _tile_loadd(5, factors + TILE_ROWS * quads + quad, 4 * quads);
        _tile_loadd(6, bundle + quad * DYN_QUAD_BYTES, DYN_QUAD_BYTES);
        _tile_loadd(7, bundle + quad * DYN_QUAD_BYTES + TILE_BYTES, DYN_QUAD_BYTES);
        _tile_dpbssd(0, 4, 6);
        _tile_dpbssd(1, 4, 7);
        _tile_dpbssd(2, 5, 6);
        _tile_dpbssd(3, 5, 7);
    }
    _tile_stored(0, sums, 4 * DYN_BUNDLE);
    _tile_stored(1, sums + LANES, 4 * DYN_BUNDLE);
    _tile_stored(2, sums + TILE_ROWS * DYN_BUNDLE, 4 * DYN_BUNDLE);
    _tile_stored(3, sums + TILE_ROWS * DYN_BUNDLE + LANES, 4 * DYN_BUNDLE);
    memory_barrier();
}

static void best_estimates(const dyn_probe *probe, const uint8_t *keys, int bundles,
                           float *results) {
    int quads = probe->quads;
    if (quads % TILE_ROWS != 0 || quads > MAX_QUADS || probe->rows < TILE_ROWS) {
        best_estimates_dot4(probe, keys, bundles, results);
        return;
    }
    /* A tile takes every quad at once, so those not chosen get zero factors. */
    _Alignas(TILE_BYTES) uint32_t factors[DYN_PANEL * MAX_QUADS];
    _Alignas(TILE_BYTES) int32_t sums[DYN_PANEL * DYN_BUNDLE];
    memset(factors, 0, sizeof(uint32_t) * DYN_PANEL * (size_t)quads);
    for (int i = 0; i < probe->chosen_count; i++)
        for (int r = 0; r < DYN_PANEL; r++)
            factors[r * quads + probe->chosen[i]] = probe->remainder[i * DYN_PANEL + r];
    for (int bundle = 0; bundle < bundles; bundle++, keys += quads * DYN_QUAD_BYTES) {
        multiply_bundle(factors, quads, keys, sums);
        ivec best[BUNDLE_VECS] = {ivec_set(INT32_MIN), ivec_set(INT32_MIN)};
        for (int r = 0; r < probe->rows; r++)
            for (int v = 0; v < BUNDLE_VECS; v++)
                best[v] = ivec_max(best[v], ivec_load(sums + r * DYN_BUNDLE + v * LANES) +
                                                ivec_set(probe->start[r]));
        add_sums(best, BUNDLE_VECS, 1, results + bundle * DYN_BUNDLE);
    }
}

static void fill(dyn_kernels *kernels) {
    kernels->enter = enter;
    kernels->leave = leave;
    kernels->execute.bf16_product = bf16_product;
    kernels->predict.best_estimates = best_estimates;
}

const dyn_isa dyn_amx_isa = {
    .name = "amx",
    .base = &dyn_avx512bf16_isa,
    .fill = fill,
    .needs = {[DYN_CPUID_7_EDX] = 1U << 22 | 1U << 24 | 1U << 25 /* bf16, tiles, int8 */,
              [DYN_SAVED_REGISTERS] = 0x60000},
    .uses_amx = true};
