#include "api/options.h"

#include "core/error.h"
#include "select/methods.h"
#include "tensor/check.h"

#include <float.h>
#include <inttypes.h>
#include <stdio.h>

static dynattn_status find_method(const char *name, const dyn_method **method) {
    char known[160] = "";
    for (int i = 0; (*method = dyn_method_at(i)); i++) {
        if (!name || strcmp(name, (*method)->name) == 0)
            return DYNATTN_OK;
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", (*method)->name);
    }
    return DYN_INVALID("method \"%.40s\" is not one of %s", name, known);
}

/* The name of an option that is set although `reads` lacks it, or NULL. */
static const char *find_unread(const dynattn_options *o, unsigned reads) {
    const struct {
        const char *name;
        bool set;
        unsigned needs;
    } options[] = {
        {"predictor", o->predictor != NULL, DYN_READS_PREDICTOR},
        {"query_pruning", o->query_pruning != 0, DYN_READS_PREDICTOR},
        {"bits", o->bits != 0, DYN_READS_PREDICTOR},
        {"learned_q", o->learned_q != NULL, DYN_READS_PREDICTOR},
        {"learned_k", o->learned_k != NULL, DYN_READS_PREDICTOR},
        {"tile_rows", o->tile_rows != 0, DYN_READS_TILE_ROWS},
        {"m", o->m != 0, DYN_READS_GROUPS},
        {"n", o->n != 0, DYN_READS_GROUPS},
        {"top_k", o->top_k != 0, DYN_READS_TOP_K},
        {"density", o->density != 0, DYN_READS_TOP_K},
        {"near_keys", o->near_keys != 0, DYN_READS_WINDOW},
        {"global_tokens", o->global_tokens != 0, DYN_READS_WINDOW},
        {"threshold", !isnan(o->threshold), DYN_READS_THRESHOLD},
        {"tolerance", !isnan(o->tolerance), DYN_READS_TOLERANCE},
        {"thresholds", o->thresholds != NULL, DYN_READS_LEVELS},
        {"levels", o->levels != NULL, DYN_READS_LEVELS},
        {"level_count", o->level_count != 0, DYN_READS_LEVELS},
        {"head_factors", o->head_factors != NULL, DYN_READS_FACTORS},
        {"cache", o->cache != NULL, DYN_READS_CACHE},
        {"sequences", o->sequences != NULL, DYN_READS_CACHE},
        {"reports_changes", o->reports_changes != 0, DYN_READS_CACHE},
        {"never_dense", o->never_dense != 0, DYN_FALLS_BACK},
    };
    for (size_t i = 0; i < sizeof options / sizeof *options; i++)
        if (options[i].set && !(reads & options[i].needs))
            return options[i].name;
    return NULL;
}

static dynattn_status read_count(int32_t given, int most, const char *name, int *setting) {
    if (given < 0 || given > most)
        return DYN_INVALID("%s is %" PRId32 ", but must be from 1 to %d", name, given, most);
    *setting = given ? given : *setting;
    return DYNATTN_OK;
}

static dynattn_status find_predictor(const char *name, dyn_prediction *p) {
    const dyn_predictor *const known[] = {&dyn_exact_predictor, &dyn_quantized_predictor,
                                          &dyn_centered_predictor, &dyn_learned_predictor, NULL};
    for (int i = 0; known[i]; i++) {
        *p = (dyn_prediction){.predictor = known[i]};
        if (strcmp(name, known[i]->name) == 0)
            return DYNATTN_OK;
    }
    return DYN_INVALID("predictor \"%.40s\" is not one of exact, quantized, centered, learned",
                       name);
}

