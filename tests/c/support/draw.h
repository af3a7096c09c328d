/* Random problems and options, from the fixtures' seeded numbers. */
#ifndef TEST_DRAW_H
#define TEST_DRAW_H

#include <dynattn/dynattn.h>

/* One problem in `long_one_in` has enough keys for several segments. */
dynattn_problem draw_problem(int long_one_in);
dynattn_options draw_options(const dynattn_problem *problem);

#endif
