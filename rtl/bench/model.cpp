// The simulator's side of the comparison.
#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "head.hpp"

namespace {

void check(dynattn_status status) {
    if (status != DYNATTN_OK) {
        throw std::runtime_error(dynattn_sim_last_error());
    }
}

dynattn_sim_head view_of(Head &head) {
    dynattn_sim_head view = head.registers;
    view.size = sizeof view;
    view.q = head.q.data();
    view.k = head.k.data();
    view.v = head.v.data();
    return view;
}

void note_block(void *user, int64_t, const dynattn_sim_slot *slots, int64_t count) {
    for (int64_t slot = 0; slot < count; slot++) {
        for (int64_t pe = 0; pe < slots[slot].count; pe++) {
            static_cast<Outcome *>(user)->schedule.push_back(
                {slot, pe, slots[slot].query, slots[slot].keys[pe]});
        }
    }
}

void note_span(void *user, const dynattn_sim_span *span) {
    static_cast<Outcome *>(user)->ends.emplace(span->end, span->unit, span->instance);
}

// The index of the first difference, or -1.
template <typename Items> int64_t difference(const Items &a, const Items &b) {
    const auto found = std::mismatch(a.begin(), a.end(), b.begin(), b.end());
    return a == b ? -1 : std::distance(a.begin(), found.first);
}

std::string position(int64_t index, int64_t width) {
    return "[" + std::to_string(index / width) + ", " + std::to_string(index % width) + "]";
}

std::string describe_end(const Outcome &outcome, int64_t index) {
    if (index == static_cast<int64_t>(outcome.ends.size())) {
        return "nothing more";
    }
    const auto &[cycle, unit, array] = *std::next(outcome.ends.begin(), index);
    return unit + " " + std::to_string(array) + " at cycle " + std::to_string(cycle);
}

} // namespace

Model::Model(const char *preset) {
    check(dynattn_sim_design_create(preset, &design));
    check(dynattn_sim_design_set(design, "dram_gb_per_s", INFINITY));
    check(dynattn_sim_design_set(design, "dram_latency", 0));
}

Model::~Model() {
    dynattn_sim_design_destroy(design);
}

int Model::get(const char *key) const {
    double value = 0;
    check(dynattn_sim_design_get(design, key, &value));
    return static_cast<int>(value);
}

int Model::largest_head_size() const {
    return get("predict_columns") * get("query_pruning");
}

Head Model::quantize(const dynattn_sim_head &shape, const std::vector<float> &values,
                     double scale) const {
    const size_t queries = shape.rows * shape.head_size, keys = shape.keys * shape.head_size;
    Head head{shape, std::vector<int16_t>(queries), std::vector<int16_t>(keys),
              std::vector<int16_t>(keys)};
    head.registers = view_of(head);
    check(dynattn_sim_quantize(design, &values[0], &values[queries], &values[queries + keys], scale,
                               &head.registers));
    return head;
}

Outcome Model::run(Head head) const {
    const dynattn_sim_head view = view_of(head);
    Outcome outcome;
    outcome.pattern.resize(view.rows * view.keys);
    outcome.output.resize(head.q.size());
    check(dynattn_sim_select(design, &view, outcome.pattern.data()));
    check(dynattn_sim_execute(design, &view, outcome.pattern.data(), outcome.output.data()));

    std::vector<int64_t> offsets{0};
    std::vector<int32_t> indices;
    for (int64_t row = 0; row < view.rows; row++) {
        for (int32_t key = 0; key < view.keys; key++) {
            if (outcome.pattern[row * view.keys + key]) {
                indices.push_back(key);
            }
        }
        offsets.push_back(static_cast<int64_t>(indices.size()));
    }
    const dynattn_pattern pattern{
        sizeof pattern, 1, 1, view.rows, view.keys, 1, offsets.data(), indices.data(), nullptr};
    const dynattn_sim_workload work{sizeof work, &pattern, view.head_size, view.causal};
    dynattn_sim_report *report = nullptr;
    check(dynattn_sim_schedule(design, &work, note_block, &outcome));
    check(dynattn_sim_run(design, &work, note_span, &outcome, &report));
    outcome.cycles = dynattn_sim_counter(report, "cycles");
    dynattn_sim_report_destroy(report);
    return outcome;
}

void require_same_results(const Head &head, const Outcome &core, const Outcome &model) {
    if (const int64_t i = difference(core.pattern, model.pattern); i >= 0) {
        throw std::runtime_error("the patterns differ at " + position(i, head.registers.keys));
    }
    if (const int64_t i = difference(core.schedule, model.schedule); i >= 0) {
        throw std::runtime_error("the schedules differ after " + std::to_string(i) + " scores");
    }
    if (const int64_t i = difference(core.output, model.output); i >= 0) {
        throw std::runtime_error("the outputs differ at " + position(i, head.registers.head_size));
    }
}

void require_same_timing(const Outcome &core, const Outcome &model) {
    if (const int64_t i = difference(core.ends, model.ends); i >= 0) {
        throw std::runtime_error("the core ends " + describe_end(core, i) + ", the simulator " +
                                 describe_end(model, i));
    }
    if (core.cycles != model.cycles) {
        throw std::runtime_error("the core takes " + std::to_string(core.cycles) +
                                 " cycles, the simulator " + std::to_string(model.cycles));
    }
}
