/* libdynattn_sim. A design crosses as a handle, which never changes once it is made. */
#include "module.h"
#include "pattern.h"

#include <dynattn/sim.h>

#define SIM_FUNCTIONS(X)                                                                           \
    X(dynattn_sim_last_error)                                                                      \
    X(dynattn_sim_preset_name)                                                                     \
    X(dynattn_sim_design_create)                                                                   \
    X(dynattn_sim_design_destroy)                                                                  \
    X(dynattn_sim_design_kind)                                                                     \
    X(dynattn_sim_design_key)                                                                      \
    X(dynattn_sim_design_set)                                                                      \
    X(dynattn_sim_design_get)                                                                      \
    X(dynattn_sim_design_check)                                                                    \
    X(dynattn_sim_run)                                                                             \
    X(dynattn_sim_report_destroy)                                                                  \
    X(dynattn_sim_counter_name)                                                                    \
    X(dynattn_sim_counter)                                                                         \
    X(dynattn_sim_report_event)                                                                    \
    X(dynattn_sim_quantize)                                                                        \
    X(dynattn_sim_select)                                                                          \
    X(dynattn_sim_execute)

static struct { SIM_FUNCTIONS(POINTER_TO) } sim;

static bool check_sim(dynattn_status status) {
    return check_status(status, sim.dynattn_sim_last_error);
}

/* ---- Designs ---- */

static const char handle_name[] = "dynattn design";

static int to_design(PyObject *handle, void *result) {
    dynattn_sim_design *design = PyCapsule_GetPointer(handle, handle_name);
    *(dynattn_sim_design **)result = design;
    return design != NULL;
}

static void destroy_design(PyObject *handle) {
    sim.dynattn_sim_design_destroy(PyCapsule_GetPointer(handle, handle_name));
}

static PyObject *presets(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    return list_names(sim.dynattn_sim_preset_name);
}

static bool set_parameters(dynattn_sim_design *design, PyObject *parameters) {
    PyObject *name, *value;
    for (Py_ssize_t position = 0; PyDict_Next(parameters, &position, &name, &value);) {
        const char *key;
        double number;
        if (!PyArg_Parse(name, "s", &key) || !read_number(value, key, &number) ||
            !check_sim(sim.dynattn_sim_design_set(design, key, number)))
            return false;
    }
    return check_sim(sim.dynattn_sim_design_check(design));
}

static PyObject *make_design(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *preset;
    PyObject *parameters;
    dynattn_sim_design *design;
    if (!PyArg_ParseTuple(arguments, "sO!", &preset, &PyDict_Type, &parameters) ||
        !check_sim(sim.dynattn_sim_design_create(preset, &design)))
        return NULL;
    PyObject *handle = set_parameters(design, parameters)
                           ? PyCapsule_New(design, handle_name, destroy_design)
                           : NULL;
    if (!handle)
        sim.dynattn_sim_design_destroy(design);
    return handle;
}

static PyObject *describe_design(PyObject *Py_UNUSED(module), PyObject *handle) {
    dynattn_sim_design *design;
    if (!to_design(handle, &design))
        return NULL;
    PyObject *parameters = PyDict_New();
    for (int32_t i = 0; parameters && sim.dynattn_sim_design_key(design, i); i++) {
        const char *key = sim.dynattn_sim_design_key(design, i);
        double value;
        parameters = result_if(check_sim(sim.dynattn_sim_design_get(design, key, &value)) &&
                                   set_new(parameters, key, PyFloat_FromDouble(value)),
                               parameters);
    }
    return Py_BuildValue("sN", sim.dynattn_sim_design_kind(design), parameters);
}

/* ---- Timing ---- */

/* An exception cannot pass through the simulator, so it stays set until the run has ended. */
static void visit_span(void *visitor, const dynattn_sim_span *span) {
    PyGILState_STATE state = PyGILState_Ensure();
    if (!PyErr_Occurred())
        Py_DecRef(PyObject_CallFunction(visitor, "sLLLLL", span->unit, (long long)span->instance,
                                        (long long)span->head, (long long)span->first_row,
                                        (long long)span->begin, (long long)span->end));
    PyGILState_Release(state);
}

