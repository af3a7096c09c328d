#include "sequences.h"

#include "hashes.h"

#include <stdlib.h>

enum {
    MOST_SEQUENCES = 1024, /* four times what llama.cpp allows */
    MOST_ABSENCES = 8      /* for a sequence that has never been continued */
};

/* A layer's part of the KV cache. The addresses are only ever compared. */
typedef struct place {
    const char *keys, *values;
} place;

typedef struct layer {
    struct layer *next;
    place place;
    uint32_t *hashes; /* of the first `length` keys, which are all that the summary may cover */
    int64_t length, room;
    dynattn_sequence *summary;
    int64_t checked; /* in this graph */
} layer;

typedef struct sequence {
    struct sequence *next;
    int32_t *cells;
    int64_t length;
    int64_t unordered; /* this many first cells were not seen to come, and may be out of order */
    layer *layers;
    bool was_continued;
    int absences;
    int64_t graph;       /* the last that used it */
    const group *holder; /* valid only during that graph */
} sequence;

static place place_of(const attention *a, const group *g) {
    return (place){slice_of(a, &a->k, g->slice), slice_of(a, &a->v, g->slice)};
}

static layer *find_layer(const sequence *s, place at) {
    layer *l = s->layers;
    while (l && (l->place.keys != at.keys || l->place.values != at.values))
        l = l->next;
    return l;
}

/* Finds or adds the layer, with room for hashes of all the sequence's keys. */
static layer *open_layer(sequence *s, place at) {
    layer *l = find_layer(s, at);
    if (!l) {
        if (!(l = malloc(sizeof *l)))
            return NULL;
        *l = (layer){s->layers, at, .checked = -1};
        s->layers = l;
    }
    if (!l->hashes || l->room < s->length) {
        int64_t room = s->length + s->length / 4 + 1;
        uint32_t *hashes = realloc(l->hashes, (size_t)room * sizeof *hashes);
        if (!hashes)
            return NULL;
        l->hashes = hashes;
        l->room = room;
    }
    return l;
}

static void crop_layer(layer *l, int64_t length) {
    if (l->summary && length < l->length)
        dynattn_sequence_crop(l->summary, length);
    l->length = least(l->length, length);
}

static void destroy(sequence *s) {
    while (s->layers) {
        layer *first = s->layers;
        s->layers = first->next;
        dynattn_sequence_destroy(first->summary);
        free(first->hashes);
        free(first);
    }
    free(s->cells);
    free(s);
}

void forget_sequences(sequences *known) {
    while (known->newest) {
        sequence *first = known->newest;
        known->newest = first->next;
        destroy(first);
    }
}

/* ---- Recognising a group ---- */

typedef struct search {
    sequences *known;
    const attention *a;
    const groups *found;
    int32_t *index_of; /* [cell]: its index in the group's list, if it is there at all */

    /* Of the group in hand. */
    group *g;
    place place;
    uint32_t *hashes; /* of its keys, in the order of its list */
} search;

/* The index of a cell among those that the group's first row sees, or -1. */
static int64_t find_cell(const search *x, int32_t cell) {
    int64_t index = cell < x->a->k.size[1] ? x->index_of[cell] : x->g->first_length;
    return index < x->g->first_length && x->g->cells[index] == cell ? index : -1;
}

/* How many of a sequence's first keys the group's first row sees, unchanged as far as is known. */
static int64_t count_common(const search *x, const sequence *s, const layer *l) {
    int64_t hashed = l ? l->length : 0;
    for (int64_t i = 0; i < s->length; i++) {
        int64_t index = find_cell(x, s->cells[i]);
        if (index < 0 || (i < hashed && l->hashes[i] != x->hashes[index]))
            return i;
    }
    return s->length;
}

/* Whether a group of this search holds the sequence, and could lend the group in hand its
 * summaries.
 */
