/* Every keyword of `dynattn.attention` that reaches the library. To add an option of a type that
 * is here already, add its line to `keywords`; the PyTorch operator's schema follows. */
#include "cache.h"
#include "call.h"
#include "sequence.h"

typedef bool reader(call *c, PyObject *value, const char *name, void *field);

/* Memory that lives as long as the call. */
static void *allocate(call *c, size_t bytes) {
    PyObject *owner = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)bytes);
    return append_new(c->alive, owner) ? PyByteArray_AsString(owner) : NULL;
}

/* ---- Single values ---- */

static bool set_name(call *Py_UNUSED(c), PyObject *value, const char *name, void *field) {
    Py_ssize_t length = 0;
    const char *text = PyUnicode_Check(value) ? PyUnicode_AsUTF8AndSize(value, &length) : NULL;
    *(const char **)field = text;
    if (text && strlen(text) == (size_t)length)
        return true;
    PyErr_Clear();
    return FAIL(PyExc_TypeError, "%s must be a name, not %R", name, value);
}

static bool set_count(call *Py_UNUSED(c), PyObject *value, const char *name, void *field) {
    return read_whole(value, name, 1, field);
}

static bool set_number(call *Py_UNUSED(c), PyObject *value, const char *name, void *field) {
    return read_number(value, name, field);
}

static bool set_float(call *Py_UNUSED(c), PyObject *value, const char *name, void *field) {
    double number;
    bool read = read_number(value, name, &number);
    *(float *)field = (float)number;
    return read;
}

static bool set_index(call *Py_UNUSED(c), PyObject *value, const char *name, void *field) {
    int32_t index = 0;
    bool read = read_whole(value, name, 0, &index);
    *(int64_t *)field = index;
    return read;
}

/* The library would take 0 for its default. */
static bool set_share(call *Py_UNUSED(c), PyObject *value, const char *name, void *field) {
    return read_number(value, name, field) &&
           (*(double *)field != 0 ||
            FAIL(PyExc_ValueError, "%s must be above 0 and at most 1", name));
}

/* Any true value, as for the flags of PyTorch's function. */
static bool set_truth(call *Py_UNUSED(c), PyObject *value, const char *Py_UNUSED(name),
                      void *field) {
    *(int32_t *)field = PyObject_IsTrue(value);
    return *(int32_t *)field >= 0;
}

static bool set_flag(call *c, PyObject *value, const char *name, void *field) {
    if (PyObject_RichCompareBool(value, Py_True, Py_EQ) == 1 ||
        (!PyErr_Occurred() && PyObject_RichCompareBool(value, Py_False, Py_EQ) == 1))
        return set_truth(c, value, name, field);
    PyErr_Clear();
    return FAIL(PyExc_TypeError, "%s cannot be %R", name, value);
}

static bool set_alignment(call *Py_UNUSED(c), PyObject *value, const char *name, void *field) {
    bool text = PyUnicode_Check(value);
    bool top_left = text && PyUnicode_CompareWithASCIIString(value, "top_left") == 0;
    *(int32_t *)field = top_left ? DYNATTN_TOP_LEFT : DYNATTN_BOTTOM_RIGHT;
    return top_left || (text && PyUnicode_CompareWithASCIIString(value, "bottom_right") == 0) ||
           FAIL(PyExc_ValueError, "%s is %R, but must be top_left or bottom_right", name, value);
}

static bool set_cache(call *c, PyObject *value, const char *Py_UNUSED(name), void *field) {
    return borrow_cache(value, c->alive, field);
}

/* ---- Arrays, read in place ---- */

static bool set_view(call *c, PyObject *value, const char *name, void *field) {
    return view_in_batch(c, value, name, field);
}

static bool set_view_pointer(call *c, PyObject *value, const char *name, void *field) {
    dynattn_tensor *view = allocate(c, sizeof *view);
    *(const dynattn_tensor **)field = view;
    return view && view_in_batch(c, value, name, view);
}

/* ---- A few numbers, copied ---- */

/* Reads exactly `count` items into `memory`, `size` bytes apart. */
static bool read_each(call *c, PyObject *value, const char *name, reader *read, int64_t count,
                      size_t size, void *memory) {
    PyObject *items = memory ? read_items(value, name) : NULL;
    if (!items)
        return false;
    bool done = PyTuple_Size(items) == count ||
                FAIL(PyExc_ValueError, "%s has length %zd, but must have length %lld", name,
                     PyTuple_Size(items), (long long)count);
    for (Py_ssize_t i = 0; done && i < count; i++)
        done = read(c, PyTuple_GetItem(items, i), name, (char *)memory + i * size);
    Py_DECREF(items);
    return done;
}

