/* balance THREADS HEADS KEY_HEADS LENGTH SIZE SCALE < q, k and v as raw floats
 *
 * How well a call's work would spread over more threads than this machine has. This file takes the
 * place of core/parallel.c: it runs the tasks one by one, times each, and gives it to whichever
 * pretended thread would be free first. Time outside the tasks counts in full. Memory bandwidth and
 * the cost of waking threads do not count. */
#include "core/dealer.h"
#include "core/parallel.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_THREADS = 1024, ROUNDS = 3 };

static double overlapped; /* seconds that the threads would have saved */

int dyn_worker_limit(const dynattn_hooks *hooks, int requested) {
    (void)hooks;
    return (int)dyn_clamp(requested, 1, MOST_THREADS);
}

void dyn_run_ranges(const dynattn_hooks *hooks, int workers, int ranges, int64_t tasks,
                    void (*run)(void *argument, int worker, int64_t task), void *argument) {
    (void)hooks;
    double busy[MOST_THREADS] = {0};
    int emptied[MOST_THREADS] = {0};
    dyn_dealer dealer;
    dyn_deal(&dealer, tasks, (int)dyn_min(ranges, dyn_min(workers, tasks)));
    double began = dyn_now(), longest = 0;
    for (int64_t done = 0; done < tasks; done++) {
        int first_free = 0;
        for (int worker = 1; worker < workers; worker++)
            first_free = busy[worker] < busy[first_free] ? worker : first_free;
        double start = dyn_now();
        run(argument, first_free, dyn_next_task(&dealer, first_free, &emptied[first_free]));
        busy[first_free] += dyn_now() - start;
        longest = fmax(longest, busy[first_free]);
    }
    overlapped += dyn_now() - began - longest;
}

/* The least time of a call on the last `rows` rows, after the keys before them were packed. */
static double seconds_for(dynattn_problem p, int64_t rows, int threads) {
    p.q.data = (float *)p.q.data + (p.q.shape[2] - rows) * p.q.stride[2];
    p.q.shape[2] = rows;
    float *results = malloc(sizeof(float) * (size_t)(p.q.shape[1] * rows * p.q.shape[3]));
    dynattn_tensor output =
        dynattn_contiguous(results, DYNATTN_F32, 1, p.q.shape[1], rows, p.q.shape[3]);
    dynattn_options options = dynattn_default_options();
    options.threads = threads;
    bool continues = rows <= DYNATTN_MAX_STEP_ROWS;
    options.reports_changes = continues;
    bool failed = continues && dynattn_cache_create(NULL, &options.cache);
    double least = INFINITY;
    for (int round = 0; round < ROUNDS + continues && !failed; round++) {
        overlapped = 0;
        double start = dyn_now();
        failed = dynattn_attention(&p, &options, &output, NULL);
        least = fmin(least, dyn_now() - start - overlapped);
    }
    dynattn_cache_destroy(options.cache);
    free(results);
    return failed ? NAN : least;
}

int main(int count, char **arguments) {
    int64_t number[5] = {0};
    for (int i = 0; i < 5 && count == 7; i++)
        number[i] = dyn_clamp(strtoll(arguments[i + 1], NULL, 10), 0, DYNATTN_MAX_LENGTH);
    int64_t heads = number[1], key_heads = number[2], length = number[3], size = number[4];
    size_t floats = (size_t)((heads + 2 * key_heads) * length) * (size_t)size;
    float *q = floats ? calloc(floats, sizeof *q) : NULL;
    if (!q || fread(q, sizeof *q, floats, stdin) != floats) {
        fprintf(stderr, "usage: balance THREADS HEADS KEY_HEADS LENGTH SIZE SCALE < q, k and v\n");
        free(q);
        return 2;
    }
    dynattn_problem p = dynattn_default_problem();
    p.q = dynattn_contiguous(q, DYNATTN_F32, 1, heads, length, size);
    p.k = p.v = dynattn_contiguous(q + p.q.stride[0], DYNATTN_F32, 1, key_heads, length, size);
    p.v.data = (float *)p.k.data + p.k.stride[0];
    p.scale = strtod(arguments[6], NULL);
    p.causal = 1;
    const int64_t rows[] = {length, 512, 64, 1};
    double speed = 0;
    for (int i = 0; i < 4 && !isnan(speed); i++) {
        int64_t last = dyn_min(rows[i], length);
        speed = seconds_for(p, last, 1) / seconds_for(p, last, (int)number[0]);
        printf("%d rows: %.1fx one thread %s\n", (int)last, speed, dynattn_last_error());
    }
    free(q);
    return isnan(speed);
}
