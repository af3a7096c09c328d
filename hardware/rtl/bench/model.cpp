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

struct Notes {
    Outcome outcome;
    int64_t window_rows, page_keys;
};

void note_block(void *user, int64_t, const dynattn_sim_slot *slots, int64_t count) {
    Notes &notes = *static_cast<Notes *>(user);
    for (int64_t slot = 0; slot < count; slot++) {
        for (int64_t pe = 0; pe < slots[slot].count; pe++) {
            notes.outcome.schedule.push_back({slot, pe, slots[slot].query % notes.window_rows,
                                              slots[slot].keys[pe] % notes.page_keys});
        }
    }
}

void note_span(void *user, const dynattn_sim_span *span) {
    const std::string unit = span->unit;
    static_cast<Outcome *>(user)->events.emplace(unit == "execute" ? span->begin : span->end - 1,
                                                 unit);
}

// The index of the first difference, or -1.
template <typename Items> int64_t difference(const Items &a, const Items &b) {
    const auto found = std::mismatch(a.begin(), a.end(), b.begin(), b.end());
    return a == b ? -1 : std::distance(a.begin(), found.first);
}

std::string position(int64_t index, int64_t width) {
    return "[" + std::to_string(index / width) + ", " + std::to_string(index % width) + "]";
}

std::string describe_event(const Outcome &outcome, int64_t index) {
    if (index == static_cast<int64_t>(outcome.events.size())) {
        return "nothing more";
    }
    const auto &[cycle, unit] = *std::next(outcome.events.begin(), index);
    return unit + " at cycle " + std::to_string(cycle);
}

} // namespace

Model::Model(const char *preset, int buffer_keys) : buffer_keys(buffer_keys) {
    check(dynattn_sim_design_create(preset, &design));
    check(dynattn_sim_design_set(design, "dram_gb_per_s", INFINITY));
    check(dynattn_sim_design_set(design, "dram_latency", 0));
    const int key_bits = largest_head_size() * (2 * 12 + get("predict_bits"));
    check(dynattn_sim_design_set(design, "buffer_kib", std::ceil(buffer_keys * key_bits / 8192.)));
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

Outcome Model::run(Layer layer) const {
    const dynattn_sim_head shape = layer.shape();
    Notes notes{{}, get("window_rows"), shape.keys > buffer_keys ? buffer_keys / 2 : buffer_keys};
    std::vector<int64_t> offsets{0};
    std::vector<int32_t> indices;
    std::vector<uint8_t> mask(shape.rows * shape.keys);
    for (Head &head : layer.heads) {
        const dynattn_sim_head view = view_of(head);
        std::vector<int16_t> &output = notes.outcome.output;
        output.resize(output.size() + head.q.size());
        check(dynattn_sim_select(design, &view, mask.data()));
        check(dynattn_sim_execute(design, &view, mask.data(), &*(output.end() - head.q.size())));
        for (int64_t row = 0; row < shape.rows; row++) {
            for (int32_t key = 0; key < shape.keys; key++) {
                if (mask[row * shape.keys + key]) {
                    indices.push_back(key);
                }
            }
            offsets.push_back(static_cast<int64_t>(indices.size()));
        }
    }
    const auto heads = static_cast<int64_t>(layer.heads.size());
    const dynattn_pattern pattern{sizeof pattern, 1, heads,          shape.rows,
                                  shape.keys,     1, offsets.data(), indices.data(),
                                  nullptr};
    const dynattn_sim_workload work{sizeof work, &pattern, shape.head_size, shape.causal,
                                    layer.group};
    dynattn_sim_report *report = nullptr;
    check(dynattn_sim_schedule(design, &work, note_block, &notes));
    check(dynattn_sim_run(design, &work, note_span, &notes.outcome, &report));
    notes.outcome.cycles = dynattn_sim_counter(report, "cycles");
    dynattn_sim_report_destroy(report);
    return notes.outcome;
}

void require_same_results(const Layer &layer, const Outcome &core, const Outcome &model) {
    if (const int64_t i = difference(core.schedule, model.schedule); i >= 0) {
        throw std::runtime_error("the schedules differ after " + std::to_string(i) + " scores");
    }
    if (const int64_t i = difference(core.output, model.output); i >= 0) {
        throw std::runtime_error("the outputs differ at " + position(i, layer.shape().head_size));
    }
}

void require_same_timing(const Outcome &core, const Outcome &model) {
    if (const int64_t i = difference(core.events, model.events); i >= 0) {
        throw std::runtime_error("the core has " + describe_event(core, i) + ", the simulator " +
                                 describe_event(model, i));
    }
    if (core.cycles != model.cycles) {
        throw std::runtime_error("the core takes " + std::to_string(core.cycles) +
                                 " cycles, the simulator " + std::to_string(model.cycles));
    }
}
