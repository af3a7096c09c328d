// Exact attention over the keys that a tile kept.
//
// A thread block is three warpgroups. The last turns the tile's bitmap into a list of keys and
// gathers their rows into a ring of stages. The other two own 64 query rows each. Step j holds the
// keys of block j and the values of block j - 1, so that both products of a step start together
// and the second runs under the first one's softmax.
#include "kernels/softmax.cuh"

namespace dynattn {
namespace {

constexpr int WARPGROUP = 128, THREADS = 3 * WARPGROUP, STAGES = 3;
constexpr int LIST = 8192; // a refill adds up to 4,096 keys while a few blocks are still in use

template <bool Wgmma, int Width> struct Shared {
    static constexpr int keys = Wgmma ? 128 : 4096 / Width; // as many as the registers hold
    struct {
        char k[keys * Width * 2], v[keys * Width * 2];
    } stage[STAGES];
    int list[LIST]; // the kept keys in ascending order, then NO_KEY; wraps round
    int warp_totals[4];

    DEVICE const int *block(int step) const {
        return list + static_cast<uint32_t>(step * keys) % LIST;
    }
};

// Named barriers.
constexpr int AMONG_LOADERS = 1;
DEVICE int turn_of(int warpgroup) {
    return 2 + warpgroup;
}
DEVICE int emptied(int stage) {
    return 4 + stage;
}
DEVICE int filled(int stage, int warpgroup) {
    return 7 + 2 * stage + warpgroup;
}

// The bits of the word starting at key `base` that stand for keys below `end`.
DEVICE uint32_t bits_below(int end, int base) {
    return end - base >= 32 ? ~0u : (1u << greater(end - base, 0)) - 1;
}

// Extends the list of kept keys, one word of the bitmap a thread at a time.
class Lister {
  public:
    uint32_t kept = 0; // scores, of the keys that this thread listed

    DEVICE Lister(const gpu_problem &of, const gpu_tile &selection, const Head &in, int number)
        : problem(of), head(in), keys(in, number), tile(number),
          base(32 * (thread_index() % WARPGROUP)) {
        if (selection.selected) {
            const int64_t tiles = selection.padded_rows / GPU_TILE_ROWS;
            bitmap = selection.selected + ((head.index - selection.first_head) * tiles + tile) *
                                              (selection.padded_keys / 32);
        }
        far = load_far();
    }

    // Returns once every loader can read list[position].
    template <class Memory> DEVICE void reach(Memory &shared, int position) {
        while (length <= position) {
            if (base - 32 * (thread_index() % WARPGROUP) < keys.visible) {
                append_kept(shared);
            } else {
                shared.list[static_cast<uint32_t>(length + thread_index() % WARPGROUP) % LIST] =
                    NO_KEY;
                length += WARPGROUP;
            }
            barrier_wait(AMONG_LOADERS, WARPGROUP);
        }
    }

  private:
    const gpu_problem &problem;
    const Head &head;
    const TileKeys keys;
    const int tile;
    const uint32_t *bitmap = nullptr;
    int base, length = 0;
    uint32_t far; // loaded one refill ahead

    DEVICE uint32_t load_far() const {
        const int estimated = head.causal ? keys.near_begin : keys.visible;
        return bitmap && base < estimated ? bitmap[base / 32] : ~0u;
    }

    template <class Memory> DEVICE void append_kept(Memory &shared) {
        const uint32_t near = bits_below(keys.near_end, base) & ~bits_below(keys.near_begin, base);
        uint32_t word = (far | near | bits_below(1, base)) & bits_below(keys.visible, base);
        const int first_key = base, warp = thread_index() / 32 % 4;
        base += 32 * WARPGROUP;
        far = load_far();

        int through_lane = count_bits(word);
#pragma unroll
        for (int distance = 1; distance < 32; distance *= 2) {
            const int before = shuffle(through_lane, greater(lane() - distance, 0));
            through_lane += lane() >= distance ? before : 0;
        }
        if (lane() == 31)
            shared.warp_totals[warp] = through_lane;
        barrier_wait(AMONG_LOADERS, WARPGROUP);
        uint32_t position = length + through_lane - count_bits(word);
#pragma unroll
        for (int other = 0; other < 4; other++) {
            position += other < warp ? shared.warp_totals[other] : 0;
            length += shared.warp_totals[other];
        }
        if (problem.counts || problem.kept)
            report(word, first_key);
        for (; word; word &= word - 1)
            shared.list[position++ % LIST] = first_key + lowest_bit(word);
    }

