#include "bench.hpp"

#include <algorithm>
#include <stdexcept>

#include "Vdynax_bench.h"
#include "Vdynax_bench__Dpi.h"
#include "verilated_fst_c.h"

namespace {

constexpr int ROW_WORDS = sizeof(Vdynax_bench::q_i) / sizeof(EData);

// No unit works this long without ending something or moving a row.
constexpr int64_t PATIENCE = 20000;

// Where the probes of dynax_bench.sv report to, while a head runs.
struct {
    Outcome outcome;
    int64_t rows, keys, last_progress;
    bool strayed;
} seen;

int16_t element_of(const EData *row, int column) {
    return static_cast<int16_t>(row[column / 2] >> (column % 2 * 16));
}

void set_element(EData *row, int column, int16_t value) {
    const int shift = column % 2 * 16;
    row[column / 2] &= ~(0xffffU << shift);
    row[column / 2] |= static_cast<EData>(static_cast<uint16_t>(value)) << shift;
}

void collect_row(const EData *row, int head_size) {
    for (int column = 0; column < 2 * ROW_WORDS; column++) {
        if (column < head_size) {
            seen.outcome.output.push_back(element_of(row, column));
        } else if (element_of(row, column) != 0) {
            throw std::runtime_error("an output row is not zero past the head size");
        }
    }
    seen.last_progress = seen.outcome.cycles;
}

} // namespace

void bench_kept(int row, int key) {
    if (row < seen.rows && key < seen.keys) {
        seen.outcome.pattern[row * seen.keys + key] = 1;
    } else {
        seen.strayed = true;
    }
}

void bench_placed(int slot, int column, int row, int key) {
    seen.outcome.schedule.push_back({slot, column, row, key});
}

void bench_ended(const char *unit, int array) {
    seen.outcome.ends.emplace(seen.outcome.cycles + 1, unit, array);
    seen.last_progress = seen.outcome.cycles;
}

struct Bench::Source {
    CData &valid;
    const CData &ready;
    EData *data;
    const std::vector<int16_t> &elements;
    int head_size;
    size_t sent = 0; // elements
    bool taken = false;
};

Bench::Bench(unsigned seed, const std::string &wave)
    : random(seed), context(std::make_unique<VerilatedContext>()) {
    context->randReset(2);
    context->randSeed(static_cast<int>(seed));
    context->traceEverOn(!wave.empty());
    core = std::make_unique<Vdynax_bench>(context.get());
    if (!wave.empty()) {
        trace = std::make_unique<VerilatedFstC>();
        core->trace(trace.get(), 0);
        trace->open(wave.c_str());
        if (!trace->isOpen()) {
            throw std::runtime_error("cannot write " + wave);
        }
    }
    reset();
}

Bench::~Bench() {
    core->final();
}

int Bench::max_keys() const {
    return static_cast<int>(core->max_keys_o);
}

bool Bench::chance(double probability) {
    return random() < probability * std::mt19937::max();
}

void Bench::settle() {
    core->clk_i = 0;
    core->eval();
    if (trace) {
        trace->dump(context->time());
    }
    context->timeInc(1);
}

void Bench::clock() {
    core->clk_i = 1;
    core->eval();
    if (trace) {
        trace->dump(context->time());
    }
    context->timeInc(1);
}

void Bench::reset() {
    core->rst_ni = core->head_valid_i = core->q_valid_i = core->k_valid_i = core->v_valid_i = 0;
    settle();
    clock();
    core->rst_ni = 1;
}

bool Bench::offer(const dynattn_sim_head &registers) {
    core->rows_i = registers.rows;
    core->keys_i = registers.keys;
    core->head_size_i = registers.head_size;
    core->causal_i = registers.causal != 0;
    core->query_factor_i = registers.query_factor;
    core->key_factor_i = registers.key_factor;
    core->estimate_factor_i = registers.estimate_factor;
    core->estimate_shift_i = registers.estimate_shift;
    core->score_shift_i = registers.score_shift;
    core->high_share_i = registers.high_share;
    core->low_share_i = registers.low_share;
    core->head_valid_i = 1;
    // The core is free one cycle after a head's last row.
    for (int tries = 0; tries < 2; tries++) {
        settle();
        const bool taken = core->head_ready_o;
        clock();
        if (taken) {
            core->head_valid_i = 0;
            return !core->refused_o;
        }
    }
    throw std::runtime_error("the core is not ready for a head");
}

// Holds an offer that was not taken. Whatever the core should ignore is noise.
void Bench::present(Source &source, double stall) {
    if (source.valid && !source.taken) {
        return;
    }
    std::generate_n(source.data, ROW_WORDS, std::ref(random));
    source.valid = source.sent < source.elements.size() && !chance(stall);
    for (int column = 0; source.valid && column < source.head_size; column++) {
        set_element(source.data, column, source.elements[source.sent + column]);
    }
}

Outcome Bench::run(const Head &head, const Stalls &stalls, int64_t cycles) {
    const dynattn_sim_head &shape = head.registers;
    if (!offer(shape)) {
        throw std::runtime_error("the core refused the head");
    }
    seen = {{}, shape.rows, shape.keys, 0, false};
    seen.outcome.pattern.resize(shape.rows * shape.keys);
    Source q{core->q_valid_i, core->q_ready_o, core->q_i, head.q, shape.head_size};
    Source k{core->k_valid_i, core->k_ready_o, core->k_i, head.k, shape.head_size};
    Source v{core->v_valid_i, core->v_ready_o, core->v_i, head.v, shape.head_size};
    const auto finished = [&] {
        return seen.outcome.output.size() == head.q.size() && k.sent == head.k.size() &&
               v.sent == head.v.size();
    };
    for (; !finished() && seen.outcome.cycles < cycles; seen.outcome.cycles++) {
        present(q, stalls.q);
        present(k, stalls.k);
        present(v, stalls.v);
        core->out_ready_i = !chance(stalls.out);
        settle();
        for (Source *source : {&q, &k, &v}) {
            source->taken = source->valid && source->ready;
            if (source->taken) {
                source->sent += shape.head_size;
                seen.last_progress = seen.outcome.cycles;
            }
        }
        if (core->out_valid_o && core->out_ready_i) {
            collect_row(core->out_o, shape.head_size);
        }
        clock();
        if (seen.strayed) {
            throw std::runtime_error("the core kept a score outside the head");
        }
        if (seen.outcome.cycles > seen.last_progress + PATIENCE) {
            throw std::runtime_error("the core hangs at cycle " +
                                     std::to_string(seen.last_progress));
        }
    }
    core->q_valid_i = core->k_valid_i = core->v_valid_i = 0;
    return seen.outcome;
}

void Bench::withdraw_a_query() {
    for (const bool valid : {true, false}) {
        core->q_valid_i = valid;
        settle();
        clock();
    }
}
