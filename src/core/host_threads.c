/* dynattn_team: parallel loops on threads that a host has started and sent into dynattn_team_run().
 * Thread 0 leads and posts the loops, while the others poll. The leader never waits for a thread
 * that has not arrived, so a team that is larger than the machine still makes progress. */
#include "core/error.h"
#include "core/memory.h"
#include "core/system.h"
#include "core/threads.h"

#include <stdatomic.h>

enum { POLLS_BEFORE_YIELDING = 2000 };

typedef struct member {
    /* The last loop in which the index of this member was claimed. */
    _Alignas(64) atomic_uint_fast64_t claimed;
    /* How many runs the leader has ended for this member, and how many the member has left. */
    atomic_uint_fast64_t ended;
    uint_fast64_t left;
} member;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): it keeps writers off polled lines */
struct dynattn_team {
    /* Odd while a loop is open. The fields after it change only while it is even and no thread is
     * inside. */
    atomic_uint_fast64_t loop;
    int32_t threads, count;
    dyn_work *work;
    void *argument;

    _Alignas(64) atomic_int inside;
    atomic_int_fast64_t next; /* the next index of those from `threads` on, which nobody owns */
    member members[DYNATTN_MAX_THREADS];
};

dynattn_status dynattn_team_create(const dynattn_hooks *hooks, dynattn_team **team) {
    dynattn_hooks copy;
    if (!team)
        return DYN_INVALID("team is NULL");
    DYN_TRY(dyn_read_hooks(hooks, &copy));
    if (!(*team = dyn_allocate(&copy, sizeof **team)))
        return DYN_NO_MEMORY("a team");
    memset(*team, 0, sizeof **team);
    return DYNATTN_OK;
}

void dynattn_team_destroy(dynattn_team *team) {
    dyn_free(team);
}

static void wait_a_little(int *polls) {
    if (*polls < POLLS_BEFORE_YIELDING) {
        ++*polls;
        dyn_pause();
    } else {
        dyn_yield();
    }
}

/* Each thread takes its own index if it can, so that its data stays in its core's cache. */
static void run_owned(dynattn_team *t, uint_fast64_t loop, int32_t index) {
    atomic_uint_fast64_t *claimed = &t->members[index].claimed;
    if (index < t->count && index < t->threads && *claimed != loop &&
        atomic_exchange(claimed, loop) != loop)
        t->work(t->argument, index);
}

static void run_unowned(dynattn_team *t) {
    for (int_fast64_t index; t->next < t->count && (index = t->next++) < t->count;)
        t->work(t->argument, (int32_t)index);
}

void dynattn_team_for(void *team, int32_t count, dyn_work *work, void *argument) {
    dynattn_team *t = team;
    if (count <= 1 || t->threads <= 1) {
        for (int32_t index = 0; index < count; index++)
            work(argument, index);
        return;
    }
    t->count = count;
    t->work = work;
    t->argument = argument;
    t->next = t->threads;
    uint_fast64_t loop = ++t->loop;
    run_owned(t, loop, 0);
    run_unowned(t);
    for (int32_t index = 1; index < t->threads && index < count; index++)
        run_owned(t, loop, index);
    t->loop++;
    for (int polls = 0; t->inside;)
        wait_a_little(&polls);
}

static void follow(dynattn_team *t, int32_t index) {
    member *own = &t->members[index];
    uint_fast64_t done = 0;
    for (int polls = 0; own->ended == own->left;) {
        uint_fast64_t loop = t->loop;
        if (loop % 2 == 0 || loop == done) {
            wait_a_little(&polls);
            continue;
        }
        t->inside++;
        if (t->loop == loop) {
            run_owned(t, loop, index);
            run_unowned(t);
        }
        t->inside--;
        done = loop;
        polls = 0;
    }
    own->left++;
}

dynattn_status dynattn_team_run(dynattn_team *team, int32_t index, int32_t threads,
                                void (*lead)(void *argument), void *argument) {
    if (!team || !lead)
        return DYN_INVALID("%s is NULL", team ? "lead" : "team");
    if (threads > DYNATTN_MAX_THREADS)
        return DYN_UNSUPPORTED("threads is %d, but at most %d", threads, DYNATTN_MAX_THREADS);
    if (index < 0 || index >= threads)
        return DYN_INVALID("index is %d, but must be from 0 to threads - 1", index);
    if (index > 0) {
        follow(team, index);
        return DYNATTN_OK;
    }
    team->threads = threads;
    lead(argument);
    team->threads = 0;
    for (int32_t i = 1; i < threads; i++) {
        atomic_uint_fast64_t *ended = &team->members[i].ended;
        atomic_store_explicit(ended, *ended + 1, memory_order_release);
    }
    return DYNATTN_OK;
}