    DEVICE void report(uint32_t word, int first_key) {
        const int first_row = tile * GPU_TILE_ROWS;
        const int rows = lesser<int>(head.rows - first_row, GPU_TILE_ROWS);
        for (; word; word &= word - 1) {
            const int key = first_key + lowest_bit(word);
            kept += rows - (head.causal ? greater(key - first_row - head.shift, 0) : 0);
            if (problem.kept)
                head.record(problem, divide_up(problem.rows, GPU_TILE_ROWS), tile, key);
        }
    }
};

template <bool Wgmma> DEVICE void announce(int stage) {
    copy_wait<0>();
    if constexpr (Wgmma)
        wgmma_publish();
    barrier_arrive(filled(stage, 0), 2 * WARPGROUP);
    barrier_arrive(filled(stage, 1), 2 * WARPGROUP);
}

template <bool Wgmma, int Width>
DEVICE void load(const gpu_problem &problem, const gpu_tile &selection, const Head &head, int tile,
                 Shared<Wgmma, Width> &shared) {
    constexpr int keys = Shared<Wgmma, Width>::keys;
    const Matrix k = head.by_key(problem.k), v = head.by_key(problem.v);
    Lister lister(problem, selection, head, tile);
    int step = 0;
    lister.reach(shared, keys); // a step's keys, and the next one, which tells if it is the last
    for (bool more = true; more; step++) {
        const int stage = step % STAGES;
        if (step >= STAGES)
            barrier_wait(emptied(stage), THREADS);
        more = shared.block(step)[0] != NO_KEY;
        if (more)
            gather<keys, Width, WARPGROUP>(shared.stage[stage].k, k,
                                           [&](int i) { return shared.block(step)[i]; });
        if (step > 0)
            gather<keys, Width, WARPGROUP>(shared.stage[stage].v, v,
                                           [&](int i) { return shared.block(step - 1)[i]; });
        copy_commit();
        if (more)
            lister.reach(shared, (step + 2) * keys); // while the copies fly
        announce<Wgmma>(stage);
    }
    head.count(problem, head.limit(tile * GPU_TILE_ROWS + thread_index() % WARPGROUP), lister.kept);
    for (int late = greater(step - STAGES, 0); late < step; late++) // leave no barrier half full
        barrier_wait(emptied(late % STAGES), THREADS);
}

template <bool Wgmma, class T, int Width>
DEVICE void attend(const gpu_problem &problem, const Head &head, int tile, int warpgroup,
                   const Shared<Wgmma, Width> &shared, Softmax &softmax,
                   float (&output)[Width / 2]) {
    constexpr int keys = Shared<Wgmma, Width>::keys;
    const int row = tile * GPU_TILE_ROWS + own_row();
    const int seen_by_all = head.limit(tile * GPU_TILE_ROWS);
    Chunk queries[Width / 16], weights[keys / 16];
    float scores[keys / 2] = {};
    int step = 0, stage = 0;
    load_left(queries, head.by_query(problem.q), row, head.rows);

    // The warpgroups start their products in turn, so that one's softmax runs under the other's.
    const auto begin_step = [&] {
        barrier_wait(filled(stage, warpgroup), 2 * WARPGROUP);
        if constexpr (Wgmma)
            barrier_wait(turn_of(warpgroup), 2 * WARPGROUP);
    };
    const auto pass_turn = [&] {
        if constexpr (Wgmma)
            barrier_arrive(turn_of(1 - warpgroup), 2 * WARPGROUP);
    };
    const auto weigh = [&] {
        const int *listed = shared.block(step);
        // The softmax stands in both branches, or ptxas hoists the next wait above it.
        if (listed[keys - 1] >= seen_by_all) {
            const int limits[2] = {head.limit(row), head.limit(row + 8)};
            hide(scores, limits, [&](int column) { return listed[column]; });
            softmax.weigh(scores, problem.scale);
            pin_all(scores);
        } else {
            softmax.weigh(scores, problem.scale);
        }
    };
    const auto end_step = [&] {
        barrier_arrive(emptied(stage), THREADS);
        step++;
        stage = stage + 1 == STAGES ? 0 : stage + 1;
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
tile_attend(const gpu_problem problem, const gpu_tile selection) {
    auto &shared = *reinterpret_cast<Shared<Wgmma, Width> *>(shared_memory());
    const Work work(problem, selection.first_head, divide_up(problem.rows, GPU_TILE_ROWS));
    const Head head(problem, work.head);
    const bool sees_keys = head.limit(work.piece * GPU_TILE_ROWS, GPU_TILE_ROWS) > 0;
    const int warpgroup = shuffle(thread_index() / WARPGROUP, 0);
    if (warpgroup == 2) {
        if constexpr (Wgmma)
            shrink_registers<56>(); // 56 + 2 x 224 is the 3 x 168 that the block starts with
        if (sees_keys)
            load(problem, selection, head, work.piece, shared);
    } else {
        if constexpr (Wgmma)
            grow_registers<224>();
        Softmax softmax;
        float output[Width / 2] = {};
        if (sees_keys)
            attend<Wgmma, T>(problem, head, work.piece, warpgroup, shared, softmax, output);
        softmax.store<T>(problem, head, work.piece * GPU_TILE_ROWS + own_row(), output);
    }
}

template <bool Wgmma>
const char *launch_attend(const gpu_problem &problem, const gpu_tile &tile, void *stream) {
    return with_format(problem, [&](auto type, auto width) {
        constexpr int bytes = sizeof(Shared<Wgmma, width()>);
        static_assert(bytes <= (Wgmma ? 227 : 99) * 1024, "the limits of sm_90 and of sm_86");
        return launch(tile_attend<Wgmma, decltype(type), width()>,
                      tile.head_count * blocks_for(problem.rows, GPU_TILE_ROWS), THREADS, bytes,
                      stream, problem, tile);
    });
}

} // namespace
} // namespace dynattn

const char *gpu_tile_attend(const gpu_problem *problem, const gpu_tile *tile, void *stream) {
    return problem->wgmma ? dynattn::launch_attend<true>(*problem, *tile, stream)
                          : dynattn::launch_attend<false>(*problem, *tile, stream);
}
