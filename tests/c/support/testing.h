/* cmocka, and what most tests here do with it. */
#ifndef TEST_TESTING_H
#define TEST_TESTING_H

#include "fixtures.h"
#include "oracle.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define TEST(name) static void name(__attribute__((unused)) void **state)
#define LISTED(name) cmocka_unit_test_setup(name, start_afresh)
#define assert_ok(call) assert_int_equal(call, DYNATTN_OK)
#define assert_refused(call, status, word)                                                         \
    do {                                                                                           \
        assert_int_equal(call, status);                                                            \
        assert_non_null(strstr(dynattn_last_error(), word));                                       \
    } while (0)

static inline int start_afresh(void **state) {
    (void)state;
    free_fixtures();
    seed_random(1);
    return 0;
}

/* Options that never fall back, so that short inputs reach the sparse code. */
static inline dynattn_options sparse_options(const char *method) {
    dynattn_options options = dynattn_default_options();
    options.method = method;
    options.never_dense = strcmp(method, "tile") == 0;
    return options;
}

static inline dynattn_tensor attend(const dynattn_problem *problem, const dynattn_options *options,
                                    dynattn_stats *stats) {
    dynattn_tensor output = output_for(problem);
    assert_ok(dynattn_attention(problem, options, &output, stats));
    return output;
}

#endif
