/* Named counters, and the events that cost energy. */
#ifndef DYNATTN_SIM_REPORT_H
#define DYNATTN_SIM_REPORT_H

#include "design.h"

enum { MAX_COUNTERS = 96, MAX_EVENTS = 48, NAME_BYTES = 48 };

struct dynattn_sim_report {
    struct {
        char name[NAME_BYTES];
        int64_t value;
    } counters[MAX_COUNTERS];
    dynattn_sim_event events[MAX_EVENTS];
    int32_t counter_count, event_count;
};

/* Adds to a counter, which starts at 0. */
void report_add(dynattn_sim_report *report, const char *name, int64_t amount);

/* `unit` must be static. */
void count_multiplies(dynattn_sim_report *report, const char *unit, int64_t count, int64_t bits,
                      int64_t other_bits);
void count_adds(dynattn_sim_report *report, const char *unit, int64_t count, int64_t bits);
void count_sram(dynattn_sim_report *report, const char *unit, int64_t bits, int64_t bank_bytes);
void count_dram(dynattn_sim_report *report, int64_t bits);

/* A multiply of two `bits`-wide numbers, and its add into a sum 6 bits wider than the product. */
void count_macs(dynattn_sim_report *report, const char *unit, int64_t count, int64_t bits);

/* An exponent unit's look-up, costed as a 7 x 11 multiply, and its add into a sum. */
void count_exponentials(dynattn_sim_report *report, const char *unit, int64_t count);

#endif