static dynattn_status read_predictor(const dynattn_options *o, dyn_prediction *s) {
    /* A method's defaults for pruning and bits belong to its own predictor alone. */
    if (o->predictor && strcmp(o->predictor, s->predictor->name) != 0)
        DYN_TRY(find_predictor(o->predictor, s));
    const dyn_predictor *predictor = s->predictor;
    if (o->cache && !(predictor->takes & DYN_TAKES_CACHE))
        return DYN_INVALID("cache needs predictor \"centered\"");
    if (o->sequences && !(predictor->takes & DYN_TAKES_CACHE))
        return DYN_INVALID("sequences needs predictor \"centered\"");
    if (o->query_pruning && !(predictor->takes & DYN_TAKES_PRUNING))
        return DYN_INVALID("query_pruning does not apply to predictor \"%s\"", predictor->name);
    if (o->bits && !(predictor->takes & DYN_TAKES_BITS) && !(predictor->exact && o->bits == 32))
        return DYN_INVALID("bits does not apply to predictor \"%s\"", predictor->name);
    s->left_out = 0.2F;
    s->query_pruning = o->query_pruning ? o->query_pruning : (int)dyn_max(s->query_pruning, 1);
    s->bits = o->bits ? o->bits : s->bits ? s->bits : predictor->bits;
    if (s->query_pruning != 1 && s->query_pruning != 2 && s->query_pruning != 4)
        return DYN_INVALID("query_pruning is %d, but must be 1, 2 or 4", s->query_pruning);
    if ((s->bits < 2 || s->bits > 8) && s->bits != 32)
        return DYN_INVALID("bits is %d, but must be from 2 to 8, or 32", s->bits);
    return DYNATTN_OK;
}

/* Their absence is no error here, since a call that is given its estimates needs neither. */
static dynattn_status read_learned(const dynattn_options *o, const dynattn_problem *problem,
                                   dyn_prediction *s) {
    if (!o->learned_q && !o->learned_k)
        return DYNATTN_OK;
    if (!(s->predictor->takes & DYN_TAKES_LEARNED))
        return DYN_INVALID("learned_q and learned_k need predictor \"learned\"");
    if (!o->learned_q || !o->learned_k)
        return DYN_INVALID("learned_q and learned_k come as a pair");
    int64_t rank = o->learned_q->shape[3];
    if (rank < 1 || rank > DYNATTN_MAX_HEAD_SIZE)
        return DYN_INVALID("learned_q must have from 1 to %d columns", DYNATTN_MAX_HEAD_SIZE);
    DYN_TRY(dyn_check_like(&problem->q, o->learned_q, rank, "learned_q"));
    DYN_TRY(dyn_check_like(&problem->k, o->learned_k, rank, "learned_k"));
    s->learned_q = o->learned_q;
    s->learned_k = o->learned_k;
    return DYNATTN_OK;
}

/* top_k, density and threshold are three ways to say how much stays, and one replaces another. */
static dynattn_status read_amount(const dynattn_options *o, dyn_settings *s) {
    int given = (o->top_k != 0) + (o->density != 0) + !isnan(o->threshold);
    if (given > 1)
        return DYN_INVALID("only one of top_k, density and threshold may be set");
    if (o->head_factors && isnan(o->threshold))
        return DYN_INVALID("head_factors needs a threshold to multiply");
    if (!(o->density >= 0 && o->density <= 1))
        return DYN_INVALID("density must be above 0 and at most 1");
    if (given) {
        s->top_k = 0;
        s->density = o->density;
    }
    return read_count(o->top_k, DYNATTN_MAX_LENGTH, "top_k", &s->top_k);
}

static bool is_weight(double x) {
    return x >= 0 && x <= FLT_MAX;
}

static dynattn_status read_tolerance(const dynattn_options *o, dyn_settings *s) {
    if (!isnan(o->tolerance) && !isnan(o->threshold))
        return DYN_INVALID("only one of tolerance and threshold may be set");
    if (o->tolerance < 0 || o->tolerance > 1)
        return DYN_INVALID("tolerance is %g, but must be from 0 to 1, as in 0.15 for 15%%",
                           o->tolerance);
    s->samples = isnan(o->threshold);
    s->tolerance = isnan(o->tolerance) ? s->tolerance : (float)o->tolerance;
    s->is_default = isnan(o->tolerance);
    return DYNATTN_OK;
}

/* n defaults to the first level, or else to a quarter of m. */
static dynattn_status read_groups(const dynattn_options *o, dyn_settings *s) {
    DYN_TRY(read_count(o->m, DYNATTN_MAX_LENGTH, "m", &s->m));
    if (o->m)
        s->n = (int)dyn_max(s->m / 4, 1);
    if (o->levels && o->level_count > 0)
        s->n = (int)dyn_clamp(o->levels[0], 1, s->m);
    return read_count(o->n, s->m, "n", &s->n);
}

