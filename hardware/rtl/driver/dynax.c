/* docs/rtl.md describes the registers and the layout in memory. The CPU must be little-endian. */
#include "dynax.h"

#include <string.h>

#include "dynax_scales.h"

enum {
    IDENTITY = 0x00,
    VERSION = 0x04,
    WIDTHS = 0x08,
    RULE = 0x0c,
    REACH = 0x10,
    CONTROL = 0x14,
    STATUS = 0x18,
    SETTINGS = 0x20,
    ADDRESSES = 0x40,
    COUNTERS = 0x80
};
enum { START = 1, ABORT = 2, ACKNOWLEDGE = 4 }; /* in CONTROL */
enum { IS_BUSY = 1, ERROR_SHIFT = 4 };          /* in STATUS */
enum { CAUSAL = 1, INTERRUPTS = 2 };            /* among the settings' flags */
enum { SCALES, QUERIES, KEYS, VALUES, OUTPUT, TENSORS };
enum { DYNX = 0x584e5944, PAGE_BYTES = 4096 };

/* The tensors lie one after another. Every row is `pitch` bytes long. */
typedef struct layout {
    uint64_t pitch;
    uint64_t first_row[TENSORS + 1];
} layout;

const char *dynax_explain(dynax_status status) {
    static const char *const sentences[] = {
        "the layer ran",
        "the registers are not those of a DynaX device of version 1",
        "a size, the scale or a threshold of the layer is outside the device's limits",
        "an element is not finite, or a score is outside the device's range",
        "the device's memory is too small for the layer, misaligned, or beyond its reach",
        "the bus answered a read with an error",
        "the bus answered a write with an error",
        "the device did not finish in time, and was told to stop",
        "the device is still running"};
    return (size_t)status < sizeof sentences / sizeof *sentences ? sentences[status]
                                                                 : "the status is unknown";
}

static uint32_t get(const dynax_device *device, uint32_t offset) {
    return device->platform.read(device->platform.user, offset);
}

static void set(const dynax_device *device, uint32_t offset, uint32_t value) {
    device->platform.write(device->platform.user, offset, value);
}

dynax_status dynax_open(const dynax_platform *platform, dynax_device *device) {
    *device = (dynax_device){.platform = *platform};
    if (get(device, IDENTITY) != DYNX || get(device, VERSION) != 1) {
        return DYNAX_NOT_FOUND;
    }
    const uint32_t widths = get(device, WIDTHS), rule = get(device, RULE);
    const uint32_t reach = get(device, REACH);
    device->max_head_size = (int32_t)(widths & 0xffff);
    device->bus_bytes = (int32_t)(widths >> 16);
    device->m = (int32_t)(rule & 0xffff);
    device->n = (int32_t)(rule >> 16 & 0xff);
    device->predict_bits = (int32_t)(rule >> 24 & 0xf);
    device->query_pruning = (int32_t)(rule >> 28);
    device->buffer_keys = (int32_t)(reach & 0xffff);
    device->address_bits = (int32_t)(reach >> 16);
    return DYNAX_OK;
}

static bool within(int32_t value, int32_t highest) {
    return value >= 1 && value <= highest;
}

static bool plan_layout(const dynax_device *device, const dynax_layer *layer, layout *plan) {
    if (!(within(layer->key_heads, DYNAX_MAX_HEADS) && layer->heads % layer->key_heads == 0 &&
          within(layer->heads / layer->key_heads, DYNAX_MAX_HEADS) &&
          within(layer->rows, DYNAX_MAX_LENGTH) && within(layer->keys, DYNAX_MAX_LENGTH) &&
          within(layer->head_size, device->max_head_size) && layer->scale > 0 &&
          layer->threshold_low >= 0 && layer->threshold_high >= layer->threshold_low)) {
        return false;
    }
    const uint64_t queries = (uint64_t)layer->heads * (uint64_t)layer->rows;
    const uint64_t keys = (uint64_t)layer->key_heads * (uint64_t)layer->keys;
    const uint64_t rows[TENSORS] = {(uint64_t)layer->heads, queries, keys, keys, queries};
    *plan = (layout){.pitch = (uint64_t)device->bus_bytes};
    while (plan->pitch < 2 * (uint64_t)layer->head_size) {
        plan->pitch *= 2;
    }
    for (int i = 0; i < TENSORS; i++) {
        plan->first_row[i + 1] = plan->first_row[i] + rows[i];
    }
    return true;
}

uint64_t dynax_memory_needed(const dynax_device *device, const dynax_layer *layer) {
    layout plan;
    return plan_layout(device, layer, &plan) ? plan.first_row[TENSORS] * plan.pitch : 0;
}

/* Rows are numbered on from head to head. */
static int16_t *row_of(const dynax_device *device, const layout *plan, int tensor, int64_t row) {
    return (int16_t *)device->platform.memory +
           (plan->first_row[tensor] + (uint64_t)row) * (plan->pitch / 2);
}

static void store_head(const layout *plan, int16_t *words, const float *values, int64_t rows,
                       int64_t size, double step) {
    for (int64_t row = 0; row < rows; row++, words += plan->pitch / 2) {
        for (int64_t i = 0; i < size; i++) {
            words[i] = dynax_word(values[row * size + i], step);
        }
    }
}

static bool store_keys(const dynax_device *device, const dynax_layer *layer, const layout *plan,
                       const float *k, const float *v) {
    const int64_t keys = layer->keys, size = layer->head_size;
    for (int64_t head = 0; head < layer->key_heads; head++, k += keys * size, v += keys * size) {
        const double k_peak = dynax_peak(k, keys * size), v_peak = dynax_peak(v, keys * size);
        if (isnan(k_peak + v_peak)) {
            return false;
        }
        store_head(plan, row_of(device, plan, KEYS, head * keys), k, keys, size,
                   dynax_key_step(k_peak, device->predict_bits));
        store_head(plan, row_of(device, plan, VALUES, head * keys), v, keys, size,
                   dynax_value_step(v_peak));
    }
    return true;
}

