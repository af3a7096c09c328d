/* The driver of the DynaX device. It runs an attention layer on floats: it rounds Q, K and V into
 * the device's memory, starts the device, waits for it and converts the output back.
 *
 * It is C11, allocates nothing, and reaches the hardware only through a dynax_platform, so the same
 * code serves a board and a simulation. One thread may use a device at a time. */
#ifndef DYNAX_H
#define DYNAX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { DYNAX_MAX_LENGTH = 32768, DYNAX_MAX_HEADS = 256 };

typedef enum dynax_status {
    DYNAX_OK,
    DYNAX_NOT_FOUND,    /* the registers are not those of a device that this driver knows */
    DYNAX_BAD_LAYER,    /* a size, the scale or a threshold is outside the limits below */
    DYNAX_BAD_VALUES,   /* an element is not finite, or a score is beyond about +-1,400 */
    DYNAX_BAD_MEMORY,   /* the memory is too small, misaligned, or beyond the device's reach */
    DYNAX_READ_FAILED,  /* the bus gave an error response */
    DYNAX_WRITE_FAILED, /* likewise */
    DYNAX_TIMED_OUT,    /* `wait` gave up, and the device was told to stop */
    DYNAX_BUSY          /* the device has not stopped since then, and still owns the memory */
} dynax_status;

typedef struct dynax_platform {
    void *user;
    /* Reach the register at a byte offset. A write must follow all earlier stores to `memory`, and
     * a read must precede all later loads from it. */
    uint32_t (*read)(void *user, uint32_t offset);
    void (*write)(void *user, uint32_t offset, uint32_t value);
    /* Waits for the interrupt, or just for a while. Returns false to give up. */
    bool (*wait)(void *user);
    /* Memory that the CPU and the device see alike: the CPU's pointer, aligned to 2 bytes, and the
     * device's address, aligned to 4 KiB. */
    void *memory;
    uint64_t memory_address;
    size_t memory_bytes;
} dynax_platform;

typedef struct dynax_device {
    dynax_platform platform;
    /* Read from the hardware by dynax_open(). */
    int32_t max_head_size, bus_bytes, address_bits, buffer_keys;
    int32_t n, m, predict_bits, query_pruning;
} dynax_device;

typedef struct dynax_layer {
    /* Query head h uses key head h / (heads / key_heads). Both key_heads and that ratio may be up
     * to DYNAX_MAX_HEADS. */
    int32_t heads, key_heads;
    int32_t rows, keys; /* from 1 to DYNAX_MAX_LENGTH */
    int32_t head_size;  /* from 1 to max_head_size */
    bool causal;        /* the last query stands at the last key */
    double scale;       /* of the scores; positive */
    /* X:M's thresholds on a group's weight, with 0 <= low <= high. The paper's are 1.0 and 0.1. */
    double threshold_high, threshold_low;
} dynax_layer;

/* What the device counted during one layer. */
typedef struct dynax_counters {
    uint64_t cycles;
    uint64_t loading_cycles; /* in which a request for rows was open and no row came */
    uint64_t kept_scores, blocks, rounds;
    uint64_t read_bytes, written_bytes;
} dynax_counters;

/* A sentence that describes a status. */
const char *dynax_explain(dynax_status status);

dynax_status dynax_open(const dynax_platform *platform, dynax_device *device);

/* The bytes of memory that a layer needs, or 0 if the layer is outside the limits. */
uint64_t dynax_memory_needed(const dynax_device *device, const dynax_layer *layer);

/* q and output are contiguous [heads, rows, head_size], and k and v [key_heads, keys, head_size].
 * `counters` may be NULL. Unless the result is DYNAX_OK, neither it nor `output` is written. */
dynax_status dynax_attention(const dynax_device *device, const dynax_layer *layer, const float *q,
                             const float *k, const float *v, float *output,
                             dynax_counters *counters);

#ifdef __cplusplus
}
#endif

#endif