static bool set_list(call *c, PyObject *value, const char *name, reader *read, int64_t count,
                     size_t size, void *field) {
    void *memory = allocate(c, count * size);
    memcpy(field, &memory, sizeof memory);
    return read_each(c, value, name, read, count, size, memory);
}

static bool set_per_head(call *c, PyObject *value, const char *name, void *field) {
    if (PyFloat_Check(value) || PyLong_Check(value))
        return FAIL(PyExc_ValueError, "%s needs a number for each head, not %R", name, value);
    return set_list(c, value, name, set_float, c->problem.q.shape[1], sizeof(float), field);
}

static int64_t count_items(const call *c) {
    return c->problem.packed_items ? c->problem.packed_items : c->problem.q.shape[0];
}

static bool set_sequence(call *c, PyObject *value, const char *Py_UNUSED(name), void *field) {
    return borrow_sequence(value, c->alive, field);
}

static bool set_sequences(call *c, PyObject *value, const char *name, void *field) {
    return set_list(c, value, name, set_sequence, count_items(c), sizeof(dynattn_sequence *),
                    field);
}

static bool set_extent(call *c, PyObject *value, const char *Py_UNUSED(name), void *field) {
    int64_t ends[4] = {0};
    bool read = read_each(c, value, "an item of extents", set_index, 4, sizeof *ends, ends);
    *(dynattn_extent *)field = (dynattn_extent){ends[0], ends[1], ends[2], ends[3]};
    return read;
}

static bool set_extents(call *c, PyObject *value, const char *name, void *field) {
    return set_list(c, value, name, set_extent, count_items(c), sizeof(dynattn_extent), field);
}

static bool set_page(call *Py_UNUSED(c), PyObject *value, const char *name, void *field) {
    return read_whole(value, name, -1, field);
}

static bool set_item_pages(call *c, PyObject *value, const char *Py_UNUSED(name), void *field) {
    return read_each(c, value, "an item of page_table", set_page, c->problem.pages_per_item,
                     sizeof(int32_t), field);
}

static bool set_page_table(call *c, PyObject *value, const char *name, void *field) {
    PyObject *items = read_items(value, name);
    if (!append_new(c->alive, items))
        return false;
    int64_t batch = count_items(c);
    Py_ssize_t width = PyTuple_Size(items) > 0 ? PyObject_Length(PyTuple_GetItem(items, 0)) : 1;
    if (width < 1 || width > DYNATTN_MAX_LENGTH || PyTuple_Size(items) != batch) {
        PyErr_Clear();
        return FAIL(PyExc_ValueError, "%s must be integers of shape (%lld, pages for each item)",
                    name, (long long)batch);
    }
    c->problem.pages_per_item = width;
    return set_list(c, items, name, set_item_pages, batch, sizeof(int32_t) * (size_t)width, field);
}

static bool set_per_level(call *c, PyObject *value, const char *name, reader *read, size_t size,
                          void *field) {
    Py_ssize_t count = PyObject_Length(value);
    if (count <= 0 || count > INT32_MAX) {
        PyErr_Clear();
        return FAIL(PyExc_TypeError, "%s must be a sequence of numbers, not %R", name, value);
    }
    if (c->options.level_count && c->options.level_count != count)
        return FAIL(PyExc_ValueError, "thresholds and levels must be equally long");
    c->options.level_count = (int32_t)count;
    return set_list(c, value, name, read, count, size, field);
}

static bool set_thresholds(call *c, PyObject *value, const char *name, void *field) {
    return set_per_level(c, value, name, set_number, sizeof(double), field);
}

static bool set_levels(call *c, PyObject *value, const char *name, void *field) {
    return set_per_level(c, value, name, set_count, sizeof(int32_t), field);
}

static bool set_side(call *c, PyObject *value, const char *name, void *field) {
    return value == Py_None || set_index(c, value, name, field);
}

static bool set_window(call *c, PyObject *value, const char *name, void *field) {
    if (!(PyTuple_Check(value) || PyList_Check(value)) || PyObject_Length(value) != 2)
        return FAIL(PyExc_TypeError,
                    "window must be (keys before, keys after), where None means all");
    int64_t sides[2] = {-1, -1};
    bool read = read_each(c, value, name, set_side, 2, sizeof *sides, sides);
    *(int64_t *)field = sides[0];
    c->problem.window_after = sides[1];
    return read;
}

