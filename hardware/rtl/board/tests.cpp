// The driver against the simulator, and each of its errors.
#include <cmath>
#include <random>
#include <stdexcept>

#include "../bench/head.hpp"
#include "board.hpp"

namespace {

void require(bool holds, const std::string &what) {
    if (!holds) {
        throw std::runtime_error("the driver's test failed: " + what);
    }
}

struct Trial {
    explicit Trial(const dynax_layer &layer) : layer(layer) {
        std::mt19937 random(layer.keys);
        const auto fill = [&](std::vector<float> &values, size_t rows) {
            for (size_t i = 0; i < rows * layer.head_size; i++) {
                values.push_back(static_cast<float>(random() % 4001) / 1000 - 2);
            }
        };
        fill(q, layer.heads * layer.rows);
        fill(k, layer.key_heads * layer.keys);
        fill(v, layer.key_heads * layer.keys);
        output.assign(q.size(), NAN);
    }

    dynax_status run(const dynax_device &device) {
        return dynax_attention(&device, &layer, q.data(), k.data(), v.data(), output.data(),
                               &counters);
    }

    dynax_layer layer;
    std::vector<float> q, k, v, output;
    dynax_counters counters{};
};

Layer quantized(const Model &model, const Trial &trial) {
    dynattn_sim_head shape{};
    shape.rows = trial.layer.rows;
    shape.keys = trial.layer.keys;
    shape.head_size = trial.layer.head_size;
    shape.causal = trial.layer.causal;
    const int64_t queries = shape.rows * shape.head_size, keys = shape.keys * shape.head_size;
    Layer layer{{}, trial.layer.heads / trial.layer.key_heads};
    for (int head = 0; head < trial.layer.heads; head++) {
        std::vector<float> values(trial.q.begin() + head * queries,
                                  trial.q.begin() + (head + 1) * queries);
        for (const std::vector<float> *shared : {&trial.k, &trial.v}) {
            const auto first = shared->begin() + head / layer.group * keys;
            values.insert(values.end(), first, first + keys);
        }
        layer.heads.push_back(model.quantize(shape, values, trial.layer.scale));
    }
    return layer;
}

void compare(Board &board, const Model &model, const dynax_layer &shape) {
    Trial trial(shape);
    const dynax_device probe = board.open(0);
    require(trial.run(board.open(dynax_memory_needed(&probe, &shape))) == DYNAX_OK, "a layer runs");
    const Layer layer = quantized(model, trial);
    const Outcome expected = model.run(layer);
    for (size_t i = 0; i < trial.output.size(); i++) {
        const double step = layer.heads[i / layer.heads[0].q.size()].registers.output_scale;
        require(trial.output[i] == static_cast<float>(expected.output[i] * step),
                "output " + std::to_string(i) + " of a layer of " + std::to_string(shape.keys));
    }
    require(trial.counters.kept_scores == expected.schedule.size(), "the kept scores are counted");
    require(trial.counters.cycles > static_cast<uint64_t>(expected.cycles), "cycles are counted");
    require(!board.idle(1), "the interrupt is acknowledged");
}

void provoke_errors(Board &board, const dynax_layer &shape) {
    dynax_device device = board.open(0);
    const uint64_t bytes = dynax_memory_needed(&device, &shape);
    const auto fails = [&](Trial trial, dynax_status expected) {
        require(trial.run(device) == expected && std::isnan(trial.output[0]),
                dynax_explain(expected));
    };
    device = board.open(bytes - 2);
    fails(Trial(shape), DYNAX_BAD_MEMORY);
    device = board.open(bytes);
    Trial odd(shape), infinite(shape), large(shape);
    odd.layer.head_size = device.max_head_size + 1;
    fails(odd, DYNAX_BAD_LAYER);
    infinite.v.back() = INFINITY;
    fails(infinite, DYNAX_BAD_VALUES);
    large.layer.scale = 300;
    fails(large, DYNAX_BAD_VALUES);
    board.failing_address = Board::BASE;
    fails(Trial(shape), DYNAX_READ_FAILED);
    board.failing_address = Board::BASE + bytes - 2 * shape.head_size;
    fails(Trial(shape), DYNAX_WRITE_FAILED);
    board.failing_address = board.patience = 0;
    fails(Trial(shape), DYNAX_TIMED_OUT);
    board.patience = INT64_MAX;
    require(board.idle(1000), "an aborted device stops");
}

} // namespace

void test_driver(const char *preset) {
    Board board;
    const dynax_device device = board.open(0);
    const Model model(preset, device.buffer_keys);
    const int size = device.max_head_size, keys = device.buffer_keys;
    provoke_errors(board, {4, 2, 20, keys, size, false, 1, 1, 0.1});
    compare(board, model, {6, 2, 19, 45, size, true, 0.5, 1, 0.1});
    compare(board, model, {2, 2, 1, 1, 1, false, 1, 1, 0.1});
    compare(board, model, {2, 1, 11, 2 * keys + 5, size - 3, true, 1, 1, 0.1});
    if (keys <= 64) { // the larger sizes would take many minutes
        compare(board, model, {1, 1, 2, DYNAX_MAX_LENGTH, size, true, 1, 1, 0.1});
    }
}
