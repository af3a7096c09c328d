#include "bench.hpp"

#include <algorithm>
#include <stdexcept>

#include "Vdynax_bench.h"
#include "Vdynax_bench__Dpi.h"
#include "verilated_fst_c.h"

namespace {

constexpr int ROW_WORDS = sizeof(Vdynax_bench::row_i) / sizeof(EData);

// No unit works this long without ending something or moving a row.
constexpr int64_t PATIENCE = 50000;

enum Tensor { SCALES, QUERIES, KEYS, VALUES }; // dynax_pkg::tensor_t

// Where the probes of dynax_bench.sv report to, while a head runs.
struct {
    Outcome outcome;
    int64_t last_progress;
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

void bench_placed(int slot, int column, int row, int key) {
    seen.outcome.schedule.push_back({slot, column, row, key});
}

void bench_event(const char *unit) {
    seen.outcome.events.emplace(seen.outcome.cycles, unit);
    seen.last_progress = seen.outcome.cycles;
}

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
    core->rst_ni = core->valid_i = 0;
    core->clk_i = 1;
    core->eval();
}

Bench::~Bench() {
    core->final();
}

int Bench::buffer_keys() const {
    return static_cast<int>(core->buffer_keys_o);
}

bool Bench::chance(double probability) {
    return random() < probability * std::mt19937::max();
}

// The inputs that were set take effect in this cycle, and the outputs are then those of the next.
void Bench::clock() {
    for (const int level : {0, 1}) {
        core->clk_i = level;
        core->eval();
        if (trace) {
            trace->dump(context->time());
        }
        context->timeInc(1);
    }
}

void Bench::reset(const Layer &layer) {
    const dynattn_sim_head &shape = layer.shape();
    core->rows_i = shape.rows;
    core->keys_i = shape.keys;
    core->head_size_i = shape.head_size;
    core->key_heads_i = layer.heads.size() / layer.group;
    core->group_i = layer.group;
    core->causal_i = shape.causal != 0;
    core->high_share_i = shape.high_share;
    core->low_share_i = shape.low_share;
    core->rst_ni = core->valid_i = 0;
    clock();
    core->rst_ni = 1;
}

// Row `number` of the tensor that the core asks for. Whatever it should ignore is left as noise.
void Bench::present_row(const Layer &layer, int64_t number) {
    const dynattn_sim_head &shape = layer.shape();
    if (core->tensor_o == SCALES) {
        const dynattn_sim_head &head = layer.heads.at(number).registers;
        core->row_i[0] = head.query_factor;
        core->row_i[1] = head.estimate_factor | head.estimate_shift << 16 | head.score_shift << 24;
        return;
    }
    const bool is_query = core->tensor_o == QUERIES;
    const int64_t length = is_query ? shape.rows : shape.keys;
    const Head &head = layer.heads.at(number / length * (is_query ? 1 : layer.group));
    const std::vector<int16_t> &tensor = is_query                 ? head.q
                                         : core->tensor_o == KEYS ? head.k
                                                                  : head.v;
    for (int column = 0; column < shape.head_size; column++) {
        set_element(core->row_i, column, tensor[number % length * shape.head_size + column]);
    }
}

Outcome Bench::run(const Layer &layer, const Stalls &stalls, int64_t cycles) {
    reset(layer);
    seen = {};
    for (int64_t given = 0; !core->done_o && seen.outcome.cycles < cycles; seen.outcome.cycles++) {
        std::generate_n(core->row_i.data(), ROW_WORDS, std::ref(random));
        core->valid_i = core->wanted_o && !chance(stalls.in);
        if (core->valid_i) {
            present_row(layer, core->first_o + given);
            given = (given + 1) % core->count_o;
            seen.last_progress = seen.outcome.cycles;
        }
        core->out_ready_i = !chance(stalls.out);
        if (core->out_valid_o && core->out_ready_i) {
            collect_row(core->out_o, layer.shape().head_size);
        }
        clock();
        if (seen.outcome.cycles > seen.last_progress + PATIENCE) {
            throw std::runtime_error("the core hangs at cycle " +
                                     std::to_string(seen.last_progress));
        }
    }
    return seen.outcome;
}

void Bench::give_an_unwanted_row() {
    clock();
    core->rst_ni = core->valid_i = 1;
    clock();
}
