/* dynattn._binding.native, on CPython's stable ABI. */
#include "module.h"

#include "../../benchmarks/peak.h"
#include "cache.h"
#include "call.h"
#include "sequence.h"
#include "stats.h"

static PyObject *version(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    return PyUnicode_FromString(core.dynattn_version());
}

static PyObject *methods(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    return list_names(core.dynattn_method_name);
}

static PyObject *instruction_sets(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    return list_names(core.dynattn_isa_name);
}

static PyObject *open_core(PyObject *Py_UNUSED(module), PyObject *path) {
#define SYMBOL(function) {#function, &core.function},
    static const symbol symbols[] = {CORE_FUNCTIONS(SYMBOL){0}};
    static PyMethodDef functions[] = {{"version", version, METH_NOARGS, NULL},
                                      {"methods", methods, METH_NOARGS, NULL},
                                      {"instruction_sets", instruction_sets, METH_NOARGS, NULL},
                                      {0}};
    PyMethodDef *tables[] = {functions,       call_functions,     stage_functions,
                             cache_functions, sequence_functions, NULL};
    return open_library(path, symbols, tables);
}

static struct { POINTER_TO(dynattn_peak_spin) } peak;

static PyObject *spin(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    double operations;
    WITHOUT_GIL(operations = peak.dynattn_peak_spin());
    return PyFloat_FromDouble(operations);
}

static PyObject *open_peak(PyObject *Py_UNUSED(module), PyObject *path) {
    static const symbol symbols[] = {{"dynattn_peak_spin", &peak.dynattn_peak_spin}, {0}};
    static PyMethodDef functions[] = {{"spin", spin, METH_NOARGS, NULL}, {0}};
    return open_library(path, symbols, (PyMethodDef *[]){functions, NULL});
}

static PyObject *whole_number(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *value;
    const char *name;
    int32_t least = 1, number;
    if (!PyArg_ParseTuple(arguments, "Os|i", &value, &name, &least) ||
        !read_whole(value, name, least, &number))
        return NULL;
    return PyLong_FromLong(number);
}

PyMODINIT_FUNC PyInit_native(void);

PyMODINIT_FUNC PyInit_native(void) {
    static PyMethodDef functions[] = {
        {"open_core", open_core, METH_O, NULL},
        {"open_simulator", open_simulator, METH_O, NULL},
        {"open_cuda", open_cuda, METH_O, NULL},
        {"open_peak", open_peak, METH_O, NULL},
        {"whole_number", whole_number, METH_VARARGS, NULL},
        {0},
    };
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "dynattn._binding.native",
                                     .m_size = -1, .m_methods = functions};
    if (!init_arrays() || !init_keywords() || !init_stats())
        return NULL;
    PyObject *module = PyModule_Create(&definition);
    return result_if(module && set_new(PyModule_GetDict(module), "KEYWORDS", keyword_kinds()),
                     module);
}
