#include "tensor/check.h"

#include "core/error.h"
#include "tensor/matrix.h"

#include <float.h>
#include <inttypes.h>

/* No address space is larger, and sums of four such spans cannot overflow. */
#define MAX_SPAN (INT64_C(1) << 56)

static const char *const axis_names[4] = {"batch", "heads", "rows", "columns"};

static bool is_empty(const dynattn_tensor *t) {
    return !t->shape[0] || !t->shape[1] || !t->shape[2] || !t->shape[3];
}

typedef enum role { FLOATS, KEYS, MASK } role;

static const char *const dtype_names[] = {
    [FLOATS] = "f32, bf16 or f16", [KEYS] = "f32, bf16, f16, q8_0 or q4_0", [MASK] = "bool"};

/* Rows of a format with blocks are whole blocks, side by side. */
static dynattn_status check_blocks(const dynattn_tensor *t, int elements, const char *name) {
    if (t->shape[3] % elements != 0)
        return DYN_INVALID("%s.shape[3] is %" PRId64 ", but its dtype needs a multiple of %d", name,
                           t->shape[3], elements);
    if (t->stride[3] != 1)
        return DYN_INVALID("%s.stride[3] must be 1 for its dtype", name);
    for (int axis = 0; axis < 3; axis++)
        if (t->shape[axis] > 1 && t->stride[axis] % elements != 0)
            return DYN_INVALID("%s.stride[%d] counts elements, and must be a multiple of %d", name,
                               axis, elements);
    return DYNATTN_OK;
}

static dynattn_status check_tensor(const dynattn_tensor *t, role use, const char *name) {
    const dyn_format *format = dyn_format_of(t->dtype);
    if (!format || !format->widen != (use == MASK) || (format->elements > 1 && use != KEYS))
        return DYN_INVALID("%s.dtype must be %s", name, dtype_names[use]);
    if (format->elements > 1)
        DYN_TRY(check_blocks(t, format->elements, name));
    for (int axis = 0; axis < 4; axis++) {
        int64_t size = t->shape[axis];
        if (size < 0)
            return DYN_INVALID("%s.shape[%d] is negative", name, axis);
        if (size > DYNATTN_MAX_LENGTH)
            return DYN_UNSUPPORTED("%s.shape[%d] is %" PRId64 ", over the limit of %d", name, axis,
                                   size, DYNATTN_MAX_LENGTH);
        int64_t reach = MAX_SPAN / dyn_max(size, 1);
        if (t->stride[axis] > reach || t->stride[axis] < -reach)
            return DYN_INVALID("%s.stride[%d] reaches past any address space", name, axis);
    }
    if (!t->data && !is_empty(t))
        return DYN_INVALID("%s.data is NULL", name);
    return DYNATTN_OK;
}

static dynattn_status check_axis(const dynattn_tensor *t, int axis, int64_t expected,
                                 const char *name) {
    if (t->shape[axis] == expected)
        return DYNATTN_OK;
    return DYN_INVALID("%s.shape[%d] (%s) is %" PRId64 ", but must be %" PRId64, name, axis,
                       axis_names[axis], t->shape[axis], expected);
}

static dynattn_status check_head_size(const dynattn_tensor *t, const char *name) {
    if (t->shape[3] > DYNATTN_MAX_HEAD_SIZE)
        return DYN_UNSUPPORTED("%s has head size %" PRId64 ", over the limit of %d", name,
                               t->shape[3], DYNATTN_MAX_HEAD_SIZE);
    return DYNATTN_OK;
}

static dynattn_status check_values(const dynattn_problem *p) {
    DYN_TRY(check_tensor(&p->v, KEYS, "v"));
    for (int axis = 0; axis < 3; axis++)
        DYN_TRY(check_axis(&p->v, axis, p->k.shape[axis], "v"));
    return check_head_size(&p->v, "v");
}

static dynattn_status check_operands(const dynattn_problem *p, bool reads_values) {
    DYN_TRY(check_tensor(&p->q, FLOATS, "q"));
    DYN_TRY(check_tensor(&p->k, KEYS, "k"));
    DYN_TRY(check_head_size(&p->q, "q"));
    DYN_TRY(check_axis(&p->k, 0, p->q.shape[0], "k"));
    DYN_TRY(check_axis(&p->k, 3, p->q.shape[3], "k"));
    int64_t heads = p->q.shape[1];
    int64_t kv_heads = p->k.shape[1];
    if (p->q.shape[3] == 0)
        return DYN_INVALID("q has head size 0");
    if (p->q.shape[0] * dyn_max(heads, kv_heads) > DYNATTN_MAX_HEADS)
        return DYN_UNSUPPORTED("q has more than %d heads in its batch", DYNATTN_MAX_HEADS);
    if (kv_heads ? heads % kv_heads != 0 : heads != 0)
        return DYN_INVALID("k has %" PRId64 " heads, which does not divide q's %" PRId64, kv_heads,
                           heads);
    return reads_values ? check_values(p) : DYNATTN_OK;
}

