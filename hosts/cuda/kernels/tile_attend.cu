// Exact attention over the keys that a tile kept in one round. A later round goes on from the
// output and the sums that the one before it stored.
//
// A thread block is three warpgroups. The last turns the tile's bitmap into a list of keys and
// gathers their rows into a ring of stages. The other two own 64 query rows each. Step j holds the
// keys of block j and the values of block j - 1, so that both products of a step start together
// and the second runs under the first one's softmax.
#include "kernels/lister.cuh"
#include "kernels/softmax.cuh"

namespace dynattn {
namespace {

constexpr int THREADS = 3 * WARPGROUP, STAGES = 3;

template <bool Wgmma, int Width> struct Shared {
    static constexpr int keys = Wgmma ? 128 : 4096 / Width; // as many as the registers hold
    struct {
        char k[keys * Width * 2], v[keys * Width * 2];
    } stage[STAGES];
    // For each stage's keys, if sampling: log2(1 / p), and {1 - p, (1 - p) |v - centre|^2}.
    alignas(Chunk) float doublings[STAGES][keys];
    Pair variance_factors[STAGES][keys];
    uint64_t filled[STAGES]; // mbarriers
    int list[LIST];          // the kept keys' entries in ascending order, then NO_KEY; wraps round
    int warp_totals[4];

    DEVICE const int *block(uint32_t step) const {
        return list + step * keys % LIST;
    }
};

// Named barriers, after AMONG_LOADERS.
DEVICE int turn_of(int warpgroup) {
    return 2 + warpgroup;
}
DEVICE int emptied(int stage) {
    return 4 + stage;
}

// What a thread block works on.
struct Task {
    int tile, split;
    KeySet keys;

    DEVICE Task(const gpu_tile &plan, const Head &head, int piece)
        : tile(piece / plan.splits), split(piece % plan.splits), keys(keys_for(plan, head)) {}

  private:
    DEVICE KeySet keys_for(const gpu_tile &plan, const Head &head) const {
        if (plan.round != GPU_ALL_KEYS)
            return keys_of_round(plan, head, tile, plan.round);
        const int visible = visible_keys(head, tile);
        const int begin = lesser(split * GPU_SPLIT_KEYS, visible);
        const int end = plan.splits > 1 ? lesser(begin + GPU_SPLIT_KEYS, visible) : visible;
        return {{begin, end}, {end, end}};
    }
};

DEVICE bool is_sampled(const gpu_tile &plan) {
    return plan.samples && plan.round > 0;
}

// The loaders never wait for their own copies: those complete a stage's mbarrier as they land. So
// every stage that the other warpgroups have emptied is in flight.
template <bool Wgmma, int Width>
DEVICE void load(const gpu_problem &problem, const gpu_tile &plan, const Head &head,
                 const Task &task, Shared<Wgmma, Width> &shared) {
    constexpr int keys = Shared<Wgmma, Width>::keys;
    const Matrix k = head.by_key(problem.k), v = head.by_key(problem.v);
    Lister lister(task.keys, Bitmaps(plan, head, task.tile), plan.round > 0, is_sampled(plan));
    int step = 0;
    for (bool more = true; more; step++) {
        // A step's keys, and the next one, which tells the other warpgroups if it is the last.
        lister.reach(shared, (step + 1) * keys);
        more = step == 0 || shared.block(step)[0] != NO_KEY;
        const int stage = step % STAGES, column = thread_index() % WARPGROUP;
        const bool has_column = is_sampled(plan) && column < keys;
        const int entry = has_column ? shared.block(step)[column] : NO_KEY;
        const int doublings = entry == NO_KEY ? 0 : doublings_in(entry);
        const float distance =
            doublings ? plan.distances[int64_t{head.key_index} * plan.padded_keys + key_in(entry)]
                      : 0;
        if (step >= STAGES)
            barrier_wait(emptied(stage), THREADS);
        if (more)
            gather<keys, Width, WARPGROUP>(
                shared.stage[stage].k, k, [&](int i) { return key_in(shared.block(step)[i]); },
                head.keys);
        if (step > 0)
            gather<keys, Width, WARPGROUP>(
                shared.stage[stage].v, v, [&](int i) { return key_in(shared.block(step - 1)[i]); },
                head.keys);
        if (has_column) {
            const float unseen = 1 - fast_exp2(-doublings);
            shared.doublings[stage][column] = doublings;
            shared.variance_factors[stage][column] = {unseen, unseen * distance};
        }
        mbarrier_arrive_after_copies(&shared.filled[stage]);
    }
    for (int late = greater(step - STAGES, 0); late < step; late++) // leave no barrier half full
        barrier_wait(emptied(late % STAGES), THREADS);
}

// This lane's terms of gpu_sums' last two fields, for its two rows.
struct Variance {
    float squares[2] = {0, 0}, distances[2] = {0, 0};

