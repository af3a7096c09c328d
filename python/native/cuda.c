/* libdynattn_cuda. Device memory other than the operands comes as addresses. */
#include "call.h"
#include "module.h"

#include <dynattn/cuda.h>

#define CUDA_FUNCTIONS(X)                                                                          \
    X(dynattn_cuda_last_error)                                                                     \
    X(dynattn_cuda_plan_attention)                                                                 \
    X(dynattn_cuda_attention)                                                                      \
    X(dynattn_cuda_sddmm)                                                                          \
    X(dynattn_cuda_softmax)                                                                        \
    X(dynattn_cuda_spmm)

static struct { CUDA_FUNCTIONS(POINTER_TO) } cuda;

static PyObject *none_or_raise(dynattn_status status) {
    return check_status(status, cuda.dynattn_cuda_last_error) ? Py_NewRef(Py_None) : NULL;
}

/* Converters for "O&". */

static int to_address(PyObject *number, void *result) {
    void *address = PyLong_AsVoidPtr(number);
    memcpy(result, &address, sizeof address);
    return !PyErr_Occurred();
}

static int to_launch(PyObject *stream, void *result) {
    dynattn_cuda_launch *launch = result;
    *launch = dynattn_cuda_default_launch();
    return PyArg_ParseTuple(stream, "iO&", &launch->device, to_address, &launch->stream);
}

static int to_vectors(PyObject *parts, void *result) {
    dynattn_cuda_vectors *v = result;
    long long count = 0;
    *v = (dynattn_cuda_vectors){.size = sizeof *v};
    int parsed = PyArg_ParseTuple(parts, "LiO&O&O&O&", &count, &v->tile_rows, to_address,
                                  &v->offsets, to_address, &v->indices, to_address, &v->scores,
                                  to_address, &v->probabilities);
    v->count = count;
    return parsed;
}

static PyObject *set_device_arrays(PyObject *Py_UNUSED(module), PyObject *arguments) {
    call *c;
    const dynattn_extent *extents;
    const float *sinks;
    if (!PyArg_ParseTuple(arguments, "O&O&O&", to_call, &c, to_address, &extents, to_address,
                          &sinks))
        return NULL;
    c->problem.extents = extents;
    c->problem.sinks = sinks;
    return Py_NewRef(Py_None);
}

static PyObject *plan_attention(PyObject *Py_UNUSED(module), PyObject *arguments) {
    call *c;
    PyObject *array;
    dynattn_tensor output;
    dynattn_cuda_plan plan = {.size = sizeof plan};
    dynattn_status status;
    if (!PyArg_ParseTuple(arguments, "O&O", to_call, &c, &array) ||
        !view_in_batch(c, array, "output", &output))
        return NULL;
    WITHOUT_GIL(status =
                    cuda.dynattn_cuda_plan_attention(&c->problem, &c->options, &output, &plan));
    if (!check_status(status, cuda.dynattn_cuda_last_error))
        return NULL;
    return Py_BuildValue("niss", (Py_ssize_t)plan.workspace_bytes, plan.tile_rows, plan.path,
                         plan.note);
}

static PyObject *run_attention(PyObject *Py_UNUSED(module), PyObject *arguments) {
    call *c;
    PyObject *array;
    dynattn_tensor output;
    dynattn_cuda_launch launch;
    Py_ssize_t workspace_bytes;
    dynattn_status status;
    if (!PyArg_ParseTuple(arguments, "O&OO&O&nO&O&O&O&", to_call, &c, &array, to_launch, &launch,
                          to_address, &launch.workspace, &workspace_bytes, to_address,
                          &launch.counts, to_address, &launch.errors, to_address, &launch.kept,
                          to_address, &launch.doublings) ||
        !view_in_batch(c, array, "output", &output))
        return NULL;
    launch.workspace_bytes = workspace_bytes;
    WITHOUT_GIL(status = cuda.dynattn_cuda_attention(&c->problem, &c->options, &output, &launch));
    return none_or_raise(status);
}

static PyObject *run_in_place(__typeof__(dynattn_cuda_sddmm) *kernel, PyObject *arguments) {
    call *c;
    dynattn_cuda_vectors vectors;
    dynattn_cuda_launch launch;
    dynattn_status status;
    if (!PyArg_ParseTuple(arguments, "O&O&O&", to_call, &c, to_vectors, &vectors, to_launch,
                          &launch))
        return NULL;
    WITHOUT_GIL(status = kernel(&c->problem, &vectors, &launch));
    return none_or_raise(status);
}

static PyObject *run_sddmm(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return run_in_place(cuda.dynattn_cuda_sddmm, arguments);
}

static PyObject *run_softmax(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return run_in_place(cuda.dynattn_cuda_softmax, arguments);
}

static PyObject *run_spmm(PyObject *Py_UNUSED(module), PyObject *arguments) {
    call *c;
    dynattn_cuda_vectors vectors;
    PyObject *array;
    dynattn_tensor output;
    dynattn_cuda_launch launch;
    dynattn_status status;
    if (!PyArg_ParseTuple(arguments, "O&O&OO&", to_call, &c, to_vectors, &vectors, &array,
                          to_launch, &launch) ||
        !view_in_batch(c, array, "output", &output))
        return NULL;
    WITHOUT_GIL(status = cuda.dynattn_cuda_spmm(&c->problem, &vectors, &output, &launch));
    return none_or_raise(status);
}

PyObject *open_cuda(PyObject *Py_UNUSED(module), PyObject *path) {
#define SYMBOL(function) {#function, &cuda.function},
    static const symbol symbols[] = {CUDA_FUNCTIONS(SYMBOL){0}};
    static PyMethodDef functions[] = {
        {"set_device_arrays", set_device_arrays, METH_VARARGS, NULL},
        {"plan", plan_attention, METH_VARARGS, NULL},
        {"attention", run_attention, METH_VARARGS, NULL},
        {"sddmm", run_sddmm, METH_VARARGS, NULL},
        {"softmax", run_softmax, METH_VARARGS, NULL},
        {"spmm", run_spmm, METH_VARARGS, NULL},
        {0},
    };
    return open_library(path, symbols, (PyMethodDef *[]){functions, NULL});
}