static PyObject *from_report(const dynattn_sim_report *report) {
    PyObject *counters = PyDict_New();
    for (int32_t i = 0; counters && sim.dynattn_sim_counter_name(report, i); i++) {
        const char *name = sim.dynattn_sim_counter_name(report, i);
        PyObject *count = PyLong_FromLongLong(sim.dynattn_sim_counter(report, name));
        counters = result_if(set_new(counters, name, count), counters);
    }
    PyObject *events = counters ? PyList_New(0) : NULL;
    for (int32_t i = 0; events && sim.dynattn_sim_report_event(report, i); i++) {
        const dynattn_sim_event *e = sim.dynattn_sim_report_event(report, i);
        PyObject *event =
            Py_BuildValue("ssLL", e->unit, e->kind, (long long)e->width, (long long)e->count);
        events = result_if(append_new(events, event), events);
    }
    return Py_BuildValue("NN", counters, events);
}

static PyObject *run(PyObject *Py_UNUSED(module), PyObject *arguments) {
    dynattn_sim_design *design;
    dynattn_pattern pattern;
    dynattn_sim_workload workload = {.size = sizeof workload, .pattern = &pattern};
    PyObject *visitor;
    int group;
    dynattn_sim_report *report = NULL;
    dynattn_status status;
    if (!PyArg_ParseTuple(arguments, "O&O&ipiO", to_design, &design, to_pattern, &pattern,
                          &workload.head_size, &workload.causal, &group, &visitor))
        return NULL;
    workload.group = group;
    dynattn_sim_span_visitor visit = visitor == Py_None ? NULL : visit_span;
    WITHOUT_GIL(status = sim.dynattn_sim_run(design, &workload, visit, visitor, &report));
    PyObject *result = !PyErr_Occurred() && check_sim(status) ? from_report(report) : NULL;
    sim.dynattn_sim_report_destroy(report);
    return result;
}

/* ---- The chip's arithmetic ---- */

static dynattn_status compute_head(const dynattn_sim_design *design, void *const operands[3],
                                   double scale, dynattn_sim_head *head, bool selects,
                                   uint8_t *mask, int16_t *output) {
    dynattn_status status =
        sim.dynattn_sim_quantize(design, operands[0], operands[1], operands[2], scale, head);
    if (status == DYNATTN_OK && selects)
        status = sim.dynattn_sim_select(design, head, mask);
    if (status == DYNATTN_OK && output)
        status = sim.dynattn_sim_execute(design, head, mask, output);
    return status;
}

/* Fills the mask by the design's rule if `selects`, and otherwise executes it as it is. */
static PyObject *run_head(PyObject *Py_UNUSED(module), PyObject *arguments) {
    dynattn_sim_design *design;
    dynattn_sim_head head = {.size = sizeof head};
    PyObject *q, *k, *v, *mask_array, *output_array;
    int rows, keys, selects;
    double scale;
    if (!PyArg_ParseTuple(arguments, "O&(iii)(OOO)dppOO", to_design, &design, &rows, &keys,
                          &head.head_size, &q, &k, &v, &scale, &head.causal, &selects, &mask_array,
                          &output_array))
        return NULL;
    head.rows = rows;
    head.keys = keys;
    int64_t in_q = head.rows * head.head_size, in_k = head.keys * head.head_size;
    void *operands[3], *mask, *output = NULL;
    if (!read_memory(q, "q", in_q * (int64_t)sizeof(float), &operands[0]) ||
        !read_memory(k, "k", in_k * (int64_t)sizeof(float), &operands[1]) ||
        !read_memory(v, "v", in_k * (int64_t)sizeof(float), &operands[2]) ||
        !read_memory(mask_array, "mask", head.rows * head.keys, &mask) ||
        (output_array != Py_None &&
         !read_memory(output_array, "output", in_q * (int64_t)sizeof(int16_t), &output)))
        return NULL;
    head.q = PyMem_Calloc(in_q + 2 * in_k, sizeof *head.q);
    if (!head.q)
        return PyErr_NoMemory();
    head.k = head.q + in_q;
    head.v = head.k + in_k;
    dynattn_status status;
    WITHOUT_GIL(status = compute_head(design, operands, scale, &head, selects, mask, output));
    PyMem_Free(head.q);
    return check_sim(status) ? PyFloat_FromDouble(head.output_scale) : NULL;
}

PyObject *open_simulator(PyObject *Py_UNUSED(module), PyObject *path) {
#define SYMBOL(function) {#function, &sim.function},
    static const symbol symbols[] = {SIM_FUNCTIONS(SYMBOL){0}};
    static PyMethodDef functions[] = {
        {"presets", presets, METH_NOARGS, NULL},     {"design", make_design, METH_VARARGS, NULL},
        {"describe", describe_design, METH_O, NULL}, {"run", run, METH_VARARGS, NULL},
        {"run_head", run_head, METH_VARARGS, NULL},  {0},
    };
    return open_library(path, symbols, (PyMethodDef *[]){functions, NULL});
}
