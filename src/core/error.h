/* Failures, and the size-led structs that callers pass. */
#ifndef DYN_ERROR_H
#define DYN_ERROR_H

#include <dynattn/dynattn.h>

#if defined(__GNUC__)
__attribute__((format(printf, 1, 2)))
#endif
void dyn_set_error(const char *format, ...);

/* Each sets this thread's message and is worth its status. */
#define DYN_INVALID(...) (dyn_set_error(__VA_ARGS__), DYNATTN_INVALID)
#define DYN_UNSUPPORTED(...) (dyn_set_error(__VA_ARGS__), DYNATTN_UNSUPPORTED)
#define DYN_NO_MEMORY(what) (dyn_set_error("out of memory for %s", what), DYNATTN_NO_MEMORY)

#define DYN_TRY(expression)                                                                        \
    do {                                                                                           \
        dynattn_status failure_ = (expression);                                                    \
        if (failure_ != DYNATTN_OK)                                                                \
            return failure_;                                                                       \
    } while (0)

/* Checks that a size-led struct is present and of a size that this release knows. When a struct
 * grows, its callers here must go on accepting the old size and default the new fields. */
dynattn_status dyn_check_struct(const void *given, size_t size, const char *name);

#endif