static dynattn_status check_broadcast(const dynattn_problem *p, const dynattn_tensor *t, role use,
                                      const char *name) {
    if (!t->data)
        return DYNATTN_OK;
    DYN_TRY(check_tensor(t, use, name));
    for (int axis = 0; axis < 4; axis++)
        if (t->shape[axis] != 1)
            DYN_TRY(check_axis(t, axis, axis < 3 ? p->q.shape[axis] : p->k.shape[2], name));
    return DYNATTN_OK;
}

static dynattn_status check_extents(const dynattn_problem *p) {
    for (int64_t item = 0; p->extents && item < p->q.shape[0]; item++) {
        dynattn_extent e = p->extents[item];
        if (e.query_begin < 0 || e.query_begin > e.query_end || e.query_end > p->q.shape[2] ||
            e.key_begin < 0 || e.key_begin > e.key_end || e.key_end > p->k.shape[2])
            return DYN_INVALID("extents[%" PRId64 "] is reversed or lies outside q or k", item);
        if (p->packed_items && item > 0 && e.query_begin < p->extents[item - 1].query_end)
            return DYN_INVALID("extents[%" PRId64 "] must start after the packed rows before it",
                               item);
    }
    return DYNATTN_OK;
}

static dynattn_status check_modifiers(const dynattn_problem *p) {
    if (fabs(p->scale) > FLT_MAX)
        return DYN_INVALID("scale must be finite");
    if (!(p->softcap == 0 || (p->softcap >= FLT_MIN && p->softcap <= FLT_MAX)))
        return DYN_INVALID("softcap must be positive and finite, or 0 for none");
    if (p->window_before < -1 || p->window_after < -1)
        return DYN_INVALID("window_before and window_after must be 0 or more, or -1 for all");
    if (p->alignment != DYNATTN_BOTTOM_RIGHT && p->alignment != DYNATTN_TOP_LEFT)
        return DYN_INVALID("alignment must be DYNATTN_BOTTOM_RIGHT or DYNATTN_TOP_LEFT");
    for (int64_t head = 0; head < p->q.shape[1]; head++) {
        if (p->alibi_slopes && !isfinite(p->alibi_slopes[head]))
            return DYN_INVALID("alibi_slopes[%" PRId64 "] is not finite", head);
        if (p->sinks && !(p->sinks[head] < INFINITY))
            return DYN_INVALID("sinks[%" PRId64 "] is NaN or plus infinity", head);
    }
    return DYNATTN_OK;
}

dynattn_status dyn_read_problem(const dynattn_problem *given, dynattn_problem *problem) {
    *problem = dynattn_default_problem();
    return DYN_READ_STRUCT(given, problem, alignment, "problem");
}

dynattn_status dyn_check_problem(const dynattn_problem *problem, bool reads_values) {
    DYN_TRY(check_operands(problem, reads_values));
    DYN_TRY(check_broadcast(problem, &problem->mask, MASK, "mask"));
    DYN_TRY(check_broadcast(problem, &problem->bias, FLOATS, "bias"));
    DYN_TRY(check_extents(problem));
    return check_modifiers(problem);
}

dynattn_status dyn_check_pools(const dynattn_problem *problem, bool reads_values) {
    DYN_TRY(check_tensor(&problem->k, KEYS, "k"));
    return reads_values ? check_values(problem) : DYNATTN_OK;
}

dynattn_status dyn_check_like(const dynattn_tensor *model, const dynattn_tensor *tensor,
                              int64_t columns, const char *name) {
    if (!tensor)
        return DYN_INVALID("%s is NULL", name);
    DYN_TRY(check_tensor(tensor, FLOATS, name));
    for (int axis = 0; axis < 4; axis++)
        DYN_TRY(check_axis(tensor, axis, axis < 3 ? model->shape[axis] : columns, name));
    return DYNATTN_OK;
}

dynattn_status dyn_check_output(const dynattn_problem *problem, const dynattn_tensor *tensor,
                                int64_t columns, const char *name) {
    dynattn_tensor rows = problem->q;
    rows.shape[0] = problem->packed_items ? 1 : rows.shape[0];
    DYN_TRY(dyn_check_like(&rows, tensor, columns, name));
    return dyn_check_writable(problem, tensor, name);
}

dynattn_status dyn_check_writable(const dynattn_problem *problem, const dynattn_tensor *tensor,
                                  const char *name) {
    if (is_empty(tensor))
        return DYNATTN_OK;
    for (int axis = 0; axis < 4; axis++)
        if (tensor->shape[axis] > 1 && tensor->stride[axis] == 0)
            return DYN_INVALID("%s.stride[%d] is 0, so its elements overlap", name, axis);
    const void *data = tensor->data;
    if (data == problem->q.data || data == problem->k.data || data == problem->v.data)
        return DYN_INVALID("%s overlaps q, k or v", name);
    return DYNATTN_OK;
}
