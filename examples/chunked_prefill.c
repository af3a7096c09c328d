/* One attention layer of an inference engine: a prompt in chunks, then one token at a time. The
 * engine owns the keys and values. The sequence holds their summary, which makes steps sparse. */
#include <dynattn/dynattn.h>

#include <stdio.h>
#include <stdlib.h>

enum { HEADS = 4, KV_HEADS = 2, SIZE = 64, CHUNK = 512, PROMPT = 2048, CAPACITY = PROMPT + 8 };

typedef struct layer {
    float keys[CAPACITY][KV_HEADS][SIZE], values[CAPACITY][KV_HEADS][SIZE];
    int length;
    dynattn_sequence *sequence;
} layer;

/* Engines store [token][head][channel], which is only a matter of strides. */
static dynattn_tensor by_token(void *data, int heads, int tokens) {
    return (dynattn_tensor){
        data, DYNATTN_F32, {1, heads, tokens, SIZE}, {0, SIZE, heads * SIZE, 1}};
}

/* Stands in for the model's projections. */
static void project(float *vectors, int first_token, int tokens, int heads) {
    for (int i = 0; i < tokens * heads * SIZE; i++) {
        int token = first_token + i / (heads * SIZE);
        vectors[i] = 2 * sinf((float)(token + 1) * (float)(i % SIZE + 1) * 0.37F);
    }
}

static void check(dynattn_status status) {
    if (status != DYNATTN_OK) {
        fprintf(stderr, "%s\n", dynattn_last_error());
        exit(1);
    }
}

static void step(layer *l, int tokens) {
    static float queries[CHUNK * HEADS * SIZE], outputs[CHUNK * HEADS * SIZE];
    project(queries, l->length, tokens, HEADS);
    project((float *)&l->keys[l->length], l->length, tokens, KV_HEADS);
    project((float *)&l->values[l->length], l->length, tokens, KV_HEADS);
    l->length += tokens;

    dynattn_problem problem = dynattn_default_problem();
    problem.q = by_token(queries, HEADS, tokens);
    problem.k = by_token(l->keys, KV_HEADS, l->length);
    problem.v = by_token(l->values, KV_HEADS, l->length);
    problem.causal = 1; /* aligned bottom right: the new tokens are the last ones */
    dynattn_options options = dynattn_default_options();
    options.sequences = &l->sequence; /* one for each batch item */
    options.reports_changes = 1;      /* this engine crops whatever it overwrites */
    dynattn_tensor output = by_token(outputs, HEADS, tokens);
    dynattn_stats stats = dynattn_default_stats();
    check(dynattn_attention(&problem, &options, &output, &stats));
    printf("%3d new of %4d tokens: %s, density %.1f%%\n", tokens, l->length, stats.path,
           100.0 * (double)stats.kept / (double)stats.visible);
}

/* A context shift: forgets `count` tokens after the first `kept`, to make room. */
static void shift(layer *l, int kept, int count) {
    size_t bytes = (size_t)(l->length - kept - count) * sizeof l->keys[0];
    memmove(&l->keys[kept], &l->keys[kept + count], bytes);
    memmove(&l->values[kept], &l->values[kept + count], bytes);
    l->length -= count; /* a model with rotary positions would now turn the moved keys */
    check(dynattn_sequence_crop(l->sequence, kept));
}

int main(void) {
    static layer l;
    check(dynattn_sequence_create(NULL, &l.sequence));
    while (l.length < PROMPT)
        step(&l, CHUNK);
    for (int i = 0; i < 4; i++)
        step(&l, 1);

    l.length -= 10; /* take tokens back, as speculative decoding does */
    check(dynattn_sequence_crop(l.sequence, l.length));
    step(&l, 1);

    shift(&l, 4, 500);
    step(&l, 1);
    dynattn_sequence_destroy(l.sequence);
}
