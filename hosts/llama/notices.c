#include "notices.h"

#include "host.h"

#include <inttypes.h>
#include <stdatomic.h>

enum { MOST_NOTICES = 16, PASSES_TO_WAIT = 3 };

static atomic_bool has_met_attention;

/* True the first time that it is given this address. */
static bool is_new(const void *notice) {
    static _Atomic(const void *) given[MOST_NOTICES];
    for (int i = 0; i < MOST_NOTICES && given[i] != notice; i++) {
        const void *found = NULL;
        if (!given[i] && atomic_compare_exchange_strong(&given[i], &found, notice))
            return true;
        if (found == notice)
            break;
    }
    return false;
}

static void leave_to_host(const char *reason) {
    if (is_new(reason))
        say("leaving attention to the host, because %s.", reason);
}

void notice_attention(const settings *set, const char *refusal, bool is_short) {
    static const char serving;
    has_met_attention = true;
    if (refusal) {
        leave_to_host(refusal);
        return;
    }
    if (is_new(&serving))
        say("version %s is serving attention on the CPU (%s) in %s.", dynattn_version(),
            dynattn_isa_name(0), host.name);
    if (is_short && set->log)
        leave_to_host("some calls have too few keys to gain");
}

void notice_plain_attention(void) {
    has_met_attention = true;
    leave_to_host("flash attention is off. Pass -fa on, or flash_attn=True in llama-cpp-python, "
                  "or set OLLAMA_FLASH_ATTENTION=1");
}

static void notice_idleness(void) {
    if (!has_met_attention)
        leave_to_host("none of it runs on the CPU. If a GPU holds every layer, dynattn has nothing "
                      "to add; -ngl and -nkvo keep attention on the CPU");
}

void notice_graph(watch *w, const void *first_node) {
    w->first_node = w->first_node ? w->first_node : first_node;
    if (first_node == w->first_node && w->passes < PASSES_TO_WAIT && ++w->passes == PASSES_TO_WAIT)
        notice_idleness();
}

void notice_end(const watch *w, const settings *set, const tally *t) {
    if (w->passes)
        notice_idleness();
    if (!set->log || !t->visible)
        return;
    say("%" PRId64 " calls took %.3f s, of which %.3f s read masks and checked keys; %" PRId64
        " of %" PRId64 " decoding steps had a summary of their keys; skipped %.1f%% of %" PRId64
        " scores, which saved %.3g GFLOP of exact attention",
        t->calls, t->seconds, t->planning_seconds, t->summarised_steps, t->steps,
        100.0 * (double)(t->visible - t->kept) / (double)t->visible, t->visible,
        t->skipped_operations / 1e9);
}
