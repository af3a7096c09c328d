#include "memory.h"

#include <stdlib.h>

dynattn_status dram_open(dram *channel, const dynattn_sim_design *design) {
    *channel = (dram){.bytes_per_cycle = design->dram_gb_per_s * 1000 / design->clock_mhz,
                      .latency = design->dram_latency,
                      .capacity = (PORT_COUNT + 1) * (design->dram_latency + 2)};
    channel->in_flight = calloc((size_t)channel->capacity, sizeof *channel->in_flight);
    return channel->in_flight ? DYNATTN_OK : SIM_NO_MEMORY();
}

void dram_close(dram *channel) {
    free(channel->in_flight);
}

/* Starts a port's next row, if the channel comes free within cycle `now`. */
static void serve(dram *channel, port_name name, int64_t now) {
    port *user = &channel->ports[name];
    if (user->issued < user->asked && channel->busy_until < (double)(now + 1)) {
        channel->busy_until = fmax(channel->busy_until, (double)now) +
                              (double)user->row_bytes / channel->bytes_per_cycle;
        const int64_t arrival = max64((int64_t)ceil(channel->busy_until), now + 1);
        channel->in_flight[(channel->oldest + channel->count++) % channel->capacity] =
            (transfer){arrival + channel->latency, name};
        user->issued++;
        user->bytes += user->row_bytes;
        channel->turn = ((int)name + 1) % PORT_COUNT;
    }
}

void dram_tick(dram *channel, int64_t now) {
    const int first = channel->turn;
    for (int i = 0; i < PORT_COUNT; i++) {
        serve(channel, (port_name)((first + i) % PORT_COUNT), now);
    }
    while (channel->count > 0 && channel->in_flight[channel->oldest].arrival <= now + 1) {
        channel->ports[channel->in_flight[channel->oldest].name].arrived++;
        channel->oldest = (channel->oldest + 1) % channel->capacity;
        channel->count--;
    }
}
