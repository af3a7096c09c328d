#include "sequence.h"

static const char handle_name[] = "dynattn sequence";

static int to_sequence(PyObject *handle, void *result) {
    dynattn_sequence *sequence = PyCapsule_GetPointer(handle, handle_name);
    *(dynattn_sequence **)result = sequence;
    return sequence != NULL;
}

bool borrow_sequence(PyObject *owner, PyObject *alive, dynattn_sequence **sequence) {
    *sequence = NULL;
    if (owner == Py_None)
        return true;
    PyObject *handle = PyObject_GetAttrString(owner, "_handle");
    if (handle && to_sequence(handle, sequence))
        return append_new(alive, handle);
    Py_XDECREF(handle);
    PyErr_Clear();
    return FAIL(PyExc_TypeError, "an item of sequences must be a Sequence or None, not %R", owner);
}

static void destroy(PyObject *handle) {
    core.dynattn_sequence_destroy(PyCapsule_GetPointer(handle, handle_name));
}

static PyObject *new_handle(dynattn_sequence *sequence) {
    PyObject *handle = PyCapsule_New(sequence, handle_name, destroy);
    if (!handle)
        core.dynattn_sequence_destroy(sequence);
    return handle;
}

static PyObject *create(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    dynattn_sequence *sequence;
    return check_core(core.dynattn_sequence_create(NULL, &sequence)) ? new_handle(sequence) : NULL;
}

static PyObject *fork_of(PyObject *Py_UNUSED(module), PyObject *handle) {
    dynattn_sequence *source, *made;
    if (!to_sequence(handle, &source) || !check_core(core.dynattn_sequence_fork(source, &made)))
        return NULL;
    return new_handle(made);
}

static PyObject *crop(PyObject *Py_UNUSED(module), PyObject *arguments) {
    dynattn_sequence *sequence;
    long long length;
    if (!PyArg_ParseTuple(arguments, "O&L", to_sequence, &sequence, &length))
        return NULL;
    return check_core(core.dynattn_sequence_crop(sequence, length)) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *invalidate(PyObject *Py_UNUSED(module), PyObject *arguments) {
    dynattn_sequence *sequence;
    long long begin, end;
    if (!PyArg_ParseTuple(arguments, "O&LL", to_sequence, &sequence, &begin, &end))
        return NULL;
    bool done = check_core(core.dynattn_sequence_invalidate(sequence, begin, end));
    return done ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef sequence_functions[] = {{"sequence_create", create, METH_NOARGS, NULL},
                                    {"sequence_fork", fork_of, METH_O, NULL},
                                    {"sequence_crop", crop, METH_VARARGS, NULL},
                                    {"sequence_invalidate", invalidate, METH_VARARGS, NULL},
                                    {0}};