static dynattn_status read_levels(const dynattn_options *o, dyn_settings *s) {
    if ((o->thresholds || o->levels) != (o->level_count != 0))
        return DYN_INVALID("level_count must be set exactly when thresholds or levels is");
    if (o->level_count && !o->thresholds && o->level_count != s->level_count)
        return DYN_INVALID("levels needs as many thresholds as it has entries");
    DYN_TRY(read_count(o->level_count, DYNATTN_MAX_LEVELS, "the number of thresholds (level_count)",
                       &s->level_count));
    for (int i = 0; i < s->level_count; i++) {
        if (o->thresholds) {
            if (!is_weight(o->thresholds[i]) || (i && o->thresholds[i] > o->thresholds[i - 1]))
                return DYN_INVALID("thresholds must be finite, not negative, and descending");
            s->thresholds[i] = (float)o->thresholds[i];
        }
        s->levels[i] = o->levels ? o->levels[i] : (int)dyn_max(s->n >> i, 1);
        if (s->levels[i] < 1 || s->levels[i] > (i ? s->levels[i - 1] : s->n))
            return DYN_INVALID("levels must descend, from at most n (%d) to at least 1", s->n);
    }
    return DYNATTN_OK;
}

static dynattn_status read_settings(const dynattn_options *o, const dynattn_problem *problem,
                                    dyn_settings *s) {
    const dyn_method *method;
    DYN_TRY(find_method(o->method, &method));
    /* A decoding loop may switch to exact attention without taking its cache away. */
    unsigned harmless = method->selector->keeps_all ? DYN_READS_CACHE : 0;
    const char *unread = find_unread(o, method->reads | harmless);
    if (unread)
        return DYN_INVALID("%s does not apply to method \"%s\"", unread, method->name);
    *s = method->defaults;
    s->method = method;
    if (method->reads & DYN_READS_PREDICTOR)
        DYN_TRY(read_predictor(o, &s->prediction));
    DYN_TRY(read_count(o->tile_rows, DYNATTN_MAX_TILE_ROWS, "tile_rows", &s->tile_rows));
    DYN_TRY(read_learned(o, problem, &s->prediction));
    DYN_TRY(read_count(o->near_keys, DYNATTN_MAX_LENGTH, "near_keys", &s->near_keys));
    DYN_TRY(read_count(o->global_tokens, DYNATTN_MAX_LENGTH, "global_tokens", &s->global_tokens));
    if (method->reads & DYN_READS_TOP_K)
        DYN_TRY(read_amount(o, s));
    if (method->reads & DYN_READS_TOLERANCE)
        DYN_TRY(read_tolerance(o, s));
    if (method->reads & DYN_READS_GROUPS)
        DYN_TRY(read_groups(o, s));
    if (method->reads & DYN_READS_LEVELS)
        DYN_TRY(read_levels(o, s));
    if (!isnan(o->threshold)) {
        if (!is_weight(o->threshold))
            return DYN_INVALID("threshold must be finite and not negative");
        s->threshold = (float)o->threshold;
    }
    for (int64_t head = 0; o->head_factors && head < problem->q.shape[1]; head++)
        if (!is_weight(o->head_factors[head]))
            return DYN_INVALID("head_factors[%" PRId64 "] must be finite and not negative", head);
    s->head_factors = o->head_factors;
    s->may_fall_back = (method->reads & DYN_FALLS_BACK) && !o->never_dense;
    return DYNATTN_OK;
}

dynattn_status dyn_copy_options(const dynattn_options *given, dynattn_options *options) {
    *options = dynattn_default_options();
    return given ? DYN_READ_STRUCT(given, options, hooks, "options") : DYNATTN_OK;
}

dynattn_status dyn_read_options(const dynattn_options *given, const char *only_running,
                                dyn_call *call) {
    dynattn_options o;
    DYN_TRY(dyn_copy_options(given, &o));
    if (!only_running) {
        DYN_TRY(read_settings(&o, &call->job.problem, &call->settings));
        const dyn_method *method = call->settings.method;
        bool drops = method->reads & DYN_READS_TOLERANCE && !call->settings.samples;
        call->selector = drops ? &dyn_threshold_selector : method->selector;
    } else if (o.method || find_unread(&o, 0)) {
        return DYN_INVALID("%s does not apply %s", o.method ? "method" : find_unread(&o, 0),
                           only_running);
    }
    if (o.cache && o.sequences)
        return DYN_INVALID("only one of cache and sequences may be set");
    if (o.threads < 0)
        return DYN_INVALID("threads is negative");
    DYN_TRY(dyn_read_hooks(o.hooks, &call->job.hooks));
    call->job.workers = dyn_worker_limit(&call->job.hooks, o.threads);
    return dyn_choose_kernels(o.isa, &call->job.kernels, &call->note);
}
