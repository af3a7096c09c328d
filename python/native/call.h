/* The arguments of one library call, read from Python's. */
#ifndef DYNATTN_PYTHON_CALL_H
#define DYNATTN_PYTHON_CALL_H

#include "arrays.h"

typedef struct call {
    dynattn_problem problem;
    dynattn_options options;
    int32_t grouped;  /* enable_gqa */
    int32_t packed;   /* the keyword, which read_call() looks at before the operands */
    int dimensions;   /* the most that an operand has */
    PyObject *device; /* as for view_array() */
    PyObject *alive;  /* a list of all that the fields above point into */
} call;

/* Starts from the defaults. After a success, release `alive`. */
bool begin_call(call *c, PyObject *device);

/* Reads a tuple of a query, a key and perhaps a value, and the keywords. `threads` is the default.
 * Release `alive` afterwards, unless it is NULL. */
bool read_call(call *c, PyObject *operands, PyObject *keywords, PyObject *device, int threads);

/* The call in a handle that describe() returned; a converter for "O&". */
int to_call(PyObject *handle, void *result);

/* As view_array(), and broadcasts the array to the call's batch. */
bool view_in_batch(const call *c, PyObject *array, const char *name, dynattn_tensor *view);

extern PyMethodDef call_functions[];

/* ---- keywords.c ---- */

bool init_keywords(void);

/* A new dictionary of every keyword's kind, by name. */
PyObject *keyword_kinds(void);

/* Sets what a dictionary names, or leaves the default where it holds None. The problem's batch and
 * heads must be known. With `options_only`, refuses what describes a problem. */
bool read_keywords(call *c, PyObject *dictionary, bool options_only);

#endif