/* ---- The table ---- */

typedef struct keyword {
    const char *name;
    bool is_option;
    size_t offset;    /* of its field in a call */
    const char *kind; /* tells the PyTorch operator how to carry it */
    reader *set;
} keyword;

#define OPTION(field) #field, true, offsetof(call, options.field)
#define PROBLEM(name, field) name, false, offsetof(call, field)

static const keyword keywords[] = {
    {PROBLEM("attn_mask", problem.mask), "array", set_view},
    {PROBLEM("is_causal", problem.causal), "bool", set_truth},
    {PROBLEM("scale", problem.scale), "float", set_number},
    {PROBLEM("enable_gqa", grouped), "bool", set_truth},
    {PROBLEM("alignment", problem.alignment), "str", set_alignment},
    {PROBLEM("window", problem.window_before), "window", set_window},
    {PROBLEM("bias", problem.bias), "array", set_view},
    {PROBLEM("softcap", problem.softcap), "float", set_number},
    {PROBLEM("alibi_slopes", problem.alibi_slopes), "per head", set_per_head},
    {PROBLEM("sinks", problem.sinks), "per head", set_per_head},
    {PROBLEM("extents", problem.extents), "array", set_extents},
    {PROBLEM("page_table", problem.page_table), "object", set_page_table},
    {PROBLEM("packed", packed), "object", set_flag},
    {PROBLEM("learned_q", options.learned_q), "array", set_view_pointer},
    {PROBLEM("learned_k", options.learned_k), "array", set_view_pointer},
    {OPTION(method), "str", set_name},
    {OPTION(predictor), "str", set_name},
    {OPTION(query_pruning), "int", set_count},
    {OPTION(bits), "int", set_count},
    {OPTION(tile_rows), "int", set_count},
    {OPTION(m), "int", set_count},
    {OPTION(n), "int", set_count},
    {OPTION(top_k), "int", set_count},
    {OPTION(density), "float", set_share},
    {OPTION(near_keys), "int", set_count},
    {OPTION(global_tokens), "int", set_count},
    {OPTION(threshold), "float", set_number},
    {OPTION(tolerance), "float", set_number},
    {OPTION(thresholds), "floats", set_thresholds},
    {OPTION(levels), "ints", set_levels},
    {OPTION(head_factors), "per head", set_per_head},
    {OPTION(never_dense), "bool", set_flag},
    {OPTION(threads), "int", set_count},
    {OPTION(isa), "str", set_name},
    {OPTION(cache), "object", set_cache},
    {PROBLEM("sequences", options.sequences), "object", set_sequences},
    {PROBLEM("reports_changes", options.reports_changes), "object", set_flag},
};

static PyObject *places; /* in `keywords`, by name */

bool init_keywords(void) {
    places = PyDict_New();
    for (size_t i = 0; places && i < COUNT(keywords); i++)
        places = result_if(set_new(places, keywords[i].name, PyLong_FromSize_t(i)), places);
    return places != NULL;
}

PyObject *keyword_kinds(void) {
    PyObject *kinds = PyDict_New();
    for (const keyword *k = keywords; kinds && k < keywords + COUNT(keywords); k++)
        kinds = result_if(set_new(kinds, k->name, PyUnicode_FromString(k->kind)), kinds);
    return kinds;
}

/* A float attn_mask is what the library calls a bias. */
static bool move_float_mask(dynattn_problem *problem) {
    if (!problem->mask.data || problem->mask.dtype == DYNATTN_BOOL)
        return true;
    if (problem->bias.data)
        return FAIL(PyExc_ValueError, "bias cannot be given beside a float attn_mask; add the two");
    problem->bias = problem->mask;
    problem->mask = (dynattn_tensor){0};
    return true;
}

bool read_keywords(call *c, PyObject *dictionary, bool options_only) {
    PyObject *name, *value;
    for (Py_ssize_t position = 0; PyDict_Next(dictionary, &position, &name, &value);) {
        PyObject *place = PyDict_GetItem(places, name);
        const keyword *k = place ? &keywords[PyLong_AsSize_t(place)] : NULL;
        if (!k || (options_only && !k->is_option))
            return FAIL(PyExc_TypeError, "%S is not an option of dynattn", name);
        if (value == Py_None)
            continue;
        if (PyList_Append(c->alive, value) < 0 || !k->set(c, value, k->name, (char *)c + k->offset))
            return false;
    }
    return move_float_mask(&c->problem);
}