    template <int Count>
    DEVICE void add(const float (&weights)[Count], const Softmax &softmax, const Pair *factors) {
#pragma unroll
        for (int r = 0; r < 2; r++) {
            squares[r] *= softmax.decay[r] * softmax.decay[r];
            distances[r] *= softmax.decay[r] * softmax.decay[r];
        }
#pragma unroll
        for (int i = 0; i < Count; i++) {
            const float square = weights[i] * weights[i];
            squares[row_of(i)] = fmaf(square, factors[column_of(i)].low, squares[row_of(i)]);
            distances[row_of(i)] = fmaf(square, factors[column_of(i)].high, distances[row_of(i)]);
        }
    }
};

// All that a thread holds of its two rows.
template <int Width> struct Rows {
    Softmax softmax;
    Variance variance;
    float output[Width / 2] = {};
};

DEVICE gpu_sums &sums_of(const gpu_tile &plan, const Head &head, const Task &task, int row) {
    const int64_t split = int64_t{head.index - plan.first_head} * plan.splits + task.split;
    return plan.sums[split * plan.padded_rows + row];
}

// Takes up the rows where the round before left them.
template <class T, int Width>
DEVICE void resume(const gpu_problem &problem, const gpu_tile &plan, const Head &head,
                   const Task &task, Rows<Width> &rows) {
    const int row = task.tile * GPU_TILE_ROWS + own_row();
    Chunk stored[Width / 16];
    load_left(stored, head.by_query(problem.output), row, head.rows);
#pragma unroll
    for (int r = 0; r < 2; r++) {
        const gpu_sums sums =
            row + 8 * r < head.rows ? sums_of(plan, head, task, row + 8 * r) : gpu_sums{};
        rows.softmax.start(r, sums.peak, sums.total);
#pragma unroll
        for (int i = r; i < Width / 4; i += 2) {
            const Pair pair = widen<T>(stored[i / 4].word[i % 4]);
            rows.output[2 * i] = pair.low * sums.total;
            rows.output[2 * i + 1] = pair.high * sums.total;
        }
    }
}

template <class T, int Width>
DEVICE void store(const gpu_problem &problem, const gpu_tile &plan, Work work,
                  const Rows<Width> &rows) {
    pin(work.head); // so that the head is worked out again, and holds no registers until now
    pin(work.piece);
    const Head head(problem, work.head);
    const Task task(plan, head, work.piece);
    const int row = task.tile * GPU_TILE_ROWS + own_row();
    rows.softmax.template store<T>(problem, head, row, rows.output,
                                   plan.splits > 1 ? plan.partials : problem.output, task.split);
    if (!plan.sums)
        return;
#pragma unroll
    for (int r = 0; r < 2; r++) {
        const gpu_sums sums = {rows.softmax.peak[r], row_sum(rows.softmax.total[r]),
                               row_sum(rows.variance.squares[r]),
                               row_sum(rows.variance.distances[r])};
        if (lane() % 4 == 0 && row + 8 * r < head.rows)
            sums_of(plan, head, task, row + 8 * r) = sums;
    }
}

// Scales the scores to octaves, and divides the weights by their inclusion probabilities.
template <int Count> DEVICE void lift(float (&scores)[Count], float scale, const float *doublings) {
#pragma unroll
    for (int i = 0; i < Count; i++)
        scores[i] = fmaf(scores[i], scale, doublings[column_of(i)]);
}

template <bool Wgmma, class T, int Width>
DEVICE void attend(const gpu_problem &problem, bool samples, const Head &head, int tile,
                   int warpgroup, Shared<Wgmma, Width> &shared, Rows<Width> &rows) {
    Softmax &softmax = rows.softmax;
    auto &output = rows.output;
    constexpr int keys = Shared<Wgmma, Width>::keys;
    const int row = tile * GPU_TILE_ROWS + own_row();
    const int seen_by_all = entry_of(head.limit(tile * GPU_TILE_ROWS));
    // The list holds no key past head.keys but NO_KEY, so one register serves for both rows'
    // limits.
    int limit = head.causal ? row + head.shift + 1 : head.keys;
    pin(limit);
    Chunk queries[Width / 16], weights[keys / 16];
    float scores[keys / 2] = {};
    uint32_t step = 0, stage = 0;
    load_left(queries, head.by_query(problem.q), row, head.rows);

    // The warpgroups start their products in turn, so that one's softmax runs under the other's.
    const auto begin_step = [&] {
        mbarrier_wait(&shared.filled[stage], step / STAGES % 2);
        if constexpr (Wgmma) {
            wgmma_publish();
            barrier_wait(turn_of(warpgroup), 2 * WARPGROUP);
        }
    };
    const auto pass_turn = [&] {
        if constexpr (Wgmma)
            barrier_arrive(turn_of(1 - warpgroup), 2 * WARPGROUP);
    };
    const auto weigh = [&] {
        const int *listed = shared.block(step);
        if (samples)
            lift(scores, problem.scale, shared.doublings[stage]);
        const float scale = samples ? 1 : problem.scale;
        // The softmax stands in both branches, or ptxas hoists the next wait above it.
        if (listed[keys - 1] >= seen_by_all) {
            hide(scores, {limit, limit + 8}, [&](int column) { return key_in(listed[column]); });
            softmax.weigh(scores, scale);
            pin_all(scores);
        } else {
            softmax.weigh(scores, scale);
        }
        if (samples)
            rows.variance.add(scores, softmax, shared.variance_factors[stage]);
    };
    const auto end_step = [&] {
        barrier_arrive(emptied(stage), THREADS);
        step++;
        pin(step); // or the compiler keeps a counter for each address that follows from it
        stage = step % STAGES;
    };

    if (warpgroup == 1)
        pass_turn();
    pin_all(queries);
    begin_step();
    dot_rows<Wgmma, T>(scores, queries, shared.stage[stage].k);
    pass_turn();
    finish<Wgmma, 0>(scores);
    weigh();
    end_step();
    softmax.rescale(output);
    to_left<T>(weights, scores);
    while (shuffle(shared.block(step)[0], 0) != NO_KEY) {
        begin_step();
        if constexpr (Wgmma) {
            dot_rows<Wgmma, T>(scores, queries, shared.stage[stage].k);
            mix_rows<Wgmma, T>(output, weights, shared.stage[stage].v);
        } else { // the other order, which needs fewer registers
            mix_rows<Wgmma, T>(output, weights, shared.stage[stage].v);
            dot_rows<Wgmma, T>(scores, queries, shared.stage[stage].k);
        }
        pass_turn();
        finish<Wgmma, 1>(scores);
        weigh();
        finish<Wgmma, 0>(output);
        end_step();
        softmax.rescale(output);
        to_left<T>(weights, scores);
    }
    begin_step();
    mix_rows<Wgmma, T>(output, weights, shared.stage[stage].v);
    if (warpgroup == 0)
        pass_turn();
    finish<Wgmma, 0>(output);
    end_step();
}

template <bool Wgmma, class T, int Width>
KERNEL(THREADS, 1)
tile_attend(const gpu_problem problem, const gpu_tile plan) {
    auto &shared = *reinterpret_cast<Shared<Wgmma, Width> *>(shared_memory());
    const Work work(problem, plan.first_head, divide_up(problem.rows, GPU_TILE_ROWS) * plan.splits);
    const Head head(problem, work.head);
    const Task task(plan, head, work.piece);
    const bool has_keys = task.keys.count() > 0;
    if (plan.round > 0 && !has_keys)
        return;
    if (plan.round == GPU_ALL_KEYS && plan.failed &&
        !plan.failed[tile_index(plan, head, task.tile)])
        return;
    if (thread_index() < STAGES)
        mbarrier_start(&shared.filled[thread_index()], WARPGROUP);
    barrier_wait(0, THREADS);

    const int warpgroup = shuffle(thread_index() / WARPGROUP, 0);
    if (warpgroup == 2) {
        if constexpr (Wgmma)
            shrink_registers<56>(); // 56 + 2 x 224 is the 3 x 168 that the block starts with
        if (has_keys)
            load(problem, plan, head, task, shared);
    } else {
        if constexpr (Wgmma)
            grow_registers<224>();
        Rows<Width> rows;
        if (plan.round > 0)
            resume<T>(problem, plan, head, task, rows);
        else if (task.split == 0)
            rows.softmax.start_with_sink(problem, head);
        if (has_keys)
            attend<Wgmma, T>(problem, is_sampled(plan), head, task.tile, warpgroup, shared, rows);
        store<T>(problem, plan, work, rows);
    }
}

template <bool Wgmma>
const char *launch_attend(const gpu_problem &problem, const gpu_tile &plan, void *stream) {
    return with_format(problem, [&](auto type, auto width) {
        constexpr int bytes = sizeof(Shared<Wgmma, width()>);
        static_assert(bytes <= (Wgmma ? 227 : 99) * 1024, "the limits of sm_90 and of sm_86");
        return launch(tile_attend<Wgmma, decltype(type), width()>,
                      plan.head_count * blocks_for(problem.rows, GPU_TILE_ROWS) * plan.splits,
                      THREADS, bytes, stream, problem, plan);
    });
}

} // namespace
} // namespace dynattn

const char *gpu_tile_attend(const gpu_problem *problem, const gpu_tile *plan, void *stream) {
    return problem->wgmma ? dynattn::launch_attend<true>(*problem, *plan, stream)
                          : dynattn::launch_attend<false>(*problem, *plan, stream);
}