static bool is_sibling(const search *x, const sequence *s) {
    for (int64_t i = 0; i < x->found->count; i++)
        if (s->holder == &x->found->items[i])
            return !s->holder->parent && place_of(x->a, s->holder).keys == x->place.keys;
    return false;
}

/* The link to the sequence that has the most keys in common with the group, or NULL. With `whole`,
 * only a free sequence that the group continues from its very end will do. */
static sequence **find_match(const search *x, bool whole, int64_t *common) {
    sequence **best = NULL;
    *common = 0;
    for (sequence **link = &x->known->newest; *link; link = &(*link)->next) {
        const sequence *s = *link;
        bool is_held = s->graph == x->known->graph;
        if (whole ? is_held || find_cell(x, s->cells[s->length - 1]) < 0
                  : is_held && !is_sibling(x, s))
            continue;
        const layer *l = find_layer(s, x->place);
        /* A host may send each layer in a graph of its own. A layer that is new to a sequence then
         * joins it if an earlier layer has just given it these very cells. */
        if (!l && s->length != x->g->length)
            continue;
        int64_t count = count_common(x, s, l);
        if (count > *common && (l || count == x->g->first_length) &&
            (!whole || count == s->length)) {
            best = link;
            *common = count;
        }
    }
    return best;
}

/* Writes the group's cells and hashes in their new order: the `common` first cells of `from`, and
 * then the others as they were. */
static void reorder(const search *x, const int32_t *from, int64_t common, int32_t *cells,
                    uint32_t *hashes) {
    const group *g = x->g;
    for (int64_t i = 0; from && i < common; i++) {
        int32_t index = x->index_of[from[i]];
        cells[i] = from[i];
        hashes[i] = x->hashes[index];
        g->cells[index] = -1;
    }
    for (int64_t i = 0, count = common; i < g->length; i++) {
        if (g->cells[i] >= 0) {
            cells[count] = g->cells[i];
            hashes[count++] = x->hashes[i];
        }
    }
    memcpy(g->cells, cells, (size_t)g->length * sizeof *cells);
}

/* Makes `s` the group's sequence, whose first `common` keys are those of `from`. */
static bool adopt(const search *x, sequence *s, const sequence *from, int64_t common) {
    group *g = x->g;
    int32_t *cells = malloc((size_t)g->length * sizeof *cells);
    s->length = g->length;
    layer *witness = cells ? open_layer(s, x->place) : NULL;
    if (!witness) {
        free(cells);
        return false;
    }
    /* A change reaches the deeper keys of all later tokens, which may lie anywhere among those. */
    int64_t unordered = from ? from->unordered : 0;
    for (layer *l = s->layers; l; l = l->next)
        crop_layer(l, common < unordered ? 0 : common);
    s->unordered = common < unordered || g->first_length - common > 1 ? g->first_length : unordered;
    g->verified = witness->length;
    reorder(x, from ? from->cells : NULL, common, cells, witness->hashes);
    note_order(g);
    witness->length = g->length;
    witness->checked = s->graph = x->known->graph;
    free(s->cells);
    s->cells = cells;
    s->holder = g;
    s->absences = 0;
    g->sequence = s;
    g->continues = common && g->first_length - common <= DYNATTN_MAX_STEP_ROWS;
    s->was_continued |= g->continues;
    return true;
}

static void recognise(search *x, bool whole) {
    group *g = x->g;
    for (int32_t i = 0; i < g->first_length; i++)
        x->index_of[g->cells[i]] = i;
    int64_t common;
    sequence **link = find_match(x, whole, &common);
    if (whole && !link)
        return;
    sequence *match = link ? *link : NULL;
    bool is_fork = match && match->graph == x->known->graph;
    sequence *s = match && !is_fork ? match : calloc(1, sizeof *s);
    if (!s)
        return;
    if (s == match)
        *link = s->next;
    if (!adopt(x, s, match, common)) {
        destroy(s);
        return;
    }
    g->parent = is_fork ? match->holder : NULL;
    g->shared = common;
    s->next = x->known->newest;
    x->known->newest = s;
}

