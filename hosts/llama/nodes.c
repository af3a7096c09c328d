#include "nodes.h"

#include <stdatomic.h>

/* Flash attention's sources, and its 32-bit parameters. Older hosts leave the later ones zero. In
 * the last parameter, llama.cpp marks a model that is sparse by itself, and ik_llama.cpp repeats
 * the width of a sliding window that is also in the mask. */
enum { Q, K, V, MASK, SINKS, CELLS, KNOWN_SOURCES };
enum { SCALE, MAX_BIAS, SOFTCAP, PRECISION, HINT, KNOWN_PARAMETERS };

static node_kind kind_named(const char *name) {
    return strcmp(name, "FLASH_ATTN_EXT") == 0 ? FLASH_ATTENTION
           : strcmp(name, "SOFT_MAX") == 0     ? MASKED_SOFTMAX
           : strcmp(name, "CPY") == 0          ? COPY
                                               : OTHER_NODE;
}

/* The host is only ever asked to name operators that are in its own graphs. */
node_kind kind_of(const ggml_tensor *node) {
    static atomic_uchar remembered[256];
    uint32_t op = (uint32_t)node->operation.op;
    if (op >= sizeof remembered)
        return OTHER_NODE;
    if (!remembered[op])
        remembered[op] = kind_named(host.op_name((int32_t)op));
    node_kind kind = (node_kind)remembered[op];
    return kind == MASKED_SOFTMAX && !source_of(node, 1) ? OTHER_NODE : kind;
}

static float parameter(const ggml_tensor *node, int index) {
    float value;
    memcpy(&value, &node->operation.parameters[index], sizeof value);
    return value;
}

/* False if the library cannot read the tensor. */
static bool read_operand(const ggml_tensor *t, operand *x) {
    static const int types[] = {
        [DYNATTN_F32] = GGML_F32, [DYNATTN_BF16] = GGML_BF16, [DYNATTN_F16] = GGML_F16,
        [DYNATTN_BOOL] = -1,      [DYNATTN_Q8_0] = GGML_Q8_0, [DYNATTN_Q4_0] = GGML_Q4_0};
    int dtype = DYNATTN_Q4_0;
    while (dtype >= 0 && types[dtype] != t->type)
        dtype--;
    if (dtype < 0)
        return false;
    *x = (operand){.data = data_of(t), .dtype = (dynattn_dtype)dtype};
    int64_t block = bytes_of(x->dtype, dtype >= DYNATTN_Q8_0 ? 32 : 1);
    bool is_readable = x->data && (int64_t)t->nb[0] == block && t->ne[1] <= DYNATTN_MAX_LENGTH;
    for (int i = 0; i < 4; i++) {
        x->size[i] = t->ne[i];
        x->stride[i] = (int64_t)t->nb[i];
        is_readable &= x->size[i] > 0 && x->stride[i] % block == 0;
    }
    return is_readable;
}

/* A KV cache is a tensor that no operator makes. An encoder's keys are not. */
static bool views_a_cache(const ggml_tensor *t) {
    return viewed_by(t) && viewed_by(t)->operation.op == GGML_NO_OPERATOR;
}

/* A cast is a copy that is its own target. */
static bool is_cast_of_cache(const ggml_tensor *t) {
    if (kind_of(t) != COPY || source_of(t, 1) != t || t->flags & GGML_OUTPUT_FLAG)
        return false;
    const ggml_tensor *source = source_of(t, 0);
    return source->type == GGML_F32 && views_a_cache(source) && read_operand(source, &(operand){0});
}

int find_casts(const ggml_tensor *node, ggml_tensor *casts[2]) {
    int count = 0;
    for (int i = K; i <= V; i++)
        if (is_cast_of_cache(source_of(node, i)))
            casts[count++] = source_of(node, i);
    return count;
}

static const ggml_tensor *before_cast(const ggml_tensor *t) {
    return is_cast_of_cache(t) ? source_of(t, 0) : t;
}

