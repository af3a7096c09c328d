/* One channel of DRAM, which serves the chip's input and output ports in turn. Each port moves at
 * most a row a cycle. */
#ifndef DYNATTN_SIM_MEMORY_H
#define DYNATTN_SIM_MEMORY_H

#include "design.h"

typedef enum port_name { PORT_IN, PORT_OUT, PORT_COUNT } port_name;

/* Rows are counted on from the start of the run. */
typedef struct port {
    int64_t row_bytes; /* of the rows that are asked for now */
    int64_t asked;     /* raised by the port's user */
    int64_t issued, arrived, bytes;
} port;

typedef struct transfer {
    int64_t arrival;
    port_name name;
} transfer;

typedef struct dram {
    port ports[PORT_COUNT];
    double bytes_per_cycle, busy_until;
    int64_t latency;
    int turn;
    transfer *in_flight; /* a ring, oldest first */
    int64_t capacity, oldest, count;
} dram;

dynattn_status dram_open(dram *channel, const dynattn_sim_design *design);
void dram_close(dram *channel);

/* Starts the transfers of cycle `now`, and delivers those that end with it. */
void dram_tick(dram *channel, int64_t now);

#endif
