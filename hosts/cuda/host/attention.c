/* The fused call: what to run, where it lies in the workspace, and in which order. */
#include "core/base.h"
#include "core/error.h"
#include "core/memory.h"
#include "host/problem.h"
#include "host/rounds.h"
#include "host/settings.h"

/* Below these, packing and estimating should cost more than they save. Reckoned from the
 * H100's data sheet, not measured.
 */
enum { FEWEST_SPARSE_ROWS = 1024, FEWEST_SPARSE_KEYS = 4096 };

enum { Q, K, V, OUTPUT, TENSORS };

typedef struct job {
    gpu_problem problem;
    gpu_settings settings;
    gpu_tile tile;
    const char *note;
    const dynattn_tensor *given[TENSORS];
    dynattn_tensor used[TENSORS]; /* the same, or an aligned copy in the workspace */
} job;

static double mean_visible(const gpu_problem *problem) {
    double rows = problem->rows, keys = problem->keys, shared = fmin(rows, keys);
    if (!problem->causal)
        return keys;
    double full = problem->top_left ? (rows - shared) * keys : shared * (keys - shared);
    return (full + shared * (shared + 1) / 2) / rows;
}

static const char *reason_for_dense(const job *work) {
    if (work->settings.method != GPU_TILE || work->settings.never_dense)
        return NULL;
    if (work->settings.samples && work->settings.tolerance == 0)
        return "tolerance 0 keeps every key";
    if (!work->settings.samples && work->settings.threshold == 0)
        return "threshold 0 keeps every key";
    if (work->problem.rows < FEWEST_SPARSE_ROWS)
        return "too few queries for an estimate to pay";
    if (mean_visible(&work->problem) < FEWEST_SPARSE_KEYS)
        return "too few keys for an estimate to pay";
    return NULL;
}

static int32_t tile_rows_of(const job *work) {
    return work->settings.method == GPU_XM ? 1 : GPU_TILE_ROWS;
}

static dynattn_tensor take_aligned(dyn_arena *arena, const dynattn_tensor *like) {
    const int64_t *shape = like->shape;
    int64_t columns = dyn_round_up(shape[3], 8);
    void *data = dyn_take(arena, shape[0] * shape[1] * shape[2] * columns, sizeof(uint16_t));
    return dynattn_contiguous(data, like->dtype, shape[0], shape[1], shape[2], columns);
}

static gpu_range *take_ranges(dyn_arena *arena, const gpu_problem *problem) {
    return dyn_take(arena, (int64_t)problem->batch * problem->width, sizeof(gpu_range));
}

static void lay_out_xm(job *work, dyn_arena *arena) {
    gpu_xm *xm = &work->settings.xm;
    dynattn_tensor q = work->used[Q], k = work->used[K];
    if (xm->largest || xm->query_pruning > 1)
        q = take_aligned(arena, &q);
    if (xm->largest) {
        k = take_aligned(arena, &k);
        xm->query_ranges = take_ranges(arena, &work->problem);
        xm->key_ranges = take_ranges(arena, &work->problem);
    }
    xm->q = gpu_rows_of(&q);
    xm->k = gpu_rows_of(&k);
}

static bool is_empty(const job *work) {
    return !work->problem.batch || !work->problem.heads || !work->problem.rows;
}

/* Returns the bytes needed. With `workspace` NULL it only measures. */
static size_t lay_out(job *work, void *workspace) {
    dyn_arena arena = {workspace, 0};
    if (is_empty(work))
        return 0;
    gpu_rows *rows[TENSORS] = {&work->problem.q, &work->problem.k, &work->problem.v,
                               &work->problem.output};
    for (int i = 0; i < TENSORS; i++) {
        const dynattn_tensor *given = work->given[i];
        work->used[i] = gpu_is_aligned(given) ? *given : take_aligned(&arena, given);
        *rows[i] = gpu_rows_of(&work->used[i]);
    }
    if (work->settings.method == GPU_TILE)
        work->tile = gpu_lay_out_sparse(&work->problem, &work->settings, &arena);
    else if (work->settings.method == GPU_XM)
        lay_out_xm(work, &arena);
    else
        work->tile = gpu_lay_out_dense(&work->problem, &arena);
    return arena.used;
}