static bool has_unknown_parts(const ggml_tensor *node) {
    const int32_t *parameters = node->operation.parameters;
    for (int i = KNOWN_SOURCES; i < host.sources; i++)
        if (source_of(node, i))
            return true;
    for (size_t i = KNOWN_PARAMETERS; i < sizeof node->operation.parameters / sizeof(int32_t); i++)
        if (parameters[i])
            return true;
    const ggml_tensor *sinks = source_of(node, SINKS);
    return sinks && (sinks->type != GGML_F32 || sinks->ne[0] != source_of(node, Q)->ne[2]);
}

static bool is_sparse_by_itself(const ggml_tensor *node) {
    int32_t hint = node->operation.parameters[HINT];
    return (host.is_ik ? hint < 0 : hint != 0) || (source_of(node, CELLS) && !host.lists_cells);
}

static bool shapes_agree(const attention *a, const ggml_tensor *cells) {
    const int64_t *q = a->q.size;
    const int64_t *k = a->k.size;
    const int64_t *v = a->v.size;
    const int64_t *mask = a->mask.size;
    const int64_t output[] = {v[0], q[1], q[2], q[3]};
    if (cells && !(a->mask.data && cells->type == GGML_I32 && cells->ne[0] == mask[0] &&
                   cells->ne[1] == q[3] && cells->nb[1] == sizeof(int32_t) * (size_t)mask[0]))
        return false;
    if (a->mask.data && !(a->mask.dtype == DYNATTN_F16 && mask[0] >= count_columns(a) &&
                          mask[1] >= q[1] && (mask[2] == 1 || mask[2] == q[2])))
        return false;
    return q[0] == k[0] && k[1] == v[1] && k[2] == v[2] && q[2] % k[2] == 0 && q[3] % k[3] == 0 &&
           q[3] % v[3] == 0 && k[0] <= DYNATTN_MAX_HEAD_SIZE && v[0] <= DYNATTN_MAX_HEAD_SIZE &&
           a->q.dtype == DYNATTN_F32 && a->output.dtype == DYNATTN_F32 &&
           memcmp(a->output.size, output, sizeof output) == 0;
}

/* ggml's result has its heads inside its rows. */
static void swap_rows_and_heads(operand *x) {
    operand before = *x;
    for (int i = 1; i <= 2; i++) {
        x->size[i] = before.size[3 - i];
        x->stride[i] = before.stride[3 - i];
    }
}

const char *read_attention(const ggml_tensor *node, attention *a) {
    static const char unknown[] = "it has inputs that this release does not know. Upgrade dynattn";
    if (has_unknown_parts(node))
        return unknown;
    if (is_sparse_by_itself(node))
        return "the model's attention is sparse by itself";
    if (parameter(node, MAX_BIAS) > 0)
        return "the model uses ALiBi";
    const ggml_tensor *k = before_cast(source_of(node, K));
    const ggml_tensor *mask = source_of(node, MASK);
    const ggml_tensor *sinks = source_of(node, SINKS);
    const ggml_tensor *cells = source_of(node, CELLS);
    *a = (attention){.cells = cells ? data_of(cells) : NULL,
                     .sinks = sinks ? data_of(sinks) : NULL,
                     .scale = parameter(node, SCALE),
                     .softcap = fabsf(parameter(node, SOFTCAP)),
                     .is_cached = views_a_cache(k),
                     .mask_key = mask};
    if (!read_operand(k, &a->k) || !read_operand(before_cast(source_of(node, V)), &a->v))
        return "dynattn cannot read this type of KV cache. Give -ctk and -ctv one of f16, bf16, "
               "f32, q8_0 and q4_0";
    if (!read_operand(source_of(node, Q), &a->q) || !read_operand(node, &a->output) ||
        (mask && !read_operand(mask, &a->mask)))
        return unknown;
    swap_rows_and_heads(&a->output);
    return shapes_agree(a, cells) ? NULL : unknown;
}

/* Hosts pad the count of keys to a multiple of 256, so the first 256 may be nearly empty. */
bool is_too_short(const settings *set, const attention *a) {
    int64_t keys = count_columns(a);
    return set->min_keys >= 0 ? keys < set->min_keys : keys <= 256 && a->q.size[1] < 32;
}
