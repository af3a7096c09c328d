/* While a graph is computed, each of its attention nodes is turned into one of ggml's custom
 * operations, and afterwards it is turned back. The host's own threads thus run our code in its
 * usual turn: the graph is not split, and no thread is started, whatever the host's threads are. */
#include "backend.h"

#include "attend.h"
#include "nodes.h"
#include "notices.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* A node that has been changed, and what it was. */
typedef struct change {
    ggml_tensor *node;
    operation original;
    attention work; /* unless it is a cast that need not run */
} change;

/* What is kept for one CPU back end, which means for one of the host's contexts. */
typedef struct context {
    struct context *next;
    ggml_table backend;
    int (*compute)(ggml_table backend, void *graph);
    void (*free)(ggml_table backend);
    operation ours;
    engine engine;
    watch watch;

    /* Of the graph that is being computed. */
    change *changes;
    int count, room;
    int status;
} context;

static settings configured;
static context *contexts;
static atomic_flag lock = ATOMIC_FLAG_INIT; /* guards those two, and is held only briefly */

static void take_lock(void) {
    while (atomic_flag_test_and_set(&lock))
        continue;
}

bool start_serving(const void *address) {
    static bool were_read, are_good;
    take_lock();
    if (!were_read)
        are_good = read_settings(&configured);
    were_read = true;
    bool serves = are_good && open_host(address);
    atomic_flag_clear(&lock);
    if (serves)
        stay_loaded();
    return serves;
}

static context *find_context(ggml_table backend, bool unlinks) {
    take_lock();
    context **link = &contexts;
    while (*link && (*link)->backend != backend)
        link = &(*link)->next;
    context *found = *link;
    if (found && unlinks)
        *link = found->next;
    atomic_flag_clear(&lock);
    return found;
}

/* ---- On the host's threads ---- */

typedef struct turn {
    context *c;
    const ggml_tensor *node;
    int threads;
} turn;

static void lead(void *argument) {
    const turn *t = argument;
    context *c = t->c;
    const change *found = c->changes;
    while (found->node != t->node)
        found++;
    dynattn_status status = attend(&c->engine, &found->work, t->threads);
    if (status == DYNATTN_OK || c->status)
        return;
    say("attention failed: %s",
        status == DYNATTN_NO_MEMORY ? "out of memory" : dynattn_last_error());
    c->status = status == DYNATTN_NO_MEMORY ? GGML_ALLOC_FAILED : GGML_FAILED;
}

static void run_node(ggml_tensor *node, const ggml_tensor *source, int thread, int threads,
                     void *user) {
    (void)source;
    context *c = user;
    turn t = {c, node, threads < DYNATTN_MAX_THREADS ? threads : DYNATTN_MAX_THREADS};
    if (thread < t.threads)
        dynattn_team_run(c->engine.workers.team, thread, t.threads, lead, &t);
}

/* ---- Changing a graph ---- */

static bool make_room(context *c, int more) {
    if (c->count + more <= c->room)
        return true;
    int room = 2 * (c->count + more);
    change *changes = realloc(c->changes, (size_t)room * sizeof *changes);
    if (changes) {
        c->changes = changes;
        c->room = room;
    }
    return changes;
}

static change *change_node(context *c, ggml_tensor *node, operation to) {
    change *made = &c->changes[c->count++];
    made->node = node;
    made->original = node->operation;
    node->operation = to;
    return made;
}

/* Whether a node of the host's reads one of the casts that were turned off. Only those have a
 * source but no operator. */
static bool reads_skipped_cast(const context *c, const ggml_tensor *node) {
    if (memcmp(&node->operation, &c->ours, sizeof c->ours) == 0)
        return false;
    for (int i = 0; i < host.sources; i++) {
        const ggml_tensor *source = source_of(node, i);
        if (source && source != node && source->operation.op == GGML_NO_OPERATOR &&
            source_of(source, 1) == source)
            return true;
    }
    return false;
}

/* Restores the changes from `first` on, last first, since a cast may have been changed twice. */
static void restore_nodes(context *c, int first) {
    while (c->count > first) {
        const change *last = &c->changes[--c->count];
        last->node->operation = last->original;
    }
}

/* llama.cpp casts a whole f32 cache to f16 for each token. We read the cache itself, so the cast
 * can be skipped if nothing else needs it. */
static void skip_casts(context *c, void *graph) {
    int taken = c->count;
    for (int i = 0; i < taken; i++) {
        ggml_tensor *casts[2];
        int count = find_casts(c->changes[i].node, casts);
        for (int j = 0; j < count && make_room(c, 1); j++)
            change_node(c, casts[j], (operation){.op = GGML_NO_OPERATOR});
    }
    for (int i = 0; c->count > taken && i < host.node_count(graph); i++)
        if (reads_skipped_cast(c, host.node(graph, i)))
            restore_nodes(c, taken);
}

static void take_nodes(context *c, void *graph) {
    int nodes = host.node_count(graph);
    for (int i = 0; i < nodes; i++) {
        ggml_tensor *node = host.node(graph, i);
        node_kind kind = kind_of(node);
        if (kind == MASKED_SOFTMAX)
            notice_plain_attention();
        if (kind != FLASH_ATTENTION)
            continue;
        attention work;
        const char *refusal = read_attention(node, &work);
        bool is_short = !refusal && is_too_short(&configured, &work);
        notice_attention(&configured, refusal, is_short);
        if (!refusal && !is_short && make_room(c, 1))
            change_node(c, node, c->ours)->work = work;
    }
    skip_casts(c, graph);
    if (nodes)
        notice_graph(&c->watch, host.node(graph, 0));
}

/* ---- In the back end's table ---- */

static int compute(ggml_table backend, void *graph) {
    context *c = find_context(backend, false);
    take_nodes(c, graph);
    c->status = 0;
    int status = c->compute(backend, graph);
    restore_nodes(c, 0);
    end_graph(&c->engine);
    return status ? status : c->status;
}

static void free_backend(ggml_table backend) {
    context *c = find_context(backend, true);
    notice_end(&c->watch, &configured, &c->engine.tally);
    close_engine(&c->engine);
    c->free(backend);
    free(c->changes);
    free(c);
}

ggml_table take_over(ggml_table backend) {
    if (!backend || find_context(backend, false))
        return backend;
    context *c = calloc(1, sizeof *c);
    if (!c || !make_custom_operation(run_node, c, &c->ours) ||
        !open_engine(&c->engine, &configured)) {
        say("out of memory, so this context keeps the host's own attention");
        free(c);
        return backend;
    }
    c->backend = backend;
    c->compute = (int (*)(ggml_table, void *))backend[host.compute_slot];
    c->free = (void (*)(ggml_table))backend[host.free_slot];
    take_lock();
    c->next = contexts;
    contexts = c;
    atomic_flag_clear(&lock);
    backend[host.compute_slot] = (function)compute;
    backend[host.free_slot] = (function)free_backend;
    return backend;
}
