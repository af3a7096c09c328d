/* Each kernel alone, against plain C that shares no code with the library.
 *
 * A check draws one case, makes its inputs read-only, passes its one call of the kernel to CALL,
 * and compares. Every buffer has exactly the size that the kernel's contract gives, beside a guard
 * page. To add a slot to a table, add its plain form and its check to that table's file here. */
#ifndef TEST_KERNELS_CHECK_H
#define TEST_KERNELS_CHECK_H

#include "../support/elements.h"
#include "../support/fixtures.h"
#include "kernels/kernels.h"
#include "runner.h"

typedef struct slot {
    const char *name;
    size_t offset; /* in dyn_kernels */
    void (*check)(const dyn_kernels *kernels);
    bool optional;
} slot;

#define SLOT(member, check)                                                                        \
    { #member, offsetof(dyn_kernels, member), check, false }
#define OPTIONAL_SLOT(member, check)                                                               \
    { #member, offsetof(dyn_kernels, member), check, true }

/* Each list ends with a slot that has no name. */
extern const slot convert_slots[], predict_slots[], execute_slots[], byte_slots[], step_slots[];
extern const dyn_convert_kernels plain_convert;
extern const dyn_predict_kernels plain_predict;
extern const dyn_execute_kernels plain_execute;
extern const dyn_byte_kernels plain_bytes;

/* When timing, a check draws the usual case, and ends after repeating its call. */
extern bool timing;
int next_batch(void); /* how many more calls to time, or 0 */

#define CALL(call)                                                                                 \
    do {                                                                                           \
        for (int calls_left = timing ? next_batch() : 1; calls_left > 0;) {                        \
            call;                                                                                  \
            calls_left = --calls_left || !timing ? calls_left : next_batch();                      \
        }                                                                                          \
        if (timing)                                                                                \
            return;                                                                                \
    } while (0)

/* From `least` to `most`, favouring the small and the ends; or `usual`, when timing. */
int draw_size(int usual, int least, int most);
float *draw_floats(int64_t count, double spread);
/* The same, with some of them minus infinity. */
float *draw_scores(int64_t count);
void *copy_of(const void *data, size_t bytes);

static inline float *copy_floats(const float *data, int64_t count) {
    return copy_of(data, sizeof(float) * (size_t)count);
}

/* Each is within absolute + relative x its expected magnitude. */
void assert_floats(const float *x, const float *expected, int64_t count, double absolute,
                   double relative);

/* What rounding may do to a float sum of products of numbers near 1. */
static inline double sum_error(int terms) {
    return 1e-6 * (terms + 4);
}

#endif