/* ---- Forgetting ---- */

static bool has_key(const search *x, const sequence *s, const layer *l, int64_t index) {
    int32_t cell = s->cells[index];
    return cell < x->a->k.size[1] && hash_key(&x->a->k, x->place.keys, cell) == l->hashes[index];
}

/* Nothing says when a sequence has ended, so one goes when the host has reused either of its ends.
 * Each position of a sliding window looks like a new sequence, and those go sooner. */
static bool has_ended(const search *x, sequence *s) {
    const layer *l = s->graph == x->known->graph ? NULL : find_layer(s, x->place);
    if (!l)
        return false;
    return (!s->was_continued && ++s->absences > MOST_ABSENCES) || !l->length ||
           !has_key(x, s, l, 0) || !has_key(x, s, l, l->length - 1);
}

static void forget_ended(const search *x) {
    int count = 0;
    for (sequence **link = &x->known->newest; *link;) {
        sequence *s = *link;
        if (has_ended(x, s) || (++count > MOST_SEQUENCES && s->graph != x->known->graph)) {
            *link = s->next;
            destroy(s);
        } else {
            link = &s->next;
        }
    }
}

static bool can_be_followed(const group *g) {
    return g->kind == CAUSAL && g->length;
}

void follow_sequences(sequences *known, const attention *witness, const workers *w, groups *found) {
    search x = {.known = known, .a = witness, .found = found};
    x.index_of = calloc((size_t)witness->k.size[1], sizeof *x.index_of);
    uint32_t **hashes = calloc((size_t)found->count, sizeof *hashes);
    /* Groups that simply go on come first, so that no other takes their sequences. */
    for (int pass = 0; x.index_of && hashes && pass < 2; pass++) {
        for (int64_t i = 0; i < found->count; i++) {
            group *g = x.g = &found->items[i];
            x.place = place_of(witness, g);
            if (!pass && can_be_followed(g) &&
                (hashes[i] = malloc((size_t)g->length * sizeof **hashes)))
                hash_keys(&witness->k, x.place.keys, g->cells, g->length, w, hashes[i]);
            if ((x.hashes = hashes[i]) && !g->sequence)
                recognise(&x, pass == 0);
        }
    }
    const char *swept = NULL;
    for (int64_t i = 0; i < found->count; swept = x.place.keys, i++) {
        x.place = place_of(witness, &found->items[i]);
        if (x.place.keys != swept)
            forget_ended(&x);
        free(hashes ? hashes[i] : NULL);
    }
    free(hashes);
    free(x.index_of);
}

/* ---- Each layer ---- */

static void check_layer(const attention *a, const workers *w, const group *g, layer *l) {
    crop_layer(l, g->verified);
    int64_t last = l->length - 1;
    if (last >= 0 && hash_key(&a->k, l->place.keys, g->cells[last]) != l->hashes[last])
        crop_layer(l, 0);
    hash_keys(&a->k, l->place.keys, g->cells + l->length, g->length - l->length, w,
              l->hashes + l->length);
    l->length = g->length;
}

dynattn_sequence *find_summary(sequences *known, const attention *a, const workers *w,
                               const group *g) {
    if (!g->sequence || !g->continues || g->rows > DYNATTN_MAX_STEP_ROWS)
        return NULL;
    layer *l = open_layer(g->sequence, place_of(a, g));
    if (!l)
        return NULL;
    if (l->checked != known->graph)
        check_layer(a, w, g, l);
    l->checked = known->graph;
    if (l->summary)
        return l->summary;
    if (g->parent && g->parent->summary &&
        dynattn_sequence_fork(g->parent->summary, &l->summary) == DYNATTN_OK)
        dynattn_sequence_crop(l->summary, g->shared);
    else if (dynattn_sequence_create(NULL, &l->summary) != DYNATTN_OK)
        l->summary = NULL;
    return l->summary;
}
