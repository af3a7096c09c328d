#include "report.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

static int32_t find_counter(const dynattn_sim_report *report, const char *name) {
    int32_t i = 0;
    while (i < report->counter_count && strcmp(report->counters[i].name, name) != 0) {
        i++;
    }
    return i;
}

void report_add(dynattn_sim_report *report, const char *name, int64_t amount) {
    const int32_t i = find_counter(report, name);
    if (i == report->counter_count) {
        assert(i < MAX_COUNTERS);
        snprintf(report->counters[report->counter_count++].name, NAME_BYTES, "%s", name);
    }
    report->counters[i].value += amount;
}

static void count_event(dynattn_sim_report *report, dynattn_sim_event event) {
    for (int32_t i = 0; i < report->event_count; i++) {
        dynattn_sim_event *known = &report->events[i];
        if (known->width == event.width && strcmp(known->kind, event.kind) == 0 &&
            strcmp(known->unit, event.unit) == 0) {
            known->count += event.count;
            return;
        }
    }
    assert(report->event_count < MAX_EVENTS);
    report->events[report->event_count++] = event;
}

void count_multiplies(dynattn_sim_report *report, const char *unit, int64_t count, int64_t bits,
                      int64_t other_bits) {
    count_event(report, (dynattn_sim_event){unit, "multiply", bits * other_bits, count});
}

void count_adds(dynattn_sim_report *report, const char *unit, int64_t count, int64_t bits) {
    count_event(report, (dynattn_sim_event){unit, "add", bits, count});
}

void count_sram(dynattn_sim_report *report, const char *unit, int64_t bits, int64_t bank_bytes) {
    count_event(report, (dynattn_sim_event){unit, "sram", bank_bytes, bits});
}

void count_dram(dynattn_sim_report *report, int64_t bits) {
    count_event(report, (dynattn_sim_event){"dram", "dram", 0, bits});
}

void count_macs(dynattn_sim_report *report, const char *unit, int64_t count, int64_t bits) {
    count_multiplies(report, unit, count, bits, bits);
    count_adds(report, unit, count, 2 * bits + 6);
}

void count_exponentials(dynattn_sim_report *report, const char *unit, int64_t count) {
    count_multiplies(report, unit, count, 7, 11);
    count_adds(report, unit, count, 20);
}

void dynattn_sim_report_destroy(dynattn_sim_report *report) {
    free(report);
}

const char *dynattn_sim_counter_name(const dynattn_sim_report *report, int32_t index) {
    return report && index >= 0 && index < report->counter_count ? report->counters[index].name
                                                                 : NULL;
}

int64_t dynattn_sim_counter(const dynattn_sim_report *report, const char *name) {
    if (!report || !name) {
        return -1;
    }
    const int32_t i = find_counter(report, name);
    return i < report->counter_count ? report->counters[i].value : -1;
}

const dynattn_sim_event *dynattn_sim_report_event(const dynattn_sim_report *report, int32_t index) {
    return report && index >= 0 && index < report->event_count ? &report->events[index] : NULL;
}
