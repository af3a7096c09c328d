/* A dynattn.Sequence holds a handle, and the C sequence is destroyed with the last reference to
 * that. */
#ifndef DYNATTN_PYTHON_SEQUENCE_H
#define DYNATTN_PYTHON_SEQUENCE_H

#include "library.h"

/* The C sequence of a dynattn.Sequence, or NULL for None. It lives at least as long as the list
 * `alive`. */
bool borrow_sequence(PyObject *owner, PyObject *alive, dynattn_sequence **sequence);

extern PyMethodDef sequence_functions[];

#endif