static bool store_queries(const dynax_device *device, const dynax_layer *layer, const layout *plan,
                          const float *q, const float *k) {
    const int64_t rows = layer->rows, size = layer->head_size;
    const int64_t group = layer->heads / layer->key_heads;
    for (int64_t head = 0; head < layer->heads; head++, q += rows * size) {
        dynax_scales scales;
        if (isnan(dynax_peak(q, rows * size)) ||
            !dynax_fit_scales(q, rows, k + head / group * layer->keys * size, layer->keys, size,
                              layer->scale, device->predict_bits, &scales)) {
            return false;
        }
        const uint64_t record = scales.query_factor | (uint64_t)scales.estimate_factor << 32 |
                                (uint64_t)scales.estimate_shift << 48 |
                                (uint64_t)scales.score_shift << 56;
        memcpy(row_of(device, plan, SCALES, head), &record, sizeof record);
        store_head(plan, row_of(device, plan, QUERIES, head * rows), q, rows, size,
                   scales.query_step);
    }
    return true;
}

static dynax_status run(const dynax_device *device, const dynax_layer *layer, const layout *plan) {
    const uint32_t settings[] = {(uint32_t)layer->rows,
                                 (uint32_t)layer->keys,
                                 (uint32_t)layer->head_size,
                                 (uint32_t)layer->key_heads,
                                 (uint32_t)(layer->heads / layer->key_heads),
                                 INTERRUPTS | (layer->causal ? CAUSAL : 0),
                                 dynax_share(layer->threshold_high, device->m, layer->keys),
                                 dynax_share(layer->threshold_low, device->m, layer->keys)};
    for (uint32_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        set(device, SETTINGS + 4 * i, settings[i]);
    }
    for (uint32_t i = 0; i < TENSORS; i++) {
        const uint64_t address = device->platform.memory_address + plan->first_row[i] * plan->pitch;
        set(device, ADDRESSES + 8 * i, (uint32_t)address);
        set(device, ADDRESSES + 8 * i + 4, (uint32_t)(address >> 32));
    }
    set(device, CONTROL, START);
    uint32_t status;
    while ((status = get(device, STATUS)) & IS_BUSY) {
        if (!device->platform.wait(device->platform.user)) {
            set(device, CONTROL, ABORT);
            return DYNAX_TIMED_OUT;
        }
    }
    set(device, CONTROL, ACKNOWLEDGE);
    static const dynax_status by_error[8] = {
        DYNAX_OK,           DYNAX_BAD_LAYER, DYNAX_BAD_MEMORY, DYNAX_READ_FAILED,
        DYNAX_WRITE_FAILED, DYNAX_TIMED_OUT, DYNAX_NOT_FOUND,  DYNAX_NOT_FOUND};
    return by_error[status >> ERROR_SHIFT & 7];
}

static void load_output(const dynax_device *device, const dynax_layer *layer, const layout *plan,
                        const float *v, float *output) {
    const int64_t size = layer->head_size, elements = layer->keys * size;
    const int64_t rows = (int64_t)layer->rows * (layer->heads / layer->key_heads);
    for (int64_t head = 0; head < layer->key_heads; head++) {
        const double step = dynax_value_step(dynax_peak(v + head * elements, elements));
        for (int64_t row = head * rows; row < (head + 1) * rows; row++) {
            const int16_t *words = row_of(device, plan, OUTPUT, row);
            for (int64_t i = 0; i < size; i++) {
                output[row * size + i] = (float)(words[i] * step);
            }
        }
    }
}

static uint64_t counter(const dynax_device *device, uint32_t number) {
    const uint64_t low = get(device, COUNTERS + 8 * number);
    return low | (uint64_t)get(device, COUNTERS + 8 * number + 4) << 32;
}

static bool memory_serves(const dynax_device *device, uint64_t bytes) {
    const dynax_platform *platform = &device->platform;
    const uint64_t highest = UINT64_MAX >> (64 - device->address_bits);
    return bytes <= platform->memory_bytes && platform->memory_address % PAGE_BYTES == 0 &&
           platform->memory_address <= highest && bytes - 1 <= highest - platform->memory_address;
}

dynax_status dynax_attention(const dynax_device *device, const dynax_layer *layer, const float *q,
                             const float *k, const float *v, float *output,
                             dynax_counters *counters) {
    layout plan;
    if (!plan_layout(device, layer, &plan)) {
        return DYNAX_BAD_LAYER;
    }
    if (!memory_serves(device, plan.first_row[TENSORS] * plan.pitch)) {
        return DYNAX_BAD_MEMORY;
    }
    if (get(device, STATUS) & IS_BUSY) {
        return DYNAX_BUSY;
    }
    if (!store_keys(device, layer, &plan, k, v) || !store_queries(device, layer, &plan, q, k)) {
        return DYNAX_BAD_VALUES;
    }
    const dynax_status status = run(device, layer, &plan);
    if (status == DYNAX_OK) {
        load_output(device, layer, &plan, v, output);
    }
    if (status == DYNAX_OK && counters) {
        const uint64_t beat = (uint64_t)device->bus_bytes;
        *counters = (dynax_counters){counter(device, 0),       counter(device, 1),
                                     counter(device, 2),       counter(device, 3),
                                     counter(device, 4),       counter(device, 5) * beat,
                                     counter(device, 6) * beat};
    }
    return status;
}