static dynattn_status read_job(const dynattn_problem *problem, const dynattn_options *options,
                               const dynattn_tensor *output, job *work) {
    memset(work, 0, sizeof *work);
    dynattn_problem copy;
    DYN_TRY(gpu_read_problem(problem, output, true, &copy, &work->problem));
    DYN_TRY(gpu_read_settings(&copy, options, &work->settings, work->problem.factors));
    work->given[Q] = &problem->q;
    work->given[K] = &problem->k;
    work->given[V] = &problem->v;
    work->given[OUTPUT] = output;
    work->note = reason_for_dense(work);
    if (work->note)
        work->settings.method = GPU_DENSE;
    return DYNATTN_OK;
}

static const char *queue(const job *work, void *stream) {
    const gpu_problem *problem = &work->problem;
    const char *error = NULL;
    size_t tiles =
        dyn_ceil_div(problem->rows, tile_rows_of(work)) * problem->batch * problem->heads;
    if (problem->kept) {
        size_t words = tiles * dyn_ceil_div(problem->keys, 32);
        error = gpu_zero(problem->kept, words * sizeof *problem->kept, stream);
    }
    if (!error && problem->doublings)
        error = gpu_zero(problem->doublings, tiles * problem->keys, stream);
    for (int i = Q; !error && i <= V; i++)
        if (!gpu_is_aligned(work->given[i]))
            error = gpu_copy(&work->used[i], work->given[i], stream);
    if (error)
        return error;
    if (work->settings.method == GPU_TILE)
        error = gpu_queue_sparse(problem, work->tile, stream);
    else if (work->settings.method == GPU_XM)
        error = gpu_xm_attend(problem, &work->settings.xm, stream);
    else
        error = gpu_queue_dense(problem, work->tile, stream);
    if (!error && !gpu_is_aligned(work->given[OUTPUT]))
        error = gpu_copy(work->given[OUTPUT], &work->used[OUTPUT], stream);
    return error;
}

static dynattn_status check_launch(const dynattn_cuda_launch *launch, size_t needed) {
    if (needed > 0 && (!launch->workspace || launch->workspace_bytes < needed))
        return DYN_INVALID("launch.workspace has %zu bytes, but the plan asks for %zu",
                           launch->workspace ? launch->workspace_bytes : 0, needed);
    if ((uintptr_t)launch->workspace % 16 != 0)
        return DYN_INVALID("launch.workspace is not aligned to 16 bytes");
    if ((uintptr_t)launch->counts % sizeof(int64_t) || (uintptr_t)launch->kept % sizeof(uint32_t) ||
        (uintptr_t)launch->errors % sizeof(double))
        return DYN_INVALID("launch.counts, launch.kept or launch.errors is not aligned");
    return DYNATTN_OK;
}

dynattn_status dynattn_cuda_plan_attention(const dynattn_problem *problem,
                                           const dynattn_options *options,
                                           const dynattn_tensor *output, dynattn_cuda_plan *plan) {
    job work;
    DYN_TRY(read_job(problem, options, output, &work));
    dynattn_cuda_plan copy;
    DYN_TRY(DYN_READ_STRUCT(plan, &copy, note, "plan"));
    copy.workspace_bytes = lay_out(&work, NULL);
    copy.tile_rows = tile_rows_of(&work);
    copy.path = work.settings.method == GPU_DENSE ? "dense" : "sparse";
    copy.note = work.note ? work.note : "";
    dyn_write_struct(plan, &copy);
    return DYNATTN_OK;
}

dynattn_status dynattn_cuda_attention(const dynattn_problem *problem,
                                      const dynattn_options *options, const dynattn_tensor *output,
                                      const dynattn_cuda_launch *launch) {
    job work;
    DYN_TRY(read_job(problem, options, output, &work));
    dynattn_cuda_launch copy;
    DYN_TRY(gpu_read_launch(launch, &copy));
    DYN_TRY(check_launch(&copy, lay_out(&work, NULL)));
    if (is_empty(&work))
        return DYNATTN_OK;
    lay_out(&work, copy.workspace);
    work.problem.counts = copy.counts;
    work.problem.errors = copy.errors;
    work.problem.kept = copy.kept;
    work.problem.doublings = copy.doublings;

    int32_t previous, capability;
    DYN_TRY(gpu_begin(&copy, &previous, &capability));
    if (work.settings.isa == GPU_SM_90A && capability != 90) {
        gpu_leave(copy.device, previous);
        return DYN_UNSUPPORTED("isa is sm_90a, but the device is sm_%d", capability);
    }
    work.problem.wgmma = capability == 90 && work.settings.isa != GPU_SM_80;
    return gpu_end(&copy, previous, queue(&work, copy.stream));
}
