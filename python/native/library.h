/* The libraries are opened by path and on first use, so that each but the core is optional. Their
 * functions are called through pointers whose types come from the public headers. */
#ifndef DYNATTN_PYTHON_LIBRARY_H
#define DYNATTN_PYTHON_LIBRARY_H

#include "values.h"

#include <dynattn/dynattn.h>

#define POINTER_TO(function) __typeof__(function) *(function);

typedef struct symbol {
    const char *name;
    void *pointer; /* where the function's address goes */
} symbol;

/* Finds `symbols` in the library at `path`, or raises OSError. Returns a new module of the
 * functions in `tables`, which therefore cannot be called too early. Both lists end with NULL. */
PyObject *open_library(PyObject *path, const symbol *symbols, PyMethodDef *const *tables);

/* Raises what a failed status means. */
bool check_status(dynattn_status status, const char *(*last_error)(void));

/* Lets other Python threads run during `statement`, which must not touch a Python object. */
#define WITHOUT_GIL(statement)                                                                     \
    do {                                                                                           \
        PyThreadState *suspended = PyEval_SaveThread();                                            \
        statement;                                                                                 \
        PyEval_RestoreThread(suspended);                                                           \
    } while (0)

/* A list of the names that `name_at` gives before its first NULL. */
PyObject *list_names(const char *(*name_at)(int32_t index));

#define CORE_FUNCTIONS(X)                                                                          \
    X(dynattn_last_error)                                                                          \
    X(dynattn_version)                                                                             \
    X(dynattn_method_name)                                                                         \
    X(dynattn_isa_name)                                                                            \
    X(dynattn_attention)                                                                           \
    X(dynattn_backward)                                                                            \
    X(dynattn_project)                                                                             \
    X(dynattn_predict)                                                                             \
    X(dynattn_select)                                                                              \
    X(dynattn_pattern_release)                                                                     \
    X(dynattn_schedule)                                                                            \
    X(dynattn_blocks_release)                                                                      \
    X(dynattn_execute)                                                                             \
    X(dynattn_sequence_create)                                                                     \
    X(dynattn_sequence_destroy)                                                                    \
    X(dynattn_sequence_fork)                                                                       \
    X(dynattn_sequence_crop)                                                                       \
    X(dynattn_sequence_invalidate)                                                                 \
    X(dynattn_cache_create)                                                                        \
    X(dynattn_cache_destroy)                                                                       \
    X(dynattn_cache_crop)                                                                          \
    X(dynattn_cache_reorder)

extern struct core_library { CORE_FUNCTIONS(POINTER_TO) } core;

static inline bool check_core(dynattn_status status) {
    return check_status(status, core.dynattn_last_error);
}

#endif
