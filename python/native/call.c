#include "call.h"

#include <stdio.h>

static const char handle_name[] = "dynattn call";

bool begin_call(call *c, PyObject *device) {
    *c = (call){.problem = dynattn_default_problem(),
                .options = dynattn_default_options(),
                .device = device};
    c->problem.alignment = DYNATTN_TOP_LEFT;
    c->alive = PyList_New(0);
    return c->alive != NULL;
}

int to_call(PyObject *handle, void *result) {
    call *c = PyCapsule_GetPointer(handle, handle_name);
    *(call **)result = c;
    return c != NULL;
}

static void destroy_call(PyObject *handle) {
    call *c = PyCapsule_GetPointer(handle, handle_name);
    Py_XDECREF(c->alive);
    PyMem_Free(c);
}

/* Repeats an axis of size 1. Returns whether it then has `size`. */
static bool stretch(dynattn_tensor *view, int axis, int64_t size) {
    if (view->shape[axis] == 1) {
        view->shape[axis] = size;
        view->stride[axis] = 0;
    }
    return view->shape[axis] == size;
}

static bool fit_batch(dynattn_tensor *view, int64_t batch, PyObject *array, const char *name) {
    if (view->shape[0] == batch || stretch(view, 0, batch))
        return true;
    char complaint[64];
    snprintf(complaint, sizeof complaint, "which does not fit a batch of %lld", (long long)batch);
    return refuse_shape(array, name, complaint);
}

bool view_in_batch(const call *c, PyObject *array, const char *name, dynattn_tensor *view) {
    return view_array(array, name, c->device, view, NULL) &&
           fit_batch(view, c->problem.q.shape[0], array, name);
}

static int64_t larger(int64_t a, int64_t b) {
    return a > b ? a : b;
}

/* Views a query, a key and perhaps a value, and broadcasts their batches and heads. Pools of pages,
 * and the keys of packed queries, keep their `own_batch`. */
static bool read_operands(call *c, PyObject *operands, bool own_batch) {
    static const char *const names[] = {"query", "key", "value"};
    dynattn_tensor *views[] = {&c->problem.q, &c->problem.k, &c->problem.v};
    int count = PyTuple_Size(operands) > 2 ? 3 : 2;
    int64_t batch = 1;
    for (int i = 0, dimensions; i < count; i++) {
        PyObject *array = PyTuple_GetItem(operands, i);
        if (!array || !view_array(array, names[i], c->device, views[i], &dimensions))
            return false;
        if (dimensions < 2)
            return FAIL(PyExc_ValueError,
                        "%s needs at least two dimensions, [..., length, head size]", names[i]);
        c->dimensions = (int)larger(c->dimensions, dimensions);
        batch = batch == 1 && (i == 0 || !own_batch) ? views[i]->shape[0] : batch;
    }
    int64_t key_heads = larger(c->problem.k.shape[1], c->problem.v.shape[1]);
    for (int i = 0; i < count; i++) {
        if (!own_batch && !fit_batch(views[i], batch, PyTuple_GetItem(operands, i), names[i]))
            return false;
        stretch(views[i], 1, i == 0 ? larger(key_heads, 1) : key_heads);
    }
    return PyList_Append(c->alive, operands) == 0;
}

static bool check_grouping(const call *c) {
    long long heads = c->problem.q.shape[1];
    long long key_heads = larger(c->problem.k.shape[1], c->problem.v.shape[1]);
    return c->grouped || key_heads == 1 || key_heads == heads ||
           FAIL(PyExc_ValueError,
                "query has %lld heads and key has %lld; pass enable_gqa=True for grouped heads",
                heads, key_heads);
}

/* Packed queries have as many items as extents. */
static bool count_packed_items(call *c, PyObject *keywords) {
    PyObject *packed = PyDict_GetItemString(keywords, "packed");
    int truth = packed ? PyObject_IsTrue(packed) : 0;
    if (truth <= 0)
        return truth == 0;
    PyObject *extents = PyDict_GetItemString(keywords, "extents");
    c->problem.packed_items = extents ? PyObject_Length(extents) : 0;
    PyErr_Clear();
    return c->problem.packed_items > 0 ||
           FAIL(PyExc_ValueError, "packed=True needs extents, which give each item's rows");
}

bool read_call(call *c, PyObject *operands, PyObject *keywords, PyObject *device, int threads) {
    if (!begin_call(c, device))
        return false;
    c->options.threads = threads;
    PyObject *table = PyDict_GetItemString(keywords, "page_table");
    return count_packed_items(c, keywords) &&
           read_operands(c, operands, c->problem.packed_items || (table && table != Py_None)) &&
           read_keywords(c, keywords, false) && check_grouping(c);
}

static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *operands, *keywords, *device;
    int threads;
    if (!PyArg_ParseTuple(arguments, "O!O!Oi", &PyTuple_Type, &operands, &PyDict_Type, &keywords,
                          &device, &threads))
        return NULL;
    call *c = PyMem_Calloc(1, sizeof *c);
    PyObject *handle = c ? PyCapsule_New(c, handle_name, destroy_call) : PyErr_NoMemory();
    if (!c || !handle) {
        PyMem_Free(c);
        return NULL;
    }
    bool read = read_call(c, operands, keywords, device, threads);
    if (!result_if(read && PyList_Append(c->alive, device) == 0, handle))
        return NULL;
    const int64_t *q = c->problem.q.shape, *k = c->problem.k.shape;
    int64_t keys = k[2] * larger(c->problem.pages_per_item, 1);
    return Py_BuildValue("NiLLLLLL", handle, c->dimensions, (long long)q[0], (long long)q[1],
                         (long long)k[1], (long long)q[2], (long long)keys,
                         (long long)c->problem.v.shape[3]);
}

static PyObject *check_options(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *keywords;
    int heads;
    call c;
    if (!PyArg_ParseTuple(arguments, "O!i", &PyDict_Type, &keywords, &heads) ||
        !begin_call(&c, Py_None))
        return NULL;
    c.problem.q.shape[1] = heads;
    bool valid = read_keywords(&c, keywords, true);
    Py_DECREF(c.alive);
    return valid ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef call_functions[] = {{"describe", describe, METH_VARARGS, NULL},
                                {"check_options", check_options, METH_VARARGS, NULL},
                                {0}};
