#include "memory.h"

#include <inttypes.h>
#include <stdlib.h>

static int64_t narrow_key_bytes(const dynattn_sim_design *design, const workload *work) {
    return ceil_div((design->kind == DSA ? design->rank : work->head_size) * design->predict_bits,
                    8);
}

/* As many of `keys` as fit in `bytes`: all of them, or whole strips. */
static int64_t keys_that_fit(int64_t keys, int64_t key_bytes, int64_t bytes, int64_t strip) {
    return keys * key_bytes <= bytes ? keys : bytes / key_bytes / strip * strip;
}

dynattn_status layout_plan(const dynattn_sim_design *design, const workload *work, layout *buffer) {
    const int64_t row_bytes = work->head_size * DATA_BYTES, narrow = narrow_key_bytes(design, work);
    *buffer = (layout){row_bytes, narrow, work->keys, work->keys, design->buffer_kib * 1024, 0};
    if (work->keys * (2 * row_bytes + narrow) <= buffer->capacity) {
        return DYNATTN_OK;
    }
    /* An array that takes several keys at once needs room for them all. */
    buffer->staging_keys =
        max64(design->staging_strips * design->strip,
              design->kind == DENSE ? design->array_columns : design->predict_columns);
    const int64_t staging_bytes = buffer->staging_keys * (2 * row_bytes + narrow);
    if (staging_bytes > buffer->capacity) {
        return SIM_FAIL(DYNATTN_INVALID,
                        "buffer_kib (%" PRId64 ") must hold a head's keys and values, or else the "
                        "%" PRId64 " KiB of staging_strips",
                        design->buffer_kib, ceil_div(staging_bytes, 1024));
    }
    /* Narrow keys come first: they are small, and every band reads them. */
    buffer->capacity -= staging_bytes;
    buffer->narrow_keys = keys_that_fit(work->keys, narrow, buffer->capacity, design->strip);
    buffer->full_keys =
        keys_that_fit(buffer->narrow_keys, 2 * row_bytes,
                      buffer->capacity - buffer->narrow_keys * narrow, design->strip);
    if (narrow == 0) {
        buffer->narrow_keys = buffer->full_keys;
    }
    return DYNATTN_OK;
}

int64_t layout_bytes(const layout *buffer, int64_t count) {
    if (count == 0) {
        return 0;
    }
    const int64_t full = count / buffer->narrow_keys * buffer->full_keys +
                         min64(count % buffer->narrow_keys, buffer->full_keys);
    return count * buffer->narrow_bytes + full * 2 * buffer->row_bytes;
}

dynattn_status dram_open(dram *channel, const dynattn_sim_design *design, const layout *buffer) {
    *channel = (dram){.bytes_per_cycle = design->dram_gb_per_s * 1000 / design->clock_mhz,
                      .latency = design->dram_latency,
                      .capacity = (FEED_COUNT + 1) * (design->dram_latency + 2)};
    for (int name = 0; name < FEED_COUNT; name++) {
        channel->feeds[name].row_bytes = buffer->row_bytes;
        channel->feeds[name].rows_per_cycle = name == FEED_STRIPS ? 2 : 1;
    }
    if (design->kind == DSA) { /* its predictor reads projections of its own, not q and k */
        channel->feeds[FEED_QUERIES].row_bytes += buffer->narrow_bytes;
        channel->feeds[FEED_KEYS].row_bytes += buffer->narrow_bytes;
        channel->feeds[FEED_NARROW_KEYS].row_bytes = buffer->narrow_bytes;
    }
    channel->in_flight = calloc((size_t)channel->capacity, sizeof *channel->in_flight);
    return channel->in_flight ? DYNATTN_OK : SIM_NO_MEMORY();
}

void dram_close(dram *channel) {
    free(channel->in_flight);
}

/* Starts as many of a feed's rows as its port and the channel allow in cycle `now`. */
static void serve(dram *channel, feed_name name, int64_t now) {
    feed *source = &channel->feeds[name];
    for (int64_t rows = 0; rows < source->rows_per_cycle && source->issued < source->allowed &&
                           channel->busy_until < (double)(now + 1);
         rows++) {
        channel->busy_until = fmax(channel->busy_until, (double)now) +
                              (double)source->row_bytes / channel->bytes_per_cycle;
        const int64_t arrival = max64((int64_t)ceil(channel->busy_until), now + 1);
        channel->in_flight[(channel->oldest + channel->count++) % channel->capacity] =
            (transfer){arrival + channel->latency, name};
        source->issued++;
        channel->turn = ((int)name + 1) % FEED_COUNT;
    }
}

void dram_tick(dram *channel, int64_t now) {
    const int first = channel->turn;
    for (int i = 0; i < FEED_COUNT; i++) {
        serve(channel, (feed_name)((first + i) % FEED_COUNT), now);
    }
    while (channel->count > 0 && channel->in_flight[channel->oldest].arrival <= now + 1) {
        channel->feeds[channel->in_flight[channel->oldest].name].arrived++;
        channel->oldest = (channel->oldest + 1) % channel->capacity;
        channel->count--;
    }
}
