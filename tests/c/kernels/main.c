/* kernels [--time] [PART]
 *
 * Checks every kernel whose name holds PART, on every instruction set that this CPU runs. With
 * --time it prints instead each one's nanoseconds a call, at a usual size, beside plain C's. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier) */

#include "check.h"

#include <stdio.h>
#include <time.h>

enum { CASES = 60, BATCHES = 30, MOST_SETS = 16 };

static const slot *const tables[] = {convert_slots, predict_slots, execute_slots,
                                     byte_slots,    step_slots,    NULL};

#define FOR_EACH_SLOT(s)                                                                           \
    for (const slot *const *table = tables; *table; table++)                                       \
        for (const slot *s = *table; (s)->name; (s)++) /* NOLINT(bugprone-macro-parentheses) */

bool timing;
static const slot *current_slot;
static const dyn_kernels *current_set;

static struct {
    int calls, batches;
    double start, best;
} watch;

/* A batch doubles until it lasts a fifth of a millisecond. The fastest of those that follow counts.
 */
int next_batch(void) {
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    double now = 1e9 * (double)clock.tv_sec + (double)clock.tv_nsec;
    if (watch.calls == 0)
        watch.calls = 1;
    else if (watch.batches == 0 && now - watch.start < 2e5)
        watch.calls *= 2;
    else if (watch.batches++ == 0 || (now - watch.start) / watch.calls < watch.best)
        watch.best = (now - watch.start) / watch.calls;
    watch.start = now;
    return watch.batches < BATCHES ? watch.calls : 0;
}

static bool is_filled(const dyn_kernels *set, const slot *s) {
    void (*kernel)(void);
    memcpy(&kernel, (const char *)set + s->offset, sizeof kernel);
    return kernel != NULL;
}

static void run_case(const dyn_kernels *set, const slot *s, int seed) {
    free_fixtures();
    seed_random(seed);
    if (set->enter)
        set->enter();
    s->check(set);
    if (set->leave)
        set->leave();
}

static void check_slot(void) {
    name_case("on %s", current_set->name);
    assert_true(is_filled(current_set, current_slot));
    for (int seed = 0; seed < CASES; seed++) {
        name_case("on %s, seed %d", current_set->name, seed);
        run_case(current_set, current_slot, seed);
    }
}

static void every_slot_has_a_check(void) {
    const size_t others[] = {offsetof(dyn_kernels, name), offsetof(dyn_kernels, enter),
                             offsetof(dyn_kernels, leave),
                             offsetof(dyn_kernels, predict.interleave)};
    const char *last = "the start";
    for (size_t offset = 0; offset < sizeof(dyn_kernels); offset += sizeof(void (*)(void))) {
        int listed = 0;
        for (size_t i = 0; i < sizeof others / sizeof *others; i++)
            listed += others[i] == offset;
        FOR_EACH_SLOT(s) {
            listed += s->offset == offset;
            last = s->offset == offset ? s->name : last;
        }
        if (listed != 1)
            fail_test("the slot after %s has %d checks", last, listed);
    }
}

static double nanoseconds(const dyn_kernels *set, const slot *s) {
    memset(&watch, 0, sizeof watch);
    run_case(set, s, 0);
    return watch.best;
}

static void print_times(const dyn_kernels *sets, int count, const char *part) {
    const dyn_kernels plain = {.convert = plain_convert,
                               .predict = plain_predict,
                               .execute = plain_execute,
                               .bytes = plain_bytes,
                               .step = sets[count - 1].step};
    printf("%-28s %9s", "nanoseconds (speed-up)", "plain C");
    for (int i = count - 1; i >= 0; i--)
        printf(" %18s", sets[i].name);
    FOR_EACH_SLOT(s) {
        if (!strstr(s->name, part))
            continue;
        double baseline = nanoseconds(&plain, s);
        printf("\n%-28s %9.1f", s->name, baseline);
        for (int i = count - 1; i >= 0; i--) {
            double own = is_filled(&sets[i], s) ? nanoseconds(&sets[i], s) : 0;
            if (own > 0)
                printf(" %9.1f (%5.1fx)", own, baseline / own);
            else
                printf(" %18s", "-");
        }
    }
    putchar('\n');
}

int main(int count, char **arguments) {
    timing = count > 1 && strcmp(arguments[1], "--time") == 0;
    const char *part = count > 1 + timing ? arguments[1 + timing] : "";
    int named = 0;
    FOR_EACH_SLOT(s) {
        named += strstr(s->name, part) != NULL;
    }
    if (count > 2 + timing || named == 0) {
        fputs("usage: kernels [--time] [PART], where PART is part of a kernel's name\n", stderr);
        return 2;
    }
    static dyn_kernels sets[MOST_SETS];
    int set_count = 0;
    for (const char *note; dynattn_isa_name(set_count); set_count++)
        if (set_count == MOST_SETS ||
            dyn_choose_kernels(dynattn_isa_name(set_count), &sets[set_count], &note) != DYNATTN_OK)
            return 1;
    if (timing) {
        print_times(sets, set_count, part);
        return 0;
    }
    run_test("every_slot_has_a_check", every_slot_has_a_check);
    for (current_set = sets; current_set < sets + set_count; current_set++) {
        printf("%s\n", current_set->name);
        FOR_EACH_SLOT(s) {
            current_slot = s;
            if (strstr(s->name, part) && (!s->optional || is_filled(current_set, s)))
                run_test(s->name, check_slot);
        }
    }
    return finish_tests();
}
